//! A real Gitea, copied from a template that is made once, and the stand-in for GitHub.

use std::{
    fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{
    postgres::{NOBODY, hand_over},
    programs::{self, run},
    server::Server,
    wait_until,
};

/// The accounts that both servers have.
const LOGINS: [&str; 4] = ["acme", "baton-bot", "alice", "mallory"];

/// All that would call out is off, and webhooks go only to loopback.
const GITEA_SETTINGS: &str = "
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 60000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[cron]
ENABLED = false
[cron.update_checker]
ENABLED = false
[picture]
DISABLE_GRAVATAR = true
ENABLE_FEDERATED_AVATAR = false
[webhook]
ALLOWED_HOST_LIST = loopback
DELIVER_TIMEOUT = 60
[actions]
DEFAULT_ACTIONS_URL = self
[indexer]
ISSUE_INDEXER_TYPE = db
[queue]
TYPE = channel
[oauth2]
ENABLED = false
[server]
OFFLINE_MODE = true
DISABLE_SSH = true
HTTP_ADDR = 127.0.0.1
";

pub struct ForgeServer(Server);

impl ForgeServer {
    pub fn gitea() -> Self {
        let mut server = Server::new("gitea", "KILL");
        run(Command::new("cp").arg("-a").arg(template().join(".")).arg(server.folder()));
        let port = server.port();
        let settings = format!("{GITEA_SETTINGS}HTTP_PORT = {port}\nROOT_URL = http://127.0.0.1:{port}/\n");
        fs::write(server.folder().join("app.ini"), settings).expect("write Gitea's settings");
        hand_over(server.folder());
        let mut command = gitea(server.folder());
        command.arg("web");
        server.launch(command);
        server.wait_for_log("Starting new Web server");
        wait_until("Gitea to listen", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        Self(server)
    }

    /// `script` is the stand-in's `server.py`.
    pub fn github(script: &Path) -> Self {
        let mut server = Server::new("github", "KILL");
        for login in LOGINS {
            fs::write(server.folder().join(format!("{login}.token")), format!("token-of-{login}")).expect("write");
        }
        let mut command = programs::clean_command(&programs::python());
        command.arg("-B").arg(script).arg(server.port().to_string());
        server.launch(command);
        server.wait_for_log("listening");
        Self(server)
    }

    pub fn port(&self) -> u16 {
        self.0.port()
    }

    pub fn folder(&self) -> &Path {
        self.0.folder()
    }

    /// `login` is one of `acme`, `baton-bot`, `alice` and `mallory`.
    pub fn token(&self, login: &str) -> String {
        fs::read_to_string(self.folder().join(format!("{login}.token"))).expect("read a token")
    }
}

/// Gitea refuses root.
fn gitea(folder: &Path) -> Command {
    let mut command = programs::clean_command(&programs::gitea());
    command.current_dir(folder).env("HOME", folder).env("GITEA_WORK_DIR", folder).env("USER", "tester");
    command.arg("--config").arg(folder.join("app.ini"));
    if programs::is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

/// A database with the accounts, and their tokens.
fn template() -> PathBuf {
    let pins = fs::read_to_string(programs::cache().join("gitea/pins")).expect("read Gitea's version");
    let name = format!("{}-template", pins.trim().replace('=', "-"));
    let template = programs::cache().join(&name);
    let _lock = programs::lock(&name);
    if !template.exists() {
        let scratch = tempfile::tempdir().expect("make a folder");
        fs::write(scratch.path().join("app.ini"), GITEA_SETTINGS).expect("write Gitea's settings");
        hand_over(scratch.path());
        run(gitea(scratch.path()).arg("migrate"));
        // The copy can be cut short, so it gets its name last.
        let draft = tempfile::tempdir_in(programs::cache()).expect("make a folder in the cache");
        let made = draft.path().join("made");
        fs::create_dir(&made).expect("make a folder");
        for login in LOGINS {
            let account = format!("--username {login} --email {login}@example.com --password made-up-password");
            let create = format!("admin user create {account} --must-change-password=false --access-token");
            let said = run(gitea(scratch.path()).args(create.split(' ')));
            let token = said.lines().find_map(|line| line.strip_prefix("Access token was successfully created... "));
            fs::write(made.join(format!("{login}.token")), token.expect("Gitea prints a token")).expect("keep a token");
        }
        run(Command::new("cp").arg("-a").arg(scratch.path().join("data")).arg(&made));
        fs::rename(made, &template).expect("name the template");
    }
    template
}
