//! What people do in a repository of a test's forge, and what they see there.

use std::{fs, process::Command};

use tempfile::TempDir;

use super::rig::{ALICE, Forge, OWNER};
use crate::harness::{Value, json, text, wait_until};

pub struct Repo<'a> {
    pub forge: &'a Forge,
    /// `OWNER/NAME`.
    pub name: String,
    clone: TempDir,
}

impl<'a> Repo<'a> {
    pub(super) fn new(forge: &'a Forge, name: &str) -> Self {
        let repo = Self { forge, name: name.into(), clone: TempDir::with_prefix("baton-clone-").unwrap() };
        repo.git(ALICE, "git init -q -b main");
        repo
    }

    /// A call below `/repos/OWNER/NAME` that must succeed.
    #[track_caller]
    pub fn api(&self, who: &str, method: &str, path: &str, body: Value) -> Value {
        self.forge.api(who, method, &format!("/repos/{}{path}", self.name), body)
    }

    fn owner(&self) -> &str {
        self.name.split('/').next().unwrap()
    }

    /// With that person's token in it.
    pub fn clone_url(&self, who: &str) -> String {
        format!("http://{who}:{}@127.0.0.1:{}/{}.git", self.forge.token(who), self.forge.server.port(), self.name)
    }

    /// Runs a script that must succeed in a work tree of the test's, where `$URL` is the repository. Gives its output.
    #[track_caller]
    pub fn git(&self, who: &str, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(&self.clone).env_clear().env("PATH", std::env::var("PATH").unwrap());
        shell.env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_TERMINAL_PROMPT", "0").env("URL", self.clone_url(who));
        for role in ["AUTHOR", "COMMITTER"] {
            shell.env(format!("GIT_{role}_NAME"), who).env(format!("GIT_{role}_EMAIL"), format!("{who}@example.com"));
        }
        let output = shell.output().unwrap();
        assert!(output.status.success(), "`{script}` failed: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Pushes a commit with these files, and gives its id. A new branch starts at `main`.
    #[track_caller]
    pub fn push(&self, who: &str, branch: &str, files: &[(&str, &str)]) -> String {
        self.commit(who, branch, files, "-m 'A change by hand'")
    }

    /// Replaces the branch's tip by force, with its message and author kept.
    #[track_caller]
    pub fn amend(&self, who: &str, branch: &str, files: &[(&str, &str)]) -> String {
        self.commit(who, branch, files, "--amend --no-edit")
    }

    #[track_caller]
    fn commit(&self, who: &str, branch: &str, files: &[(&str, &str)], options: &str) -> String {
        let fetch = format!("git fetch -q $URL {branch} || git fetch -q $URL main");
        self.git(who, &format!("if {fetch}; then git checkout -qf --detach FETCH_HEAD; fi"));
        for (name, content) in files {
            let path = self.clone.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        let commit = format!("git add -A; git commit -q --allow-empty {options}");
        let id = self.git(who, &format!("{commit}; git push -qf $URL HEAD:refs/heads/{branch}; git rev-parse HEAD"));
        id.trim().to_owned()
    }

    pub fn tip(&self, branch: &str) -> Option<String> {
        self.git(self.owner(), &format!("git ls-remote $URL refs/heads/{branch}")).get(..40).map(str::to_owned)
    }

    /// The names of all refs.
    pub fn refs(&self) -> Vec<String> {
        self.git(self.owner(), "git ls-remote --refs $URL").lines().map(|line| line[41..].to_owned()).collect()
    }

    #[track_caller]
    pub fn file(&self, branch: &str, path: &str) -> String {
        self.git(self.owner(), &format!("git fetch -q $URL {branch}; git show FETCH_HEAD:{path}"))
    }

    /// Lets someone read, and perhaps push.
    pub fn allow(&self, who: &str, may_push: bool) {
        let levels = if self.forge.is_gitea() { ["read", "write"] } else { ["pull", "push"] };
        self.api(OWNER, "PUT", &format!("/collaborators/{who}"), json!({"permission": levels[usize::from(may_push)]}));
    }

    pub fn fork(&self, who: &str) -> Repo<'a> {
        Repo::new(self.forge, text(&self.api(who, "POST", "/forks", json!({}))["full_name"]))
    }

    /// Has the forge deliver every event that a trigger reads.
    pub fn add_webhook(&self, url: &str, secret: &str) {
        let gitea = "issues issue_label issue_comment pull_request_comment pull_request_label status push";
        let github = "issues issue_comment pull_request status push check_run check_suite";
        let events: Vec<_> = if self.forge.is_gitea() { gitea } else { github }.split(' ').collect();
        let config = json!({"url": url, "content_type": "json", "secret": secret});
        self.api(OWNER, "POST", "/hooks", json!({"type": "gitea", "active": true, "events": events, "config": config}));
    }

    pub fn open_issue(&self, who: &str, title: &str, body: &str) -> u64 {
        self.api(who, "POST", "/issues", json!({"title": title, "body": body}))["number"].as_u64().unwrap()
    }

    /// Into `main`. `head` is a branch, or `OWNER:BRANCH` for a fork's.
    pub fn open_pull_request(&self, who: &str, head: &str, title: &str) -> u64 {
        let fields = json!({"head": head, "base": "main", "title": title, "body": "By hand"});
        let mut reply = Value::Null;
        // Gitea may learn of a branch a moment after its push.
        wait_until("the forge to open a pull request", || {
            let status;
            (status, reply) = self.forge.try_api(who, "POST", &format!("/repos/{}/pulls", self.name), fields.clone());
            status != 404
        });
        reply["number"].as_u64().unwrap_or_else(|| panic!("no pull request came of {reply}"))
    }

    /// An issue or a pull request.
    pub fn close(&self, number: u64) {
        self.api(ALICE, "PATCH", &format!("/issues/{number}"), json!({"state": "closed"}));
    }

    pub fn comment(&self, who: &str, number: u64, body: &str) {
        self.api(who, "POST", &format!("/issues/{number}/comments"), json!({"body": body}));
    }

    /// A review with one comment, on the first line of a file.
    pub fn review(&self, who: &str, number: u64, body: &str, path: &str, remark: &str) {
        let comments = json!([{"path": path, "body": remark, "line": 1, "new_position": 1}]);
        let review = json!({"event": "COMMENT", "body": body, "comments": comments});
        self.api(who, "POST", &format!("/pulls/{number}/reviews"), review);
    }

    pub fn label(&self, who: &str, number: u64, name: &str) {
        let label = if self.forge.is_gitea() { self.gitea_label(name) } else { json!(name) };
        self.api(who, "POST", &format!("/issues/{number}/labels"), json!({"labels": [label]}));
    }

    pub fn unlabel(&self, who: &str, number: u64, name: &str) {
        let label = if self.forge.is_gitea() { self.gitea_label(name).to_string() } else { name.to_owned() };
        self.api(who, "DELETE", &format!("/issues/{number}/labels/{label}"), Value::Null);
    }

    fn gitea_label(&self, name: &str) -> Value {
        let known = self.list("/labels?").into_iter().find(|label| label["name"] == name);
        known.unwrap_or_else(|| self.api(OWNER, "POST", "/labels", json!({"name": name, "color": "#ededed"})))["id"]
            .take()
    }

    /// As a CI server does.
    pub fn set_status(&self, commit: &str, context: &str, state: &str, description: &str) {
        let status = json!({"context": context, "state": state, "description": description});
        self.api(ALICE, "POST", &format!("/statuses/{commit}"), status);
    }

    /// A job of GitHub Actions. With no conclusion, it is still running.
    pub fn set_check_run(&self, commit: &str, name: &str, conclusion: Option<&str>, log: &str) {
        let run = json!({"head_sha": commit, "name": name, "conclusion": conclusion, "log": log});
        self.api(ALICE, "POST", "/check-runs", run);
    }

    /// `style` is `merge`, `squash` or `rebase`. Gives the new tip of `main`.
    pub fn merge(&self, number: u64, style: &str) -> String {
        let path = format!("/repos/{}/pulls/{number}/merge", self.name);
        let method = if self.forge.is_gitea() { "POST" } else { "PUT" };
        // After a push, Gitea first looks for conflicts.
        wait_until("the forge to merge", || {
            let (status, reply) = self.forge.try_api(ALICE, method, &path, json!({"Do": style, "merge_method": style}));
            assert!(status == 200 || (self.forge.is_gitea() && [405, 409].contains(&status)), "{status}: {reply}");
            status == 200
        });
        self.tip("main").unwrap()
    }

    /// Open or not, oldest first, as the forge gives them: `number`, `title`, `body`, `state`, `draft`, `html_url`,
    /// `user.login`, `head.ref`, `head.sha` and `base.ref`. Gitea's title has a draft's `WIP: `.
    pub fn pull_requests(&self) -> Vec<Value> {
        self.list("/pulls?state=all&")
    }

    /// Oldest first: `body`, `html_url` and `user.login`.
    pub fn comments(&self, number: u64) -> Vec<Value> {
        self.list(&format!("/issues/{number}/comments?"))
    }

    /// Every one that was set, oldest first: `context`, `state`, `description` and `creator.login`.
    pub fn statuses(&self, commit: &str) -> Vec<Value> {
        let mut statuses = self.list(&format!("/commits/{commit}/statuses?"));
        for status in statuses.iter_mut().filter(|_| self.forge.is_gitea()) {
            status["state"] = status["status"].take();
        }
        statuses
    }

    fn list(&self, path: &str) -> Vec<Value> {
        let mut all = std::collections::BTreeMap::new();
        for page in 1.. {
            let listed = self.api(OWNER, "GET", &format!("{path}limit=50&per_page=50&page={page}"), Value::Null);
            let before = all.len();
            all.extend(listed.as_array().into_iter().flatten().map(|entry| (entry["id"].as_u64(), entry.clone())));
            if all.len() - before != 50 {
                break;
            }
        }
        all.into_values().collect()
    }
}
