//! The paths that a sealed patch touches.

/// A sealed patch has no renames, so each header names one path twice. A header of another form is passed over, and the
/// patch then does not apply to an excerpt of these paths.
pub fn patch_paths(patch: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    patch.split(|&byte| byte == b'\n').filter_map(|line| {
        let both = line.strip_prefix(b"diff --git ")?;
        let first = &both[..both.len() / 2];
        match first.strip_prefix(b"\"a/") {
            Some(quoted) => unquoted(quoted.strip_suffix(b"\"")?),
            None => first.strip_prefix(b"a/").map(<[u8]>::to_vec),
        }
    })
}

/// Undoes the escapes of a string in C's quotes.
fn unquoted(mut text: &[u8]) -> Option<Vec<u8>> {
    let mut path = Vec::new();
    while let Some(&byte) = text.split_off_first() {
        path.push(match (byte, text.first()) {
            (b'\\', Some(b'0'..=b'3')) => u8::from_str_radix(str::from_utf8(text.split_off(..3)?).ok()?, 8).ok()?,
            (b'\\', _) => {
                let escaped = *text.split_off_first()?;
                b"abtnvfr".iter().zip(7..).find(|(letter, _)| **letter == escaped).map_or(escaped, |(_, code)| code)
            }
            _ => byte,
        });
    }
    Some(path)
}

#[cfg(test)]
mod tests {
    use super::patch_paths;

    #[test]
    fn a_header_gives_its_path_whether_it_is_bare_or_quoted() {
        let patch = br#"diff --git a/a b/c b/a b/c
+diff --git a/content b/content
diff --git "a/\303\251\t\"\\" "b/\303\251\t\"\\"
diff --git "a/cut\3" "b/cut\3"
"#;
        assert_eq!(Vec::from_iter(patch_paths(patch)), ["a b/c".as_bytes(), "é\t\"\\".as_bytes()]);
    }
}
