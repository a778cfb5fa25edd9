//! Resolves a plan's `source`: one that the submitter seals, or one that a worker fetches.

use baton_proto::{
    HistoryDepth, NodeId, Pool, RelPath,
    plan::{Fetch, Node, Work},
};
use indexmap::IndexMap;

use crate::{
    decode::{Either, Positioned, Scalar},
    diagnostic::{DiagnosticSink, Position},
    file::{Key, PlanDocument, SourceFile},
    keys::Keys,
    limits::MAX_NODES,
    params::Params,
    preflight::ConnectorUse,
    reading::Reading,
    resolver::Resolver,
    scalar::Fillable,
};

/// A source for the submitter to seal, and where it stands, for errors in sealing it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PlanSource {
    pub spec: SourceSpec,
    pub history: Option<HistoryDepth>,
    pub at: Position,
}

/// Paths are as written: relative to the plan.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SourceSpec {
    Folder(String),
    /// `folder` is the part of the revision that is the source, if not all of it.
    Git {
        url: String,
        rev: Option<String>,
        folder: Option<RelPath>,
    },
}

/// Where a run's files come from.
#[derive(Clone)]
pub(crate) enum SourceKind {
    Absent,
    Sealed,
    /// A name that waits for a parameter is empty.
    Fetched {
        connector: String,
        repo: Option<String>,
        /// A plan above this one fetches.
        is_inherited: bool,
    },
}

pub(crate) enum WrittenSource {
    Absent,
    /// It has no value if it is wrong, or waits for a parameter.
    Sealed(Option<PlanSource>),
    Fetched {
        fetch: Positioned<Fetch>,
        pool: Option<Pool>,
    },
}

impl WrittenSource {
    pub fn read(file: &PlanDocument, params: &Params, reading: &Reading<'_>, report: &mut DiagnosticSink) -> Self {
        let Some(Positioned { at, value }) = &file.source else { return Self::Absent };
        if let Either::Long(keys) = value
            && let Some(connector) = &keys.connector
        {
            return fetched(keys, connector.at, params, report);
        }
        if reading.is_child() {
            let hint = "remove it to have the parent's source, or fetch one through a `connector`";
            report.hinted(*at, "a child plan cannot have a folder or `git` as its `source`", hint);
            return Self::Sealed(None);
        }
        let (spec, history) = match value {
            Either::Short(folder) => {
                let folder = params.value("source", &Positioned { at: *at, value: folder.clone() }, report);
                (folder.map(|folder| SourceSpec::Folder(folder.0)), None)
            }
            Either::Long(keys) => (sealed(keys, *at, params, report), keys.history.as_ref().map(|depth| depth.0)),
        };
        Self::Sealed(spec.map(|spec| PlanSource { spec, history, at: *at }))
    }

    pub fn kind(&self, reading: &Reading<'_>) -> SourceKind {
        match (self, reading.parent.as_ref().map(|parent| parent.source.clone())) {
            (Self::Sealed(_), _) => SourceKind::Sealed,
            (Self::Fetched { fetch, .. }, _) => SourceKind::Fetched {
                connector: fetch.connector.clone(),
                repo: fetch.repo.clone(),
                is_inherited: false,
            },
            (Self::Absent, Some(SourceKind::Fetched { connector, repo, .. })) => {
                SourceKind::Fetched { connector, repo, is_inherited: true }
            }
            (Self::Absent, above) => above.unwrap_or(SourceKind::Absent),
        }
    }
}

/// The outer `None` means that the key is there and has no value.
fn optional<T: Scalar + Clone>(
    key: &str,
    file: &Key<Fillable<T>>,
    params: &Params,
    report: &mut DiagnosticSink,
) -> Option<Option<T>> {
    file.as_ref().map_or(Some(None), |file| params.value(key, file, report).map(Some))
}

/// `path` as a folder of the repository that the key `with` names.
fn inner_folder(
    keys: &SourceFile,
    with: &str,
    params: &Params,
    report: &mut DiagnosticSink,
) -> Option<Option<RelPath>> {
    let Some(file) = &keys.path else { return Some(None) };
    let path = params.value("path", file, report)?;
    let folder = Some(path.0.trim_start_matches("./").trim_end_matches('/')).filter(|it| !matches!(*it, "" | "."));
    let refuse = |_| {
        let hint = "write it from the repository's root, such as `services/api`";
        report.hinted(file.at, format!("with `{with}`, `path` is a folder inside the repository"), hint);
    };
    folder.map(str::parse).transpose().map_err(refuse).ok()
}

