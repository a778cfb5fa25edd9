//! Seals the files and folders that a plan names with `{file: PATH}`.

use std::{
    collections::BTreeMap,
    fs::{self, Metadata},
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use baton_plan::{Attachment, AttachmentTally, Position, TooMuchAttached};
use baton_proto::{Blob, File, RelPath, plan::PlanFile};

#[derive(Debug, Default)]
pub struct SealedFiles {
    /// By the path as the plan writes it.
    pub files: BTreeMap<String, PlanFile>,
    /// Each of those files, and each file of those folders.
    pub local: Vec<LocalFile>,
}

#[derive(Debug)]
pub struct LocalFile {
    pub path: PathBuf,
    pub blob: Blob,
    /// Where the plan names it, or its folder.
    pub at: Position,
    pub is_hidden: bool,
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
    /// `folder` is the plan's. Gives a fault for each path that cannot be sealed.
    pub fn seal(folder: &Path, attachments: &[Attachment]) -> Result<Self, Vec<(Position, SealError)>> {
        const MOST_FAULTS: usize = 50;
        let mut sealed = Self::default();
        let mut tally = AttachmentTally::default();
        let mut faults = Vec::new();
        for attachment in attachments {
            let Err(fault) = sealed.add(folder, attachment, &mut tally) else { continue };
            let is_last = matches!(fault, SealError::TooMuch(_));
            faults.push((attachment.at, fault));
            if is_last || faults.len() == MOST_FAULTS {
                break;
            }
        }
        faults.sort_by_key(|(at, _)| (at.line, at.column));
        if faults.is_empty() { Ok(sealed) } else { Err(faults) }
    }

    fn add(&mut self, folder: &Path, attachment: &Attachment, tally: &mut AttachmentTally) -> Result<(), SealError> {
        // With a `/` at its end, the path of a link would stand for the link's target.
        let root: PathBuf = folder.join(&attachment.path).components().collect();
        let metadata = fs::symlink_metadata(&root).map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => SealError::Missing(attachment.path.clone()),
            _ => unreadable(&root)(cause),
        })?;
        let mut seal = |path: &Path, metadata: &Metadata| {
            let file = seal_file(path, metadata, tally)?;
            let Attachment { at, is_hidden, .. } = *attachment;
            self.local.push(LocalFile { path: path.to_owned(), blob: file.blob, at, is_hidden });
            Ok(file)
        };
        let sealed = match metadata.is_dir() {
            true => PlanFile::Folder(seal_folder(&root, seal)?),
            false => PlanFile::File(seal(&root, &metadata)?),
        };
        if let Some(why) = attachment.refusal(&sealed) {
            return Err(SealError::Unfit(why));
        }
        self.files.insert(attachment.path.clone(), sealed);
        Ok(())
    }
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
