//! Which of a node's commands get the whole of an instance's record.
//!
//! A record may hold an answer or hidden tests, so a model's agent never gets it.

use super::{Command, Node, Program, Work, names_variable};

/// The environment variable that names the record's file.
pub const ITEM_FILE_VARIABLE: &str = "BATON_ITEM_FILE";

impl Program {
    pub fn reads_record(&self) -> bool {
        matches!(self, Self::Command { .. })
    }
}

impl Node {
    pub fn work_reads_record(&self) -> bool {
        matches!(self.work, Work::Run(_)) || self.agent().is_some_and(|work| work.agent.program.reads_record())
    }

    pub fn setup_reads_record(&self) -> bool {
        self.setup.as_ref().is_some_and(|setup| self.names_item_file(setup))
    }

    /// A command that the agent chooses never does.
    pub fn check_reads_record(&self) -> bool {
        self.verify.iter().flat_map(|verify| &verify.run).any(|check| self.names_item_file(check))
    }

    /// Whether any of its commands does, a reviewer included.
    pub fn reads_record(&self) -> bool {
        let mut agents = self.agent().into_iter().flat_map(|work| work.agents());
        self.work_reads_record()
            || self.setup_reads_record()
            || self.check_reads_record()
            || agents.any(|agent| agent.program.reads_record())
    }

    fn names_item_file(&self, command: &Command) -> bool {
        command.names(ITEM_FILE_VARIABLE) || self.env.values().any(|value| names_variable(&value.0, ITEM_FILE_VARIABLE))
    }
}
