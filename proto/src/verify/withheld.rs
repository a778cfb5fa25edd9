//! Which blobs a bundle may leave out. The writer and the verifier both work that out from the signed log, so a
//! declaration can name only a kind, never a blob.

use std::{
    collections::{BTreeSet, HashMap},
    fmt,
    str::FromStr,
};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Blob, Digest, FixPrompt, History, Outcome, Source, log::Event};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Withhold {
    /// The source's pack and its history.
    Source,
    /// Each attempt's log, its agents' transcripts, a hidden check's log, and its fix prompt if that is a blob.
    Logs,
    /// The tars of kept paths, and of what an agent changed in `HOME`.
    Kept,
}

#[derive(Debug, thiserror::Error)]
#[error("only `source`, `logs` and `kept` can be withheld")]
pub struct BadWithhold;

impl FromStr for Withhold {
    type Err = BadWithhold;

    fn from_str(text: &str) -> Result<Self, BadWithhold> {
        serde_json::from_value(text.into()).map_err(|_| BadWithhold)
    }
}

impl Withhold {
    /// The words that follow "the" in a sentence.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Source => "source",
            Self::Logs => "logs",
            Self::Kept => "kept paths",
        }
    }
}

impl fmt::Display for Withhold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What each blob of a log serves as.
#[derive(Debug, Default)]
pub struct Uses(HashMap<Digest, u8>);

/// The bit of any use that cannot be withheld.
const OTHER: u8 = 0x80;

fn bit(kind: Withhold) -> u8 {
    1 << kind as u8
}

fn withholdable_products(outcome: &Outcome) -> Vec<(Withhold, Blob)> {
    let sessions = outcome.round().into_iter().flat_map(|round| round.session.iter().chain(&round.review));
    let transcripts = sessions.map(|session| session.transcript);
    let fix_prompt = outcome.fix_prompt().and_then(FixPrompt::blob);
    let check = outcome.check().and_then(|check| check.log).map(|log| log.blob);
    let logs = transcripts.chain(fix_prompt).chain(check).chain([outcome.log.blob]);
    let kept = outcome.kept().into_iter().chain(outcome.workspace().and_then(|workspace| workspace.given?.kept));
    let kept = kept.chain(outcome.round().and_then(|round| round.home));
    let logs = logs.map(|blob| (Withhold::Logs, blob));
    let source = outcome.source().into_iter().flat_map(withholdable_source);
    logs.chain(kept.map(|blob| (Withhold::Kept, blob))).chain(source).collect()
}

fn withholdable_source(source: &Source) -> impl Iterator<Item = (Withhold, Blob)> {
    source.history.iter().flat_map(History::blobs).chain(source.pack).map(|blob| (Withhold::Source, blob))
}

fn withholdable(event: &Event) -> Vec<(Withhold, Blob)> {
    match event {
        Event::Submitted(submission) => withholdable_source(&submission.source).collect(),
        Event::ChildEnded { ending, .. } => ending.result.as_deref().map_or_else(Vec::new, withholdable_products),
        Event::Finished { outcome, .. } => withholdable_products(outcome),
        Event::Reused(reuse) => reuse.origin().map_or_else(Vec::new, |origin| withholdable_products(&origin.outcome)),
        _ => Vec::new(),
    }
}

impl Uses {
    /// `blobs` are the event's.
    pub fn event(&mut self, event: &Event, blobs: &[(String, Blob)]) {
        if let Event::Expanded { from: Some(items), .. } = event {
            // The `handoff` check reads it.
            *self.0.entry(items.digest).or_default() |= OTHER;
        }
        let mut kinds = withholdable(event);
        for (_, blob) in blobs {
            let kind = kinds.iter().position(|(_, found)| found == blob).map(|at| kinds.swap_remove(at).0);
            *self.0.entry(blob.digest).or_default() |= kind.map_or(OTHER, bit);
        }
    }

    /// Bytes that are also something else, such as a log that equals an output, stay.
    pub fn only_as(&self, digest: Digest, kinds: &BTreeSet<Withhold>) -> bool {
        let allowed = kinds.iter().fold(0, |bits, kind| bits | bit(*kind));
        self.0.get(&digest).is_some_and(|uses| uses & !allowed == 0)
    }
}

/// The content of a bundle's `withheld` entry.
pub fn declaration(kinds: &BTreeSet<Withhold>) -> String {
    kinds.iter().map(|kind| format!("{kind}\n")).collect()
}

/// Only the spelling that [`declaration`] gives is accepted.
pub(super) fn read_declaration(bytes: &[u8]) -> Result<BTreeSet<Withhold>, BadWithhold> {
    let kinds: BTreeSet<Withhold> = String::from_utf8_lossy(bytes).lines().map(str::parse).collect::<Result<_, _>>()?;
    (!kinds.is_empty() && declaration(&kinds).as_bytes() == bytes).then_some(kinds).ok_or(BadWithhold)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Log, Session, StoredOutcome};

    #[test]
    fn a_blob_can_be_withheld_only_if_it_is_nothing_else() {
        let [log, transcript, mission, both, seal, prompt] =
            [b"1", b"2", b"3", b"4", b"5", b"6"].map(|bytes| Blob::of(bytes));
        let agent = Some(Box::new(Session { mission, transcript, handoff: None }));
        let mut uses = Uses::default();
        for outcome in [
            StoredOutcome {
                log: Log { blob: log, cut: None },
                agent,
                fix_prompt: Some(FixPrompt::Stored(prompt)),
                ..Default::default()
            },
            StoredOutcome { log: Log { blob: both, cut: None }, patch: Some(both), ..Default::default() },
        ] {
            let event = Event::Finished {
                node: "a".parse().unwrap(),
                attempt: 1,
                seal,
                outcome: Box::new(outcome.try_into().unwrap()),
            };
            uses.event(&event, &event.blobs());
        }
        let left_out =
            |kind| [log, transcript, mission, both, seal, prompt].map(|blob| uses.only_as(blob.digest, &[kind].into()));
        assert_eq!(left_out(Withhold::Logs), [true, true, false, false, false, true]);
        assert_eq!(left_out(Withhold::Source), [false; 6]);
    }

    #[test]
    fn a_declaration_names_known_kinds_in_one_way() {
        assert_eq!(read_declaration(b"source\nlogs\n").unwrap(), [Withhold::Source, Withhold::Logs].into());
        for bad in ["", "patch\n", "logs", "logs\nsource\n", "logs\nlogs\n", "logs\r\n"] {
            assert!(read_declaration(bad.as_bytes()).is_err(), "{bad:?}");
        }
    }
}
