//! The files of a fetched commit as a clone has them: converted as their attributes ask, and with their LFS content.

use std::fs;

use baton_proto::{Blob, Checkout};

use super::{Error, access::Access, fetch::Fetched};
use crate::{
    checkout::{ATTRIBUTES, CommitEntry, CommitTree, Filter, WorkTree, import_files, is_named, lfs, lfs_urls},
    git::{self, ContentReader, FileMode, Listing, Paths, TreeEntry, entries, path},
};

/// The files in the checkout's folder, less its submodules. `mount` is where that folder lies in the source.
pub(super) async fn files(
    fetched: &Fetched<'_>,
    checkout: &Checkout,
    tree: &CommitTree,
    mount: &[u8],
) -> Result<Vec<TreeEntry>, Error> {
    let repo = &fetched.repo;
    let stored = tree.inside().filter_map(|(at, entry)| match entry {
        CommitEntry::File(mode, id) => Some(((at, mode), id)),
        CommitEntry::Submodule(_) | CommitEntry::Folder(_) => None,
    });
    let (places, ids): (Vec<_>, Vec<_>) = stored.unzip();
    let sized = entries(repo, ids).await?.into_iter().zip(places);
    let stored = Listing::new(sized.map(|(file, (at, mode))| TreeEntry { path: at.into(), mode, ..file }).collect())?;
    let mut files = stored.files().to_vec();
    let outer = tree.outer_rules(repo).await?;
    let rules: Vec<_> = stored.files().iter().filter(|file| is_named(file, ATTRIBUTES)).collect();
    if rules.is_empty() && outer.is_empty() {
        return Ok(files);
    }

    let work = WorkTree::new(repo, checkout, &outer, &rules).await?;
    let conversions = work.conversions(&Vec::from_iter(stored.files())).await?;
    let mut converted = Vec::new();
    let mut small_in_lfs = Vec::new();
    for (file, conversion) in files.iter_mut().zip(conversions).filter(|(file, _)| file.mode != FileMode::Link) {
        match conversion.filter {
            Filter::Lfs => small_in_lfs.extend((file.size <= lfs::LARGEST_POINTER).then_some(file)),
            _ => converted.extend(conversion.on_checkout.then_some(file)),
        }
    }
    let written = work.check_out(&converted.iter().map(|file| (&*file.path, file.id)).collect::<Vec<_>>()).await?;
    for (file, (id, size)) in converted.into_iter().zip(written) {
        (file.id, file.size) = (id, size);
    }
    if !small_in_lfs.is_empty() {
        replace_pointers(fetched, checkout, tree, small_in_lfs, mount).await?;
    }
    Ok(files)
}

/// Gives each of the files that is a pointer the content that it names.
async fn replace_pointers(
    fetched: &Fetched<'_>,
    checkout: &Checkout,
    tree: &CommitTree,
    files: Vec<&mut TreeEntry>,
    mount: &[u8],
) -> Result<(), Error> {
    let repo = &fetched.repo;
    let mut contents = ContentReader::start(repo, files.iter().map(|file| &**file))?;
    let mut pointers: Vec<(&mut TreeEntry, Blob)> = Vec::new();
    let mut missing = Vec::new();
    for file in files {
        let content = contents.whole(file).await?;
        match lfs::parse(&content) {
            _ if !lfs::is_pointer(&content, file.size) => {}
            Some(named) => pointers.push((file, named)),
            None => missing.push(path::join(mount, &file.path)),
        }
    }
    contents.finish().await?;
    if missing.is_empty() && !pointers.is_empty() {
        let named: Paths = pointers.iter().map(|(file, _)| path::join(mount, &file.path)).collect();
        if let (Access::Connector { connector, .. }, Some(settings)) =
            (fetched.remote.access, tree.root_file(b".lfsconfig"))
            && !lfs_urls(repo, settings)
                .await?
                .iter()
                .all(|server| connector.is_lfs_server(&fetched.remote.url, server))
        {
            return Err(Error::LfsOutside(named));
        }
        match fetch_contents(fetched, checkout).await {
            Err(git::Error::Git { message, .. }) => return Err(Error::LfsFetch(named, fetched.remote.scrub(&message))),
            fetched => fetched?,
        }
        let places = pointers.iter().map(|(_, content)| lfs::object_file(repo.root(), *content)).collect();
        for ((file, named), (id, found)) in pointers.into_iter().zip(import_files(repo, places).await?) {
            missing.extend((found != named).then(|| path::join(mount, &file.path)));
            (file.id, file.size) = (id, found.size);
        }
    }
    if missing.is_empty() { Ok(()) } else { Err(Error::Lfs(missing.iter().collect())) }
}

async fn fetch_contents(
    Fetched { remote, repo, commit, .. }: &Fetched<'_>,
    checkout: &Checkout,
) -> Result<(), git::Error> {
    // Git LFS reads `.lfsconfig` from there, as it does in a clone. With a connector, the source gets no such say.
    if matches!(remote.access, Access::User { .. }) {
        fs::write(repo.file("HEAD"), format!("{commit}\n")).map_err(git::Error::io("name a commit"))?;
    }
    // A name that would be read as a pattern costs only the download of the other folders' files.
    let is_plain = |folder: &&str| folder.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c));
    let folder = checkout.folder.as_ref().map(|folder| folder.as_str()).filter(is_plain);
    let include = format!("--include={}", folder.map(|folder| format!("/{folder}")).unwrap_or_default());
    let git = remote.git(repo, "lfs").setting("remote.origin.url", remote.absolute_url());
    // A remote on this machine is read with these settings too, so the store's path must be relative.
    let git = git.setting("lfs.storage", "lfs").setting("lfs.fetchrecentalways", "false");
    git.args(["fetch", &include, "--exclude=", "origin", &commit.to_string()]).output().await.map(drop)
}
