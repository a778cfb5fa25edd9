//! Finds the useful part of an HTTP library's error.

/// The innermost cause, which is the one that says what happened.
pub(super) fn root_cause(error: &dyn std::error::Error) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().map(ToString::to_string).unwrap_or_default()
}
