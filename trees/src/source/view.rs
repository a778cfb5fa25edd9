//! Shows a tree of a run to the user: as a difference from the source, or as files in a folder.

use std::{
    collections::HashSet,
    env,
    fs::{self, OpenOptions},
    io::{self, Write},
    os::unix::fs::{OpenOptionsExt, symlink},
    path::Path,
    sync::Arc,
};

use baton_proto::{Blob, Hasher, Source, Tree};

use super::Error;
use crate::git::{self, ContentReader, FileMode, Listing, Pack, Snapshot, path};

/// The local files that hold `Source::pack` and `Tree::pack`. Each is needed only if that blob is present.
#[derive(Debug, Clone, Copy, Default)]
pub struct Packs<'a> {
    pub source: Option<&'a Path>,
    pub tree: Option<&'a Path>,
}

/// Writes the patch that turns the source into `tree`.
#[tracing::instrument(skip_all)]
pub async fn diff(
    source: &Source,
    tree: &Tree,
    packs: Packs<'_>,
    out: &mut (impl Write + ?Sized),
) -> Result<(), Error> {
    let snapshot = open(source, tree, packs).await?;
    let repo = snapshot.repo()?;
    let mut patch = repo.diff(&snapshot.source, &snapshot.listing).await?;
    while let Some(bytes) = patch.chunk().await? {
        out.write_all(bytes).map_err(git::Error::io("write the patch"))?;
    }
    Ok(out.flush().map_err(git::Error::io("write the patch"))?)
}

/// The paths at which two sources differ. Each comes with the local file of its pack.
pub async fn differences(sources: [(&Source, &Path); 2]) -> Result<Vec<Vec<u8>>, Error> {
    let [(then, then_pack), (now, now_pack)] = sources;
    Ok(list(then, then_pack).await?.differences(&*list(now, now_pack).await?))
}

/// The files of a source. `pack` is the local file of its pack.
pub async fn list(source: &Source, pack: &Path) -> Result<Arc<Listing>, Error> {
    Ok(open(source, &source.as_tree(), Packs { source: Some(pack), tree: None }).await?.listing)
}

/// Writes the files of `tree`, byte for byte, into `folder`, which must be new or empty.
#[tracing::instrument(skip_all)]
pub async fn checkout(source: &Source, tree: &Tree, packs: Packs<'_>, folder: &Path) -> Result<(), Error> {
    match fs::read_dir(folder).map(|mut entries| entries.next().is_none()) {
        Ok(true) => {}
        Ok(false) => return Err(Error::NotEmpty(folder.into())),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
        Err(cause) => return Err(git::Error::io(format_args!("use {} as a folder", folder.display()))(cause).into()),
    }
    let snapshot = open(source, tree, packs).await?;
    fs::create_dir_all(folder).map_err(git::Error::io(format_args!("make {}", folder.display())))?;
    let repo = snapshot.repo()?;
    let mut contents = ContentReader::start(&repo, snapshot.listing.files())?;
    let mut made = HashSet::new();
    for file in snapshot.listing.files() {
        let full_path = folder.join(path::native(&file.path));
        let failed = |cause| git::Error::io(format_args!("write {}", full_path.display()))(cause);
        // Nothing that exists is entered or replaced: where names fold case, it could be a link of this very tree.
        for above in path::folders(&file.path).filter(|above| made.insert(*above)) {
            fs::create_dir(folder.join(path::native(above))).map_err(failed)?;
        }
        if file.mode == FileMode::Link {
            symlink(path::native(&contents.whole(file).await?), &full_path).map_err(failed)?;
            continue;
        }
        let mode = if file.mode == FileMode::Executable { 0o777 } else { 0o666 };
        let mut out = OpenOptions::new().write(true).create_new(true).mode(mode).open(&full_path).map_err(failed)?;
        contents.next(file).await?;
        while let Some(bytes) = contents.chunk().await? {
            out.write_all(bytes).map_err(failed)?;
        }
    }
    Ok(contents.finish().await?)
}

pub(super) async fn open(source: &Source, tree: &Tree, files: Packs<'_>) -> Result<Snapshot, git::Error> {
    open_in(&env::temp_dir(), source, tree, files).await
}

pub(super) async fn open_in(
    scratch: &Path,
    source: &Source,
    tree: &Tree,
    files: Packs<'_>,
) -> Result<Snapshot, git::Error> {
    let scratch = scratch.to_owned();
    let mut packs = Vec::from_iter(adopt(&scratch, source.pack, files.source).await?);
    let source_listing = Arc::new(Pack::list(&scratch, &packs, source.tree, None).await?);
    packs.extend(adopt(&scratch, tree.pack, files.tree).await?);
    let listing = Arc::new(Pack::list(&scratch, &packs, tree.id, Some(&source_listing)).await?);
    Ok(Snapshot { listing, source: source_listing, packs, scratch })
}

async fn adopt(scratch: &Path, blob: Option<Blob>, file: Option<&Path>) -> Result<Option<Arc<Pack>>, git::Error> {
    let Some(blob) = blob else { return Ok(None) };
    let file = file.ok_or_else(|| git::Error::Corrupt(format!("the pack {} is missing", blob.digest)))?;
    let pack = Pack::expect(scratch, blob)?;
    let found =
        link_and_hash(file, &pack.file("pack")).map_err(git::Error::io(format_args!("read {}", file.display())))?;
    if found != blob {
        return Err(git::Error::Corrupt(format!("the pack {} has the digest {} instead", blob.digest, found.digest)));
    }
    pack.index().await?;
    Ok(Some(Arc::new(pack)))
}

fn link_and_hash(file: &Path, link: &Path) -> io::Result<Blob> {
    symlink(fs::canonicalize(file)?, link)?;
    hash(fs::File::open(file)?)
}

/// Names all that is left to read.
pub fn hash(mut file: impl io::Read) -> io::Result<Blob> {
    let mut hasher = Hasher::default();
    let mut buffer = vec![0; 128 * 1024];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hasher.finish()),
            count => hasher.update(&buffer[..count]),
        }
    }
}
