//! Tells, hunk by hunk, whether the conflicts in a text were settled by dropping a side.
//!
//! A hunk that has a line which no version had was rewritten, and that drops nothing: only a check or a reviewer can
//! say whether the new line does what the old ones did.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
    time::Instant,
};

use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};

use super::markers::is_marker;

type Line<'a> = &'a [u8];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lost {
    OneSide,
    BothSides,
}

pub(super) struct Texts<'a> {
    pub base: &'a [u8],
    pub sides: [&'a [u8]; 2],
    /// The file with its conflicts marked. It also has the lines of the changes that were merged later.
    pub merged: &'a [u8],
    pub result: &'a [u8],
}

/// The lines that carry meaning, without their indentation.
pub(super) fn words(text: &[u8]) -> impl Iterator<Item = Line<'_>> {
    text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty())
}

/// The worst loss among the hunks. `moved` holds the lines that other files gained. Past the deadline the answer is
/// worth nothing.
pub(super) fn worst_loss(texts: &Texts<'_>, moved: &HashSet<Vec<u8>>, deadline: Instant) -> Option<Lost> {
    let base = lines(texts.base);
    let file = ConflictedFile {
        sides: texts.sides.map(|side| Revision::new(&base, side, deadline)),
        result: Revision::new(&base, texts.result, deadline),
        known: [texts.base, texts.merged].into_iter().chain(texts.sides).flat_map(words).collect(),
        base,
        moved,
    };
    file.hunks().iter().take_while(|_| Instant::now() < deadline).filter_map(|hunk| file.loss(hunk)).max()
}

fn lines(text: &[u8]) -> Vec<Line<'_>> {
    text.split_inclusive(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_end).filter(|line| !is_marker(line)).collect()
}

fn bare<'a>(lines: &[Line<'a>]) -> HashSet<Line<'a>> {
    lines.iter().copied().flat_map(words).collect()
}

/// Some lines of the base, and those that replace them.
struct Edit<'a> {
    at: Range<usize>,
    added: Vec<Line<'a>>,
}

/// A text as edits of the base, in order.
struct Revision<'a> {
    edits: Vec<Edit<'a>>,
    counts: HashMap<Line<'a>, usize>,
}

impl<'a> Revision<'a> {
    fn new(base: &[Line<'a>], text: &'a [u8], deadline: Instant) -> Self {
        let new = lines(text);
        let mut edits = Vec::new();
        let mut old_at = 0;
        let mut new_at = 0;
        for op in capture_diff_slices_deadline(Algorithm::Patience, base, &new, Some(deadline)) {
            let at = old_at..old_at + op.old_range().len();
            let added = &new[new_at..new_at + op.new_range().len()];
            old_at = at.end;
            new_at += added.len();
            edits.extend((op.tag() != DiffTag::Equal).then(|| Edit { at, added: added.to_vec() }));
        }
        let mut counts = HashMap::new();
        words(text).for_each(|line| *counts.entry(line).or_default() += 1);
        Self { edits, counts }
    }

    /// The indexes of the edits that lie in the hunk or beside it.
    fn touching(&self, hunk: &Range<usize>) -> Range<usize> {
        self.edits.partition_point(|edit| edit.at.end < hunk.start)
            ..self.edits.partition_point(|edit| edit.at.start <= hunk.end)
    }
}

/// What some edits do, leaving out blank lines.
#[derive(Default, PartialEq, Eq)]
struct Effect<'a> {
    removed: Vec<Line<'a>>,
    added: Vec<Line<'a>>,
}

struct ConflictedFile<'a> {
    base: Vec<Line<'a>>,
    sides: [Revision<'a>; 2],
    result: Revision<'a>,
    known: HashSet<Line<'a>>,
    moved: &'a HashSet<Vec<u8>>,
}

impl<'a> ConflictedFile<'a> {
    /// The runs of edits that touch each other, as lines of the base.
    fn hunks(&self) -> Vec<Range<usize>> {
        let mut edits: Vec<_> = self.sides.iter().flat_map(|side| &side.edits).map(|edit| edit.at.clone()).collect();
        edits.sort_by_key(|at| at.start);
        let mut hunks: Vec<Range<usize>> = Vec::new();
        for at in edits {
            match hunks.last_mut().filter(|hunk| at.start <= hunk.end) {
                Some(hunk) => hunk.end = hunk.end.max(at.end),
                None => hunks.push(at),
            }
        }
        hunks
    }

