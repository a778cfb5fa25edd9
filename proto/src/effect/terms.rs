//! Finds a term in a text, however the term is spelled there.

/// Lower-case words with one space between them, so that `Net_Revenue` and `netRevenue` both hold `revenue`.
fn words(text: &str) -> String {
    let invisible = |c: &char| matches!(c, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}'..='\u{2064}' | '\u{feff}');
    let mut words = String::with_capacity(text.len());
    let mut last = ' ';
    for c in text.chars().filter(|c| !invisible(c)) {
        let starts = !last.is_alphanumeric() || (last.is_lowercase() && c.is_uppercase());
        if c.is_alphanumeric() {
            words.extend((starts && !words.is_empty()).then_some(' '));
            words.extend(c.to_lowercase());
        }
        last = c;
    }
    words
}

/// True if `text` has `term` as a word, in any case, or its plural.
pub(super) fn uses(text: &str, term: &str) -> bool {
    let text = words(text);
    let term = words(term);
    // Scripts without case have no spaces between words either.
    let joins = |c: Option<char>| c.is_some_and(|c| c.is_lowercase());
    !term.is_empty()
        && text.match_indices(&term).any(|(at, _)| {
            let rest = &text[at + term.len()..];
            let ends = |plural| rest.strip_prefix(plural).is_some_and(|rest: &str| !joins(rest.chars().next()));
            !joins(text[..at].chars().next_back()) && ["", "s", "es"].into_iter().any(ends)
        })
}

/// True if the two differ only in case and in what separates their words.
pub(super) fn are_same(one: &str, other: &str) -> bool {
    words(one) == words(other)
}
