//! The prepared sandbox: its areas, its user and the environment that its commands start from.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io::{self, PipeReader, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, fchown};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;

use super::disk::Disk;
use super::folder::{Folder, spread_children};
use super::keeper::Keeper;
use super::layout::{Layout, Wishes};
use super::message::{Area, AreaStorage, CONTAINER_ROOT, LayerRole};
use super::overlay::{Overlay, Underside};
use super::stamps::Stamps;
use super::tunnel::PortForwarder;
use super::users::{UnixUser, UserDatabase};

pub struct SandboxState {
    pub root: PathBuf,
    pub layout: Layout,
    /// The user that commands run as in a container. On the host, they run as the worker does.
    pub account: Option<UnixUser>,
    /// The variables added to the guest's own environment, which is the image's, or on the host just `PATH`.
    pub env: Vec<(&'static str, OsString)>,
    pub disk_bytes: u64,
    /// Locked while a command runs, so only one runs at a time.
    pub disk: Mutex<Disk>,
    /// Bytes put since the last command began.
    pub staged: AtomicU64,
    pub stamps: Mutex<Stamps>,
    /// The output of what the last command left running.
    pub left_running: Mutex<Vec<PipeReader>>,
    pub tunnel: PortForwarder,
    pub keeper: Option<Keeper>,
    overlay: Option<Overlay>,
}

impl SandboxState {
    pub fn on_host(root: PathBuf, disk_bytes: u64) -> io::Result<Self> {
        fs::create_dir(root.join("tmp"))?;
        let env = vec![("TMPDIR", root.join("tmp").into()), ("GIT_CEILING_DIRECTORIES", root.clone().into())];
        let disk = Disk::new(&root, None, None, disk_bytes)?;
        Self::with_areas(root, Layout::default(), None, env, disk, disk_bytes)
    }

    pub fn in_container(
        wishes: &Wishes<'_>,
        disk_bytes: u64,
        storage: AreaStorage,
        layer: LayerRole,
    ) -> io::Result<Self> {
        let passwd = read_text("/etc/passwd")?;
        let group = read_text("/etc/group")?;
        let users = UserDatabase { passwd: &passwd, group: &group };
        let account = users.choose(wishes.user, wishes.image_user).map_err(io::Error::other)?;
        // This comes first, so that the image's HOME does not count against the disk limit.
        let layout = Layout::arrange(wishes, &users, &account)?;

        let root = PathBuf::from(CONTAINER_ROOT);
        let layer_top = layout.workspace.as_ref().map_or(&root, |folder| &folder.real);
        let overlay = (layer == LayerRole::Overlay).then(|| Overlay::new(layer_top)).transpose()?;
        let has_areas_in_overlay = overlay.is_some() && layout.workspace.is_none();
        let mounted = storage == AreaStorage::Volume;
        if !has_areas_in_overlay {
            if mounted { adopt(&root) } else { fs::create_dir(&root) }.map_err(|error| {
                io::Error::other(format!("cannot make {CONTAINER_ROOT}, a path that the image must not have: {error}"))
            })?;
        }
        let keeper = (layer == LayerRole::Keeper).then(|| Keeper::new(layer_top)).transpose()?;
        let created = fs::metadata(&root)?;
        let volume = if overlay.is_some() { Some(&**layer_top) } else { mounted.then_some(&*root) };
        let mut disk = Disk::new(Path::new("/"), volume, Some((created.ctime(), created.ctime_nsec())), disk_bytes)?;
        // What the sandbox writes there is counted in the overlay's upper folder.
        overlay.iter().try_for_each(|overlay| disk.leave_out(&overlay.shared_folders()))?;

        let UnixUser { name, uid, gid, .. } = &account;
        fs::create_dir_all("/etc")?;
        if !users.has_user(*uid) {
            let home = area_path(&root, &layout, Area::Home);
            add_line("/etc/passwd", &format!("{name}:x:{uid}:{gid}::{}:/bin/sh", home.display()))?;
        }
        if !users.has_group(*gid) {
            add_line("/etc/group", &format!("{name}:x:{gid}:"))?;
        }
        // The engine writes no hosts file for a container without a network.
        add_line("/etc/hosts", &format!("127.0.0.1 localhost {}", read_text("/proc/sys/kernel/hostname")?.trim()))?;
        // A program may rename its temporary file into the workspace, which works only within one file system.
        let temporary = if has_areas_in_overlay { root.join("tmp") } else { "/tmp".into() };
        for folder in [Path::new("/tmp"), &temporary] {
            fs::create_dir_all(folder)?;
            fs::set_permissions(folder, Permissions::from_mode(0o1777))?;
        }

        let mut env = vec![("USER", name.into()), ("LOGNAME", name.into())];
        if std::env::var_os("TMPDIR").is_none() {
            env.push(("TMPDIR", temporary.into()));
        }
        Ok(Self { keeper, overlay, ..Self::with_areas(root, layout, Some(account), env, disk, disk_bytes)? })
    }

