//! Reads a very long line from a stream, for its blobs.

use std::{collections::BTreeMap, io::Read};

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Event, Record, RecordError, Rerun, Submission};
use crate::{
    RunId, Source, Version,
    plan::{Plan, PlanFile},
};

#[derive(Deserialize)]
struct FirstLine {
    #[serde(rename = "version")]
    _known_version: Option<Version>,
    event: FirstEvent,
}

#[derive(Deserialize)]
struct FirstEvent {
    submitted: SubmissionWithoutNodes,
}

#[derive(Deserialize)]
struct SubmissionWithoutNodes {
    run: RunId,
    source: Source,
    rerun: Option<Rerun>,
    plan: PlanWithoutNodes,
}

#[derive(Deserialize)]
struct PlanWithoutNodes {
    version: u32,
    #[serde(default)]
    files: BTreeMap<String, PlanFile>,
}

impl Event {
    /// The event of line `seq`, good only for [`Self::blobs`] and [`Self::seal`]: a submission lacks its nodes, which take
    /// many times their text in memory. `open` gives the line from its start.
    pub fn skim<R: Read>(seq: u64, open: impl Fn() -> R) -> Result<Self, RecordError> {
        let event = match seq {
            0 => serde_json::from_reader(open()).map(|line: FirstLine| line.event.submitted.into()),
            // Reading the text first spares a second copy of the largest parser that Baton has.
            _ => serde_json::from_reader(open())
                .and_then(|line: Box<RawValue>| serde_json::from_str(line.get()))
                .map(|record: Record| record.event),
        };
        event.map_err(|error| RecordError::of(error, open()))
    }
}

impl From<SubmissionWithoutNodes> for Event {
    fn from(SubmissionWithoutNodes { run, source, rerun, plan }: SubmissionWithoutNodes) -> Self {
        let PlanWithoutNodes { version, files } = plan;
        let (name, params, budget, nodes, by, labels) = Default::default();
        let plan = Plan { version, name, params, budget, files, result: None, nodes };
        Self::Submitted(Box::new(Submission { run, by, labels, source, rerun, parent: None, trigger: None, plan }))
    }
}
