//! An `effect` node: its keys, and the write that they resolve to.

use baton_proto::{
    NodeId,
    effect::check_branch,
    plan::{Action, Effect, Product, PullRequest, Template},
    text::quoted,
};
use schemars::{JsonSchema, Schema, SchemaGenerator};

use crate::{
    decode::{Decode, Either, KeyContext, Positioned},
    diagnostic::{DiagnosticSink, Position},
    file::Key,
    graph::{NodeReference, ReferenceUse},
    keys::{Field, Keys, describe_keys, described, keys, read_keys},
    limits::{MAX_COMMIT_MESSAGE_BYTES, MAX_LINE_BYTES},
    reference::Reference,
    resolver::Resolver,
    scalar::{Fillable, Flag, Repository, Word, is_line},
    source::SourceKind,
    yaml::{MapEntry, Shape, Value},
};

/// A forge takes 65,536 characters, of which the quoted product and Baton's account need most.
const MAX_PULL_REQUEST_TEXT_BYTES: usize = 8 << 10;

keys! {
    /// A write: `append` with `target`, `push` with `branch` and `message`, or `comment` with `issue`.
    struct EffectFile as "Effect" {
        /// A connector in the worker's settings. It can use params.
        connector: Positioned<Fillable<Word>>,
        /// NODE.handoff: the handoff whose proposal is appended.
        append: Key<Reference>,
        /// What to append to. A template.
        target: Key<Template>,
        /// The node whose tree is pushed, as one commit.
        push: Key<NodeId>,
        /// With `push` or `comment`: which of the connector's repositories. The default is the source's, if this connector fetched it.
        repo: Key<Fillable<Repository>>,
        /// The branch to push. A template.
        branch: Key<Template>,
        /// The commit's message. A template.
        message: Key<Template>,
        /// Whether to push a tree that has passed no check. The default is false, and true in version 1.
        unchecked: Key<Flag>,
        /// Whether the push may replace commits that Baton pushed to the branch, and the text of their pull request.
        update: Key<Flag>,
        /// The pull request to open once the branch is pushed. The connector must be a forge.
        pull_request: Key<PullRequestFile>,
        /// NODE.PRODUCT: what to quote in a comment. Of a handoff, that is its summary.
        comment: Key<Reference>,
        /// The number of the issue or pull request to comment on. A template.
        issue: Key<Template>,
    }

    /// A pull request from the pushed branch.
    struct PullRequestFile as "PullRequest" {
        /// A template.
        title: Positioned<Template>,
        /// What stands above Baton's own account: a template, or a product to quote.
        body: Key<Either<Template, BodyFile>>,
        /// The branch to merge into. A template. The default is the branch that the source is on.
        base: Key<Template>,
        /// Whether to open it as a draft.
        draft: Key<Flag>,
    }

    /// A product that is quoted, and marked as its node's.
    struct BodyFile as "PullRequestBody" {
        /// NODE.PRODUCT. Of a handoff, the summary is quoted.
        from: Positioned<Reference>,
        /// The plan's own words, which come first. A template.
        text: Key<Template>,
    }
}

