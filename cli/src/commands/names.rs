//! Finds the run and the node that the user named.

use std::path::Path;

use baton_proto::{
    NodeId, RunId,
    api::{NodeDetail, RunSummary},
};
use clap::Args;

use super::Context;
use crate::{
    error::{Error, Kind, Result},
    session::{Session, StateAccess},
    suggest,
};

const PAGE: usize = 1000;

#[derive(Args)]
pub struct RunName {
    /// The run's id, a unique prefix or suffix of it, or `last`
    run: String,
}

#[derive(Args)]
pub struct NodeName {
    #[command(flatten)]
    pub(super) run: RunName,
    /// The node's name in the plan, or NODE[ITEM] for one item of a `for_each`
    pub(super) node: String,
}

pub struct FoundNode {
    pub run: RunId,
    pub node: NodeId,
    pub detail: NodeDetail,
}

impl RunName {
    /// The name as a bundle's path, if no run's id could be written so.
    pub(super) fn as_path(&self) -> Option<&Path> {
        self.run.contains(['/', '.']).then(|| Path::new(&self.run))
    }

    pub(super) async fn find(&self, cx: &mut Context) -> Result<RunId> {
        if self.as_path().is_some_and(Path::is_file) {
            let error = Error::new(Kind::NotFound, format!("{:?} is a file, and this command needs a run", self.run));
            return Err(error.hint("`status`, `logs`, `get`, `diff`, `checkout` and `apply` read bundles"));
        }
        let session = cx.session(StateAccess::Read).await?;
        let (root, below) = self.run.split_at(self.run.find('_').unwrap_or(self.run.len()));
        let is_whole = root.split('-').map(str::len).eq([8, 6, 8]);
        let root = match root.parse::<RunId>().ok().filter(|_| is_whole) {
            Some(root) => root,
            None => {
                let runs = list(session, &[], (root == "last").then_some(1)).await?;
                pick(root, &runs.into_iter().map(|run| run.id).collect::<Vec<_>>())?
            }
        };
        format!("{root}{below}").parse().map_err(|_| no_run(&self.run))
    }
}

impl From<String> for RunName {
    fn from(run: String) -> Self {
        Self { run }
    }
}

impl NodeName {
    pub(super) async fn find(&self, cx: &mut Context) -> Result<FoundNode> {
        if let Some(bundle) = &cx.bundle {
            let state = &bundle.run.state;
            let absent = || self.not_among(state.id(), state.nodes().map(|node| state.name(node)));
            let (node, detail) = bundle.detail(&self.node).ok_or_else(absent)?;
            return Ok(FoundNode { run: state.id().clone(), node, detail });
        }
        let run = self.run.find(cx).await?;
        let session = cx.session(StateAccess::Read).await?;
        if let Ok(node) = self.node.parse() {
            match session.call(async |client| client.node(&run, &node).await).await {
                Err(error) if error.kind == Kind::NotFound => {}
                detail => return Ok(FoundNode { run, node, detail: detail? }),
            }
        }
        let view = session.call(async |client| client.run(&run).await).await?;
        Err(self.not_among(&run, view.nodes.keys()))
    }

    fn not_among<'a>(&self, run: &RunId, nodes: impl Iterator<Item = &'a NodeId>) -> Error {
        let names: Vec<&str> = nodes.map(NodeId::as_str).collect();
        let error = Error::new(Kind::NotFound, format!("run {run} has no node {:?}", self.node));
        error.hint(suggest::hint(&self.node, &names))
    }
}

/// Lists runs, newest first, from as many pages as it takes.
pub async fn list(session: &mut Session, filter: &[(&str, String)], limit: Option<usize>) -> Result<Vec<RunSummary>> {
    let mut runs: Vec<RunSummary> = Vec::new();
    loop {
        let wanted = limit.map_or(PAGE, |limit| PAGE.min(limit.saturating_sub(runs.len())));
        if wanted == 0 {
            return Ok(runs);
        }
        let mut query = filter.to_vec();
        query.push(("limit", wanted.to_string()));
        query.extend(runs.last().map(|run| ("before", run.id.to_string())));
        let page = session.call(async |client| client.runs(&query).await).await?;
        let is_last = page.len() < wanted;
        runs.extend(page);
        if is_last {
            return Ok(runs);
        }
    }
}

fn no_run(typed: &str) -> Error {
    Error::new(Kind::NotFound, format!("there is no run {typed:?}")).hint("`baton runs` lists them")
}

/// `runs` has the newest first.
fn pick(typed: &str, runs: &[RunId]) -> Result<RunId> {
    let fits = |run: &&RunId| !typed.is_empty() && (run.as_str().starts_with(typed) || run.as_str().ends_with(typed));
    let fitting: Vec<&RunId> = match runs.iter().find(|run| typed == "last" || run.as_str() == typed) {
        Some(run) => vec![run],
        None => runs.iter().filter(fits).collect(),
    };
    match fitting[..] {
        [run] => Ok(run.clone()),
        [] if runs.is_empty() => {
            Err(Error::new(Kind::NotFound, "there are no runs").hint("start one with `baton run`"))
        }
        [] => Err(no_run(typed)),
        _ => {
            let names: Vec<&str> = fitting.iter().map(|run| run.as_str()).collect();
            Err(Error::input(format!("{typed:?} fits {} runs", names.len())).hint(suggest::list(&names)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_is_picked_only_if_no_other_fits() {
        let runs: [RunId; 3] = ["0102-aa", "0101-bb", "0101-b"].map(|id| id.parse().unwrap());
        let picked = |typed| pick(typed, &runs).map(|run| run.to_string()).map_err(|error| error.kind);
        for (typed, run) in [("last", "0102-aa"), ("0102", "0102-aa"), ("bb", "0101-bb"), ("0101-b", "0101-b")] {
            assert_eq!(picked(typed).as_deref(), Ok(run));
        }
        assert_eq!(picked("0101"), Err(Kind::Input));
        assert_eq!([picked("02-a"), picked("")], [Err(Kind::NotFound), Err(Kind::NotFound)]);
        assert_eq!(pick("last", &[]).unwrap_err().kind, Kind::NotFound);
    }
}
