//! Starts a run.

use std::collections::BTreeMap;

use baton_backends::{BlobError, Blobs, now, random};
use baton_plan::{Options, ParsedPlan};
use baton_proto::{
    Diagnostic, Digest, History, Pool, RunId, Source, Time,
    abilities::Abilities,
    api::{Submit, Submitted, WorkerView},
    log::{LONGEST_LINE, Submission},
    plan::{Plan, PlanFile, Work},
    run::{RunState, Violation},
    to_json,
    trigger::Triggered,
};
use futures::future::try_join_all;
use tokio::task::{JoinError, spawn_blocking};

use super::removal_lock::RemovalLock;
use crate::{
    engine::Idempotency,
    leader::{LeaderHandle, Unavailable},
    store::{Store, StoreError},
    striped_lock::StripedLock,
};

const MAX_LABELS: usize = 32;
const MAX_TEXT_BYTES: usize = 256;
const CHECKS_AT_ONCE: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum SubmitError {
    #[error(transparent)]
    Plan(#[from] baton_plan::Diagnostics),
    /// The plan is sound, and none of the workers that are enrolled now could run it.
    #[error(transparent)]
    Preflight(baton_plan::Diagnostics),
    #[error(transparent)]
    Rules(#[from] Violation),
    #[error("with its defaults filled in, the plan is too large for the log; split it")]
    PlanTooLarge,
    #[error("the plan has a `source`, so the submission must bring it, sealed")]
    SourceMissing,
    #[error("the submission brings a source, and the plan has none")]
    SourceUnused,
    #[error(
        "the plan asks for `history`, and the source was sealed without it; seal it again, as `rerun --new-source` does"
    )]
    HistoryMissing,
    #[error(
        "the source was sealed with `history`, and the plan asks for none; seal it again, as `rerun --new-source` does"
    )]
    HistoryUnused,
    #[error("the source's pack {0} is not stored with that size; upload it first")]
    PackNotStored(Digest),
    #[error("the plan's file {path:?} has the blob {digest}, which is not stored with that size; upload it first")]
    FileNotStored { path: String, digest: Digest },
    #[error(
        "a run has at most {MAX_LABELS} labels, each a key with no `=` and a value, of at most {MAX_TEXT_BYTES} bytes \
         and with no control character"
    )]
    BadLabels,
    #[error("an idempotency key or a name has 1 to {MAX_TEXT_BYTES} bytes, and no control character")]
    BadKeyOrName,
    #[error("run {0} has that idempotency key, and another plan, source, params or labels")]
    KeyInUse(RunId),
    /// The run that this one is a rerun of has been removed.
    #[error("there is no run {0}")]
    NoEarlierRun(RunId),
    #[error("run {run} was already rerun as {later}, which knows what was written since; rerun the latest of them")]
    AlreadyRerun { run: RunId, later: RunId },
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Blobs(#[from] BlobError),
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    #[error(transparent)]
    Panicked(#[from] JoinError),
}

pub struct Submitter {
    store: Store,
    blobs: Blobs,
    leader: LeaderHandle,
    removal: RemovalLock,
    /// By idempotency key, from looking the key up until the run is committed.
    keys: StripedLock,
    /// By the run that is rerun, from looking for a later one until this one is committed.
    reruns: StripedLock,
}

impl Submitter {
    pub fn new(store: &Store, blobs: &Blobs, leader: &LeaderHandle, removal: &RemovalLock) -> Self {
        Self {
            store: store.clone(),
            blobs: blobs.clone(),
            leader: leader.clone(),
            removal: removal.clone(),
            keys: StripedLock::default(),
            reruns: StripedLock::default(),
        }
    }

    /// Reads a plan's text, and starts its run in the name of `by`.
    pub async fn submit(&self, request: Submit, by: String) -> Result<Submitted, SubmitError> {
        self.read_and_start(request, by, None).await
    }

    /// The same in the name of a trigger's owner. A repeat of the occasion starts nothing.
    pub async fn submit_for(&self, request: Submit, trigger: Triggered) -> Result<Submitted, SubmitError> {
        self.read_and_start(request, trigger.owner.clone(), Some(trigger)).await
    }

    /// Makes those of a start's checks that a trigger's plan can pass before its event, and gives the warnings.
    pub async fn check_for_later(
        &self,
        parsed: &ParsedPlan,
        labels: &BTreeMap<String, String>,
    ) -> Result<Vec<Diagnostic>, SubmitError> {
        check_labels(labels)?;
        self.check_files(&parsed.plan.files).await?;
        self.preflight(parsed, None).await
    }

    async fn read_and_start(
        &self,
        request: Submit,
        by: String,
        trigger: Option<Triggered>,
    ) -> Result<Submitted, SubmitError> {
        let Submit { plan, name, params, image, source, files, labels, idempotency_key } = request;
        let name = name.unwrap_or_else(|| "plan".to_owned());
        let options = Options { name, params, image, files: Some(files), ..Default::default() };
        let parsed = self.read_plan(plan, options).await?;
        let source = match (&parsed.source, source) {
            (Some(_), Some(source)) => source,
            (None, None) => Source::EMPTY,
            (None, Some(source)) if source == Source::EMPTY => source,
            (Some(_), None) => return Err(SubmitError::SourceMissing),
            (None, Some(_)) => return Err(SubmitError::SourceUnused),
        };
        check_history(&parsed, &source)?;
        let at = now();
        let run = RunId::new(at, random());
        let warnings = self.preflight(&parsed, idempotency_key.as_ref()).await?;
        let submission = Submission { run, by, labels, source, rerun: None, plan: parsed.plan, parent: None, trigger };
        Ok(Submitted { warnings, ..self.start(submission, at, idempotency_key).await? })
    }

    /// Reads a plan, with the children, lists, prompts and settings that it has in uploaded files.
    pub async fn read_plan(&self, text: String, options: Options) -> Result<ParsedPlan, SubmitError> {
        let parse = |text: String, options: Options| {
            spawn_blocking(move || baton_plan::parse(text.as_bytes(), &options).map(|parsed| (parsed, text, options)))
        };
        let mut reading = parse(text, options).await??;
        // Each reading goes one level further down, and nesting has a limit.
        loop {
            let (parsed, text, mut options) = reading;
            let Some(files) = &options.files else { return Ok(parsed) };
            let mut wanted = parsed.texts(files).unwrap_or_default();
            wanted.retain(|blob| options.texts.as_ref().is_none_or(|texts| !texts.contains_key(blob)));
            if wanted.is_empty() {
                return Ok(parsed);
            }
            drop(parsed);
            if options.texts.is_none() {
                self.check_files(files).await?;
            }
            for blob in wanted {
                options.texts.get_or_insert_default().insert(blob, self.blobs.get_bytes(blob).await?.to_vec());
            }
            reading = parse(text, options).await??;
        }
    }

    /// Holds a plan's reads and effects against what the enrolled workers declare, and gives the warnings.
    pub async fn preflight(&self, parsed: &ParsedPlan, key: Option<&String>) -> Result<Vec<Diagnostic>, SubmitError> {
        if !parsed.uses_connectors() {
            return Ok(Vec::new());
        }
        // A repeat must give its run, whichever workers there are by now.
        if let Some(key) = key
            && self.store.by_key(key).await?.is_some()
        {
            return Ok(Vec::new());
        }
        let workers: Vec<_> = self.leader.call(|term| term.engine.workers().map(|(_, view)| view).collect()).await?;
        parsed.preflight(&RunId::new(now(), random()), |pool| declared(&workers, pool)).map_err(SubmitError::Preflight)
    }

    async fn check_files(&self, files: &BTreeMap<String, PlanFile>) -> Result<(), SubmitError> {
        let files = files.iter();
        let blobs: Vec<_> =
            files.flat_map(|(path, file)| file.blobs().into_iter().map(move |blob| (path, blob))).collect();
        for batch in blobs.chunks(CHECKS_AT_ONCE) {
            let sizes = try_join_all(batch.iter().map(|(_, blob)| self.blobs.keep(blob.digest))).await?;
            if let Some(((path, blob), _)) = batch.iter().zip(sizes).find(|((_, blob), size)| *size != Some(blob.size))
            {
                return Err(SubmitError::FileNotStored { path: (*path).clone(), digest: blob.digest });
            }
        }
        Ok(())
    }

    /// Starts the run of a resolved plan, and returns once it is committed. A repeat with the same `key` starts nothing.
    pub async fn start(&self, submission: Submission, at: Time, key: Option<String>) -> Result<Submitted, SubmitError> {
        check_texts(&submission, key.as_ref())?;
        let trigger = submission.trigger.clone();
        // No key from a client has a tab, so none can take an occasion's place.
        let key = trigger.as_ref().map(|it| format!("{}\t{}", it.name, it.occasion)).or(key);
        if let Some(pack) = submission.source.pack
            && self.blobs.keep(pack.digest).await? != Some(pack.size)
        {
            return Err(SubmitError::PackNotStored(pack.digest));
        }
        for blob in submission.source.history.iter().flat_map(History::blobs) {
            if self.blobs.keep(blob.digest).await? != Some(blob.size) {
                return Err(SubmitError::PackNotStored(blob.digest));
            }
        }
        self.check_files(&submission.plan.files).await?;
        let (state, line, idempotency) = spawn_blocking(move || prepare(submission, at, key)).await??;
        let mut key_guard = None;
        if let Some(Idempotency { key, fingerprint }) = &idempotency {
            key_guard = Some(self.keys.lock(key).await);
            // The firing outlasts the run and its key.
            if let Some(Triggered { name, occasion, .. }) = &trigger
                && let Some(id) = self.store.firing(name, occasion).await?.and_then(|firing| firing.run)
            {
                return Ok(Submitted { id, created: false, warnings: Vec::new() });
            }
            match self.store.by_key(key).await? {
                Some((id, stored)) if stored == *fingerprint || trigger.is_some() => {
                    return Ok(Submitted { id, created: false, warnings: Vec::new() });
                }
                Some((id, _)) => return Err(SubmitError::KeyInUse(id)),
                None => {}
            }
        }
        let mut rerun_guard = None;
        if let Some(rerun) = state.rerun().filter(|_| must_rerun_latest(state.plan())) {
            rerun_guard = Some(self.reruns.lock(rerun.of.as_str()).await);
            if let Some(later) = self.store.later_rerun(&rerun.of).await? {
                return Err(SubmitError::AlreadyRerun { run: rerun.of.clone(), later });
            }
        }
        let mut removal_guard = None;
        if let Some(rerun) = state.rerun() {
            removal_guard = Some(self.removal.prevent_removal().await);
            if !self.store.has(&rerun.of).await? {
                return Err(SubmitError::NoEarlierRun(rerun.of.clone()));
            }
        }
        let id = state.id().clone();
        let reusable = self.store.reusable(&state).await?;
        tracing::info!(run = %id, nodes = state.plan().nodes.len(), "run submitted");
        let key = idempotency.as_ref().map(|once| once.key.clone());
        let submit = self.leader.change(&id, move |term| {
            term.engine.submit(state, line, idempotency, reusable);
            (key_guard, rerun_guard, removal_guard)
        });
        if let Err(refusal) = submit.await? {
            // A failover can hide the key's run for a moment. The next try finds it.
            let is_repeat = match &key {
                Some(key) => self.store.by_key(key).await?.is_some(),
                None => false,
            };
            return Err(if is_repeat { Unavailable.into() } else { refusal.into() });
        }
        Ok(Submitted { id, created: true, warnings: Vec::new() })
    }
}

/// Two reruns of one run would not know of each other's writes. A plan of version 1 with no child may have them still.
fn must_rerun_latest(plan: &Plan) -> bool {
    plan.nodes.values().any(|node| node.child().is_some() || (plan.version > 1 && matches!(node.work, Work::Effect(_))))
}

/// What each worker of the pool declares. One that declares nothing may be able to do anything, so then none counts.
fn declared<'a>(workers: &'a [WorkerView], pool: &Pool) -> Vec<&'a Abilities> {
    let members = workers.iter().filter(|worker| worker.pools.contains(pool));
    members.map(|worker| worker.abilities.as_ref()).collect::<Option<_>>().unwrap_or_default()
}