fn sealed(keys: &SourceFile, at: Position, params: &Params, report: &mut DiagnosticSink) -> Option<SourceSpec> {
    if let Some((key, at)) = keys.given().find(|(key, _)| ["repo", "pool"].contains(key)) {
        report.hinted(at, format!("`{key}` means nothing without `connector`"), "add one, or remove this key");
        return None;
    }
    match (&keys.git, &keys.path, &keys.rev) {
        (Some(git), ..) => {
            let url = params.value("git", git, report);
            let rev = optional("rev", &keys.rev, params, report);
            let folder = inner_folder(keys, "git", params, report);
            return Some(SourceSpec::Git { url: url?.0, rev: rev?.map(|rev| rev.0), folder: folder? });
        }
        (None, Some(folder), None) => return Some(SourceSpec::Folder(params.value("path", folder, report)?.0)),
        (None, Some(_), Some(rev)) => {
            report.hinted(
                rev.at,
                "a folder is taken as it stands, so it has no `rev`",
                "write `git` in place of `path`",
            );
        }
        (None, None, _) => {
            report.hinted(at, "`source` lacks the key `git` or `path`", "`path: .` is the plan's folder");
        }
    }
    None
}

/// `at` is the place of `connector`.
fn fetched(keys: &SourceFile, at: Position, params: &Params, report: &mut DiagnosticSink) -> WrittenSource {
    if let Some(git) = &keys.git {
        report.hinted(git.at, "`source` has both `git` and `connector`", "with `connector`, name the `repo`");
    }
    let connector = optional("connector", &keys.connector, params, report).flatten();
    let fetch = Fetch {
        connector: connector.map(|name| name.0).unwrap_or_default(),
        repo: keys.repo.as_ref().map(|repo| params.value("repo", repo, report).map(|repo| repo.0).unwrap_or_default()),
        rev: optional("rev", &keys.rev, params, report).flatten().map(|rev| rev.0),
        folder: inner_folder(keys, "connector", params, report).flatten(),
        history: keys.history.as_ref().map(|depth| depth.0),
    };
    let pool = optional("pool", &keys.pool, params, report);
    // With a pool that is not known yet, no preflight can be made.
    let fetch = if pool.is_some() { fetch } else { Fetch { connector: String::new(), ..fetch } };
    WrittenSource::Fetched { fetch: Positioned { at, value: fetch }, pool: pool.flatten() }
}

impl Resolver<'_> {
    /// The node that fetches, with the defaults that any node takes. It has no `locks`, as it touches nothing shared.
    pub fn fetch_node(&mut self, source: &WrittenSource) -> Option<Positioned<Node>> {
        let WrittenSource::Fetched { fetch, pool } = source else { return None };
        let mut node = Node::new(Work::Fetch(Box::new(fetch.value.clone())));
        let defaults = &self.defaults;
        node.pool = pool.clone().or_else(|| defaults.pool.as_ref()?.value.clone()).unwrap_or_default();
        node.retries = defaults.retries.as_ref().and_then(|it| it.value).filter(|retries| retries.count > 0);
        node.timeout_ms = defaults.timeout.as_ref().and_then(|it| it.value).unwrap_or(node.timeout_ms);
        self.used_defaults.extend(["retries", "timeout"].into_iter().chain(pool.is_none().then_some("pool")));
        Some(Positioned { at: fetch.at, value: node })
    }
}

/// Puts the node that fetches before all others, as `source` or else the first free `source-N`.
pub(crate) fn add_fetch(
    Positioned { at, value: node }: Positioned<Node>,
    nodes: &mut IndexMap<NodeId, Node>,
    connector_uses: &mut Vec<ConnectorUse>,
    report: &mut DiagnosticSink,
) -> Option<()> {
    if nodes.len() >= MAX_NODES {
        report.error(at, format!("with the node that fetches, the plan passes the limit of {MAX_NODES} nodes"));
        return None;
    }
    let numbered = (2..).map(|number| format!("source-{number}"));
    let mut names = ["source".to_owned()].into_iter().chain(numbered).filter_map(|name| name.parse::<NodeId>().ok());
    let name = names.find(|name| !nodes.contains_key(name))?;
    if matches!(&node.work, Work::Fetch(fetch) if !fetch.connector.is_empty()) {
        connector_uses.push(ConnectorUse { node: name.clone(), at, target_at: None });
    }
    nodes.shift_insert(0, name, node);
    Some(())
}
