//! Reads the body of a delivery. Gitea, Forgejo and GitHub agree on nearly all that Baton needs of one.

use baton_proto::{CommitId, Time, text};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Debug, thiserror::Error)]
pub enum Malformed {
    #[error("the body is not a JSON object; set the webhook's content type to application/json")]
    NotJson,
    #[error("the body lacks a valid `{}`", .0.trim_start_matches('/').replace('/', "."))]
    Lacks(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ForgeEvent {
    pub repo: String,
    pub default_branch: Option<String>,
    pub actor: String,
    pub change: Change,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Comment {
        issue: Issue,
        text: String,
        is_new: bool,
    },
    /// GitHub names the label that was added.
    LabelAdded {
        issue: Issue,
        name: String,
    },
    /// Gitea says only which labels there are after some were added or removed.
    LabelsChanged {
        issue: Issue,
        names: Vec<String>,
        at: Time,
    },
    Check {
        commit: CommitId,
        name: String,
        has_ended: bool,
    },
    /// `tip` is absent if the branch was deleted.
    Push {
        branch: String,
        tip: Option<CommitId>,
    },
}

/// An issue or a pull request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Issue {
    pub number: u64,
    pub title: String,
    pub body: String,
    pub is_pull_request: bool,
}

struct Body(Value);

impl Body {
    fn optional(&self, path: &str) -> Option<&str> {
        self.0.pointer(path)?.as_str()
    }

    fn text(&self, path: &str) -> Result<String, Malformed> {
        self.parsed(path)
    }

    fn parsed<T: std::str::FromStr>(&self, path: &str) -> Result<T, Malformed> {
        self.optional(path).and_then(|text| text.parse().ok()).ok_or_else(|| Malformed::Lacks(path.to_owned()))
    }

    /// `key` is `issue` or `pull_request`.
    fn issue(&self, key: &str) -> Result<Issue, Malformed> {
        let number = self.0[key]["number"].as_u64().ok_or_else(|| Malformed::Lacks(format!("{key}/number")))?;
        Ok(Issue {
            number,
            title: self.text(&format!("/{key}/title"))?,
            // GitHub gives null for an empty one.
            body: self.optional(&format!("/{key}/body")).unwrap_or_default().to_owned(),
            is_pull_request: key == "pull_request"
                || !self.0[key]["pull_request"].is_null()
                || self.0["is_pull"] == true,
        })
    }

    fn labels(&self, key: &str, action: &str) -> Result<Option<Change>, Malformed> {
        Ok(match action {
            "labeled" => Some(Change::LabelAdded { issue: self.issue(key)?, name: self.text("/label/name")? }),
            "label_updated" => {
                let labels = self.0[key]["labels"].as_array().into_iter().flatten();
                let names = labels.filter_map(|label| Some(label["name"].as_str()?.to_owned())).collect();
                let path = format!("/{key}/updated_at");
                let at = self.optional(&path).and_then(read_time).ok_or(Malformed::Lacks(path))?;
                Some(Change::LabelsChanged { issue: self.issue(key)?, names, at })
            }
            _ => None,
        })
    }

    fn change(&self, event: &str) -> Result<Option<Change>, Malformed> {
        let action = self.optional("/action").unwrap_or_default();
        Ok(match event {
            "issue_comment" => Some(Change::Comment {
                issue: self.issue("issue")?,
                text: self.text("/comment/body")?,
                is_new: action == "created",
            }),
            "issues" => self.labels("issue", action)?,
            "pull_request" => self.labels("pull_request", action)?,
            "status" => Some(Change::Check {
                commit: self.parsed("/sha")?,
                name: self.text("/context")?,
                has_ended: self.text("/state")? != "pending",
            }),
            "check_run" | "check_suite" | "workflow_run" | "workflow_job" => Some(Change::Check {
                commit: self.parsed(&format!("/{event}/head_sha"))?,
                name: self.optional(&format!("/{event}/name")).unwrap_or(event).to_owned(),
                has_ended: action == "completed",
            }),
            "push" => {
                let tip = Some(self.parsed::<CommitId>("/after")?).filter(|tip| tip.0 != [0; 20]);
                self.text("/ref")?.strip_prefix("refs/heads/").map(|name| Change::Push { branch: name.into(), tip })
            }
            "delete" if self.optional("/ref_type") == Some("branch") => {
                Some(Change::Push { branch: self.text("/ref")?, tip: None })
            }
            _ => None,
        })
    }
}

/// Reads RFC 3339 with any offset, as a forge writes the time in its own zone.
pub fn read_time(text: &str) -> Option<Time> {
    text.parse::<jiff::Timestamp>().ok()?.as_millisecond().try_into().ok().map(Time)
}

impl ForgeEvent {
    /// `event` is the forge's name for it, from a header. `None` is an event that starts no trigger.
    pub fn read(event: &str, bytes: &[u8]) -> Result<Option<Self>, Malformed> {
        let body = Body(serde_json::from_slice(bytes).ok().filter(Value::is_object).ok_or(Malformed::NotJson)?);
        let Some(change) = body.change(event)? else { return Ok(None) };
        let actor = match change {
            Change::Comment { .. } => body.text("/comment/user/login")?,
            Change::LabelAdded { .. } | Change::LabelsChanged { .. } => body.text("/sender/login")?,
            Change::Check { .. } | Change::Push { .. } => body.text("/sender/login").unwrap_or_default(),
        };
        let default_branch = body.text("/repository/default_branch").ok();
        Ok(Some(Self { repo: body.text("/repository/full_name")?, default_branch, actor, change }))
    }

