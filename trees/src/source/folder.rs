//! Seals a folder as it stands, and tells whether that is what its commit holds.

use std::{
    collections::{BTreeMap, HashSet},
    env,
    fs::{self, File, Metadata},
    io::Read,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use baton_proto::{Source, TreeId};

use super::{
    Error, Purpose, Sealed,
    repository::{PathVersion, Repository, Tracked, private_rules},
    sealed::commit_objects,
    settings::UserSettings,
    shadowed, status,
    walk::walk,
};
use crate::{
    checkout::{ATTRIBUTES, is_named, lfs},
    git::{self, FileMode, Importer, Listing, ObjectId, Paths, Repo, Stored, TreeEntry, path},
};

/// Seals the files in `folder`, less ignored ones and those at or below a path in `exclude`, and writes their pack to
/// the file `pack`. Nothing in the folder or its repository is written.
#[tracing::instrument(skip_all)]
pub async fn seal_folder(folder: &Path, exclude: &[PathBuf], purpose: &Purpose, pack: &Path) -> Result<Sealed, Error> {
    let folder =
        fs::canonicalize(folder).ok().filter(|real| real.is_dir()).ok_or_else(|| Error::NotAFolder(folder.into()))?;
    let repo = Repo::new(&env::temp_dir(), [])?;
    let ours = [repo.root(), pack];
    let exclude = exclude.iter().map(PathBuf::as_path).chain(ours).filter_map(|at| fs::canonicalize(at).ok()).collect();
    let (files, warnings, uncommitted) = Default::default();
    let mut sealer = Sealer { repo, exclude, purpose, files, warnings, uncommitted, buffer: vec![0; 128 * 1024] };

    let top = sealer.top(&folder).await?;
    let (commit, commit_tree) = match (&top.repository, &top.head) {
        (Some(repository), Some(head)) => (head.parse().ok(), tree_of(repository, head).await?),
        _ => (None, None),
    };
    if top.head.is_some() && commit.is_none() {
        sealer.warnings.push("the repository uses SHA-256, so the run does not record its commit".into());
    }
    let mut parts = Vec::new();
    let settings = Box::pin(sealer.seal(&top, &mut parts)).await?;
    while let Some(part) = parts.pop() {
        Box::pin(sealer.seal(&part, &mut parts)).await?;
    }

    let Sealer { repo, files, mut warnings, mut uncommitted, .. } = sealer;
    let listing = Listing::new(files)?;
    warnings.extend(shadowed(&listing));
    let mut source =
        Source { tree: listing.id(), commit, commit_tree, dirty: !uncommitted.is_empty(), ..Source::EMPTY };
    if let (Some(repository), Some(settings)) = (&top.repository, settings.filter(|_| *purpose != Purpose::Work)) {
        if settings.checkout.prefix() != top.folder {
            return Err(Error::FolderName(path::show(&top.folder)));
        }
        let joint = with_objects_of(&repo, repository).await?;
        if let Some(more) = commit_objects(&joint, (&source, &listing), &settings.checkout, purpose).await? {
            source.pack = joint.pack_with(&listing, None, &more, Stored::ByOthers, pack).await?;
            source.checkout = Some(Box::new(settings.checkout));
        }
    }
    if source.checkout.is_none() {
        source.pack = repo.pack(&listing, None, Stored::ByBaton, pack).await?;
    }
    uncommitted.sort();
    Ok(Sealed { source, warnings, uncommitted: uncommitted.iter().collect() })
}

async fn tree_of(repository: &Repository, commit: &str) -> Result<Option<TreeId>, git::Error> {
    Ok(repository.resolve(&format!("{commit}^{{tree}}")).await?.and_then(|tree| tree.parse().ok()))
}

/// A scratch repository that reads the objects of both.
async fn with_objects_of(scratch: &Repo, repository: &Repository) -> Result<Repo, git::Error> {
    let objects = [scratch.file("objects"), repository.git_path("objects").await?];
    Repo::new(scratch.root(), objects.iter().map(PathBuf::as_path))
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

    fn in_folder<'a>(&self, at: &'a [u8]) -> &'a [u8] {
        let rest = at.strip_prefix(self.folder.as_slice()).unwrap_or(at);
        rest.strip_prefix(b"/").unwrap_or(rest)
    }

    fn in_source(&self, at: &[u8]) -> Vec<u8> {
        path::join(&self.mount, self.in_folder(at))
    }

    fn full_path(&self, at: &[u8]) -> PathBuf {
        self.root.join(path::native(at))
    }
}

/// A file of a part, by its path from the part's folder.
struct FoundFile {
    entry: TreeEntry,
    committed: Option<PathVersion>,
    indexed_mode: Option<FileMode>,
    /// Whether git found this very file to be the committed one.
    is_untouched: bool,
}

struct Sealer<'a> {
    repo: Repo,
    exclude: Vec<PathBuf>,
    purpose: &'a Purpose,
    files: Vec<TreeEntry>,
    warnings: Vec<String>,
    uncommitted: Vec<Vec<u8>>,
    buffer: Vec<u8>,
}

