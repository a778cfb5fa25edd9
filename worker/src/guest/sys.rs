//! The few Linux calls that `std` does not offer, behind safe functions.

use std::ffi::{CString, c_char, c_int, c_long, c_short, c_uint, c_ulong};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};
use std::time::Duration;

const ARM_FLAGS: bool = cfg!(any(target_arch = "aarch64", target_arch = "arm", target_arch = "powerpc64"));
pub const O_DIRECTORY: c_int = if ARM_FLAGS { 0o40000 } else { 0o200000 };
const O_NOFOLLOW: c_int = if ARM_FLAGS { 0o100000 } else { 0o400000 };
const O_WRONLY: c_int = 0o1;
const O_CREAT: c_int = 0o100;
const O_EXCL: c_int = 0o200;
pub const O_NONBLOCK: c_int = 0o4000;
const O_CLOEXEC: c_int = 0o2000000;
pub const ELOOP: i32 = 40;
const PR_SET_DUMPABLE: c_int = 4;
const PR_SET_CHILD_SUBREAPER: c_int = 36;
const SIGKILL: c_int = 9;
const WNOHANG: c_int = 1;
const POLLIN: c_short = 1;
const FS_IOC_GETFLAGS: c_ulong = if cfg!(target_arch = "powerpc64") { 0x4008_6601 } else { 0x8008_6601 };
const FS_IOC_SETFLAGS: c_ulong = if cfg!(target_arch = "powerpc64") { 0x8008_6602 } else { 0x4008_6602 };
const FS_TOPDIR_FL: c_int = 0x2_0000;
const TMPFS_MAGIC: c_long = 0x0102_1994;

#[repr(C)]
struct PollFd {
    fd: c_int,
    events: c_short,
    revents: c_short,
}

/// `struct statfs` on 64-bit Linux.
#[repr(C)]
#[derive(Default)]
struct StatFs {
    kind: c_long,
    block_size: c_long,
    blocks: u64,
    free_blocks: u64,
    available_blocks: u64,
    rest: [u64; 16],
}

mod c {
    use super::*;

    unsafe extern "C" {
        pub fn openat(folder: c_int, name: *const c_char, flags: c_int, ...) -> c_int;
        pub fn ioctl(fd: c_int, request: c_ulong, ...) -> c_int;
        pub fn prctl(option: c_int, ...) -> c_int;
        pub fn poll(fds: *mut PollFd, count: c_ulong, timeout: c_int) -> c_int;
        pub fn waitpid(pid: c_int, status: *mut c_int, options: c_int) -> c_int;
        pub fn fstatfs(fd: c_int, out: *mut StatFs) -> c_int;
        pub fn setgroups(count: usize, groups: *const c_uint) -> c_int;
        pub fn close(fd: c_int) -> c_int;
        pub fn dup2(from: c_int, to: c_int) -> c_int;
        pub safe fn kill(pid: c_int, signal: c_int) -> c_int;
        pub safe fn setsid() -> c_int;
        pub safe fn setgid(gid: c_uint) -> c_int;
        pub safe fn setuid(uid: c_uint) -> c_int;
        pub safe fn umask(mask: c_uint) -> c_uint;
    }
}

fn checked(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Moves the channel off stdio to where no command inherits it or can open it through /proc, and makes this process
/// the parent of every orphan below it. Must be called before any file is opened.
pub fn seclude() -> io::Result<(File, File)> {
    // Whatever started the worker may have left descriptors open in it, which commands must not get.
    let open: Vec<c_int> =
        fs::read_dir("/proc/self/fd")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|&fd| fd > 2) {
        // SAFETY: nothing in this process owns a descriptor yet.
        unsafe { c::close(fd) };
    }
    let input = io::stdin().as_fd().try_clone_to_owned()?;
    let output = io::stdout().as_fd().try_clone_to_owned()?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    // SAFETY: stdio stays open, and both options take one integer.
    unsafe {
        checked(c::dup2(null.as_raw_fd(), 0))?;
        checked(c::dup2(null.as_raw_fd(), 1))?;
        checked(c::prctl(PR_SET_DUMPABLE, 0 as c_ulong))?;
        checked(c::prctl(PR_SET_CHILD_SUBREAPER, 1 as c_ulong))?;
    }
    c::umask(0o022);
    Ok((input.into(), output.into()))
}

