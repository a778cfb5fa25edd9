//! An outcome as logs and seals store it: one flat object for every kind of work.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{
    change::Change,
    check::Check,
    isolation::Isolation,
    parts::{EffectReport, FixPrompt, Gate, Given, Log, Session, SomePaths},
    typed::{AgentOutcome, MergeOutcome, Outcome, WorkOutcome, WorkspaceOutcome},
};
use crate::{Blob, Failure, File, RelPath, Source, Tree, Usage, merge::MergeReport};

/// The fields are those of [`Outcome`] and its parts.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredOutcome {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_after_ms: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<Isolation>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit: Option<i32>,
    pub log: Log,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tree: Option<Tree>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patch: Option<Blob>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub outputs: BTreeMap<RelPath, File>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept: Option<Blob>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Blob>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<Box<Check>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gate: Option<Gate>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change: Option<Change>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub given: Option<Given>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub harness: Option<SomePaths>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub strays: Option<SomePaths>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fix_prompt: Option<FixPrompt>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<Box<Session>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub review: Option<Box<Session>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub models: BTreeMap<String, Usage>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub gateway_allowed: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub home: Option<Blob>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bad_list: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effect: Option<Box<EffectReport>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub merge: Option<MergeReport>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Box<Source>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fixture: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("the outcome holds the products of more than one kind of work")]
pub struct MixedOutcome;

impl TryFrom<StoredOutcome> for Outcome {
    type Error = MixedOutcome;

    fn try_from(stored: StoredOutcome) -> Result<Self, MixedOutcome> {
        let StoredOutcome {
            error,
            retry_after_ms,
            sandbox,
            exit,
            log,
            tree,
            patch,
            outputs,
            kept,
            evidence,
            check,
            gate,
            change,
            given,
            harness,
            strays,
            fix_prompt,
            agent,
            review,
            usage,
            models,
            gateway_allowed,
            home,
            bad_list,
            effect,
            merge,
            source,
            fixture,
        } = stored;
        let workspace =
            WorkspaceOutcome { sandbox, exit, tree, patch, outputs, kept, check, gate, change, given, harness, strays };
        let mut round = AgentOutcome {
            session: agent,
            review,
            fix_prompt,
            usage,
            models,
            retry_after_ms,
            gateway_allowed,
            home,
            bad_list,
            ..Default::default()
        };
        let has_agent = round != AgentOutcome::default();
        let has_files = has_agent || workspace != WorkspaceOutcome::default();
        round.workspace = workspace;
        let work = match (merge, evidence, effect) {
            (None, None, None) if !has_files && let Some(source) = source => WorkOutcome::Fetch(source),
            _ if source.is_some() => return Err(MixedOutcome),
            (None, None, None) if has_agent => WorkOutcome::Agent(Box::new(round)),
            (None, None, None) if has_files => WorkOutcome::Run(Box::new(round.workspace)),
            (None, None, None) => WorkOutcome::Nothing,
            (Some(report), None, None) => WorkOutcome::Merge(Box::new(MergeOutcome { report, round })),
            (None, Some(evidence), None) if !has_files => WorkOutcome::Read { evidence },
            (None, None, Some(report)) if !has_files => WorkOutcome::Effect(report),
            _ => return Err(MixedOutcome),
        };
        Ok(Self { error, log, fixture, work })
    }
}

impl From<Outcome> for StoredOutcome {
    fn from(Outcome { error, log, fixture, work }: Outcome) -> Self {
        let common = Self { error, log, fixture, ..Self::default() };
        let (round, merge) = match work {
            WorkOutcome::Nothing => return common,
            WorkOutcome::Read { evidence } => return Self { evidence: Some(evidence), ..common },
            WorkOutcome::Effect(report) => return Self { effect: Some(report), ..common },
            WorkOutcome::Fetch(source) => return Self { source: Some(source), ..common },
            WorkOutcome::Run(workspace) => (AgentOutcome { workspace: *workspace, ..Default::default() }, None),
            WorkOutcome::Agent(round) => (*round, None),
            WorkOutcome::Merge(merge) => (merge.round, Some(merge.report)),
        };
        let AgentOutcome {
            workspace,
            session: agent,
            review,
            fix_prompt,
            usage,
            models,
            retry_after_ms,
            gateway_allowed,
            home,
            bad_list,
        } = round;
        let WorkspaceOutcome { sandbox, exit, tree, patch, outputs, kept, check, gate, change, given, harness, strays } =
            workspace;
        Self {
            retry_after_ms,
            sandbox,
            exit,
            tree,
            patch,
            outputs,
            kept,
            check,
            gate,
            change,
            given,
            harness,
            strays,
            fix_prompt,
            agent,
            review,
            usage,
            models,
            gateway_allowed,
            home,
            bad_list,
            merge,
            ..common
        }
    }
}

impl Serialize for Outcome {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        StoredOutcome::from(self.clone()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Outcome {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        StoredOutcome::deserialize(deserializer)?.try_into().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::to_json;

    fn read(fields: &str) -> (String, serde_json::Result<Outcome>) {
        let text = format!(r#"{{"log":{{"blob":B}}{fields}}}"#).replace('B', &to_json(&Blob::of(b"")));
        let outcome = serde_json::from_str(&text);
        (text, outcome)
    }

    #[test]
    fn each_kind_is_told_by_its_products_and_is_stored_as_it_was_read() {
        for (fields, kind) in [
            ("", "Nothing"),
            (r#","patch":B"#, "Run"),
            (r#","patch":B,"fix_prompt":"text""#, "Agent"),
            (r#","patch":B,"fix_prompt":B,"merge":{}"#, "Merge"),
            (r#","evidence":B,"fixture":true"#, "Read"),
            (r#","effect":{"verified":{"observed":B}}"#, "Effect"),
        ] {
            let (text, outcome) = read(fields);
            let outcome = outcome.unwrap();
            assert!(format!("{:?}", outcome.work).starts_with(kind), "{outcome:?}");
            assert_eq!(to_json(&outcome), text);
        }
    }

    #[test]
    fn only_version_2_holds_more_of_a_container_than_its_images_id() {
        use crate::Version::{V1, V2};
        let content = format!(r#","image_content":{}"#, to_json(&crate::Digest::of(b"")));
        for (more, version) in
            [("", V1), (r#","runtime":"runsc""#, V2), (r#","unenforced":["cpus"]"#, V2), (&content, V2)]
        {
            let (text, outcome) = read(&format!(r#","sandbox":{{"isolation":"container","image_id":"i"{more}}}"#));
            assert_eq!(outcome.unwrap().least_version(), version, "{text}");
        }
    }

    #[test]
    fn only_version_2_holds_what_the_gateway_allowed() {
        let (text, outcome) = read(r#","gateway_allowed":["web_search"]"#);
        let outcome = outcome.unwrap();
        assert_eq!((to_json(&outcome), outcome.least_version()), (text, crate::Version::V2));
    }

    #[test]
    fn products_of_two_kinds_are_refused() {
        for fields in [
            r#","patch":B,"evidence":B"#,
            r#","evidence":B,"merge":{}"#,
            r#","gate":"closed","effect":{"verified":{"observed":B}}"#,
        ] {
            assert!(read(fields).1.unwrap_err().to_string().contains("more than one kind"), "{fields}");
        }
    }
}
