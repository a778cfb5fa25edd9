//! Seals the files that a node wrote to `outputs`.

use std::collections::BTreeMap;

use baton_backends::BlobError;
use baton_proto::{Blob, File, RelPath};
use baton_trees::git::{self, Paths, path};
use tokio::task::{JoinError, JoinSet};

use super::{
    Error, Secrets, Workspace,
    allowance::Allowance,
    transfer::{CHUNK, store},
};
use crate::sandbox::{Area, Descend, FileKind, ListedPath, Sandbox};

/// Each output is named in the seal, which must fit in one message.
pub(super) const MOST_OUTPUTS: usize = 10_000;
const MOST_FOLDERS: usize = 100_000;
/// How many outputs are being made durable at a time.
const UPLOADS: usize = 8;

type Outputs = BTreeMap<RelPath, File>;
type Upload = Result<(RelPath, Blob, bool), BlobError>;

impl Workspace {
    pub(super) async fn seal_outputs(
        &self,
        sandbox: &Sandbox,
        secrets: &Secrets,
        allowance: &mut Allowance,
    ) -> Result<Outputs, Error> {
        let (mut outputs, written) = self.seal_folder(sandbox, secrets, allowance, Area::Outputs, b"").await?;
        outputs.extend(written.clone());
        if self.is_link(b"outputs") {
            match sandbox.stat(Area::Workspace, b"outputs").await? {
                None => {}
                Some(FileKind::Symlink { target }) if target == sandbox.path(Area::Outputs).as_bytes() => {}
                // `rm -rf outputs; mkdir outputs` is common, and leaves a real folder in place of the link.
                Some(FileKind::Folder) => {
                    let (_, beside) =
                        self.seal_folder(sandbox, secrets, allowance, Area::Workspace, b"outputs").await?;
                    let twice =
                        beside.iter().filter(|(name, file)| written.get(*name).is_some_and(|other| other != *file));
                    refuse_clashes(twice.map(|(name, _)| name.as_str()).collect())?;
                    outputs.extend(beside);
                    let names: std::collections::HashSet<_> =
                        outputs.keys().map(|name| name.as_str().as_bytes()).collect();
                    refuse_clashes(
                        names
                            .iter()
                            .flat_map(|name| path::folders(name))
                            .filter(|above| names.contains(above))
                            .collect(),
                    )?;
                }
                Some(_) => {
                    return Err(Error::unsealable(
                        "`outputs` is no longer a folder: write files into it, and leave it in place",
                    ));
                }
            }
        }
        if outputs.len() > MOST_OUTPUTS { Err(too_many()) } else { Ok(outputs) }
    }

    /// Whether the node has made its own `outputs` in a workspace without links, which it may have taken for Baton's.
    pub async fn has_stray_outputs(&self, sandbox: &Sandbox) -> Result<bool, Error> {
        let name = b"outputs";
        let is_expected =
            self.has_links || self.owns(name) || self.outside.iter().any(|root| path::names(root).next() == Some(name));
        Ok(!is_expected && sandbox.stat(Area::Workspace, name).await?.is_some())
    }

    /// Gives the outputs below `folder` that are as they were staged, and those that were written.
    async fn seal_folder(
        &self,
        sandbox: &Sandbox,
        secrets: &Secrets,
        allowance: &mut Allowance,
        area: Area,
        folder: &[u8],
    ) -> Result<(Outputs, Outputs), Error> {
        let mut staged = Outputs::new();
        let mut wanted = Vec::new();
        let mut folders = 0;
        let mut listing = sandbox.list(area, folder, Descend::All).await?;
        while let Some(ListedPath { path: at, kind }) = listing.next().await? {
            let name = if folder.is_empty() { &at[..] } else { &at[folder.len() + 1..] };
            secrets.refuse(name, || "the name of an output".into())?;
            let refuse = |why: &str| Error::unsealable(format!("the output {} {why}", path::show(name)));
            match kind {
                FileKind::Folder => folders += 1,
                FileKind::Symlink { .. } => return Err(refuse("is a link: copy the file instead, as `cp -L` does")),
                FileKind::Other | FileKind::Untouched => {
                    return Err(refuse("is a socket, pipe or device: outputs are regular files"));
                }
                FileKind::File { size, executable, unchanged } => {
                    let name: RelPath = str::from_utf8(name).ok().and_then(|name| name.parse().ok()).ok_or_else(|| {
                        refuse("has a name that cannot be sealed: use up to 1024 bytes of UTF-8, with no backslash or control character")
                    })?;
                    match self.outputs.get(&name).filter(|_| unchanged && area == Area::Outputs) {
                        Some(file) => drop(staged.insert(name, *file)),
                        None => {
                            allowance.charge(&at, size)?;
                            wanted.push((at, name, size, executable));
                        }
                    }
                }
            }
            if staged.len() + wanted.len() > MOST_OUTPUTS || folders > MOST_FOLDERS {
                return Err(too_many());
            }
        }
        let mut written = Outputs::new();
        let mut uploads = JoinSet::<Upload>::new();
        if wanted.is_empty() {
            return Ok((staged, written));
        }
        let mut reader = sandbox.read(area, wanted.iter().map(|(at, ..)| at.clone()).collect())?;
        let mut buffer = vec![0; CHUNK];
        for (_, name, size, executable) in wanted {
            let mut writer = self.blobs.writer();
            store(&mut reader, size, &mut writer, secrets, "the output", &mut buffer).await?;
            uploads.spawn(Box::pin(async move { Ok((name, writer.finish().await?, executable)) }));
            if uploads.len() == UPLOADS {
                written.extend(uploads.join_next().await.map(uploaded).transpose()?);
            }
        }
        while let Some(upload) = uploads.join_next().await {
            written.extend([uploaded(upload)?]);
        }
        Ok((staged, written))
    }
}

fn uploaded(upload: Result<Upload, JoinError>) -> Result<(RelPath, File), Error> {
    let (name, blob, executable) = upload.map_err(|error| git::Error::io("store an output")(error.into()))??;
    Ok((name, File { blob, executable }))
}

fn refuse_clashes(names: Paths) -> Result<(), Error> {
    if names.is_empty() {
        return Ok(());
    }
    Err(Error::unsealable(format!(
        "the node replaced `outputs` with a new folder, and these differ between that and $BATON_OUTPUTS: {names}"
    )))
}

fn too_many() -> Error {
    Error::unsealable(format!(
        "`outputs` holds more than {MOST_OUTPUTS} files or {MOST_FOLDERS} folders: put them in one archive"
    ))
}