impl Sealer<'_> {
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

    /// Stores the files of `part`, and adds the repositories inside it to `parts`. Gives its settings if it read them.
    async fn seal(
        &mut self,
        part: &RepositoryPart,
        parts: &mut Vec<RepositoryPart>,
    ) -> Result<Option<UserSettings>, Error> {
        self.adopt_rules(part.repository.as_ref()).await?;
        let mut found = walk(&self.repo, &part.root, &part.folder, &part.tracked, &self.exclude).await?;
        self.refuse_absent(part, &found.repositories)?;
        if !found.special.is_empty() {
            let special: Paths = found.special.iter().map(|at| part.in_source(at)).collect();
            self.warnings.push(format!("left out, as git cannot hold sockets, pipes or devices: {special}"));
        }
        let mut committed = match (&part.repository, &part.head) {
            (Some(repository), Some(head)) => repository.committed(head, &part.folder).await?,
            _ => BTreeMap::new(),
        };
        if let (Purpose::Push { plan_files }, Some(_)) = (self.purpose, &part.head) {
            let is_only_plan = |at: &Vec<u8>| !committed.contains_key(at) && plan_files.contains(&part.full_path(at));
            let own: Vec<_> = found.files.extract_if(.., |(at, _)| is_only_plan(at)).collect();
            if !own.is_empty() {
                let own: Paths = own.iter().map(|(at, _)| part.in_source(at)).collect();
                self.warnings.push(format!("the plan's uncommitted files stay out of the source and the push: {own}"));
            }
        }

        let ids = self.import(part, &found.files).await?;
        let mut files = Vec::with_capacity(ids.len());
        for ((at, metadata), id) in found.files.into_iter().zip(ids) {
            let mode =
                if metadata.is_symlink() { FileMode::Link } else { FileMode::file(metadata.mode() & 0o100 != 0) };
            let version = committed.remove(&at);
            let tracked = part.tracked.get(&at);
            files.push(FoundFile {
                entry: TreeEntry { path: part.in_folder(&at).into(), mode, id, size: metadata.len() },
                committed: version,
                indexed_mode: tracked.and_then(|tracked| tracked.version.0),
                is_untouched: tracked.is_some_and(|it| Some(it.version) == version && it.matches_index(&metadata)),
            });
        }
        let mut uncommitted = Vec::new();
        for (at, repository) in found.repositories {
            let inner = RepositoryPart::of(repository, Vec::new(), part.in_source(&at)).await?;
            let head = inner.head.as_ref().and_then(|head| ObjectId::parse(head.as_bytes()));
            if committed.remove(&at) != Some((None, head)) {
                uncommitted.push(inner.mount.clone());
            }
            if !part.tracked.contains_key(&at) {
                let mount = path::show(&inner.mount);
                self.warnings.push(format!(
                    "{mount} is a repository of its own, not a submodule; its files go in as plain files"
                ));
            }
            parts.push(inner);
        }
        let mut settings = None;
        if let Some(repository) = &part.repository {
            self.uncommitted.extend(uncommitted.into_iter().chain(committed.keys().map(|at| part.in_source(at))));
            settings = self.compare(part, repository, &mut files).await?;
        }
        let mounted =
            |FoundFile { entry, .. }| TreeEntry { path: path::join(&part.mount, &entry.path).into(), ..entry };
        self.files.extend(files.into_iter().map(mounted));
        Ok(settings)
    }

    /// Notes the files that git would call new or modified. For a push, it gives the others the modes that git does.
    async fn compare(
        &mut self,
        part: &RepositoryPart,
        repository: &Repository,
        files: &mut [FoundFile],
    ) -> Result<Option<UserSettings>, Error> {
        let mounted = |file: &TreeEntry| path::join(&part.mount, &file.path);
        self.uncommitted.extend(files.iter().filter(|it| it.committed.is_none()).map(|it| mounted(&it.entry)));
        let is_same = |file: &FoundFile| file.committed == Some((Some(file.entry.mode), Some(file.entry.id)));
        if *self.purpose == Purpose::Work && (!self.uncommitted.is_empty() || files.iter().all(is_same)) {
            return Ok(None);
        }
        let settings = UserSettings::read(&self.repo, repository, &part.folder).await?;
        let mut doubtful = Vec::new();
        for (index, file) in files.iter_mut().enumerate() {
            let Some((committed_mode, committed_id)) = file.committed else { continue };
            let mode = settings.mode(file.entry.mode, file.indexed_mode.unwrap_or(file.entry.mode));
            if matches!(self.purpose, Purpose::Push { .. }) {
                file.entry.mode = mode;
            }
            let has_content = committed_id == Some(file.entry.id) || file.is_untouched;
            match committed_id {
                _ if committed_mode == Some(mode) && has_content => {}
                Some(id) if committed_mode == Some(mode) && mode != FileMode::Link => doubtful.push((index, id)),
                _ => self.uncommitted.push(mounted(&file.entry)),
            }
        }
        let Some(head) = part.head.as_ref().filter(|_| !doubtful.is_empty()) else { return Ok(Some(settings)) };
        // A listing refuses any path that could not be written to a scratch folder.
        let listing = Listing::new(files.iter().map(|file| file.entry.clone()).collect())?;
        let rules: Vec<_> = listing.files().iter().filter(|file| is_named(file, ATTRIBUTES)).collect();
        let doubtful: Vec<_> = doubtful.into_iter().map(|(index, id)| (&files[index].entry, id)).collect();
        let tree = tree_of(repository, head).await?.unwrap_or(TreeId::EMPTY);
        let joint = with_objects_of(&self.repo, repository).await?;
        let modified = status::modified(&joint, &settings.checkout, tree, &rules, &doubtful).await?;
        self.uncommitted.extend(modified.into_iter().map(mounted));
        Ok(Some(settings))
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
                if left == metadata.len() && lfs::is_pointer(&self.buffer[..count], left) {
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
        let missing = self.repo.in_lfs(&part.root, pointers).await?;
        if missing.is_empty() {
            Ok(ids)
        } else {
            Err(Error::Lfs(missing.iter().map(|at| part.in_source(at)).collect()))
        }
    }
}