/// Nodes get the history that the source has, so that must be what the plan says.
pub(super) fn check_history(parsed: &ParsedPlan, source: &Source) -> Result<(), SubmitError> {
    match (parsed.source.as_ref().and_then(|source| source.history), source.history) {
        (Some(_), None) => Err(SubmitError::HistoryMissing),
        (None, Some(_)) => Err(SubmitError::HistoryUnused),
        _ => Ok(()),
    }
}

fn plain(text: &str) -> bool {
    text.len() <= MAX_TEXT_BYTES && !text.chars().any(char::is_control)
}

fn check_labels(labels: &BTreeMap<String, String>) -> Result<(), SubmitError> {
    let is_bad = |(key, value): (&String, &String)| key.is_empty() || key.contains('=') || !plain(key) || !plain(value);
    if labels.len() > MAX_LABELS || labels.iter().any(is_bad) { Err(SubmitError::BadLabels) } else { Ok(()) }
}

fn check_texts(submission: &Submission, key: Option<&String>) -> Result<(), SubmitError> {
    check_labels(&submission.labels)?;
    if key.into_iter().chain([&submission.plan.name]).any(|text| text.is_empty() || !plain(text)) {
        return Err(SubmitError::BadKeyOrName);
    }
    Ok(())
}

/// Tells a repeat of a submission from another use of its key. Fingerprints are stored, so this must never change.
fn fingerprint(submission: &Submission) -> Digest {
    let Submission { plan, source, labels, rerun, .. } = submission;
    let message = rerun.as_ref().and_then(|rerun| rerun.message.as_ref()).map(to_json).unwrap_or_default();
    let rerun = rerun.as_ref().map(|rerun| (&rerun.of, &rerun.from));
    let history = source.history.map(|history| history.id().to_string()).unwrap_or_default();
    Digest::of((to_json(&(plan, source.tree, source.commit, labels, rerun)) + &message + &history).as_bytes())
}

