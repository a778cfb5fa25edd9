//! Seals a folder as it stands, and tells whether that is what its commit holds.

use std::{
    collections::{BTreeMap, HashSet},
    env,
    fs::{self, File, Metadata},
    io::Read,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use baton_proto::Source;

use super::{
    Error, Sealed,
    lfs::{LARGEST_LFS_POINTER, LFS_POINTER},
    repository::{PathVersion, Repository, Tracked, private_rules},
    shadowed,
    walk::walk,
};
use crate::git::{self, FileMode, Importer, Listing, ObjectId, Paths, Repo, Stored, TreeEntry, path};

/// Seals the files in `folder`, less ignored ones and those at or below a path in `exclude`, and writes their pack to
/// the file `pack`. Nothing in the folder or its repository is written.
#[tracing::instrument(skip_all)]
pub async fn seal_folder(folder: &Path, exclude: &[PathBuf], pack: &Path) -> Result<Sealed, Error> {
    let folder =
        fs::canonicalize(folder).ok().filter(|real| real.is_dir()).ok_or_else(|| Error::NotAFolder(folder.into()))?;
    let repo = Repo::new(&env::temp_dir(), [])?;
    let ours = [repo.root(), pack];
    let exclude = exclude.iter().map(PathBuf::as_path).chain(ours).filter_map(|at| fs::canonicalize(at).ok()).collect();
    let mut sealer = Sealer { repo, exclude, files: Vec::new(), warnings: Vec::new(), buffer: vec![0; 128 * 1024] };

    let top = sealer.top(&folder).await?;
    let (commit, commit_tree) = match (&top.repository, &top.head) {
        (Some(repository), Some(head)) => {
            let tree = repository.resolve(&format!("{head}^{{tree}}")).await?;
            (head.parse().ok(), tree.and_then(|tree| tree.parse().ok()))
        }
        _ => (None, None),
    };
    if top.head.is_some() && commit.is_none() {
        sealer.warnings.push("the repository uses SHA-256, so the run does not record its commit".into());
    }
    let mut dirty = false;
    let mut parts = vec![top];
    while let Some(part) = parts.pop() {
        dirty |= sealer.seal(part, &mut parts).await?;
    }

    let Sealer { repo, files, mut warnings, .. } = sealer;
    let listing = Listing::new(files)?;
    warnings.extend(shadowed(&listing));
    let pack = repo.pack(&listing, None, Stored::ByBaton, pack).await?;
    Ok(Sealed { source: Source { tree: listing.id(), pack, commit, commit_tree, dirty, history: None }, warnings })
}

/// The files that one repository, or none, governs.
struct RepositoryPart {
    root: PathBuf,
    repository: Option<Repository>,
    head: Option<String>,
    /// The folder to seal, from `root`, and where it lies in the source.
    folder: Vec<u8>,
    mount: Vec<u8>,
    tracked: BTreeMap<Vec<u8>, Tracked>,
}

impl RepositoryPart {
    async fn of(repository: Repository, folder: Vec<u8>, mount: Vec<u8>) -> Result<Self, Error> {
        let (head, tracked) = tokio::try_join!(repository.resolve("HEAD"), repository.tracked(&folder))?;
        Ok(Self { root: repository.root.clone(), repository: Some(repository), head, folder, mount, tracked })
    }

    fn in_source(&self, at: &[u8]) -> Vec<u8> {
        let rest = at.strip_prefix(self.folder.as_slice()).unwrap_or(at);
        path::join(&self.mount, rest.strip_prefix(b"/").unwrap_or(rest))
    }

    fn full_path(&self, at: &[u8]) -> PathBuf {
        self.root.join(path::native(at))
    }
}

struct Sealer {
    repo: Repo,
    exclude: Vec<PathBuf>,
    files: Vec<TreeEntry>,
    warnings: Vec<String>,
    buffer: Vec<u8>,
}

impl Sealer {
    async fn top(&self, folder: &Path) -> Result<RepositoryPart, Error> {
        if let Some(repository) = folder.ancestors().find_map(Repository::at) {
            let within = folder.strip_prefix(&repository.root).unwrap_or(folder).as_os_str().as_bytes().to_vec();
            let part = RepositoryPart::of(repository, within, Vec::new()).await?;
            if part.folder.is_empty() || !part.tracked.is_empty() {
                return Ok(part);
            }
            // A folder that the repository around it ignores is sealed on its own, as that repository's rules would
            // leave no file.
            self.adopt_rules(part.repository.as_ref()).await?;
            if self.repo.ignored(&part.root, [part.folder.as_slice()]).await?.is_empty() {
                return Ok(part);
            }
        }
        let root = folder.to_owned();
        Ok(RepositoryPart {
            root,
            repository: None,
            head: None,
            folder: Vec::new(),
            mount: Vec::new(),
            tracked: BTreeMap::new(),
        })
    }

    async fn adopt_rules(&self, repository: Option<&Repository>) -> Result<(), git::Error> {
        let rules = private_rules(&self.repo, repository).await?;
        fs::write(self.repo.file("info/exclude"), rules).map_err(git::Error::io("copy the list of ignored files"))
    }

    /// Stores the files of `part`, adds the repositories inside it to `parts`, and says whether it is dirty.
    async fn seal(&mut self, part: RepositoryPart, parts: &mut Vec<RepositoryPart>) -> Result<bool, Error> {
        self.adopt_rules(part.repository.as_ref()).await?;
        let found = walk(&self.repo, &part.root, &part.folder, &part.tracked, &self.exclude).await?;
        self.refuse_absent(&part, &found.repositories)?;
        if !found.special.is_empty() {
            let special: Paths = found.special.iter().map(|at| part.in_source(at)).collect();
            self.warnings.push(format!("left out, as git cannot hold sockets, pipes or devices: {special}"));
        }
        let mut committed = match (&part.repository, &part.head) {
            (Some(repository), Some(head)) => repository.committed(head, &part.folder).await?,
            _ => BTreeMap::new(),
        };
        let mut dirty = false;

        let ids = self.import(&part, &found.files).await?;
        for ((at, metadata), id) in found.files.iter().zip(ids) {
            let mode =
                if metadata.is_symlink() { FileMode::Link } else { FileMode::file(metadata.mode() & 0o100 != 0) };
            let indexed = |version: PathVersion| {
                part.tracked
                    .get(at)
                    .is_some_and(|tracked| tracked.version == version && tracked.matches_index(metadata))
            };
            dirty |= !committed.remove(at).is_some_and(|version| version == (Some(mode), Some(id)) || indexed(version));
            self.files.push(TreeEntry { path: part.in_source(at).into(), mode, id, size: metadata.len() });
        }
        for (at, repository) in found.repositories {
            let inner = RepositoryPart::of(repository, Vec::new(), part.in_source(&at)).await?;
            let head = inner.head.as_ref().and_then(|head| ObjectId::parse(head.as_bytes()));
            dirty |= committed.remove(&at) != Some((None, head));
            if !part.tracked.contains_key(&at) {
                let mount = path::show(&inner.mount);
                self.warnings.push(format!(
                    "{mount} is a repository of its own, not a submodule; its files go in as plain files"
                ));
            }
            parts.push(inner);
        }
        Ok(part.repository.is_some() && (dirty || !committed.is_empty()))
    }

    /// Refuses tracked paths that are absent without having been deleted.
    fn refuse_absent(&self, part: &RepositoryPart, repositories: &[(Vec<u8>, Repository)]) -> Result<(), Error> {
        let present: HashSet<_> = repositories.iter().map(|(at, _)| at).collect();
        let named = |absent: &dyn Fn(&Vec<u8>, &Tracked) -> bool| -> Paths {
            let absent = part.tracked.iter().filter(|(at, tracked)| absent(at, tracked)).map(|(at, _)| at);
            let wanted =
                absent.filter(|at| !self.exclude.iter().any(|excluded| part.full_path(at).starts_with(excluded)));
            wanted.map(|at| part.in_source(at)).collect()
        };
        let sparse = named(&|at, tracked| tracked.skipped && part.full_path(at).symlink_metadata().is_err());
        if !sparse.is_empty() {
            return Err(Error::Sparse(sparse));
        }
        let submodules = named(&|at, tracked| tracked.version.0.is_none() && !present.contains(at));
        if submodules.is_empty() { Ok(()) } else { Err(Error::Submodules(submodules)) }
    }

    async fn import(&mut self, part: &RepositoryPart, files: &[(Vec<u8>, Metadata)]) -> Result<Vec<ObjectId>, Error> {
        let mut importer = Importer::start(&self.repo)?;
        let mut pointers = Vec::new();
        for (at, metadata) in files {
            let full_path = part.full_path(at);
            let failed = |cause| git::Error::io(format_args!("read {}", full_path.display()))(cause);
            let changed = || Error::Changed(path::show(&part.in_source(at)));
            let target;
            let mut content: Box<dyn Read + Send> = if metadata.is_symlink() {
                target = fs::read_link(&full_path).map_err(failed)?;
                Box::new(target.as_os_str().as_bytes())
            } else {
                Box::new(File::open(&full_path).map_err(failed)?)
            };
            importer.begin(metadata.len()).await?;
            let mut left = metadata.len();
            loop {
                let count = content.read(&mut self.buffer).map_err(failed)?;
                if count == 0 {
                    break;
                }
                if left == metadata.len()
                    && left <= LARGEST_LFS_POINTER
                    && self.buffer[..count].starts_with(LFS_POINTER)
                {
                    pointers.push(at.as_slice());
                }
                left = left.checked_sub(count as u64).ok_or_else(changed)?;
                importer.write(&self.buffer[..count]).await?;
            }
            if left > 0 {
                return Err(changed());
            }
        }
        let ids = importer.finish().await?;
        let missing = self.repo.in_lfs(Some(&part.root), pointers).await?;
        if missing.is_empty() {
            Ok(ids)
        } else {
            Err(Error::Lfs(missing.iter().map(|at| part.in_source(at)).collect()))
        }
    }
}
