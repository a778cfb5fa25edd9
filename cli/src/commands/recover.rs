//! `baton recover`: what a run left in a target, read from the target alone.

use baton_proto::{
    Code, RunId,
    effect::{RecordPlace, RecoveredRecord, Recovery, RecoveryRequest},
    text,
};
use clap::Args;

use super::Context;
use crate::{
    error::{Error, Exit, Kind, Result},
    output,
    session::StateAccess,
    show::{quoted, table},
};

#[derive(Args)]
pub struct Recover {
    /// The run's whole id
    run: RunId,
    /// A connector in these settings or, with a server, in one of its workers'
    #[arg(long, value_name = "NAME")]
    connector: String,
    /// The repository, if the connector has several
    #[arg(long, value_name = "NAME")]
    repo: Option<String>,
    /// The URN or the branch that the run wrote to
    #[arg(long)]
    target: String,
}

pub(super) async fn recover(cx: &mut Context, Recover { run, connector, repo, target }: Recover) -> Result<Exit> {
    let request = RecoveryRequest { run, connector, repo, target };
    let settings = cx.settings()?;
    let found = if settings.servers.is_empty() || settings.connectors.get(&request.connector).is_some() {
        let found = settings.connectors.recover(&request).await.map_err(|failure| match failure.code {
            Code::NotGranted => Error::settings(failure),
            Code::Refused => Error::input(failure),
            _ => Error::new(Kind::Unreachable, failure),
        })?;
        let RecoveryRequest { run, target, .. } = &request;
        found.ok_or_else(|| Error::new(Kind::NotFound, format!("{target:?} holds no record of run {run}")))?
    } else {
        let session = cx.session(StateAccess::Read).await?;
        // This finds the coordinator that leads. The recovery is not repeated, as a connector that fails will fail again.
        session.call(async |client| client.info().await).await?;
        session.client().recover(&request).await?
    };
    cx.out.result(&found, || render(&found))?;
    let lost: Vec<_> = found.records.iter().filter(|found| !found.in_target).collect();
    for RecoveredRecord { record, .. } in &lost {
        output::warn(format_args!("the target no longer holds the note of node {} as it was written", record.node));
    }
    Ok(if lost.is_empty() { Exit::Success } else { Exit::Failed })
}

fn render(found: &Recovery) -> String {
    let label = if found.fixture { "FIXTURE: " } else { "" };
    let repo = found.repo.as_ref().map(|repo| format!(" of {repo}")).unwrap_or_default();
    let mut lines = text::line(&format!("{label}{}{repo} holds this of run {}", found.target, found.run)) + "\n";
    for RecoveredRecord { place, location, text: note, record, .. } in &found.records {
        let evidence: Vec<_> =
            record.evidence.iter().map(|source| format!("{} ({})", source.id, source.tool)).collect();
        let by = record.approved_by.as_deref().unwrap_or("NO PERSON: the operator waived approval");
        let rows = [
            ("Node", format!("{}, with {}", record.node, record.tool)),
            ("Evidence", evidence.join(", ")),
            ("Approved by", format!("{by}, at {}", record.approved_at)),
            ("Contract", record.contract.to_string()),
            ("Log root", format!("{}, of {} events", record.log_root, record.log_size)),
            ("Found in", if *place == RecordPlace::Document { location.clone() } else { "the description".to_owned() }),
        ];
        lines += &format!("\n{}", table("  ", &rows.map(|(name, value)| [name.to_owned(), text::line(&value)])));
        lines.extend(note.as_deref().map(quoted));
    }
    for commit in &found.commits {
        lines += &format!("\n  Commit {}, of tree {}\n{}", commit.commit, commit.tree, quoted(&commit.message));
    }
    lines
}