    fn with_areas(
        root: PathBuf,
        layout: Layout,
        account: Option<UnixUser>,
        mut env: Vec<(&'static str, OsString)>,
        disk: Disk,
        disk_bytes: u64,
    ) -> io::Result<Self> {
        env.push(("HOME", area_path(&root, &layout, Area::Home).into()));
        env.push(("PWD", area_path(&root, &layout, Area::Workspace).into()));
        let stamps = Mutex::new(Stamps::new(&root)?);
        let disk = Mutex::new(disk);
        let staged = AtomicU64::new(0);
        let left_running = Mutex::default();
        let tunnel = PortForwarder::default();
        let sandbox = SandboxState {
            root,
            layout,
            account,
            env,
            disk_bytes,
            disk,
            staged,
            stamps,
            left_running,
            tunnel,
            keeper: None,
            overlay: None,
        };
        for area in Area::ALL.into_iter().filter(|&area| area != Area::Image && sandbox.layout.of(area).is_none()) {
            fs::create_dir_all(sandbox.root.join(area.name()))?;
            sandbox.chown_to_user(&sandbox.area(area)?.0)?;
        }
        Ok(sandbox)
    }

    pub fn area(&self, area: Area) -> io::Result<Folder> {
        match self.layout.of(area) {
            Some(folder) => folder.open(),
            None if area == Area::Image && self.account.is_some() => Folder::open(Path::new("/")),
            None => Folder::open(&self.root)?.child(area.name().as_bytes()),
        }
    }

    /// What lies under a folder of an area, if that is a folder of the sandbox's layer.
    pub fn underside(&self, area: Area, folder: &[u8]) -> Option<Underside> {
        let overlay = self.overlay.as_ref().filter(|_| area == Area::Workspace)?;
        let workspace = self.layout.of(area).map_or_else(|| self.root.join(area.name()), |it| it.real.clone());
        overlay.underside(&workspace.join(OsStr::from_bytes(folder)))
    }

    /// The path by which commands know an area.
    pub fn area_path(&self, area: Area) -> PathBuf {
        area_path(&self.root, &self.layout, area)
    }

    /// Makes the node's user the owner.
    pub fn chown_to_user(&self, file: &impl AsFd) -> io::Result<()> {
        self.account.as_ref().map_or(Ok(()), |account| fchown(file, Some(account.uid), Some(account.gid)))
    }
}

fn area_path(root: &Path, layout: &Layout, area: Area) -> PathBuf {
    layout.of(area).map_or_else(|| root.join(area.name()), |folder| PathBuf::from(&folder.named))
}

/// The engine fills a new volume with what the image has at its path, and gives it that folder's owner and mode.
fn adopt(volume: &Path) -> io::Result<()> {
    if volume.is_symlink() || fs::read_dir(volume)?.next().is_some() {
        return Err(io::ErrorKind::AlreadyExists.into());
    }
    spread_children(&File::open(volume)?);
    chown(volume, Some(0), Some(0))?;
    fs::set_permissions(volume, Permissions::from_mode(0o755))
}

pub fn read_text(path: &str) -> io::Result<String> {
    match fs::read(path) {
        Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        Err(error) => Err(io::Error::other(format!("cannot read {path}: {error}"))),
    }
}

pub fn add_line(path: &str, line: &str) -> io::Result<()> {
    let text = read_text(path)?;
    let gap = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
    let file = File::options().append(true).create(true).open(path);
    // Where the image lacks the file, Podman makes one that only root can read.
    let readable = Permissions::from_mode(0o644);
    file.and_then(|mut file| writeln!(file, "{gap}{line}").and_then(|()| file.set_permissions(readable)))
        .map_err(|error| io::Error::other(format!("cannot write {path}: {error}")))
}
