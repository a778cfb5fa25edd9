//! Finds a run's continuity records in an entity's description and in its related documents.

use baton_proto::{
    Failure, RunId,
    effect::{ContinuityRecord, RecordPlace, RecoveredRecord},
};

use super::catalogue::Catalogue;
use crate::connector::failure::connector_failed;

impl Catalogue {
    pub(in crate::connector) async fn records(
        &self,
        run: &RunId,
        target: &str,
    ) -> Result<Vec<RecoveredRecord>, Failure> {
        let mut session = self.open().await?;
        let description = session.description(target).await?;
        let documents = session.documents(target, run).await?;
        session.close().await;
        let failure = |message: &str| connector_failed(&self.server.connector, message);
        let holders = documents.iter().map(|(urn, text)| (RecordPlace::Document, urn.as_str(), text));
        let mut records = Vec::new();
        for (place, location, text) in holders.chain([(RecordPlace::Append, target, &description.text)]) {
            let unreadable = |error| failure(&format!("{location:?} has a record that cannot be read: {error}"));
            for found in ContinuityRecord::find(text, run).map_err(unreadable)? {
                if found.record.target == target {
                    let in_target = found.is_in(&description.text);
                    let location = location.to_owned();
                    records.push(RecoveredRecord {
                        place,
                        location,
                        in_target,
                        text: found.text,
                        record: found.record,
                    });
                }
            }
        }
        match description.partial.filter(|_| self.limit.may_have_cut(&description.text)) {
            // A note or a record that was not found may lie past the cut, so it cannot be called missing.
            Some(why) if records.is_empty() || records.iter().any(|record| !record.in_target) => {
                Err(failure(&format!("the description cannot be read whole: {why}")))
            }
            _ if records.is_empty() && ContinuityRecord::is_marked(&description.text, run) => {
                Err(failure("the description has the run's marker, and its record cannot be found"))
            }
            _ => Ok(records),
        }
    }
}
