//! A git remote: where its branches are, and one push by compare-and-swap.

mod ancestry;

use std::time::Duration;

use baton_proto::{
    Blob, Code, CommitId, Failure, RunId, TreeId,
    effect::{Commit, RecoveredCommit},
    text,
};
use baton_trees::git::{self, Git, Paths, Repo};

use super::{
    failure::connector_failed, git_refusal::refusal, kind::without_credentials, repositories::GitHost,
    secrets::ConnectorSecrets,
};

const LISTING_TIMEOUT: Duration = Duration::from_secs(120);
/// How many commits back from a branch's tip a run's commit is looked for.
const SEARCH_DEPTH: &str = "--depth=1000";
/// Their names go on one command line.
const UPLOADS_PER_CALL: usize = 1000;

/// Gives git the password from its environment, so that it is on no command line and in no file.
const PASSWORD_HELPER: &str =
    r#"!f() { test "$1" = get && printf 'username=%s\npassword=%s\n' "$BATON_GIT_USER" "$BATON_GIT_PASSWORD"; }; f"#;

/// A redirect could lead outside `repos`, or take a header from the connector's `env` to another host.
pub(super) const NO_REDIRECTS: (&str, &str) = ("http.followRedirects", "false");

/// One repository that a connector may reach.
#[derive(Clone)]
pub(crate) struct GitRemote<'a> {
    pub(super) host: &'a GitHost,
    /// Its name, if the connector has several.
    pub(super) repo: Option<String>,
    pub(super) url: String,
}

/// A local repository from which git talks to the remote.
pub(crate) struct GitSession<'a> {
    remote: GitRemote<'a>,
    secrets: ConnectorSecrets,
    repo: Repo,
}

impl<'a> GitRemote<'a> {
    /// The author of pushed commits, as `NAME <EMAIL>`.
    pub fn author(&self) -> &str {
        &self.host.author
    }

    /// The repository's URL, in words that are the same on every worker and hold no credential.
    pub fn endpoint(&self) -> String {
        without_credentials(&self.url)
    }

    /// Opens a session in a new, empty repository. Nothing sweeps that, so it is for a command and not for a worker.
    pub(super) async fn open(&self) -> Result<GitSession<'a>, Failure> {
        self.open_in(Repo::new(&std::env::temp_dir(), [])?).await
    }

    /// For a push, `repo` must hold the commit's tree.
    pub async fn open_in(&self, repo: Repo) -> Result<GitSession<'a>, Failure> {
        Ok(GitSession { remote: self.clone(), secrets: self.host.secrets(self.repo.as_deref()).await?, repo })
    }

    /// Git with the network, the connector's `env` and its secrets, and nothing else of the worker's.
    pub(super) fn networked(&self, repo: &Repo, verb: &'static str, secrets: &ConnectorSecrets) -> Git {
        let mut git = repo.git(verb).env("GIT_ALLOW_PROTOCOL", "file:git:http:https:ssh");
        git = git.env("GIT_TERMINAL_PROMPT", "0").env("SSH_ASKPASS_REQUIRE", "force").env("SSH_ASKPASS", "false");
        if self.repo.is_some() {
            git = git.setting(NO_REDIRECTS.0, NO_REDIRECTS.1);
        }
        let http = url::Url::parse(&self.url).ok().filter(|url| url.scheme().starts_with("http"));
        if let (Some(url), [(_, password)]) = (http, &secrets.named[..]) {
            let user = if url.username().is_empty() { "x-access-token" } else { url.username() };
            // Git asks the helper only for this host, wherever a server or a repository points it.
            let helper = format!("credential.{}.helper", url.origin().ascii_serialization());
            git = git.env("BATON_GIT_USER", user).env("BATON_GIT_PASSWORD", password).env("GIT_CONFIG_COUNT", "1");
            git = git.env("GIT_CONFIG_KEY_0", helper).env("GIT_CONFIG_VALUE_0", PASSWORD_HELPER);
        }
        let secrets = secrets.named.iter().map(|(name, value)| (name, value));
        self.host.env.iter().chain(secrets).fold(git, |git, (name, value)| git.env(name, value))
    }
}

