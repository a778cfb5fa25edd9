//! Runs the checks of an inquiry, and puts its conclusion into the form that is sealed.

use std::sync::Arc;

use baton_proto::{
    Blob, Failure, Tree, TreeId,
    merge::{Blame, Culprits},
    plan::Command,
    text,
};
use baton_trees::git::Pack;
use tokio::time::Instant;

use super::{
    failure::some_of,
    inquiry::{Conclusion, Trials},
    trees::MergeTrees,
};
use crate::attempt::check::{Checker, TrialResult};

pub(super) struct MergeTrials<'a> {
    trees: &'a MergeTrees<'a>,
    checker: &'a Checker<'a>,
    command: &'a Command,
    /// No check starts after it.
    deadline: Instant,
    merged: Option<TrialTree>,
    checks: u32,
}

struct TrialTree {
    tree: Tree,
    members: String,
    _pack: Option<Arc<Pack>>,
}

impl<'a> MergeTrials<'a> {
    pub fn new(trees: &'a MergeTrees<'a>, checker: &'a Checker<'a>, command: &'a Command, deadline: Instant) -> Self {
        Self { trees, checker, command, deadline, merged: None, checks: 0 }
    }

    /// `feedback` is that of the check on the whole merge.
    pub async fn blame(&self, conclusion: &Conclusion, feedback: &str) -> Result<Blame, Failure> {
        let mut blame = Blame { minimal: true, checks: self.checks, ..Blame::default() };
        match conclusion {
            Conclusion::Flaky => blame.flaky = true,
            Conclusion::SourceFails => blame.source_fails = true,
            Conclusion::Unconfirmed(set) => {
                blame.minimal = false;
                blame.source_fails = set.is_empty();
                blame.culprits = self.trees.names(set);
                let about = "The whole merge failed, and the search stopped early, so this change may be innocent.";
                blame.findings = self.store(about, feedback).await?;
            }
            Conclusion::Accused { sets, sound } => {
                for (index, (set, feedback)) in sets.iter().enumerate() {
                    let culprits = self.trees.names(set);
                    let names = text::line(&some_of(culprits.iter().cloned()));
                    let findings =
                        self.store(&format!("The check fails with only these changes:\n| {names}"), feedback).await?;
                    if index == 0 {
                        blame.culprits = culprits;
                        blame.findings = findings;
                    } else {
                        blame.others.extend(findings.map(|findings| Culprits { culprits, findings }));
                    }
                }
                blame.rest_fails = sound.is_none() && self.trees.context.has_second_version();
            }
        }
        Ok(blame)
    }

    async fn store(&self, about: &str, feedback: &str) -> Result<Option<Blob>, Failure> {
        let context = self.trees.context;
        if !context.has_second_version() {
            return Ok(None);
        }
        context.store(context.log.mask(&format!("{about}\n\n{feedback}"))).await.map(Some)
    }
}

impl Trials for MergeTrials<'_> {
    async fn merge(&mut self, set: &[usize]) -> Result<TreeId, Failure> {
        let (tree, _pack) = self.trees.context.stop.unless_raised(self.trees.trial(set)).await??;
        self.merged = Some(TrialTree { tree, members: some_of(self.trees.names(set).into_iter()), _pack });
        Ok(tree.id)
    }

    /// A tree is broken only if it fails as often as the plan's own check must, so `retries` steadies the search too.
    async fn check(&mut self) -> Result<Option<TrialResult>, Failure> {
        let log = &self.trees.context.log;
        let Some(TrialTree { tree, members, .. }) = &self.merged else { return Ok(None) };
        let mut retries = self.checker.verify.retries;
        while Instant::now() < self.deadline {
            log.note(format_args!("blame: the source with {members}"));
            let result = self.checker.trial(self.command, *tree).await?;
            self.checks += 1;
            log.note(if result.broke { "blame: it fails" } else { "blame: it passes" });
            if !result.broke || retries == 0 {
                return Ok(Some(result));
            }
            retries -= 1;
        }
        Ok(None)
    }
}