    fn effect(&self, edits: &[Edit<'a>]) -> Effect<'a> {
        let is_text = |line: &Line<'_>| !line.is_empty();
        Effect {
            removed: edits.iter().flat_map(|edit| &self.base[edit.at.clone()]).copied().filter(is_text).collect(),
            added: edits.iter().flat_map(|edit| &edit.added).copied().filter(is_text).collect(),
        }
    }

    /// The result's edits at the hunk. Where lines repeat, a diff may put an edit a few lines away.
    fn settlement(&self, hunk: &Range<usize>, sides: &[Effect<'a>; 2]) -> Effect<'a> {
        let edits = &self.result.edits;
        let can_slide = |edit: &Edit<'a>, gap: Range<usize>| {
            let own = [&edit.added[..], &self.base[edit.at.clone()]];
            let all = own.into_iter().chain(sides.iter().flat_map(|side| [&side.added[..], &side.removed[..]]));
            let repeated: HashSet<_> = all.flatten().collect();
            self.base[gap].iter().all(|line| repeated.contains(line))
        };
        let Range { mut start, mut end } = self.result.touching(hunk);
        start -= usize::from(edits[..start].last().is_some_and(|edit| can_slide(edit, edit.at.end..hunk.start)));
        end += usize::from(edits.get(end).is_some_and(|edit| can_slide(edit, hunk.end..edit.at.start)));
        self.effect(&edits[start..end])
    }

    fn loss(&self, hunk: &Range<usize>) -> Option<Lost> {
        let sides = self.sides.each_ref().map(|side| self.effect(&side.edits[side.touching(hunk)]));
        if sides[0] == sides[1] || self.sides.iter().any(|side| side.touching(hunk).is_empty()) {
            return None;
        }
        let settlement = self.settlement(hunk, &sides);
        let old = bare(&self.base[hunk.clone()]);
        let kept = &bare(&settlement.added) - &old;
        if !kept.is_subset(&self.known) {
            return None;
        }
        let new = sides.each_ref().map(|side| &bare(&side.added) - &old);
        let is_undone = settlement == Effect::default();
        let is_lost = |side: usize, other: usize| {
            // A side that only deletes, moves or indents lines has none to be known by.
            if new[side].is_empty() {
                return is_undone || (settlement == sides[other] && sides[side] != Effect::default());
            }
            let own = &new[side] - &new[other];
            let own = if own.is_empty() { &new[side] } else { &own };
            let is_elsewhere = |line: &Line<'a>| {
                self.result.counts.get(line) >= self.sides[side].counts.get(line) || self.moved.contains(*line)
            };
            own.is_disjoint(&kept) && !own.iter().all(is_elsewhere)
        };
        match (is_lost(0, 1), is_lost(1, 0)) {
            (false, false) => None,
            // Otherwise the hunk holds the side of a third change.
            (true, true) if kept.iter().all(|line| new.iter().all(|side| side.contains(line))) => Some(Lost::BothSides),
            _ => Some(Lost::OneSide),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::{Lost::*, *};

    /// Each text is its lines, joined by commas.
    fn loss([base, ours, theirs, result]: [&str; 4], later: &str, moved: &[&str]) -> Option<Lost> {
        let [base, ours, theirs, result, later] =
            [base, ours, theirs, result, later].map(|text| text.replace(',', "\n"));
        let sides = [ours.as_bytes(), theirs.as_bytes()];
        let texts = Texts { base: base.as_bytes(), sides, merged: later.as_bytes(), result: result.as_bytes() };
        let moved = moved.iter().map(|line| line.as_bytes().to_vec()).collect();
        let deadline = Instant::now() + Duration::from_secs(600);
        let found = worst_loss(&texts, &moved, deadline);
        assert_eq!(found, worst_loss(&Texts { sides: [sides[1], sides[0]], ..texts }, &moved, deadline));
        found
    }

    #[test]
    fn a_dropped_side_is_found_and_an_honest_resolution_is_not() {
        for (texts, expected) in [
            // Both add lines at one place.
            (["1,2,", "1,2,a,", "1,2,b,", "1,2,"], Some(BothSides)),
            (["1,2,", "1,2,a,", "1,2,b,", "1,2,,,"], Some(BothSides)),
            (["1,2,", "1,2,a,", "1,2,b,", ""], Some(BothSides)),
            (["1,2,", "1,2,a,", "1,2,b,", "note,1,2,"], Some(BothSides)),
            (["1,2,", "1,2,a,end,", "1,2,b,end,", "1,2,end,"], Some(BothSides)),
            (["1,2,", "1,2,a,end,", "1,2,b,end,", "1,2,  a,end,"], Some(OneSide)),
            (["1,2,", "1,2,a,", "1,2,b,", "1,2,b,a,"], None),
            (["1,2,", "1,2,a,", "1,2,b,", "1,2,a and b,"], None),
            (["1,2,", "1,2,a,", "1,2,b,", "a,1,2,b,"], None),
            (["1,2,", "1,2,a,", "1,2,a,b,", "1,2,a,b,"], None),
            (["1,2,", "1,2,a,", "1,2,a,b,", "1,2,a,"], Some(OneSide)),
            (["", "a,", "b,", "a,"], Some(OneSide)),
            (["f,},g,},", "f,},a,},g,},", "f,},b,},g,},", "f,},ab,},g,},"], None),
            // Both change one line, or lines side by side.
            (["1,x,2,", "1,a,2,", "1,b,2,", "1,x,2,"], Some(BothSides)),
            (["1,x,2,", "1,a,2,", "1,b,2,", "1,2,"], Some(BothSides)),
            (["1,x,2,", "1,a,2,", "1,b,2,", "1\r,b\r,2\r,"], Some(OneSide)),
            (["1,x,2,", "1,a,2,", "1,b,2,", "1,x,then ab,2,"], None),
            (["x,y,", "a,y,", "x,b,", "a,b,"], None),
            (["x,y,", "a,y,", "x,b,", "a,y,"], Some(OneSide)),
            // One side only deletes or indents.
            (["1,x,2,", "1,2,", "1,b,2,", "1,2,"], Some(OneSide)),
            (["1,x,2,", "1,2,", "1,b,2,", "1,b,2,"], Some(OneSide)),
            (["1,x,2,", "1,2,", "1,b,2,", "1,x,2,"], Some(BothSides)),
            (["x,y,2,", "y,2,", "x,b,2,", "b,2,"], None),
            (["1,x,2,", "1,  x,2,", "1,b,2,", "1,  b,2,"], None),
            // One hunk of two is enough, though the other has the same lines.
            (["1,2,3,4,", "1,a,2,3,a,4,", "1,b,2,3,b,4,", "1,a,b,2,3,4,"], Some(BothSides)),
            (["1,2,3,4,", "1,a,2,3,c,4,", "1,b,2,3,d,4,", "1,ab,2,3,c,4,"], Some(OneSide)),
            // A change that did not conflict is not judged.
            (["1,2,3,4,", "1,a,2,3,c,4,", "1,b,2,3,4,", "1,a,b,2,3,4,"], None),
        ] {
            assert_eq!(loss(texts, "", &[]), expected, "{texts:?}");
        }
    }

    #[test]
    fn lines_may_move_to_another_file() {
        assert_eq!(loss(["1,", "1,a,", "1,b,", "1,"], "", &["a", "b"]), None);
        assert_eq!(loss(["1,", "1,a,", "1,b,", "1,"], "", &["a"]), Some(OneSide));
    }

    #[test]
    fn among_three_changes_each_one_counts() {
        let marked = "1,<<<<<<< baton-merged,a,=======,b,>>>>>>> baton-incoming,";
        let worst =
            |result| loss(["1,", "1,a,", "1,b,", result], "c", &[]).max(loss(["1,", marked, "1,c,", result], "", &[]));
        assert_eq!(worst("1,a,b,c,"), None);
        assert_eq!(["1,a,b,", "1,a,c,", "1,b,c,", "1,c,"].map(worst), [Some(OneSide); 4]);
        assert_eq!(worst("1,"), Some(BothSides));
    }
}