impl GitSession<'_> {
    fn url(&self) -> &str {
        &self.remote.url
    }

    /// The remote, for a message.
    fn name(&self) -> String {
        let connector = &self.remote.host.connector;
        self.remote.repo.as_ref().map_or_else(|| connector.clone(), |repo| format!("{repo} of {connector}"))
    }

    fn failure(&self, error: &str) -> Failure {
        connector_failed(&self.remote.host.connector, self.secrets.scrub(error))
    }

    fn networked(&self, verb: &'static str) -> Git {
        self.remote.networked(&self.repo, verb, &self.secrets)
    }

    async fn run(&self, git: Git) -> Result<String, Failure> {
        let output = git.output().await.map_err(|error| self.git_failure(error))?;
        Ok(String::from_utf8_lossy(&output).into_owned())
    }

    fn git_failure(&self, error: git::Error) -> Failure {
        match error {
            git::Error::Git { refused: true, .. } => self.failure(&error.to_string()),
            // Git was killed or ran out of room, so another try or another worker may do better.
            git::Error::Git { .. } => Failure { code: Code::WorkerFault, ..self.failure(&error.to_string()) },
            _ => error.into(),
        }
    }

    /// Every branch and tag, with what it points at.
    pub(crate) async fn refs(&self) -> Result<Vec<(CommitId, String)>, Failure> {
        let listing = self.run(self.networked("ls-remote").args(["--heads", "--tags", "--", self.url()]));
        let listing = tokio::time::timeout(LISTING_TIMEOUT, listing).await;
        let listing = listing.map_err(|_| self.failure("the remote did not answer within 120 seconds"))??;
        let parse = |line: &str| line.split_once('\t').and_then(|(id, name)| Some((id.parse().ok()?, name.to_owned())));
        let refs: Option<_> = listing.lines().map(parse).collect();
        refs.ok_or_else(|| self.failure("the remote does not use SHA-1 ids, which Baton needs"))
    }

    pub(crate) async fn branch(&self, branch: &str) -> Result<Option<CommitId>, Failure> {
        let wanted = format!("refs/heads/{branch}");
        let refs = self.refs().await?;
        let below = |inner: &str, outer: &str| inner.strip_prefix(outer).is_some_and(|rest| rest.starts_with('/'));
        if let Some((_, other)) = refs.iter().find(|(_, name)| below(name, &wanted) || below(&wanted, name)) {
            return Err(Failure::new(Code::Refused, format!("the remote cannot have both {wanted:?} and {other:?}")));
        }
        Ok(refs.into_iter().find(|(_, name)| *name == wanted).map(|(id, _)| id))
    }

    async fn fetch(&self, depth: Option<&str>, refspecs: &[&str]) -> Result<(), Failure> {
        let git = self.networked("fetch").args(["--quiet", "--no-tags", "--no-recurse-submodules", "--update-shallow"]);
        let git = depth.into_iter().chain(["--", self.url()]).chain(refspecs.iter().copied()).fold(git, Git::arg);
        self.run(git).await.map(drop)
    }

    async fn tree_of(&self, commit: CommitId) -> Option<TreeId> {
        let git = self.repo.git("rev-parse").args(["--verify", "--quiet", &format!("{commit}^{{commit}}^{{tree}}")]);
        self.run(git).await.ok()?.trim().parse().ok()
    }

    /// Fetches the source's commit. Pushing on top of one that the remote lacks would publish commits that nobody approved.
    pub(crate) async fn fetch_parent(&self, parent: CommitId, tree: TreeId) -> Result<(), Failure> {
        let refs = self.refs().await?;
        if let Some((_, tip)) = refs.iter().find(|(id, _)| *id == parent) {
            self.fetch(Some("--depth=2"), &[&format!("{}:refs/tip", tip.trim_end_matches("^{}"))]).await?;
        } else if !refs.is_empty() {
            self.fetch(None, &["refs/heads/*:refs/remote/heads/*", "refs/tags/*:refs/remote/tags/*"]).await?;
        }
        let name = self.name();
        let message = match self.tree_of(parent).await {
            Some(found) if found == tree => return Ok(()),
            Some(found) => format!("the source's commit {parent} has the tree {found} on remote {name}, not {tree}"),
            None => format!("remote {name} lacks the source's commit {parent}; push that commit first, then run again"),
        };
        Err(Failure::new(Code::Refused, message))
    }

    /// Stores the commit in the local repository, and checks that git gives it the same id.
    pub(crate) async fn store(&self, commit: &Commit) -> Result<(), Failure> {
        let git = self.repo.git("hash-object").args(["-t", "commit", "-w", "--stdin"]).input(commit.as_str().into());
        match self.run(git).await?.trim().parse() == Ok(commit.id()) {
            true => Ok(()),
            false => Err(Failure::new(Code::WorkerFault, "git gives the commit another id than its contract does")),
        }
    }

    pub(crate) fn repo(&self) -> &Repo {
        &self.repo
    }

    /// Why the commit's proof is not in place. `sent` is absent if an earlier attempt pushed it.
    pub(crate) async fn why_no_proof(
        &self,
        commit: CommitId,
        sent: Option<CommitId>,
    ) -> Result<Option<String>, Failure> {
        let name = proof_ref(commit);
        let listing = self.run(self.networked("ls-remote").args(["--", self.url(), &name])).await?;
        let found =
            listing.lines().find_map(|line| line.strip_suffix(&name)?.strip_suffix('\t')?.parse::<CommitId>().ok());
        let holds = found.is_some() && (sent.is_none() || sent == found);
        Ok((!holds).then(|| format!("the remote does not have the proof at {name}")))
    }

    /// Moves the branch only if it is at `before`, or is absent where that is `None`. With a proof, both refs move or
    /// neither does. The failure is `refused` only if the branch cannot have moved for it.
    pub(crate) async fn push(
        &self,
        branch: &str,
        before: Option<CommitId>,
        commit: CommitId,
        proof: Option<CommitId>,
    ) -> Result<(), Failure> {
        let before = before.map(|at| at.to_string()).unwrap_or_default();
        let swap = format!("--force-with-lease=refs/heads/{branch}:{before}");
        let git =
            self.networked("push").args(["--quiet", "--porcelain", "--no-follow-tags", "--no-recurse-submodules"]);
        let git = proof.iter().fold(git, |git, _| git.arg("--atomic"));
        let git = git.args([&swap, "--", self.url(), &format!("{commit}:refs/heads/{branch}")]);
        // The commit is new, so whatever has the name of its proof is none.
        let git = proof.iter().fold(git, |git, proof| git.arg(format!("+{proof}:{}", proof_ref(commit))));
        let (report, end) = git.output_and_end().await.map_err(|error| self.git_failure(error))?;
        let Err(error) = end else { return Ok(()) };
        match &error {
            git::Error::Git { message, .. } => match refusal(&String::from_utf8_lossy(&report), message) {
                Some(words) => Err(self.refused("the push", &words)),
                None => Err(self.git_failure(error)),
            },
            _ => Err(error.into()),
        }
    }

    fn refused(&self, what: &str, words: &str) -> Failure {
        let name = self.name();
        Failure::new(Code::Refused, format!("remote {name} did not take {what}: {}", self.secrets.scrub(words)))
    }

    /// Refuses files that this worker cannot send to the Git LFS server where a clone will look for them. `urls` are
    /// those in the commit's `.lfsconfig`. They come from the source, so the connector's credentials never go there.
    pub(crate) async fn check_lfs(&self, files: &Paths, urls: &[String]) -> Result<(), Failure> {
        let why = if !urls.iter().all(|url| is_lfs_server_of(self.url(), url)) {
            "`.lfsconfig` names another server than the connector's; take the change with `baton apply`, and push it \
             yourself"
        } else if self.networked("lfs").arg("version").output().await.is_err() {
            "this worker has no git-lfs; install it on the workers that have the connector"
        } else {
            return Ok(());
        };
        Err(Failure::new(Code::Refused, format!("these files belong in Git LFS: {files}. But {why}")))
    }

    /// Sends contents that are in the local repository's LFS store. No branch moves, whatever becomes of it.
    pub(crate) async fn upload(&self, contents: &[Blob]) -> Result<(), Failure> {
        for batch in contents.chunks(UPLOADS_PER_CALL) {
            let git = self.networked("lfs").setting("remote.origin.url", self.url());
            let names = batch.iter().map(|content| content.digest.hex());
            let git = names.fold(git.args(["push", "--object-id", "origin"]), Git::arg);
            let (said, end) = git.output_and_end().await.unwrap_or_else(|error| (Vec::new(), Err(error)));
            if let Err(error) = end {
                let said = text::block(String::from_utf8_lossy(&said).trim());
                return Err(self.refused("the Git LFS files", format!("{error}\n{said}").trim_end()));
            }
        }
        Ok(())
    }

    /// The commits of a branch that end with the run's trailer, newest first.
    pub(super) async fn commits_of(&self, branch: &str, run: &RunId) -> Result<Vec<RecoveredCommit>, Failure> {
        if self.branch(branch).await?.is_none() {
            return Ok(Vec::new());
        }
        self.fetch(Some(SEARCH_DEPTH), &[&format!("refs/heads/{branch}:refs/tip")]).await?;
        let trailer = Commit::trailer(run);
        let log = self.repo.git("log").args(["-z", "--format=%H %T %B", "-F", "--grep", &trailer, "refs/tip", "--"]);
        let commit = |entry: &str| {
            let mut parts = entry.splitn(3, ' ');
            let commit = parts.next()?.parse().ok()?;
            let tree = parts.next()?.parse().ok()?;
            let message = self.secrets.scrub(parts.next()?.trim_end());
            (message.lines().last() == Some(&trailer)).then_some(RecoveredCommit { commit, tree, message })
        };
        Ok(self.run(log).await?.split('\0').filter_map(commit).collect())
    }
}

fn proof_ref(commit: CommitId) -> String {
    format!("refs/baton/proofs/{commit}")
}

/// Whether `server` is where Git LFS goes for this remote by default.
pub(super) fn is_lfs_server_of(remote: &str, server: &str) -> bool {
    let place = |url: &str| {
        let url = url::Url::parse(url).ok()?;
        let path = url.path().trim_end_matches('/').trim_end_matches("/info/lfs").trim_end_matches(".git");
        Some((url.host_str()?.to_owned(), url.port(), path.to_owned()))
    };
    place(remote).is_some_and(|remote| Some(remote) == place(server))
}