    /// A few words for a person, on one short line.
    pub fn describe(&self) -> String {
        let repo = short(&self.repo);
        let actor = short(&self.actor);
        match &self.change {
            Change::Comment { issue, .. } => format!("comment on {repo}#{} by {actor}", issue.number),
            Change::LabelAdded { issue, name } => {
                format!("label {} on {repo}#{} by {actor}", short(name), issue.number)
            }
            Change::LabelsChanged { issue, .. } => format!("labels of {repo}#{} changed by {actor}", issue.number),
            Change::Check { commit, name, .. } => format!("check {} of {repo}@{}", short(name), &commit.hex()[..12]),
            Change::Push { branch, .. } => format!("push to {} of {repo} by {actor}", short(branch)),
        }
    }
}

/// A name from outside, fit to stand in a note.
pub fn short(name: &str) -> String {
    const MOST_CHARS: usize = 100;
    match name.char_indices().nth(MOST_CHARS) {
        Some((cut, _)) => text::line(&name[..cut]) + "…",
        None => text::line(name),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(event: &str, mut body: Value) -> Result<Option<Change>, String> {
        body["repository"] = json!({"full_name": "acme/app"});
        body["sender"] = json!({"login": "ana"});
        let event = ForgeEvent::read(event, body.to_string().as_bytes());
        event.map(|event| event.map(|event| event.change)).map_err(|why| why.to_string())
    }

    #[test]
    fn a_comment_is_on_a_pull_request_however_the_forge_says_so() {
        for (pull_request, is_pull, expected) in
            [(json!(null), json!(false), false), (json!({}), json!(null), true), (json!(null), json!(true), true)]
        {
            let issue = json!({"number": 1, "title": "t", "body": null, "pull_request": pull_request});
            let comment = json!({"body": "/go", "user": {"login": "ana"}});
            let found = read("issue_comment", json!({"issue": issue, "comment": comment, "is_pull": is_pull}));
            assert!(matches!(found, Ok(Some(Change::Comment { issue, .. })) if issue.is_pull_request == expected));
        }
    }

    #[test]
    fn a_deleted_branch_is_a_push_with_no_tip_and_a_tag_is_nothing() {
        let gone = Ok(Some(Change::Push { branch: "a/b".into(), tip: None }));
        assert_eq!(read("push", json!({"ref": "refs/heads/a/b", "after": "0".repeat(40)})), gone);
        assert_eq!(read("delete", json!({"ref": "a/b", "ref_type": "branch"})), gone);
        assert_eq!(read("push", json!({"ref": "refs/tags/v1", "after": "1".repeat(40)})), Ok(None));
    }

    #[test]
    fn a_known_event_must_be_whole_and_an_unknown_one_only_json() {
        assert_eq!(read("ping", json!({"state": 7})), Ok(None));
        assert!(read("status", json!({"sha": "--upload-pack=x"})).unwrap_err().contains("`sha`"));
        assert!(read("issue_comment", json!({"issue": {"number": -1}})).unwrap_err().contains("`issue.number`"));
        for bytes in [&b"payload=%7B%7D"[..], b"[]", b"", b"{\"a\": \"\xff\"}", "[".repeat(100_000).as_bytes()] {
            assert!(matches!(ForgeEvent::read("ping", bytes), Err(Malformed::NotJson)));
        }
    }
}
