//! Reads what the user's repository knows of a folder: its commit, its tracked files and its list of ignored ones.
//!
//! Only commands that read the index and objects run there. None compares content, so no filter can start.

use std::{
    collections::BTreeMap,
    env,
    fs::{self, Metadata},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use crate::git::{Error, FileMode, Git, ObjectId, Repo, path};

/// A path's content in the index or in a commit. The mode is absent for a submodule, the id in a SHA-256 repository.
pub(super) type PathVersion = (Option<FileMode>, Option<ObjectId>);

pub(super) struct Tracked {
    pub version: PathVersion,
    /// Whether a sparse checkout may have left the path out of the folder.
    pub skipped: bool,
    /// The times of the file when git last found it to match `version`.
    times: String,
}

impl Tracked {
    /// Whether git found this very file to match. It may still differ in its bytes, through a filter or line ends.
    pub(super) fn matches_index(&self, file: &Metadata) -> bool {
        let times = [("ctime", file.ctime(), file.ctime_nsec()), ("mtime", file.mtime(), file.mtime_nsec())];
        times.iter().all(|(name, seconds, nanos)| self.times.contains(&format!("{name}: {seconds}:{nanos}\n")))
    }
}

pub(super) struct Repository {
    pub root: PathBuf,
    git_dir: PathBuf,
}

impl Repository {
    /// The repository whose work tree starts at `root`. Its `.git` may be a file, as in a linked worktree.
    pub(super) fn at(root: &Path) -> Option<Self> {
        let git_dir = root.join(".git");
        (git_dir.is_file() || git_dir.join("HEAD").exists()).then(|| Self { root: root.to_owned(), git_dir })
    }

    fn git(&self, verb: &'static str) -> Git {
        Git::new(&self.git_dir, verb).work_tree(&self.root)
    }

    /// Git with the user's own settings, to read those.
    pub(super) fn as_user(&self, verb: &'static str) -> Git {
        Git::as_user(&self.git_dir, verb).work_tree(&self.root)
    }

    /// The full id of `revision`, or none before the first commit.
    pub(super) async fn resolve(&self, revision: &str) -> Result<Option<String>, Error> {
        let id = self.git("rev-parse").args(["--quiet", "--verify", revision]).matches().await?;
        Ok(Some(String::from_utf8_lossy(id.trim_ascii()).into_owned()).filter(|id| !id.is_empty()))
    }

    /// The index at and below `folder`, by paths from the root.
    pub(super) async fn tracked(&self, folder: &[u8]) -> Result<BTreeMap<Vec<u8>, Tracked>, Error> {
        let git = self.git("ls-files").args(["-z", "--stage", "-t", "--debug"]);
        let mut git = only(git, folder).spawn()?;
        let mut tracked = BTreeMap::new();
        let mut record = Vec::new();
        let mut line = Vec::new();
        while git.record(0, &mut record).await? {
            // Five lines of the index's own data follow each name. The first two are the times.
            let mut times = String::new();
            for number in 0..5 {
                if git.record(b'\n', &mut line).await? && number < 2 {
                    times.extend([&String::from_utf8_lossy(&line), "\n"]);
                }
            }
            let ([tag, mode, id, _], at) = fields(&record, "ls-files")?;
            let version = (FileMode::parse(mode), ObjectId::parse(id));
            tracked.insert(at.to_vec(), Tracked { version, skipped: tag == b"S", times });
        }
        git.finish().await.map(|()| tracked)
    }

    /// What `commit` holds at and below `folder`, by paths from the root.
    pub(super) async fn committed(&self, commit: &str, folder: &[u8]) -> Result<BTreeMap<Vec<u8>, PathVersion>, Error> {
        let mut git = only(self.git("ls-tree").args(["-r", "-z", commit]), folder).spawn()?;
        let mut committed = BTreeMap::new();
        let mut record = Vec::new();
        while git.record(0, &mut record).await? {
            let ([mode, _, id], at) = fields(&record, "ls-tree")?;
            committed.insert(at.to_vec(), (FileMode::parse(mode), ObjectId::parse(id)));
        }
        git.finish().await.map(|()| committed)
    }

    /// Where a file or folder of the repository is, such as `objects`.
    pub(super) async fn git_path(&self, name: &str) -> Result<PathBuf, Error> {
        let file = self.git("rev-parse").args(["--git-path", name]).output().await?;
        Ok(self.root.join(path::native(file.strip_suffix(b"\n").unwrap_or(&file))))
    }
}

/// The rules beside `.gitignore` files that hide a file from the user's own `git status`, weakest first. Without them
/// a private file that the user has never seen git offer would be sealed.
pub(super) async fn private_rules(scratch: &Repo, repository: Option<&Repository>) -> Result<Vec<u8>, Error> {
    let git = match repository {
        Some(repository) => repository.as_user("config"),
        None => Git::as_user(scratch.root(), "config"),
    };
    let named = git.args(["-z", "--type=path", "--get", "core.excludesFile"]).matches().await?;
    let mut files = Vec::from_iter(match named.strip_suffix(b"\0") {
        Some(b"") => None,
        Some(named) => Some(repository.map_or(scratch.root(), |repository| &repository.root).join(path::native(named))),
        None => default_user_file("ignore"),
    });
    if let Some(repository) = repository {
        files.push(repository.git_path("info/exclude").await?);
    }
    let mut rules = Vec::new();
    for file in files.iter().filter(|file| file.is_file()) {
        let text = fs::read(file).map_err(Error::io(format_args!("read {}", file.display())))?;
        rules.extend_from_slice(text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&text));
        rules.push(b'\n');
    }
    Ok(rules)
}

/// Where git looks for the user's own `ignore` or `attributes` if no setting names the file.
pub(super) fn default_user_file(name: &str) -> Option<PathBuf> {
    let set = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    set("XDG_CONFIG_HOME").or_else(|| Some(set("HOME")?.join(".config"))).map(|home| home.join("git").join(name))
}

fn only(git: Git, folder: &[u8]) -> Git {
    if folder.is_empty() { git } else { git.env("GIT_LITERAL_PATHSPECS", "1").arg("--").arg(path::native(folder)) }
}

/// Splits `FIELD FIELD ...<tab>PATH`.
fn fields<'a, const N: usize>(record: &'a [u8], verb: &str) -> Result<([&'a [u8]; N], &'a [u8]), Error> {
    let split = record.iter().position(|&byte| byte == b'\t').and_then(|tab| {
        let fields: Vec<_> = record[..tab].split(|&byte| byte == b' ').collect();
        Some((fields.try_into().ok()?, &record[tab + 1..]))
    });
    split.ok_or_else(|| Error::io(format_args!("read the output of git {verb}"))(io::ErrorKind::InvalidData.into()))
}
