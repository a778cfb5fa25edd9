//! Carries out the two steps that a catalogue takes: the append to a description, and the saving of its record.

use std::time::Duration;

use backon::Retryable as _;
use baton_proto::{
    Code, Failure,
    effect::{Append, Contract, WriteStep, marker},
};
use futures::{FutureExt as _, future::BoxFuture};

use super::catalogue::{Catalogue, CatalogueSession};
use crate::connector::writer::{Reread, SendResult, StepWriter, WriteReply};

/// The waits before a failed re-read is tried again. A re-read that gives another value is not repeated.
const REREAD_DELAYS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(4)];

/// The sessions that the steps of one contract share, as a server can take seconds to start. The session that reads a
/// write back is never the one that sent it.
#[derive(Default)]
pub(crate) struct CatalogueSessions<'a> {
    writing: Option<CatalogueSession<'a>>,
    reading: Option<CatalogueSession<'a>>,
}

impl<'a> CatalogueSessions<'a> {
    pub fn append<'s>(
        &'s mut self,
        catalogue: &'a Catalogue,
        contract: &'s Contract,
        step: &'s WriteStep,
        append: &'s Append,
    ) -> Box<dyn StepWriter + 's> {
        Box::new(AppendWriter { sessions: self, catalogue, contract, step, append })
    }

    pub fn save_record<'s>(
        &'s mut self,
        catalogue: &'a Catalogue,
        contract: &'s Contract,
        step: &'s WriteStep,
    ) -> Box<dyn StepWriter + 's> {
        Box::new(RecordWriter { sessions: self, catalogue, contract, step })
    }

    pub async fn close(self) {
        if let Some(session) = self.reading {
            session.close().await;
        }
    }
}

/// The session in `slot`, which is opened first if there is none.
async fn opened<'s, 'a>(
    slot: &'s mut Option<CatalogueSession<'a>>,
    catalogue: &'a Catalogue,
) -> Result<&'s mut CatalogueSession<'a>, Failure> {
    let session = match slot.take() {
        Some(session) => session,
        None => catalogue.open().await?,
    };
    Ok(slot.insert(session))
}

struct AppendWriter<'s, 'a> {
    sessions: &'s mut CatalogueSessions<'a>,
    catalogue: &'a Catalogue,
    contract: &'s Contract,
    step: &'s WriteStep,
    append: &'s Append,
}

impl StepWriter for AppendWriter<'_, '_> {
    fn prepare(&mut self) -> BoxFuture<'_, Result<(), Failure>> {
        Box::pin(async move {
            self.catalogue.check_readable(self.step, self.append, 0)?;
            let tools = opened(&mut self.sessions.writing, self.catalogue).await?.tools().await?;
            // The later steps count too, so that no note is written whose record cannot follow.
            if !self.contract.steps.iter().all(|step| tools.has(&step.call.tool)) {
                let connector = &self.contract.connector;
                let message = format!("connector {connector} no longer has the tools that the contract names");
                return Err(Failure::new(Code::Refused, message));
            }
            self.recheck().await
        })
    }

    fn recheck(&mut self) -> BoxFuture<'_, Result<(), Failure>> {
        Box::pin(async move {
            let session = opened(&mut self.sessions.writing, self.catalogue).await?;
            if session.description(&self.contract.target).await?.is_before(self.append) {
                return Ok(());
            }
            let message =
                "the description changed after the contract was made, so nothing was written; run the plan again";
            Err(Failure::new(Code::Drifted, message))
        })
    }

    fn write(&mut self) -> BoxFuture<'_, Result<WriteReply, Failure>> {
        Box::pin(async move {
            let writing = opened(&mut self.sessions.writing, self.catalogue).await?;
            writing.session.call(&self.step.call.tool, self.step.call.arguments.clone()).await?;
            Ok(WriteReply { created: None })
        })
    }

    fn reread<'r>(&'r mut self, _: &'r SendResult) -> BoxFuture<'r, Result<Reread, Failure>> {
        Box::pin(async move {
            let catalogue = self.catalogue;
            let Contract { run, node, target, .. } = self.contract;
            let read = || {
                async move {
                    let mut session = catalogue.open().await?;
                    session.description(target).await.map(|description| (session, description))
                }
                .boxed()
            };
            let (session, description) = read.retry(REREAD_DELAYS.into_iter()).await?;
            self.sessions.reading = Some(session);
            let checked = description.check_appended(&self.append.before, &self.step.expected, &marker(run, node));
            Ok(Reread { observed: Some(description.text), mismatch: checked.err().map(|why| why.to_string()) })
        })
    }
}

struct RecordWriter<'s, 'a> {
    sessions: &'s mut CatalogueSessions<'a>,
    catalogue: &'a Catalogue,
    contract: &'s Contract,
    step: &'s WriteStep,
}

impl RecordWriter<'_, '_> {
    async fn find(&mut self, sent: &SendResult) -> Result<(), Failure> {
        let session = opened(&mut self.sessions.reading, self.catalogue).await?;
        let texts = match sent {
            SendResult::Accepted(WriteReply { created: Some(urn) }) => vec![session.document(urn).await?],
            _ => {
                let documents = session.documents(&self.contract.target, &self.contract.run).await?;
                documents.into_iter().map(|(_, text)| text).collect()
            }
        };
        match sent {
            _ if texts.contains(&self.step.expected) => Ok(()),
            SendResult::Failed(failure) => Err(failure.clone()),
            _ => Err(Failure::new(Code::WriteUnverified, "no document holds it, and it is never sent twice")),
        }
    }
}

impl StepWriter for RecordWriter<'_, '_> {
    fn prepare(&mut self) -> BoxFuture<'_, Result<(), Failure>> {
        Box::pin(async move { opened(&mut self.sessions.writing, self.catalogue).await.map(drop) })
    }

    fn write(&mut self) -> BoxFuture<'_, Result<WriteReply, Failure>> {
        Box::pin(async move {
            let session = opened(&mut self.sessions.writing, self.catalogue).await?;
            Ok(WriteReply { created: Some(session.save_document(&self.step.call).await?) })
        })
    }

    /// A search that fails counts as a mismatch, so that the attempt still reports the description that it verified.
    fn reread<'r>(&'r mut self, sent: &'r SendResult) -> BoxFuture<'r, Result<Reread, Failure>> {
        Box::pin(async move {
            if let Some(session) = self.sessions.writing.take() {
                session.close().await;
            }
            Ok(Reread { observed: None, mismatch: self.find(sent).await.err().map(|failure| failure.message) })
        })
    }
}
