//! The three-way merge of a long text. As in git, two changes conflict if they overlap or touch, and differ.

use std::ops::Range;

use super::{SNIFFED_BYTES, edits};

pub(crate) struct MergedText {
    pub text: Vec<u8>,
    pub has_conflict: bool,
}

/// What becomes of two changes that conflict.
#[derive(Clone, Copy)]
pub(crate) enum Clash {
    /// They are marked with the labels of their sides.
    Mark([&'static str; 2]),
    /// One follows the other, as with git's `merge=union`.
    KeepBoth,
}

/// If a version is binary, the result is the first side, unmarked.
pub(crate) fn merge(base: &[u8], sides: [&[u8]; 2], clash: Clash) -> MergedText {
    if [base, sides[0], sides[1]].iter().any(|text| text[..text.len().min(SNIFFED_BYTES)].contains(&0)) {
        return MergedText { text: sides[0].to_vec(), has_conflict: true };
    }
    let mut edits = sides.map(|side| edits::between(base, side).into_iter().peekable());
    // Room that is never written to takes no memory, and growing would copy.
    let mut text = Vec::with_capacity(sides[0].len() + sides[1].len());
    let mut has_conflict = false;
    let mut copied = 0;
    while let Some(start) = edits.iter_mut().filter_map(|edits| Some(edits.peek()?.old.start)).min() {
        let mut end = start;
        // For each side that has an edit here: where its version begins, and where its last edit ends in both texts.
        let mut spans: [Option<(usize, usize, usize)>; 2] = [None, None];
        while let Some((side, edit)) =
            (0..2).find_map(|side| Some((side, edits[side].next_if(|edit| edit.old.start <= end)?)))
        {
            end = end.max(edit.old.end);
            let first = spans[side].map_or_else(|| edit.new.start - (edit.old.start - start), |(first, ..)| first);
            spans[side] = Some((first, edit.old.end, edit.new.end));
        }
        let range =
            |(first, old_end, new_end): (usize, usize, usize)| -> Range<usize> { first..new_end + (end - old_end) };
        text.extend_from_slice(&base[copied..start]);
        copied = end;
        match [0, 1].map(|side| spans[side].map(|span| &sides[side][range(span)])) {
            [Some(ours), Some(theirs)] if ours != theirs => match clash {
                Clash::Mark(labels) => {
                    has_conflict = true;
                    mark(&mut text, [ours, theirs], labels);
                }
                Clash::KeepBoth => keep_both(&mut text, [ours, theirs]),
            },
            [ours, theirs] => text.extend_from_slice(ours.or(theirs).unwrap_or_default()),
        }
    }
    text.extend_from_slice(&base[copied..]);
    MergedText { text, has_conflict }
}

/// The lines that both sides begin or end with come once.
fn keep_both(text: &mut Vec<u8>, [ours, theirs]: [&[u8]; 2]) {
    fn lines(text: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
        text.split_inclusive(|&byte| byte == b'\n')
    }
    let shared = |(ours, theirs): (&[u8], &[u8])| (ours == theirs).then_some(ours.len());
    let start: usize = lines(ours).zip(lines(theirs)).map_while(shared).sum();
    let end: usize = lines(&ours[start..]).rev().zip(lines(&theirs[start..]).rev()).map_while(shared).sum();
    text.extend_from_slice(&ours[..ours.len() - end]);
    if !text.is_empty() && !text.ends_with(b"\n") {
        text.push(b'\n');
    }
    text.extend_from_slice(&theirs[start..]);
}

fn mark(text: &mut Vec<u8>, [ours, theirs]: [&[u8]; 2], [our_label, their_label]: [&str; 2]) {
    for part in [
        format!("<<<<<<< {our_label}").as_bytes(),
        ours,
        b"=======",
        theirs,
        format!(">>>>>>> {their_label}").as_bytes(),
    ] {
        text.extend_from_slice(part);
        if !text.ends_with(b"\n") {
            text.push(b'\n');
        }
    }
}