impl Resolver<'_> {
    pub fn effect(
        &mut self,
        name: &NodeId,
        file: &Positioned<EffectFile>,
        links: &mut Vec<NodeReference>,
    ) -> Option<Effect> {
        let (verb, required, optional): (_, &[_], &[_]) = match (&file.append, &file.push, &file.comment) {
            (Some(_), None, None) => ("append", &["target"], &[]),
            (None, Some(_), None) => ("push", &["branch", "message"], &["unchecked", "repo", "update", "pull_request"]),
            (None, None, Some(_)) => ("comment", &["issue"], &["repo"]),
            _ => {
                self.report.error(file.at, "`effect` needs exactly one of `append`, `push` and `comment`");
                return None;
            }
        };
        let takes = |key| ["connector", verb].contains(&key) || required.contains(&key) || optional.contains(&key);
        for (key, at) in file.given().filter(|(key, _)| !takes(*key)) {
            self.report.error(at, format!("`{key}` means nothing with `{verb}`"));
        }
        for key in required.iter().filter(|key| !file.given().any(|(given, _)| given == **key)) {
            self.report.error(file.at, format!("`{verb}` needs `{key}`"));
        }
        let action = if let Some(append) = &file.append {
            if append.0.select != Product::Handoff {
                let hint = format!("write {}.handoff", append.0.from);
                self.report.hinted(append.at, "`append` takes the handoff that holds the proposal", hint);
            }
            links.push(NodeReference { at: append.at, to: append.0.from.clone(), purpose: ReferenceUse::Proposal });
            let target =
                self.argument(file.target.as_ref()?, "a target", MAX_LINE_BYTES, |text| is_line(text, MAX_LINE_BYTES));
            Action::Append { target, task: Template::default() }
        } else if let Some(comment) = &file.comment {
            links.push(quotation(comment));
            let is_number = |text: &str| baton_proto::forge::issue_number(text).is_ok();
            Action::Comment {
                issue: self.argument(file.issue.as_ref()?, "an issue's number", MAX_LINE_BYTES, is_number),
            }
        } else {
            self.push(file, links)?
        };
        let target = file.branch.as_ref().or(file.target.as_ref()).filter(|target| self.params.fills(target));
        let target_at = target.map(|target| target.at).or(file.comment.as_ref().map(|comment| comment.at));
        let connector = self.connector(name, &file.connector, target_at);
        let repo = match &file.repo {
            Some(repo) => Some(self.params.value("repo", repo, self.report).map(|repo| repo.0).unwrap_or_default()),
            None => connector
                .as_ref()
                .filter(|_| file.append.is_none())
                .and_then(|name| self.source_repo(name, verb, file.at)),
        };
        let is_gated = self.version.has_gates() && file.push.is_some();
        let require_check = file.unchecked.as_ref().map_or(is_gated, |unchecked| !unchecked.0);
        // A forge opens no pull request for an empty commit's sake.
        let skip_unchanged = is_gated || action.updates() || action.pull_request().is_some();
        Some(Effect { connector: connector.unwrap_or_default(), repo, action, skip_unchanged, require_check })
    }

    fn push(&mut self, file: &EffectFile, links: &mut Vec<NodeReference>) -> Option<Action> {
        let push = file.push.as_ref()?;
        links.push(NodeReference { at: push.at, to: push.value.clone(), purpose: ReferenceUse::Push });
        match (self.source, &self.reading.parent) {
            (SourceKind::Absent, None) => {
                let message = "the plan has no `source`, so a push has no commit to build on";
                self.report.warn(push.at, message, "add one");
            }
            (SourceKind::Absent, Some(_)) => {
                let message = "neither this plan nor one above it has a `source`, so a push has no commit to build on";
                self.report.hinted(push.at, message, "give the root one, or fetch one here through a `connector`");
            }
            _ => {}
        }
        let branch = self.branch(file.branch.as_ref()?);
        let message = self.argument(file.message.as_ref()?, "a commit message", MAX_COMMIT_MESSAGE_BYTES, has_words);
        let update = file.update.as_ref().filter(|update| update.0);
        if let Some(update) = update.filter(|_| branch.variables().any(|name| name == "run.id")) {
            let message = "`update` has nothing to replace, as each run has a branch of its own";
            self.report.warn(update.at, message, "take `run.id` out of `branch`");
        }
        let pull_request = file.pull_request.as_ref().map(|file| Box::new(self.pull_request(file, links)));
        Some(Action::Push { branch, message, update: update.is_some(), pull_request })
    }

    fn pull_request(&mut self, file: &PullRequestFile, links: &mut Vec<NodeReference>) -> PullRequest {
        let text = file.body.as_ref().and_then(|body| match &body.value {
            Either::Short(text) => Some(Positioned { at: body.at, value: text.clone() }),
            Either::Long(long) => {
                links.push(quotation(&long.from));
                long.text.as_ref().map(|text| Positioned { at: text.at, value: text.value.clone() })
            }
        });
        if let Some(text) = &text {
            // A value may be a stranger's text of any length. The worker cuts it, and says so.
            self.params.check(text, text.at, usize::MAX, self.report);
            if text.0.len() > MAX_PULL_REQUEST_TEXT_BYTES {
                self.report.error(
                    text.at,
                    format!("the text is longer than the limit of {MAX_PULL_REQUEST_TEXT_BYTES} bytes"),
                );
            }
            if text.0.ends_with(".handoff") && !text.0.contains(' ') {
                self.report.hinted(
                    text.at,
                    "this would be the pull request's whole text",
                    "write `body: {from: NODE.handoff}`",
                );
            }
        }
        PullRequest {
            title: self.argument(&file.title, "a title", usize::MAX, has_words),
            text: text.map(|text| text.value).unwrap_or_default(),
            base: file.base.as_ref().map(|base| self.branch(base)),
            draft: file.draft.as_ref().is_some_and(|draft| draft.0),
        }
    }

    fn branch(&mut self, name: &Positioned<Template>) -> Template {
        self.argument(name, "a branch's name of up to 200 bytes", MAX_LINE_BYTES, |text| check_branch(text).is_ok())
    }

    /// The repository of the source, if this connector fetches it. A child's run is not told what its parent fetched.
    fn source_repo(&mut self, through: &str, verb: &str, at: Position) -> Option<String> {
        let SourceKind::Fetched { connector, repo, is_inherited } = self.source else { return None };
        if connector.is_empty() {
            return Some(String::new());
        }
        let repo = repo.clone().filter(|_| connector == through)?;
        if *is_inherited {
            let message = format!("the {verb} needs a `repo`, as a plan above this one fetches through `{through}`");
            self.report.hinted(at, message, "pass the repository's name in `params`");
        }
        Some(repo)
    }

    fn argument(
        &mut self,
        template: &Positioned<Template>,
        what: &str,
        longest: usize,
        valid: fn(&str) -> bool,
    ) -> Template {
        if let Some(text) = self.params.preview(template, longest, self.report).filter(|text| !valid(text)) {
            self.report.error(template.at, format!("{} is not valid as {what}", quoted(&text)));
        }
        template.value.clone()
    }
}

fn has_words(text: &str) -> bool {
    !text.trim().is_empty()
}

fn quotation(product: &Positioned<Reference>) -> NodeReference {
    NodeReference {
        at: product.at,
        to: product.0.from.clone(),
        purpose: ReferenceUse::Quoted(product.0.select.clone()),
    }
}
