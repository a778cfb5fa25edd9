//! Keeps the words of an agent or a stranger from acting on a forge.

use crate::text;

/// It has no width, and no forge reads a name or a number across it.
const WORD_JOINER: char = '\u{2060}';
/// What makes the number after it a reference to an issue, in lower case.
const BEFORE_NUMBER: [&str; 6] = ["#", "!", "gh-", "issues/", "pull/", "pulls/"];
/// A fenced block does not wrap by itself.
const COLUMNS: usize = 100;

/// The same words to a reader. To a forge they mention nobody, refer to no issue and so close none, skip no CI, and
/// are no trailer and no marker. A squash can copy a pull request's text into a commit, so a fence is not enough.
pub fn inert(words: &str) -> String {
    let words = text::block(words);
    let mut inert = String::with_capacity(words.len());
    for (at, next) in words.char_indices() {
        inert.extend(must_part(&words.as_bytes()[..at], next, &words[at..]).then_some(WORD_JOINER));
        inert.push(next);
    }
    inert
}

/// Whether `before` and `rest`, which starts with `next`, would act together.
fn must_part(before: &[u8], next: char, rest: &str) -> bool {
    let follows = |end: &str| {
        let start = before.len().checked_sub(end.len());
        start.is_some_and(|start| before[start..].eq_ignore_ascii_case(end.as_bytes()))
    };
    let starts = |word: &str| rest.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    match before {
        [.., letter, b'@'] if letter.is_ascii_alphanumeric() => false,
        [.., b'@'] => !next.is_whitespace() && next != WORD_JOINER,
        [.., b'['] if ["skip", "ci ", "no ci", "actions "].into_iter().any(starts) => true,
        // An entity could spell any of these.
        [.., b'&'] => next == '#' || next.is_ascii_alphabetic(),
        _ if next.is_ascii_digit() => BEFORE_NUMBER.into_iter().any(follows),
        _ if next == ':' => ["-by", "-run", "-repo", "-record", "-checks"].into_iter().any(follows),
        _ => false,
    }
}

fn ticks_around(words: &str, least: usize) -> String {
    let longest = words.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(least.max(longest + 1))
}

/// A block of Markdown that the words cannot end, so that nothing in them is a heading, a link or an image.
pub fn fenced(words: &str) -> String {
    let words = inert(words);
    let fence = ticks_around(&words, 3);
    let mut block = format!("{fence}text\n");
    for mut line in words.lines().map(str::trim_end) {
        while let Some(space) = line.char_indices().nth(COLUMNS).and_then(|(end, _)| line[..end].rfind(' ')) {
            block.extend([&line[..space], "\n"]);
            line = &line[space + 1..];
        }
        block.extend([line, "\n"]);
    }
    block + &fence
}

/// The same within a line.
pub fn code(words: &str) -> String {
    let words = inert(&text::line(words));
    let ticks = ticks_around(&words, 1);
    let space = if ticks.len() > 1 || words.is_empty() { " " } else { "" };
    format!("{ticks}{space}{words}{space}{ticks}")
}

/// One line in which Markdown reads no heading, link, image, tag or code.
pub fn prose(words: &str) -> String {
    let words = inert(&text::line(words.trim()));
    let escaped = |(at, c)| ("\\`*[]<>~$".contains(c) || (at, c) == (0, '#')).then_some('\\').into_iter().chain([c]);
    words.char_indices().flat_map(escaped).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_would_act_is_parted_and_nothing_else() {
        for parted in [
            "@|ann and (@|org/team) and _@|bo_",
            "Fixes #|12, closes acme/app#|3, !|4 and GH-|5",
            "resolves https://host/acme/app/issues/|7 and /pull/|8 and /pulls/|9",
            "[|skip ci] [|CI SKIP] [|no ci]\nskip-checks|: true",
            "Co-authored-by|: Ann\nSigned-off-by|: Bo\n<!-- Baton-Run|: r/n -->",
            "&|#|64;ann &|commat;bo",
            "ann@example.com wrote # 1 [a link] at 10:30, é @ home && away",
        ] {
            let made = inert(&parted.replace('|', ""));
            assert_eq!(made.replace(WORD_JOINER, "|"), parted);
            assert_eq!(inert(&made), made);
        }
        assert_eq!(inert("a\r\nb\x1b\u{202e}"), "a\nb\\u{1b}\\u{202e}");
    }

    #[test]
    fn words_cannot_end_their_fence() {
        assert_eq!(fenced("a\n````\n## Baton"), "`````text\na\n````\n## Baton\n`````");
        assert_eq!(code("`a`\nb"), "`` `a`\\nb ``");
        assert_eq!(prose("  ## <b> [a](b) `c` d_e"), r"\## \<b\> \[a\](b) \`c\` d_e");
        let long = fenced(&"word ".repeat(100));
        assert!(long.lines().all(|line| line.len() <= COLUMNS) && long.matches("word").count() == 100);
    }
}
