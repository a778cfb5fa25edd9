//! Decides from a delivery alone whether it is meant for a trigger, and whether its actor is listed.

use baton_proto::{
    api::PassReason,
    forge::{is_own_status, is_own_text},
    text::quoted,
    trigger::{EventKind, On, is_among_repos},
};

use super::{
    payload::{Change, ForgeEvent, short},
    starter::Pass,
};

impl Change {
    /// A push starts no run.
    pub(super) fn kind(&self) -> Option<EventKind> {
        match self {
            Self::Comment { .. } => Some(EventKind::Comment),
            Self::LabelAdded { .. } | Self::LabelsChanged { .. } => Some(EventKind::Label),
            Self::Check { .. } => Some(EventKind::ChecksFailed),
            Self::Push { .. } => None,
        }
    }
}

fn require(holds: bool, reason: PassReason, why: impl ToString) -> Result<(), Pass> {
    if holds { Ok(()) } else { Err(Pass::new(reason, why)) }
}

/// `on` must listen for this kind of event.
pub(super) fn check_addressed(on: &On, kind: EventKind, event: &ForgeEvent) -> Result<(), Pass> {
    let repos = on.source(kind).map(|(_, repos)| repos).unwrap_or_default();
    let outside = format!("{} is outside the trigger's `repos`", short(&event.repo));
    require(is_among_repos(repos, &event.repo), PassReason::OtherRepo, outside)?;
    let label = on.label.as_ref().map_or("", |on| &on.name);
    let is_label = |name: &String| name.to_lowercase() == label.to_lowercase();
    match &event.change {
        Change::Comment { text, is_new, .. } => {
            let command = on.comment.as_ref().map_or("", |on| &on.command);
            require(!is_own_text(text), PassReason::Own, "Baton wrote the comment")?;
            let is_command = text.split_whitespace().next() == Some(command);
            require(is_command, PassReason::NoCommand, format!("the comment does not start with {}", quoted(command)))?;
            require(*is_new, PassReason::NotNew, "the comment was edited or deleted; only a new one is a command")
        }
        Change::LabelAdded { name, .. } => {
            require(is_label(name), PassReason::OtherLabel, format!("the label is not {}", quoted(label)))
        }
        Change::LabelsChanged { names, .. } => {
            require(names.iter().any(is_label), PassReason::OtherLabel, format!("it has no label {}", quoted(label)))
        }
        Change::Check { name, has_ended, .. } => {
            require(!is_own_status(name), PassReason::Own, "Baton set the status")?;
            require(*has_ended, PassReason::ChecksRunning, "the check has not ended")
        }
        Change::Push { .. } => Ok(()),
    }
}

/// As on a forge, the case of a login does not count.
pub(super) fn check_actor(on: &On, kind: EventKind, actor: &str) -> Result<(), Pass> {
    let actors = match kind {
        EventKind::Comment => on.comment.as_ref().map(|on| &on.actors),
        EventKind::Label => on.label.as_ref().map(|on| &on.actors),
        EventKind::ChecksFailed | EventKind::Schedule | EventKind::Manual => None,
    };
    let is_listed = actors.into_iter().flatten().any(|listed| listed.eq_ignore_ascii_case(actor));
    require(is_listed, PassReason::UnlistedActor, format!("{} is not among the trigger's `actors`", short(actor)))
}

#[cfg(test)]
mod tests {
    use baton_proto::trigger::OnComment;

    use super::{super::payload::Issue, *};

    fn on() -> On {
        let comment = OnComment {
            connector: "hub".into(),
            repos: vec!["Acme/*".into()],
            command: "/baton".into(),
            actors: vec!["Ana".into()],
        };
        On { comment: Some(comment), ..On::default() }
    }

    fn reason(repo: &str, text: &str) -> Option<PassReason> {
        let issue = Issue { number: 1, title: String::new(), body: String::new(), is_pull_request: false };
        let change = Change::Comment { issue, text: text.into(), is_new: true };
        let event = ForgeEvent { repo: repo.into(), default_branch: None, actor: "ana".into(), change };
        check_addressed(&on(), EventKind::Comment, &event).err().map(|pass| pass.reason)
    }

    #[test]
    fn a_command_is_the_whole_first_word() {
        for text in ["/baton", "/baton fix it", "\r\n /baton\r\nplease"] {
            assert_eq!(reason("acme/app", text), None, "{text:?}");
        }
        for text in ["", "/batons", "> /baton", "try /baton", "`/baton`", "thanks\n/baton"] {
            assert_eq!(reason("acme/app", text), Some(PassReason::NoCommand), "{text:?}");
        }
    }

    #[test]
    fn a_name_that_only_looks_like_a_listed_one_is_not_listed() {
        for repo in ["acme-evil/app", "evil/acme/app", "acme/../evil", "acme/a;b"] {
            assert_eq!(reason(repo, "/baton"), Some(PassReason::OtherRepo), "{repo}");
        }
        let is_listed = |actor| check_actor(&on(), EventKind::Comment, actor).is_ok();
        assert_eq!(["ANA", "ana[bot]", "an", "\u{430}na", ""].map(is_listed), [true, false, false, false, false]);
    }
}
