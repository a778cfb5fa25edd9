//! Refuses a `hidden` check that an agent could read in the source.

use std::{
    collections::{HashMap, HashSet},
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use baton_plan::{Diagnostic, Position, SourceSpec};
use baton_proto::{History, Source, text};
use baton_trees::{
    git::{Listing, ObjectId, TreeEntry},
    source,
};

use crate::{
    error::{Error, Result},
    plan_file::PlanFile,
};

impl PlanFile {
    pub fn has_hidden_check(&self) -> bool {
        self.parsed.is_hidden || self.parsed.attachments.iter().any(|attachment| attachment.is_hidden)
    }

    /// `pack` is the local file of the source's pack.
    pub async fn refuse_exposed(&self, source: &Source, pack: &Path) -> Result<()> {
        let Some(written) = self.parsed.source.as_ref().filter(|_| self.has_hidden_check()) else { return Ok(()) };
        let root = match &written.spec {
            SourceSpec::Git { url, folder: Some(folder), .. } => Path::new(url).join(folder.as_str()),
            SourceSpec::Folder(root) | SourceSpec::Git { url: root, .. } => root.into(),
        };
        let listing = source::list(source, pack).await?;
        let files = SourceFiles::new(&listing, fs::canonicalize(self.folder().join(root)).ok());

        let mut faults = Vec::new();
        // A plan that was given as text only borrows its path.
        let is_stored = fs::read(&self.path).is_ok_and(|bytes| text::decode(&bytes).is_ok_and(|it| it == self.text));
        let own = files.at(&self.path).filter(|_| is_stored).or_else(|| files.with(self.text.as_bytes()));
        if let Some(found) = own.filter(|_| self.parsed.is_hidden) {
            faults
                .push(written.at.diagnostic(&format!("the plan has a `hidden` check, and {}", exposure(found)), None));
        }
        let mut reported = HashSet::new();
        for (file, used) in self.local_files().filter(|(_, used)| used.is_hidden) {
            let mut found = files.at(&file.path);
            if found.is_none() && files.sizes.contains(&file.blob.size) {
                let bytes = fs::read(&file.path).map_err(Error::io(format_args!("read {}", file.path.display())))?;
                found = files.with(&bytes);
            }
            if let Some(found) = found.filter(|_| reported.insert(&used.path)) {
                let message = format!("{:?} belongs to a `hidden` check, and {}", file.path, exposure(found));
                faults.push(used.diagnostic(&message));
            }
        }
        if let Some(history) = source.history.filter(|_| faults.is_empty()) {
            faults = self.exposed_in(history, written.at, pack).await?;
        }
        if faults.is_empty() { Ok(()) } else { Err(self.refusal(faults)) }
    }

    /// A file that was moved out of the source is still in its earlier commits.
    async fn exposed_in(&self, history: History, source_at: Position, pack: &Path) -> Result<Vec<Diagnostic>> {
        const REMEDY: &str = "agents could read it in an earlier commit; lower `history`, or remove that key";
        let mut ids = Vec::new();
        let mut faults = Vec::new();
        if self.parsed.is_hidden {
            ids.push(ObjectId::of("blob", self.text.as_bytes()));
            faults.push(source_at.diagnostic(&format!("the plan has a `hidden` check, and {REMEDY}"), None));
        }
        for (file, used) in self.local_files().filter(|(file, used)| used.is_hidden && file.blob.size > 0) {
            let bytes = fs::read(&file.path).map_err(Error::io(format_args!("read {}", file.path.display())))?;
            ids.push(ObjectId::of("blob", &bytes));
            faults.push(used.diagnostic(&format!("{:?} belongs to a `hidden` check, and {REMEDY}", file.path)));
        }
        let held = source::in_history(history, pack, &ids).await?;
        Ok(ids.iter().zip(faults).filter(|(id, _)| held.contains(id)).map(|(_, fault)| fault).collect())
    }
}

fn exposure(found: &TreeEntry) -> String {
    let path = String::from_utf8_lossy(&found.path);
    format!("agents could read it in the source, as {path:?}; move it out of the source")
}

/// Finds a file in the source by its place, or a copy of it by its content.
struct SourceFiles<'a> {
    listing: &'a Listing,
    /// The source's folder, if it is on this machine.
    root: Option<PathBuf>,
    by_content: HashMap<ObjectId, &'a TreeEntry>,
    sizes: HashSet<u64>,
}

impl<'a> SourceFiles<'a> {
    fn new(listing: &'a Listing, root: Option<PathBuf>) -> Self {
        // Two empty files, such as `__init__.py`, are no copies of each other.
        let files = listing.files().iter().filter(|file| file.size > 0);
        let by_content = files.clone().map(|file| (file.id, file)).collect();
        Self { listing, root, by_content, sizes: files.map(|file| file.size).collect() }
    }

    fn at(&self, path: &Path) -> Option<&'a TreeEntry> {
        let path = fs::canonicalize(path).ok()?;
        self.listing.get(path.strip_prefix(self.root.as_ref()?).ok()?.as_os_str().as_bytes())
    }

    fn with(&self, content: &[u8]) -> Option<&'a TreeEntry> {
        self.by_content.get(&ObjectId::of("blob", content)).copied()
    }
}
