//! Puts the workspace and `HOME` where an image has them, and gives the image's files there to the node's user.

use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown, lchown};
use std::path::{Path, PathBuf};

use super::folder::{DEEPEST, Folder};
use super::message::{Area, CONTAINER_ROOT, HomeKind};
use super::state::SandboxState;
use super::users::{UnixUser, UserDatabase};

/// Folders that the whole system shares. What lies below one may be a project's or a user's.
const SHARED: &str = "/ /bin /etc /home /lib /lib64 /run /sbin /tmp /usr /usr/bin /usr/lib /usr/lib64 /usr/local \
                      /usr/local/bin /usr/local/lib /usr/sbin /usr/share /var /var/lib";
/// Folders that are not the image's, with all below them.
pub const MOUNTED: [&str; 4] = ["/dev", "/proc", "/sys", CONTAINER_ROOT];
/// A larger file in `HOME` is a program, a library or an archive.
const LARGEST_OWNED_IN_HOME: u64 = 8 << 20;

/// What the node and its image ask for.
pub struct Wishes<'a> {
    pub user: Option<&'a str>,
    pub image_user: &'a str,
    pub workdir: Option<&'a str>,
    pub home: HomeKind,
}

/// The areas that lie in the image's own folders.
#[derive(Default)]
pub struct Layout {
    pub workspace: Option<ImageFolder>,
    pub home: Option<ImageFolder>,
    /// Why the image's `HOME` is not used, if it has one.
    pub warning: Option<String>,
}

pub struct ImageFolder {
    pub named: String,
    /// The same with every link resolved.
    pub real: PathBuf,
}

impl Layout {
    pub fn arrange(wishes: &Wishes<'_>, users: &UserDatabase<'_>, account: &UnixUser) -> io::Result<Self> {
        let unusable = |named: &str, why: io::Error| io::Error::other(format!("`workdir` cannot be {named}: {why}"));
        let workspace = wishes.workdir.map(|named| workdir(named).map_err(|why| unusable(named, why))).transpose()?;
        let Some(home) = image_home(wishes, users) else { return Ok(Self { workspace, ..Self::default() }) };
        let workspace_path = workspace.as_ref().map(|folder| folder.real.as_path());
        let why = if is_shared(&home.real) {
            "the whole system shares it"
        } else if workspace_path.is_some_and(|path| home.real.starts_with(path)) {
            "it lies in `workdir`, where new files would be in the patch"
        } else {
            own_home(&home, account, workspace_path).map_err(|error| {
                io::Error::other(format!("cannot give the image's HOME, {}, to the node's user: {error}", home.named))
            })?;
            return Ok(Self { workspace, home: Some(home), warning: None });
        };
        let warning = format!("HOME is an empty folder, and not the image's {}: {why}", home.named);
        Ok(Self { workspace, home: None, warning: Some(warning) })
    }

    pub fn of(&self, area: Area) -> Option<&ImageFolder> {
        match area {
            Area::Workspace => self.workspace.as_ref(),
            Area::Home => self.home.as_ref(),
            _ => None,
        }
    }
}

impl ImageFolder {
    /// A command may own a folder above this one, so the way is walked anew, through no link.
    pub fn open(&self) -> io::Result<Folder> {
        self.real.iter().skip(1).try_fold(Folder::open(Path::new("/"))?, |above, name| above.child(name.as_bytes()))
    }

    /// Lets every user pass through the folders above, such as `/root`.
    fn make_reachable(&self) -> io::Result<()> {
        for above in self.real.ancestors().skip(1) {
            let mode = fs::metadata(above)?.mode() & 0o7777;
            if mode & 0o011 != 0o011 {
                fs::set_permissions(above, Permissions::from_mode(mode | 0o011))?;
            }
        }
        Ok(())
    }
}

fn is_shared(path: &Path) -> bool {
    SHARED.split(' ').any(|shared| path == Path::new(shared)) || MOUNTED.iter().any(|top| path.starts_with(top))
}

