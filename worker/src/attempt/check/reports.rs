//! Finds a check's reports in its sandbox: to clear them before it runs, and to read them afterwards.

use baton_proto::{
    Code, Failure,
    plan::{Template, Values, Writes},
    report::{BadReport, MOST_REPORT_BYTES, MOST_REPORTS, ReportReader, TestResults},
    text,
};
use baton_trees::git::path;
use bytes::Bytes;
use tokio::io::AsyncReadExt as _;

use crate::{
    sandbox::{self, Area, FileKind, ListedPath, Sandbox, Search},
    workspace::{self, Secrets},
};

const OUTPUTS: &str = "outputs/";

pub(super) struct ReportPaths(Vec<ReportGlob>);

struct ReportGlob {
    filled: String,
    glob: Writes,
}

struct Found {
    area: Area,
    at: ListedPath,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum NoReport {
    #[error("the check wrote no report at {}", text::quoted(.0))]
    Absent(String),
    #[error("the report {0} is not a regular file")]
    NotAFile(String),
    #[error("the reports are more than {MOST_REPORTS} files, or {} MiB; keep captured output out of them", MOST_REPORT_BYTES >> 20)]
    TooLarge,
    #[error("the report {0} cannot be used: {1}")]
    Unusable(String, BadReport),
}

impl ReportPaths {
    pub fn new(entries: &[Template], values: Values<'_>) -> Result<Self, Failure> {
        let mut globs = Vec::new();
        for entry in entries {
            for (filled, glob) in Writes::each_of(entry, values).map_err(workspace::Error::from)? {
                let names: Vec<_> = filled.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
                globs.push(ReportGlob { filled: names.join("/"), glob });
            }
        }
        Ok(Self(globs))
    }

    /// Empties each report that is there already, so that only what the check writes can count.
    pub async fn clear(&self, sandbox: &Sandbox) -> Result<(), Failure> {
        for entry in &self.0 {
            for Found { area, at } in entry.find(sandbox).await? {
                let mut put = sandbox.put(area)?;
                put.bytes(&at.path, 0o644, b"").await?;
                put.finish().await?;
            }
        }
        Ok(())
    }

    /// The reports in the order of their paths, and their tests.
    pub async fn read(
        &self,
        sandbox: &Sandbox,
        secrets: &Secrets,
    ) -> Result<Result<(Vec<Bytes>, TestResults), NoReport>, Failure> {
        let mut written = Vec::new();
        for entry in &self.0 {
            let mut found = entry.find(sandbox).await?;
            found.retain(|found| !matches!(found.at.kind, FileKind::File { size: 0, unchanged: true, .. }));
            if found.is_empty() {
                return Ok(Err(NoReport::Absent(entry.filled.clone())));
            }
            written.extend(found);
        }
        written.sort_by_cached_key(|found| (found.name(), found.area == Area::Outputs));
        written.dedup_by(|a, b| (a.area, &a.at.path) == (b.area, &b.at.path));

        let mut bytes = 0u64;
        for found in &written {
            let FileKind::File { size, .. } = found.at.kind else {
                return Ok(Err(NoReport::NotAFile(path::show(&found.name()))));
            };
            bytes = bytes.saturating_add(size);
        }
        if bytes > MOST_REPORT_BYTES || written.len() > MOST_REPORTS {
            return Ok(Err(NoReport::TooLarge));
        }
        let mut reports = Vec::new();
        for found in &written {
            let mut batch = sandbox.read(found.area, vec![found.at.path.clone()])?;
            let mut content = Vec::new();
            if let Some(file) = batch.next().await? {
                bytes = bytes.checked_sub(file.size).ok_or_else(|| lost("a report grew while it was being read"))?;
                content.reserve_exact(file.size as usize);
                file.take(MOST_REPORT_BYTES).read_to_end(&mut content).await.map_err(lost)?;
            }
            if let Some(name) = secrets.find(&content) {
                return Err(Failure::new(
                    Code::SecretLeaked,
                    format!("a report holds the secret {name}, so it was not sealed"),
                ));
            }
            reports.push(Bytes::from(content));
        }
        let parse = move || {
            let mut reader = ReportReader::default();
            for (found, report) in written.iter().zip(&reports) {
                reader.read(report).map_err(|error| NoReport::Unusable(path::show(&found.name()), error))?;
            }
            Ok((reports, reader.finish()))
        };
        tokio::task::spawn_blocking(parse).await.map_err(lost)
    }
}

fn lost(cause: impl std::fmt::Display) -> Failure {
    Failure::new(Code::WorkerFault, format!("the check's report could not be read: {cause}"))
}

impl Found {
    fn name(&self) -> Vec<u8> {
        plan_name(self.area, &self.at.path)
    }
}

/// A path as the plan would write it.
fn plan_name(area: Area, path: &[u8]) -> Vec<u8> {
    [if area == Area::Outputs { OUTPUTS.as_bytes() } else { b"" }, path].concat()
}

impl ReportGlob {
    /// A command can make its own `outputs` in the workspace, so such a path is looked for there too.
    async fn find(&self, sandbox: &Sandbox) -> Result<Vec<Found>, Failure> {
        let names: Vec<_> =
            self.filled.split('/').take_while(|name| !name.contains(['*', '?', '[', '{', '\\'])).collect();
        let mut found = self.find_below(sandbox, Area::Workspace, &names.join("/")).await?;
        if let ["outputs", rest @ ..] = &names[..] {
            found.retain(|found| found.at.path != b"outputs");
            found.extend(self.find_below(sandbox, Area::Outputs, &rest.join("/")).await?);
        }
        Ok(found)
    }

    async fn find_below(&self, sandbox: &Sandbox, area: Area, root: &str) -> Result<Vec<Found>, Failure> {
        let kind = match root {
            "" => Some(FileKind::Folder),
            _ => match sandbox.stat(area, root.as_bytes()).await {
                // The path leads through a link or a file.
                Err(sandbox::Error::Refused(_)) => None,
                kind => kind?,
            },
        };
        let is_wanted = |at: &ListedPath| {
            let name = plan_name(area, &at.path);
            // An entry that names a folder stands for the XML files in it.
            let is_named =
                self.filled.contains(['*', '?']) || name == self.filled.as_bytes() || name.ends_with(b".xml");
            at.kind != FileKind::Folder && is_named && !name.starts_with(b".git/") && self.glob.allows(&name)
        };
        let found = match kind {
            Some(FileKind::Folder) => {
                let root = root.as_bytes();
                sandbox
                    .find(&Search { area, root, name: &self.filled, is_wanted: &is_wanted, most: MOST_REPORTS })
                    .await?
            }
            Some(kind) => Vec::from_iter(Some(ListedPath { path: root.into(), kind }).filter(is_wanted)),
            None => Vec::new(),
        };
        Ok(found.into_iter().map(|at| Found { area, at }).collect())
    }
}
