//! Where a run's source was sealed from. No log holds a path or a URL, so the command line keeps that for a rerun.

use std::{
    fs,
    io::{self, Write},
    path::{self, Path, PathBuf},
};

use baton_proto::{HistoryDepth, RelPath, RunId, Source};
use baton_trees::source::{self, HistoryOrigin, Purpose, Revision, Sealed};
use serde::{Deserialize, Serialize};

use crate::{
    error::{Error, Result},
    output,
    settings::Settings,
};

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SourceOrigin {
    Folder {
        path: PathBuf,
        /// Where the plan's own file is in the folder, if it is there.
        plan: Option<PathBuf>,
        history: Option<HistoryDepth>,
        #[serde(default, with = "StoredPurpose")]
        purpose: Purpose,
    },
    Git {
        url: String,
        rev: Option<String>,
        /// The folder that a `url` which is a path is relative to.
        base: PathBuf,
        history: Option<HistoryDepth>,
        /// The folder of the revision that is the source.
        #[serde(default)]
        folder: Option<RelPath>,
        #[serde(default, with = "StoredPurpose")]
        purpose: Purpose,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Purpose", rename_all = "snake_case")]
enum StoredPurpose {
    Work,
    Merge,
    Push { plan_files: Vec<PathBuf> },
}

impl SourceOrigin {
    /// Writes the source's pack, if it has one, to `pack`, and its history beside that. For a push,
    /// uncommitted changes are an error.
    pub async fn seal(&self, settings: &Settings, pack: &Path) -> Result<Source> {
        let Sealed { source, uncommitted, .. } = self.seal_as_it_is(settings, pack).await?;
        if source.dirty && source.commit.is_some() && matches!(self, Self::Folder { purpose: Purpose::Push { .. }, .. })
        {
            return Err(source::Error::Uncommitted(uncommitted).into());
        }
        Ok(source)
    }

    /// The same with any changes. Baton's own state and key are left out.
    pub async fn seal_as_it_is(&self, settings: &Settings, pack: &Path) -> Result<Sealed> {
        let mut sealed = match self {
            Self::Git { url, rev, base, folder, purpose, .. } => {
                let revision = Revision { url, rev: rev.as_deref(), base, folder: folder.as_ref() };
                Box::pin(source::seal_revision(&revision, purpose, pack)).await?
            }
            Self::Folder { path, purpose, .. } => {
                let real = fs::canonicalize(path).map_err(Error::io(format_args!("read {}", path.display())))?;
                let home = settings.home().ok();
                if home.is_some_and(|home| home.is(&real)) {
                    return Err(Error::input("the source is Baton's state folder; move BATON_HOME"));
                }
                let private = home.map(|home| home.0.clone()).into_iter().chain(settings.key_file().ok());
                let inside = private.filter_map(|path| fs::canonicalize(path).ok()).filter(|at| at.starts_with(&real));
                source::seal_folder(path, &inside.collect::<Vec<_>>(), purpose, pack).await?
            }
        };
        let (from, history) = match self {
            Self::Git { url, rev, base, history, folder, .. } => {
                let folder = folder.as_ref().map_or("", RelPath::as_str).as_bytes();
                (HistoryOrigin::Git { url, rev: rev.as_deref(), base, folder }, history)
            }
            Self::Folder { path, history, .. } => (HistoryOrigin::Folder(path), history),
        };
        if let Some(depth) = *history {
            source::add_history(&mut sealed, from, depth, pack).await?;
        }
        sealed.warnings.iter().for_each(output::warn);
        Ok(sealed)
    }

    pub fn plan_in_source(&self) -> Option<&Path> {
        if let Self::Folder { plan, .. } = self { plan.as_deref() } else { None }
    }

    /// Keeps this as the run's origin, if it can. A run needs no state folder, and a rerun says what it cannot tell.
    pub fn remember(&self, settings: &Settings, run: &RunId) {
        if let Some(file) = record(settings, run).filter(|_| !self.holds_credentials())
            && settings.home().is_ok_and(|home| home.create().is_ok())
            && let Err(error) = self.write(&file)
        {
            tracing::debug!(%error, "cannot remember where the source is");
        }
    }

    pub fn recall(settings: &Settings, run: &RunId) -> Option<Self> {
        serde_json::from_slice(&fs::read(record(settings, run)?).ok()?).ok()
    }

    pub fn forget(settings: &Settings, run: &RunId) {
        // Most runs have no record here.
        let _ = record(settings, run).map(fs::remove_file);
    }

    fn holds_credentials(&self) -> bool {
        let Self::Git { url, .. } = self else { return false };
        reqwest::Url::parse(url).is_ok_and(|url| {
            url.password().or(url.query()).is_some() || (url.scheme().starts_with("http") && !url.username().is_empty())
        })
    }

    fn write(&self, file: &Path) -> io::Result<()> {
        let mut origin = self.clone();
        let (Self::Folder { path: folder, .. } | Self::Git { base: folder, .. }) = &mut origin;
        *folder = path::absolute(&folder)?;
        let records = file.parent().unwrap_or(file);
        fs::create_dir_all(records)?;
        let mut draft = tempfile::NamedTempFile::new_in(records)?;
        draft.write_all(&serde_json::to_vec(&origin)?)?;
        Ok(draft.persist(file).map(drop)?)
    }
}

fn record(settings: &Settings, run: &RunId) -> Option<PathBuf> {
    Some(settings.home().ok()?.0.join("sources").join(format!("{run}.json")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::tests::settings;

    #[test]
    fn an_origin_is_remembered_from_any_folder_unless_it_holds_a_secret() {
        let folder = tempfile::tempdir().unwrap();
        let settings = settings("", &[("BATON_HOME", folder.path().join("state").to_str().unwrap())]).unwrap();
        let run: RunId = "20261225-165012-48644e48".parse().unwrap();
        let git = |url: &str, base: PathBuf| SourceOrigin::Git {
            url: url.into(),
            rev: None,
            base,
            history: None,
            folder: None,
            purpose: Purpose::Work,
        };
        for url in ["https://token@example.com/a", "ssh://me:word@example.com/a", "https://example.com/a?key=1"] {
            git(url, "plans".into()).remember(&settings, &run);
            assert!(SourceOrigin::recall(&settings, &run).is_none(), "{url}");
        }
        for url in ["ssh://git@example.com/a", "git@example.com:a", "../app"] {
            git(url, "plans".into()).remember(&settings, &run);
            assert!(SourceOrigin::recall(&settings, &run) == Some(git(url, path::absolute("plans").unwrap())), "{url}");
        }
        SourceOrigin::forget(&settings, &run);
        assert!(SourceOrigin::recall(&settings, &run).is_none());
    }
}
