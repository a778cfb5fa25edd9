//! The values that an event gives a plan's parameters. All come from outside, so each is checked or bounded here.

use std::collections::BTreeMap;

use baton_proto::{
    effect::{check_branch, is_repo_name},
    forge::{FailedCheck, issue_number},
    text::{self, quoted},
    trigger::{EVENT_PARAMS, is_login},
};

use super::payload::short;
use crate::store::TriggerRecord;

const MAX_TITLE_BYTES: usize = 1 << 10;
const MAX_TEXT_BYTES: usize = 64 << 10;
/// Of a failed check's name and of its address.
const MAX_HEADING_BYTES: usize = 300;
/// More are only counted.
const MOST_FAILED_CHECKS: usize = 50;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadValue {
    #[error("{} is not safe as the parameter `{param}`, which takes {rule}", quoted(&short(value)))]
    Unsafe { param: String, value: String, rule: &'static str },
    #[error("no event of this trigger fills the parameter {}; to set it, add the trigger again with --param", quoted(.0))]
    NotOfAnEvent(String),
}

#[derive(Debug, Clone, Default)]
pub struct EventValues {
    given: BTreeMap<String, String>,
    /// These only stand in where a parameter has no other value.
    offered: BTreeMap<String, String>,
}

impl EventValues {
    pub fn with(mut self, param: &str, value: impl ToString) -> Self {
        self.given.insert(param.to_owned(), value.to_string());
        self
    }

    pub fn offering(mut self, param: &str, value: &str) -> Self {
        self.offered.insert(param.to_owned(), value.to_owned());
        self
    }

    /// What a person gives in the place of an event.
    pub fn by_hand(params: BTreeMap<String, String>, trigger: &TriggerRecord) -> Result<Self, BadValue> {
        let may_set = |name: &String| trigger.event_params.contains(name) && !matches!(&**name, "event" | "actor");
        match params.keys().find(|name| !may_set(name)) {
            Some(name) => Err(BadValue::NotOfAnEvent(name.clone())),
            None => Ok(Self { given: params, offered: BTreeMap::new() }),
        }
    }

    /// The values of the parameters that the trigger's plan declares.
    pub fn params_for(&self, trigger: &TriggerRecord) -> Result<BTreeMap<String, String>, BadValue> {
        let value = |name: &str| {
            let offered = self.offered.get(name).filter(|_| trigger.required_params.contains(name));
            self.given.get(name).or(offered).filter(|_| trigger.event_params.contains(name))
        };
        let values = EVENT_PARAMS.into_iter().filter_map(|name| Some((name, value(name)?)));
        values.map(|(name, value)| Ok((name.to_owned(), checked(name, value)?))).collect()
    }
}

/// A name may end up in a command, so it has no character that a shell reads, and cannot pass for an option.
fn checked(param: &str, value: &str) -> Result<String, BadValue> {
    let (is_safe, rule) = match param {
        "title" => return Ok(bounded(value, MAX_TITLE_BYTES)),
        "body" | "comment" => return Ok(bounded(value, MAX_TEXT_BYTES)),
        "repo" => (is_repo_name(value), "a repository's name, such as acme/app"),
        "rev" | "branch" => (
            check_branch(value).is_ok() && value.chars().all(|c| c.is_alphanumeric() || "._/+-".contains(c)),
            "a branch or a commit, of letters, digits and `._/+-`",
        ),
        "number" => (issue_number(value).is_ok(), "a whole number from 1"),
        // A token's name may be an address.
        _ => (is_login(&value.replace('@', ".")), "a name of letters, digits and `._-`"),
    };
    let refusal = || BadValue::Unsafe { param: param.to_owned(), value: value.to_owned(), rule };
    if is_safe { Ok(value.to_owned()) } else { Err(refusal()) }
}

/// The start of a text that is too long, with a note of the cut. No variable can hold a NUL.
fn bounded(text: &str, most: usize) -> String {
    let text = text.replace('\0', "\u{fffd}");
    if text.len() <= most {
        return text;
    }
    let kept = &text[..text.floor_char_boundary(most)];
    format!("{kept} [baton] cut here; {} more bytes are on the forge", text.len() - kept.len())
}

/// The failed checks, each with the end of its log. They share the room, so that a long log hides no other.
pub fn describe_failures(failed: &[FailedCheck]) -> String {
    let shown = &failed[..failed.len().min(MOST_FAILED_CHECKS)];
    let room = (MAX_TEXT_BYTES - 100) / shown.len().max(1);
    let heading = |name: &str| bounded(&text::line(name), MAX_HEADING_BYTES);
    let section = |FailedCheck { name, url, log }: &FailedCheck| {
        let url = url.as_deref().map(|url| heading(url) + "\n").unwrap_or_default();
        let head = format!("## {}\n{url}", heading(name));
        let log = log.replace('\0', "");
        let log = log.trim_end();
        let start = log.ceil_char_boundary(log.len().saturating_sub(room.saturating_sub(head.len() + 100)));
        let cut = if start > 0 { format!("[baton] {start} earlier bytes are left out\n") } else { String::new() };
        format!("{head}{cut}{}\n", &log[start..])
    };
    let more = (failed.len() > shown.len()).then(|| format!("[baton] {} more failed\n", failed.len() - shown.len()));
    shown.iter().map(section).chain(more).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_carry_shell_or_option_syntax() {
        for bad in
            ["-x", "--upload-pack=x", "a;b", "$(id)", "`id`", "a b", "a|b", "a&b", "a'b", "a\"b", "a\nb", "a>b", ""]
        {
            for param in ["repo", "rev", "branch", "number", "actor"] {
                assert!(checked(param, bad).is_err(), "{param} {bad:?}");
            }
        }
        for (param, good) in [("repo", "acme/app.js"), ("branch", "fix/é-1.2"), ("number", "7"), ("actor", "ci[bot]")]
        {
            assert_eq!(checked(param, good).as_deref(), Ok(good));
        }
    }

    #[test]
    fn a_long_text_is_cut_and_says_so() {
        assert_eq!(bounded("aé\0", 10), "aé\u{fffd}");
        assert_eq!(bounded("aéb", 2), "a [baton] cut here; 3 more bytes are on the forge");
    }

    #[test]
    fn every_failed_check_keeps_the_end_of_its_log() {
        let check =
            |n| FailedCheck { name: format!("c{n}"), url: None, log: "é".repeat(50_000) + &format!("end {n}") };
        let body = describe_failures(&(0..60).map(check).collect::<Vec<_>>());
        assert!(body.len() <= MAX_TEXT_BYTES && body.ends_with("[baton] 10 more failed\n"), "{}", body.len());
        assert!((0..50).all(|n| body.contains(&format!("## c{n}\n[baton] ")) && body.contains(&format!("end {n}\n"))));
    }
}