/// The new run's state, the first line of its log, and its idempotency record.
fn prepare(
    submission: Submission,
    at: Time,
    key: Option<String>,
) -> Result<(RunState, String, Option<Idempotency>), SubmitError> {
    let idempotency = key.map(|key| Idempotency { key, fingerprint: fingerprint(&submission) });
    let (state, line) = RunState::submit(submission, at)?;
    if line.len() > LONGEST_LINE {
        return Err(SubmitError::PlanTooLarge);
    }
    Ok((state, line, idempotency))
}

#[cfg(test)]
mod tests {
    use baton_proto::log::Rerun;

    use super::*;

    /// The digests are those that the release with log version 1 stored for these submissions.
    #[test]
    fn a_repeat_has_the_fingerprint_that_the_last_release_stored() {
        let text = "name: pinned\nparams: {who: world}\nnodes:\n  a: {run: echo hello, retries: 1}\n  \
                    b: {run: [echo, b], depends_on: [a], for_each: [x, y]}";
        let mut submission = Submission {
            run: "another".parse().unwrap(),
            by: "anyone".into(),
            labels: [("team".into(), "a".into())].into(),
            source: Source::EMPTY,
            rerun: None,
            plan: baton_plan::parse(text.as_bytes(), &Default::default()).unwrap().plan,
            parent: None,
            trigger: None,
        };
        assert_eq!(fingerprint(&submission).hex(), "83470c784444976de18d47fe923478612c273c2619d8e21e329bef70d1da0e98");
        submission.rerun = Some(Rerun {
            from: ["a".parse().unwrap()].into(),
            ..Rerun::of("20261225-165012-48644e48".parse().unwrap())
        });
        assert_eq!(fingerprint(&submission).hex(), "6e952138d3bb7e2d10306dbf0e8c6e40955ff900ad113f13844d6db46e54f8f5");

        let mut with = |message: Option<&str>| {
            let rerun = submission.rerun.as_mut().unwrap();
            rerun.message = message.map(str::to_owned);
            rerun.source_now = Some(baton_proto::TreeId::EMPTY);
            fingerprint(&submission).hex()
        };
        assert!(with(None).starts_with("6e952138"));
        assert!(with(Some("a")) != with(None) && with(Some("a")) != with(Some("b")));
    }
}
