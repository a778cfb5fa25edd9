//! Seals the files and folders that a plan and its children name, and those that it is given.

use std::{
    collections::BTreeMap,
    fs::{self, Metadata},
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use baton_plan::{Attachment, AttachmentTally, TooMuchAttached};
use baton_proto::{
    Blob, File, RelPath,
    plan::{PlanFile, given_file_key},
};

#[derive(Debug, Default)]
pub struct SealedFiles {
    /// As the submission holds them.
    pub files: BTreeMap<String, PlanFile>,
    /// Each of those files, and each file of those folders.
    pub local: Vec<LocalFile>,
    tally: AttachmentTally,
}

#[derive(Debug)]
pub struct LocalFile {
    pub path: PathBuf,
    pub blob: Blob,
    /// The key in `files` of the file, or of its folder.
    pub entry: String,
}

#[derive(Debug, thiserror::Error)]
pub enum SealError {
    #[error("there is no {0:?}; the path is relative to the plan")]
    Missing(String),
    #[error("cannot read {0:?}: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("{0:?} is a link; name what it points to, or put a copy in its place")]
    Link(PathBuf),
    #[error("{0:?} is neither a file nor a folder")]
    Special(PathBuf),
    #[error("{0:?} cannot be an input: its path must be UTF-8 of up to 1024 bytes, with no `\\` or control character")]
    BadName(PathBuf),
    #[error("{0:?} changed while it was read")]
    Changed(PathBuf),
    #[error("{0}")]
    Unfit(String),
    #[error(transparent)]
    TooMuch(#[from] TooMuchAttached),
}

fn unreadable(path: &Path) -> impl FnOnce(io::Error) -> SealError {
    move |cause| SealError::Unreadable(path.to_owned(), cause)
}

impl SealedFiles {
    /// Seals those that are not sealed yet. `folder` is the plan's. Gives a fault for each that cannot be sealed.
    pub fn seal<'a>(&mut self, folder: &Path, attachments: &'a [Attachment]) -> Vec<(&'a Attachment, SealError)> {
        const MOST_FAULTS: usize = 50;
        let mut faults = Vec::new();
        for attachment in attachments.iter().filter(|attachment| attachment.given_name().is_none()) {
            let Err(fault) = self.attach(folder, attachment) else { continue };
            let is_last = matches!(fault, SealError::TooMuch(_));
            faults.push((attachment, fault));
            if is_last || faults.len() == MOST_FAULTS {
                break;
            }
        }
        faults
    }

    /// Seals what the plan names as `files.NAME`.
    pub fn give(&mut self, name: &str, path: &Path) -> Result<(), SealError> {
        self.add(given_file_key(name), path).map(drop)
    }

    fn attach(&mut self, folder: &Path, attachment: &Attachment) -> Result<(), SealError> {
        if self.files.contains_key(&attachment.path) {
            return Ok(());
        }
        let path = attachment.local_path();
        match self.add(attachment.path.clone(), &folder.join(&path)) {
            Ok(sealed) => attachment.refusal(sealed).map_or(Ok(()), |why| Err(SealError::Unfit(why))),
            Err(SealError::Unreadable(_, cause)) if cause.kind() == io::ErrorKind::NotFound => {
                Err(SealError::Missing(path))
            }
            Err(fault) => Err(fault),
        }
    }

    fn add(&mut self, entry: String, root: &Path) -> Result<&PlanFile, SealError> {
        // With a `/` at its end, the path of a link would stand for the link's target.
        let root: PathBuf = root.components().collect();
        let metadata = fs::symlink_metadata(&root).map_err(unreadable(&root))?;
        let mut seal = |path: &Path, metadata: &Metadata| {
            let file = seal_file(path, metadata, &mut self.tally)?;
            self.local.push(LocalFile { path: path.to_owned(), blob: file.blob, entry: entry.clone() });
            Ok(file)
        };
        let sealed = match metadata.is_dir() {
            true => PlanFile::Folder(seal_folder(&root, seal)?),
            false => PlanFile::File(seal(&root, &metadata)?),
        };
        Ok(self.files.entry(entry).or_insert(sealed))
    }
}

impl LocalFile {
    /// Its bytes, if they are still those that were sealed.
    pub fn read(&self) -> Result<Vec<u8>, SealError> {
        let content = read_up_to(&self.path, self.blob.size).map_err(unreadable(&self.path))?;
        if Blob::of(&content) == self.blob { Ok(content) } else { Err(SealError::Changed(self.path.clone())) }
    }
}

/// Reads one byte past the limit, so that the caller can tell a file that is too long.
pub fn read_up_to(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    fs::File::open(path)?.take(limit + 1).read_to_end(&mut content)?;
    Ok(content)
}

fn seal_folder(
    root: &Path,
    mut seal: impl FnMut(&Path, &Metadata) -> Result<File, SealError>,
) -> Result<BTreeMap<RelPath, File>, SealError> {
    let mut files = BTreeMap::new();
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(&folder).map_err(unreadable(&folder))? {
            let path = entry.map_err(unreadable(&folder))?.path();
            let metadata = fs::symlink_metadata(&path).map_err(unreadable(&path))?;
            if metadata.is_dir() {
                folders.push(path);
                continue;
            }
            let name = path.strip_prefix(root).ok().and_then(|name| name.to_str()?.parse().ok());
            files.insert(name.ok_or_else(|| SealError::BadName(path.clone()))?, seal(&path, &metadata)?);
        }
    }
    Ok(files)
}

fn seal_file(path: &Path, metadata: &Metadata, tally: &mut AttachmentTally) -> Result<File, SealError> {
    if metadata.is_symlink() {
        return Err(SealError::Link(path.to_owned()));
    }
    if !metadata.is_file() {
        return Err(SealError::Special(path.to_owned()));
    }
    tally.add(metadata.len())?;
    let file = fs::File::open(path).map_err(unreadable(path))?;
    let blob = baton_trees::source::hash(file.take(metadata.len() + 1)).map_err(unreadable(path))?;
    if blob.size != metadata.len() {
        return Err(SealError::Changed(path.to_owned()));
    }
    Ok(File { blob, executable: metadata.mode() & 0o100 != 0 })
}
