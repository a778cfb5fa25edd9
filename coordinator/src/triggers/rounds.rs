//! Counts the runs that have tried to mend a branch since a person last pushed to it or commanded.

use baton_proto::trigger::EventKind;

use crate::store::PushedCommit;

/// `pushes` are Baton's to the branch since a person last acted on it, newest first.
///
/// Each run carries its round to whatever it pushes. So a loop ends too if every run makes a branch of its own.
pub(super) fn rounds_so_far(pushes: &[PushedCommit]) -> u32 {
    let mut triggers = pushes.iter().map(|push| push.trigger.as_ref());
    // A schedule is no person, so its push leaves the count as it was.
    let latest = triggers.find(|trigger| trigger.is_none_or(|trigger| trigger.event != EventKind::Schedule));
    latest.flatten().and_then(|trigger| trigger.round).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use baton_proto::{CommitId, Time, trigger::Triggered};

    use super::*;

    fn push(by: Option<(EventKind, Option<u32>)>) -> PushedCommit {
        PushedCommit {
            commit: CommitId([1; 20]),
            connector: "hub".into(),
            repo: None,
            branch: "b".into(),
            run: "r".parse().unwrap(),
            node: "n".parse().unwrap(),
            at: Time(1),
            trigger: by.map(|(event, round)| Triggered {
                name: "t".into(),
                owner: "o".into(),
                event,
                actor: None,
                occasion: String::new(),
                round,
            }),
        }
    }

    #[test]
    fn only_a_person_starts_the_count_anew() {
        let second = Some((EventKind::ChecksFailed, Some(2)));
        for (latest, expected) in [
            (Some((EventKind::ChecksFailed, Some(3))), 3),
            (Some((EventKind::Schedule, None)), 2),
            (Some((EventKind::Comment, None)), 0),
            (Some((EventKind::Manual, None)), 0),
            (None, 0),
        ] {
            assert_eq!(rounds_so_far(&[push(latest), push(second)]), expected, "{latest:?}");
        }
        assert_eq!(rounds_so_far(&[]), 0);
    }
}