/// Opens one name in a folder, never through a link.
pub fn open_in(folder: &File, name: &[u8], flags: c_int) -> io::Result<File> {
    open_at(folder, name, flags, 0)
}

/// Makes a file for writing, where nothing has that name yet.
pub fn create_in(folder: &File, name: &[u8], mode: u32) -> io::Result<File> {
    open_at(folder, name, O_WRONLY | O_CREAT | O_EXCL, mode)
}

fn open_at(folder: &File, name: &[u8], flags: c_int, mode: c_uint) -> io::Result<File> {
    let name = CString::new(name)?;
    let flags = flags | O_NOFOLLOW | O_CLOEXEC;
    // SAFETY: the name ends in NUL, and nothing else owns the new descriptor.
    unsafe { Ok(File::from_raw_fd(checked(c::openat(folder.as_raw_fd(), name.as_ptr(), flags, mode))?)) }
}

/// What `chattr +T` does.
pub fn mark_as_top(folder: &File) -> io::Result<()> {
    let mut flags: c_int = 0;
    // SAFETY: both requests take a pointer to one live integer.
    unsafe {
        checked(c::ioctl(folder.as_raw_fd(), FS_IOC_GETFLAGS, &raw mut flags))?;
        if flags & FS_TOPDIR_FL == 0 {
            flags |= FS_TOPDIR_FL;
            checked(c::ioctl(folder.as_raw_fd(), FS_IOC_SETFLAGS, &raw const flags))?;
        }
    }
    Ok(())
}

/// Waits until any of the descriptors can be read or has ended, and says which.
pub fn readable(fds: &[BorrowedFd<'_>], longest: Duration) -> io::Result<Vec<bool>> {
    let mut fds: Vec<_> = fds.iter().map(|fd| PollFd { fd: fd.as_raw_fd(), events: POLLIN, revents: 0 }).collect();
    // SAFETY: the pointer and the count describe one live vector.
    match checked(unsafe { c::poll(fds.as_mut_ptr(), fds.len() as c_ulong, longest.as_millis() as c_int) }) {
        Err(error) if error.kind() != io::ErrorKind::Interrupted => Err(error),
        _ => Ok(fds.iter().map(|fd| fd.revents != 0).collect()),
    }
}

pub enum Reaped {
    Child { pid: u32, status: i32 },
    NoneEnded,
    NoChildren,
}

pub fn reap(block: bool) -> Reaped {
    let mut status = 0;
    loop {
        // SAFETY: the pointer is to a live integer.
        return match checked(unsafe { c::waitpid(-1, &mut status, if block { 0 } else { WNOHANG }) }) {
            Ok(0) => Reaped::NoneEnded,
            Ok(pid) => Reaped::Child { pid: pid as u32, status },
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(_) => Reaped::NoChildren,
        };
    }
}

/// The target may be gone already, so the caller learns the result by reaping.
pub fn kill(target: i32) {
    c::kill(target, SIGKILL);
}

pub fn new_session() -> io::Result<()> {
    checked(c::setsid()).map(drop)
}

pub fn become_user(uid: u32, gid: u32, groups: &[u32]) -> io::Result<()> {
    // SAFETY: the pointer and the count describe one live slice.
    checked(unsafe { c::setgroups(groups.len(), groups.as_ptr()) })?;
    checked(c::setgid(gid))?;
    checked(c::setuid(uid)).map(drop)
}

pub struct FileSystem {
    pub used_bytes: u64,
    /// To a user who is not root. Absent for a file system that reports no size.
    pub available_bytes: Option<u64>,
    pub in_memory: bool,
}

pub fn file_system(file: &File) -> io::Result<FileSystem> {
    const { assert!(size_of::<c_long>() == 8, "the guest needs a 64-bit platform") };
    let mut stat = StatFs::default();
    // SAFETY: the struct is larger than the one that the call fills.
    checked(unsafe { c::fstatfs(file.as_raw_fd(), &mut stat) })?;
    let used_bytes = stat.blocks.saturating_sub(stat.free_blocks).saturating_mul(stat.block_size as u64);
    let available_bytes = (stat.blocks > 0).then(|| stat.available_blocks.saturating_mul(stat.block_size as u64));
    Ok(FileSystem { used_bytes, available_bytes, in_memory: stat.kind == TMPFS_MAGIC })
}