fn workdir(named: &str) -> io::Result<ImageFolder> {
    let refuse_shared = |path: &Path| match is_shared(path) {
        true => {
            Err(io::Error::other(format!("the system needs {}; name a folder for the project alone", path.display())))
        }
        false => Ok(()),
    };
    refuse_shared(Path::new(named))?;
    fs::create_dir_all(named).map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists | io::ErrorKind::NotADirectory => {
            io::Error::other("the image has a file in the way; name a folder")
        }
        _ => error,
    })?;
    let folder = ImageFolder { named: named.to_owned(), real: fs::canonicalize(named)? };
    refuse_shared(&folder.real)?;
    folder.make_reachable().map(|()| folder)
}

/// The `HOME` that `docker run` would give, if there is such a folder. A user whom the image does not know stands in
/// for the image's own.
fn image_home(wishes: &Wishes<'_>, users: &UserDatabase<'_>) -> Option<ImageFolder> {
    let HomeKind::OfImage { variable } = &wishes.home else { return None };
    let named = match variable.as_deref() {
        Some(named) => named,
        None => wishes.user.and_then(|user| users.home_of(user)).or_else(|| users.home_of(wishes.image_user))?,
    };
    let real = Some(named).filter(|named| named.starts_with('/')).and_then(|named| fs::canonicalize(named).ok())?;
    real.is_dir().then(|| ImageFolder { named: named.to_owned(), real })
}

fn own_home(home: &ImageFolder, account: &UnixUser, workspace: Option<&Path>) -> io::Result<()> {
    let top = home.open()?;
    if account.uid == 0 || top.0.metadata()?.uid() == account.uid {
        return Ok(());
    }
    home.make_reachable()?;
    // Most of the workspace's files are about to be replaced.
    let workspace = workspace.map(fs::metadata).transpose()?.map(|stat| (stat.dev(), stat.ino()));
    // A change of owner makes most engines copy the file. So one that tools replace, and never rewrite, keeps its owner
    // if anyone may use it. Hard links are most of a conda installation.
    let is_left = |name: &[u8], stat: &Metadata| {
        let owners_use = (stat.mode() >> 6) & 0o5;
        let is_public = stat.is_file() && stat.mode() & owners_use == owners_use;
        let is_never_rewritten = stat.len() > LARGEST_OWNED_IN_HOME || stat.nlink() > 1 || name.ends_with(b".pyc");
        (is_public && is_never_rewritten) || workspace == Some((stat.dev(), stat.ino()))
    };
    own_all(&top, account, &is_left, 0)
}

pub fn own_workspace(sandbox: &SandboxState) -> io::Result<()> {
    let Some(account) = &sandbox.account else { return Ok(()) };
    // Root can use every file as it is, but git wants the repository's folder to be its user's.
    own_all(&sandbox.area(Area::Workspace)?, account, &|_, _| account.uid == 0, 0)
}

fn own_all(
    folder: &Folder,
    account: &UnixUser,
    is_left: &dyn Fn(&[u8], &Metadata) -> bool,
    depth: usize,
) -> io::Result<()> {
    if depth > DEEPEST {
        return Err(io::Error::other(format!("it is more than {DEEPEST} folders deep")));
    }
    if folder.0.metadata()?.uid() != account.uid {
        fchown(&folder.0, Some(account.uid), Some(account.gid))?;
    }
    for (name, stat) in folder.entries()?.collect::<io::Result<Vec<_>>>()? {
        if is_left(&name, &stat) {
            continue;
        } else if stat.is_dir() {
            own_all(&folder.child(&name)?, account, is_left, depth + 1)?;
        } else if stat.is_file() && stat.uid() != account.uid {
            lchown(folder.path(&name), Some(account.uid), Some(account.gid))?;
        }
    }
    Ok(())
}
