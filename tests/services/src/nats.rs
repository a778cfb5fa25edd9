//! A NATS server with JetStream.

use crate::{
    programs,
    server::{Server, controls},
};

pub struct Nats {
    server: Server,
    arguments: Vec<String>,
}

impl Nats {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// With more arguments for `nats-server`, such as a login, TLS or a cluster.
    pub fn start_with(arguments: &[&str]) -> Self {
        let arguments = arguments.iter().map(|argument| argument.to_string()).collect();
        let mut nats = Self { server: Server::new("nats", "KILL"), arguments };
        nats.restart();
        nats
    }

    pub fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port())
    }

    pub fn port(&self) -> u16 {
        self.server.port()
    }

    controls!("INT");

    /// Stops it if it runs, then starts it on the same port and storage.
    pub fn restart(&mut self) {
        self.stop();
        let mut command = programs::clean_command(&programs::nats_server());
        command.args(["-js", "-a", "127.0.0.1", "-p", &self.port().to_string(), "-sd"]);
        command.arg(self.server.folder().join("data")).args(&self.arguments);
        self.server.launch(command);
        self.server.wait_for_log("Server is ready");
    }

    /// Kills it, and starts it on the same port with empty storage.
    pub fn wipe(&mut self) {
        self.kill();
        std::fs::remove_dir_all(self.server.folder().join("data")).expect("remove NATS's storage");
        self.restart();
    }
}
