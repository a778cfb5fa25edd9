//! The second definition that a version 1 log may hold for a node with fractions in its `args`.
//!
//! The coordinators that wrote version 1 hashed the stored text if they had held the run since its submission. After a
//! replay they hashed it with each fraction as their parser had read it, which could be off in the last digit. Stored
//! runs hold both digests, so this module reads numbers in that way again.

use crate::to_json;

/// The JSON text with each fraction read inexactly and written again.
pub(super) fn reread(json: &str) -> String {
    let mut text = String::with_capacity(json.len());
    let mut rest = json;
    while let Some(start) = rest.find(|c: char| c == '"' || c.is_ascii_digit()) {
        text.push_str(&rest[..start]);
        let (token, after) = rest[start..].split_at(token_length(&rest[start..]));
        text.push_str(&fraction(token).map_or_else(|| token.to_owned(), |number| to_json(&number)));
        rest = after;
    }
    text + rest
}

/// The length of the string or the unsigned number that `json` starts with.
fn token_length(json: &str) -> usize {
    let mut values = serde_json::Deserializer::from_str(json).into_iter::<serde::de::IgnoredAny>();
    values.next();
    values.byte_offset().max(1)
}

/// The digits as one integer, rounded to a float, then scaled by a rounded power of ten. Nothing for an integer.
fn fraction(token: &str) -> Option<f64> {
    let (mantissa, exponent) = token.split_once('e').or(token.contains('.').then_some((token, "0")))?;
    let (whole, decimals) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let mut number = format!("{whole}{decimals}").parse::<u64>().ok()? as f64;
    let mut exponent = i32::from(exponent.parse::<i16>().ok()?) - i32::try_from(decimals.len()).ok()?;
    if exponent < -308 {
        number /= 1e308;
        exponent += 308;
    }
    let scale: f64 = format!("1e{}", exponent.abs()).parse().ok()?;
    Some(if exponent < 0 { number / scale } else { number * scale })
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_fractions_outside_strings_change() {
        let text = r#"{"a\"1e-30":[1e-30,-1e-30,0.5,17,true,"1e-30"]}"#;
        let expected = r#"{"a\"1e-30":[9.999999999999999e-31,-9.999999999999999e-31,0.5,17,true,"1e-30"]}"#;
        assert_eq!(super::reread(text), expected);
    }
}
