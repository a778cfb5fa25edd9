//! What a command has at hand while it runs: its output, the settings and the session.

use std::path::PathBuf;

use crate::{
    bundle_file::OpenBundle,
    error::Result,
    output::Output,
    session::{Session, StateAccess},
    settings::Settings,
};

pub struct Context {
    pub out: Output,
    pub config: Option<PathBuf>,
    /// Read at first use, so that a command which needs none works with broken settings.
    settings: Option<Settings>,
    pub session: Option<Session>,
    /// Present if the command reads a bundle, and then it opens no session.
    pub bundle: Option<OpenBundle>,
}

impl Context {
    pub fn new(out: Output, config: Option<PathBuf>) -> Self {
        Self { out, config, settings: None, session: None, bundle: None }
    }

    pub fn settings(&mut self) -> Result<&Settings> {
        let settings = self.settings.take().map_or_else(|| Settings::load(self.config.as_deref()), Ok)?;
        Ok(self.settings.insert(settings))
    }

    pub async fn session(&mut self, need: StateAccess) -> Result<&mut Session> {
        let session = match self.session.take() {
            Some(session) => session,
            None => Session::open(self.settings()?, need).await?,
        };
        let session = self.session.insert(session);
        session.require(need).await?;
        Ok(session)
    }
}
