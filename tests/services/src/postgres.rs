//! A PostgreSQL server with an empty database, copied from a template that is made once.

use std::{
    fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{
    Certificates,
    programs::{self, run},
    server::Server,
    wait_until,
};

/// The user and group `nobody`, as whom root runs the server, because PostgreSQL refuses root.
pub(crate) const NOBODY: u32 = 65534;

pub struct Postgres {
    server: Server,
    settings: Vec<String>,
}

impl Postgres {
    /// With `fsync` off: commits survive a kill of the server, but not of the machine.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// With more settings, such as `fsync=on`.
    pub fn start_with(settings: &[&str]) -> Self {
        Self::create(settings, None)
    }

    /// It takes connections without TLS too.
    pub fn start_with_tls(certificates: &Certificates) -> Self {
        Self::create(&["ssl=on"], Some(certificates))
    }

    fn create(settings: &[&str], certificates: Option<&Certificates>) -> Self {
        // On QUIT it ends its children and frees its shared memory, but skips the checkpoint, as in a crash.
        let server = Server::new("postgres", "QUIT");
        run(Command::new("cp").arg("-a").arg(template()).arg(server.folder().join("data")));
        if let Some(certificates) = certificates {
            for (from, to) in [(certificates.certificate(), "data/server.crt"), (certificates.key(), "data/server.key")]
            {
                fs::copy(from, server.folder().join(to)).expect("copy a certificate");
            }
        }
        hand_over(server.folder());
        let defaults = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "fsync=off", "shared_buffers=32MB"];
        let settings =
            defaults.iter().chain(&["dynamic_shared_memory_type=mmap", "wal_keep_size=64MB"]).chain(settings);
        let mut postgres = Self { server, settings: settings.map(|setting| format!("--{setting}")).collect() };
        postgres.restart();
        postgres
    }

    /// A streaming replica, on a port of its own. It has all that was committed when this returns, and lags from the
    /// moment that it is stopped.
    pub fn replica(&self) -> Self {
        let server = Server::new("replica", "QUIT");
        hand_over(server.folder());
        let options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--dbname", &self.url(), "--pgdata"];
        run(program("pg_basebackup").args(options).arg(server.folder().join("data")));
        let mut replica = Self { server, settings: self.settings.clone() };
        replica.restart();
        replica.catch_up_with(self);
        replica
    }

    pub fn catch_up_with(&self, primary: &Self) {
        let position = primary.query("SELECT pg_current_wal_flush_lsn()");
        wait_until("the replica to catch up", || {
            self.query(&format!("SELECT pg_last_wal_replay_lsn() >= '{position}'")) == "t"
        });
    }

    /// Kills the server, and promotes the replica on its port.
    pub fn fail_over_to(&mut self, mut replica: Self) {
        self.kill();
        replica.stop();
        let data = self.server.folder().join("data");
        fs::remove_dir_all(&data).expect("remove the primary's data");
        fs::rename(replica.server.folder().join("data"), &data).expect("move the replica's data");
        // Or it would follow itself.
        fs::write(data.join("postgresql.auto.conf"), "").expect("forget the primary");
        self.restart();
        assert_eq!(self.query("SELECT pg_promote()"), "t");
    }

    pub fn url(&self) -> String {
        format!("postgres://baton@127.0.0.1:{}/postgres", self.port())
    }

    pub fn port(&self) -> u16 {
        self.server.port()
    }

    /// Runs SQL, and gives one row a line with `|` between the columns.
    pub fn query(&self, sql: &str) -> String {
        run(program("psql").args(["-XAtq", "-v", "ON_ERROR_STOP=1", "-c", sql, &self.url()])).trim_end().into()
    }

    /// Shuts down in good order, closing its connections.
    pub fn stop(&mut self) {
        self.server.end("INT");
    }

    /// Ends it at once; the next start recovers from the log.
    pub fn kill(&mut self) {
        self.server.kill();
    }

    /// Stops it if it runs, then starts it on the same port and storage.
    pub fn restart(&mut self) {
        self.stop();
        let mut command = program("postgres");
        command.args(["-D", "data", "-p", &self.port().to_string()]).args(&self.settings);
        self.server.launch(command);
        self.server.wait_for_log("database system is ready to accept");
    }
}

fn program(name: &str) -> Command {
    let mut command = programs::clean_command(&programs::postgres_folder().join(name));
    command.current_dir("/");
    if programs::is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

pub(crate) fn hand_over(folder: &Path) {
    if programs::is_root() {
        run(Command::new("chown").args(["-R", &format!("{NOBODY}:{NOBODY}")]).arg(folder));
    }
}

fn template() -> PathBuf {
    let version = run(program("postgres").arg("--version"));
    let name = format!("postgres-template-{}", version.split_whitespace().nth(2).expect("a version number"));
    let template = programs::cache().join(&name);
    let _lock = programs::lock(&name);
    if !template.exists() {
        let scratch = tempfile::tempdir().expect("make a folder");
        hand_over(scratch.path());
        let options = ["--username=baton", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"];
        run(program("initdb").args(options).arg("--wal-segsize=1").arg(scratch.path().join("data")));
        // The copy can be cut short, so it gets its name last.
        let draft = tempfile::tempdir_in(programs::cache()).expect("make a folder in the cache");
        run(Command::new("cp").arg("-a").arg(scratch.path().join("data")).arg(draft.path()));
        fs::rename(draft.path().join("data"), &template).expect("name the template");
    }
    template
}
