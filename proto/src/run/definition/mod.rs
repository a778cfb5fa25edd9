//! A node's definition: a digest of all that the plan and the source say of its work.
//!
//! It is taken over the bytes of the log's first line, never over a value that was parsed and written again, so no
//! change to a type or a library can alter it. It leaves out only where the node runs, whether and how often it is
//! tried, and which other items there are.

mod inexact;
mod run_id;

use std::{collections::BTreeMap, fmt};

use indexmap::IndexMap;
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

use crate::{
    Digest, NodeId, Source, Version,
    log::Submission,
    parse_json,
    plan::{Work, param_variable},
    to_json,
};

#[derive(Debug, Clone)]
pub(super) struct Definitions {
    /// The stored JSON of each of the plan's nodes, less the keys that say whether it runs, and with the default `pool`.
    nodes: Vec<String>,
    params: Box<str>,
}

#[derive(Deserialize)]
struct FirstLine<'a> {
    #[serde(borrow)]
    event: FirstEvent<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum FirstEvent<'a> {
    Submitted {
        #[serde(borrow)]
        plan: StoredPlan<'a>,
    },
}

#[derive(Deserialize)]
struct StoredPlan<'a> {
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    nodes: IndexMap<NodeId, NodeText>,
}

/// One entry of [`Definitions::nodes`], which is written while its node is read.
#[derive(Default)]
struct NodeText(String);

impl<'de> Deserialize<'de> for NodeText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for NodeText {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a node")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self, A::Error> {
        let Self(mut text) = self;
        while let Some((key, value)) = members.next_entry::<&str, &RawValue>()? {
            let value = match key {
                "for_each" | "retries" | "when" | "allow_failure" => continue,
                "pool" => r#""default""#,
                _ => value.get(),
            };
            text.extend([if text.is_empty() { "{\"" } else { ",\"" }, key, "\":", value]);
        }
        Ok(Self(text + "}"))
    }
}

impl Definitions {
    pub fn read(first_line: &[u8]) -> serde_json::Result<Self> {
        let FirstLine { event: FirstEvent::Submitted { plan } } = parse_json(first_line)?;
        let nodes = plan.nodes.into_values().map(|NodeText(text)| text).collect();
        Ok(Self { nodes, params: plan.params.map_or("{}", RawValue::get).into() })
    }

    /// The definition of `name`, which is the plan's node at `index` or one of its instances.
    pub fn of<'a>(
        &'a self,
        submission: &'a Submission,
        source: &'a Source,
        index: usize,
        name: &'a NodeId,
    ) -> Definition<'a> {
        let node = &self.nodes[index];
        match submission.plan.nodes[index].work {
            // A fetch fixes the commit for every rerun that names the same repository and revision.
            Work::Fetch(_) => Definition { submission, source: &submission.source, index, name, node, params: "{}" },
            _ => Definition { submission, source, index, name, node, params: &self.params },
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Definition<'a> {
    submission: &'a Submission,
    source: &'a Source,
    index: usize,
    name: &'a NodeId,
    node: &'a str,
    params: &'a str,
}

impl Definition<'_> {
    pub fn digest(self, version: Version) -> Digest {
        let Self { submission: Submission { run, plan, .. }, source, node, params, .. } = self;
        let spec = &plan.nodes[self.index];
        let uses_run = match version {
            Version::V1 => node.contains("run.id") || node.contains("BATON_RUN_ID"),
            Version::V2 => run_id::is_used_by(spec),
        };
        // An effect is never done again, so it is reused whatever run it names, but only on the same commit.
        let (commit, run) = match spec.work {
            Work::Effect(_) => (source.commit, None),
            _ => (None, uses_run.then_some(run)),
        };
        let [name, tree, commit, run] = [to_json(self.name), to_json(&source.tree), to_json(&commit), to_json(&run)];
        // No log of version 1 has a history, so none of its results can stand for a node that sees one.
        let history = source.history.map(|history| format!(",{}", to_json(&history.id()))).unwrap_or_default();
        let text = match version {
            Version::V1 => format!("[{name},{},{params},{tree},{commit},{run}{history}]", to_json(node)),
            Version::V2 => format!("[2,{name},{node},{params},{tree},{commit},{run}{history}]"),
        };
        Digest::of(text.as_bytes())
    }

    /// What stands for the work of a node with `cache`, whatever its source. `lists` is the digest of its inputs. A node
    /// that uses its run's id has no key.
    pub fn cache_key(self, lists: Digest) -> Option<Digest> {
        let spec = &self.submission.plan.nodes[self.index];
        if spec.cache.is_none() || run_id::is_used_by(spec) {
            return None;
        }
        let [name, pool, params] = [to_json(self.name), to_json(&spec.pool), to_json(&self.named_params())];
        Some(Digest::of(format!(r#"["cache",{name},{},{pool},{params},"{lists}"]"#, self.node).as_bytes()))
    }

    /// The parameters that the node's text names, in a template or as a variable.
    pub fn named_params(self) -> BTreeMap<String, String> {
        let goes_on = |rest: &str| rest.starts_with(|next: char| next.is_ascii_alphanumeric() || next == '_');
        let has = |word: &str| self.node.match_indices(word).any(|(at, _)| !goes_on(&self.node[at + word.len()..]));
        let params = self.submission.plan.params.iter();
        let named = params.filter(|(name, _)| has(&format!("params.{name}")) || has(&param_variable(name)));
        named.map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    /// Whether a log of this version can give the node that digest.
    pub fn has(self, version: Version, digest: Digest) -> bool {
        let has_inexact = || Definition { node: &inexact::reread(self.node), ..self }.digest(version) == digest;
        self.digest(version) == digest || (version == Version::V1 && has_inexact())
    }

    /// Whether a result with that digest, from a log of this version or an earlier one, is of the same work.
    pub fn had(self, version: Version, digest: Digest) -> bool {
        [Version::V2, Version::V1].into_iter().any(|earlier| earlier <= version && self.has(earlier, digest))
    }
}
