//! A forge of the test's own: the real Gitea or the stand-in for GitHub, behind one type so that a suite runs on both.

use std::process::Command;

use base64::{Engine as _, engine::general_purpose::STANDARD};
use baton_test_services::ForgeServer;

use super::proxy::Request;
pub use super::{
    proxy::{Fault, Proxy, Trap},
    repo::Repo,
};
use crate::harness::{Setup, Value, json, repository, text};

/// The account of the connector's token. It may push.
pub const BOT: &str = "baton-bot";
/// A person who may push.
pub const ALICE: &str = "alice";
/// A person who may read, comment and fork.
pub const MALLORY: &str = "mallory";
/// Owns the repositories.
pub const OWNER: &str = "acme";

/// Makes the tests `NAME::gitea` and `NAME::github` of each `fn NAME(forge: Forge)`.
macro_rules! on_both_forges {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            use $crate::{forges::rig::Forge, harness::require};

            #[test]
            fn gitea() {
                require!(gitea);
                super::$name(Forge::gitea());
            }

            #[test]
            fn github() {
                require!(python);
                super::$name(Forge::github());
            }
        }
    )+};
}

pub(crate) use on_both_forges;

pub struct Forge {
    /// `gitea` or `github`.
    pub kind: &'static str,
    /// The connector goes through it, and the test's people do not.
    pub proxy: Proxy,
    pub(super) server: ForgeServer,
}

impl Forge {
    pub fn gitea() -> Self {
        Self::new("gitea", ForgeServer::gitea())
    }

    pub fn github() -> Self {
        Self::new("github", ForgeServer::github(&repository("tests/forges/github/server.py")))
    }

    fn new(kind: &'static str, server: ForgeServer) -> Self {
        Self { kind, proxy: Proxy::start(server.port()), server }
    }

    pub fn is_gitea(&self) -> bool {
        self.kind == "gitea"
    }

    pub fn token(&self, who: &str) -> String {
        self.server.token(who)
    }

    /// A token of the connector's account that may only read.
    pub fn read_only_token(&self) -> String {
        if !self.is_gitea() {
            return "read-only-token".to_owned();
        }
        let login = format!("Basic {}", STANDARD.encode(format!("{BOT}:made-up-password")));
        let token = json!({"name": "reader", "scopes": ["read:repository", "read:issue", "read:user"]});
        let made =
            self.request_with(&[("authorization", &login)], "POST", &format!("/api/v1/users/{BOT}/tokens"), &token);
        text(&made.1["sha1"]).to_owned()
    }

    /// The connector `hub`, which may read `acme/*` and write `baton/*` there. A line of `more` replaces its key's.
    pub fn setup(&self, more: &str) -> Setup {
        let usual = format!(
            "kind = {:?}\nurl = {:?}\nsecrets = [\"HUB_TOKEN\"]\nrepos = [\"acme/*\"]\ntargets = [\"baton/*\"]\n\
             allow_mutations = true",
            self.kind,
            self.proxy.url()
        );
        let key = |line: &str| line.split('=').next().unwrap().trim().to_owned();
        let kept: Vec<_> = usual.lines().filter(|line| more.lines().all(|other| key(other) != key(line))).collect();
        Setup::new().toml(&format!("[connectors.hub]\n{}\n{more}", kept.join("\n"))).env("HUB_TOKEN", self.token(BOT))
    }

    /// The same as a GitHub App, whose writes are by `baton-app[bot]`.
    pub fn app_setup(&self, more: &str) -> Setup {
        let key = self.server.folder().join("app.pem");
        if !key.exists() {
            let made = Command::new("openssl").args(["genrsa", "-traditional", "-out"]).arg(&key).arg("2048").output();
            assert!(made.unwrap().status.success());
        }
        self.setup(&format!("app_id = 4242\n{more}")).env("HUB_TOKEN", std::fs::read_to_string(key).unwrap())
    }

    /// Changes the stand-in's settings, and gives them with its counts.
    pub fn stand_in(&self, settings: Value) -> Value {
        self.request(OWNER, "POST", "/_settings", &settings).1
    }

    /// A private repository, such as `acme/app`, with these files on `main`.
    pub fn create_repo(&self, name: &str, files: &[(&str, &str)]) -> Repo<'_> {
        let short = name.strip_prefix("acme/").expect("acme owns the repositories");
        self.api(OWNER, "POST", "/user/repos", json!({"name": short, "private": true, "default_branch": "main"}));
        let repo = Repo::new(self, name);
        repo.allow(BOT, true);
        repo.allow(ALICE, true);
        repo.allow(MALLORY, false);
        repo.push(ALICE, "main", files);
        repo
    }

    /// A call of the REST API that must succeed.
    #[track_caller]
    pub fn api(&self, who: &str, method: &str, path: &str, body: Value) -> Value {
        let (status, reply) = self.try_api(who, method, path, body);
        assert!(status < 300, "{method} {path} gave {status}: {reply}");
        reply
    }

    pub fn try_api(&self, who: &str, method: &str, path: &str, body: Value) -> (u16, Value) {
        self.request(who, method, &format!("/api/{}{path}", if self.is_gitea() { "v1" } else { "v3" }), &body)
    }

    fn request(&self, who: &str, method: &str, target: &str, body: &Value) -> (u16, Value) {
        self.request_with(&[("authorization", &format!("Bearer {}", self.token(who)))], method, target, body)
    }

    pub(super) fn request_with(&self, more: &[(&str, &str)], method: &str, target: &str, body: &Value) -> (u16, Value) {
        let host = format!("127.0.0.1:{}", self.server.port());
        let headers = [("host", host.as_str()), ("content-type", "application/json"), ("user-agent", "a-test")];
        let headers = headers.iter().chain(more).map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        Request { method: method.into(), target: target.into(), headers, body }.send(self.server.port())
    }
}
