//! Finds the name that the user probably meant.

/// How many names a hint lists.
const LISTED: usize = 12;

pub fn nearest<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed: String = typed.chars().take(200).flat_map(char::to_lowercase).collect();
    let scored = names.into_iter().map(|name| (strsim::osa_distance(&typed, &name.to_lowercase()), name));
    let near = scored.filter(|(distance, name)| *distance <= (name.len() / 3).clamp(1, 4));
    near.min_by_key(|(distance, _)| *distance).map(|(_, name)| name)
}

/// Names the nearest of `names`, or else the first few.
pub fn hint(typed: &str, names: &[&str]) -> String {
    match nearest(typed, names.iter().copied()) {
        Some(name) => format!("did you mean {name}?"),
        None => format!("choose from {}", list(names)),
    }
}

pub fn list(names: &[&str]) -> String {
    let first = names[..names.len().min(LISTED)].join(", ");
    if names.len() > LISTED { format!("{first} and {} more", names.len() - LISTED) } else { first }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_typo_gets_one_name_and_anything_else_a_bounded_list() {
        assert_eq!(hint("Pacth", &["log", "patch"]), "did you mean patch?");
        assert_eq!(hint("zebra", &["log", "patch"]), "choose from log, patch");
        assert!(hint("zebra", &["n"; 20]).ends_with("n and 8 more"));
    }
}
