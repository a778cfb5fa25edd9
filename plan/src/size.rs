//! Counts the bytes of the resolved plan as it grows, so that a default copied into many nodes is stopped in time.

use std::io;

use baton_proto::{NodeId, plan::Node};
use serde::Serialize;

use crate::{
    diagnostic::{DiagnosticSink, Position},
    limits::{MAX_NODE_BYTES, MAX_PLAN_BYTES},
};

#[derive(Default)]
pub(crate) struct SizeCounter(usize);

impl SizeCounter {
    pub fn bytes(&self) -> usize {
        self.0
    }

    /// `None` means that there is no point in going on.
    pub fn add(&mut self, part: &impl Serialize, at: Position, report: &mut DiagnosticSink) -> Option<()> {
        if serde_json::to_writer(&mut *self, part).is_err() {
            let message =
                format!("with its defaults copied in, the plan passes the limit of {} MiB", MAX_PLAN_BYTES >> 20);
            report.hinted(at, message, "move long scripts and values into the source");
            return None;
        }
        Some(())
    }

    /// Also holds the node to its own limit.
    pub fn add_node(
        &mut self,
        name: &NodeId,
        node: Option<&Node>,
        at: Position,
        report: &mut DiagnosticSink,
    ) -> Option<()> {
        let before = self.0;
        self.add(&(name, node), at, report)?;
        if self.0 - before > MAX_NODE_BYTES {
            report.error(at, format!("`{name}` is larger than the limit of {} MiB for a node", MAX_NODE_BYTES >> 20));
        }
        Some(())
    }
}

impl io::Write for SizeCounter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len();
        if self.0 > MAX_PLAN_BYTES { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(bytes.len()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
