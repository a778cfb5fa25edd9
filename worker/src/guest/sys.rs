//! The few Linux calls that `std` does not offer, behind safe functions.

use std::ffi::{CString, c_int, c_long, c_uint, c_ulong};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};
use std::time::Duration;

use super::ffi;

fn checked(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Moves the channel off stdio to where no command inherits it or can open it through /proc, and makes this process
/// the parent of every orphan below it. Must be called before any file is opened.
pub fn isolate_stdio() -> io::Result<(File, File)> {
    // Whatever started the worker may have left descriptors open in it, which commands must not get.
    let open: Vec<c_int> =
        fs::read_dir("/proc/self/fd")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|&fd| fd > 2) {
        // SAFETY: nothing in this process owns a descriptor yet.
        unsafe { ffi::close(fd) };
    }
    let input = io::stdin().as_fd().try_clone_to_owned()?;
    let output = io::stdout().as_fd().try_clone_to_owned()?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    // SAFETY: stdio stays open, and both options take one integer.
    unsafe {
        checked(ffi::dup2(null.as_raw_fd(), 0))?;
        checked(ffi::dup2(null.as_raw_fd(), 1))?;
        checked(ffi::prctl(ffi::PR_SET_DUMPABLE, 0 as c_ulong))?;
        checked(ffi::prctl(ffi::PR_SET_CHILD_SUBREAPER, 1 as c_ulong))?;
    }
    ffi::umask(0o022);
    Ok((input.into(), output.into()))
}

/// Opens one name in a folder, never through a link.
pub fn open_in(folder: &File, name: &[u8], flags: c_int) -> io::Result<File> {
    open_at(folder, name, flags, 0)
}

/// Makes a file for writing, where nothing has that name yet.
pub fn create_in(folder: &File, name: &[u8], mode: u32) -> io::Result<File> {
    open_at(folder, name, ffi::O_WRONLY | ffi::O_CREAT | ffi::O_EXCL, mode)
}

fn open_at(folder: &File, name: &[u8], flags: c_int, mode: c_uint) -> io::Result<File> {
    let name = CString::new(name)?;
    let flags = flags | ffi::O_NOFOLLOW | ffi::O_CLOEXEC;
    // SAFETY: the name ends in NUL, and nothing else owns the new descriptor.
    unsafe { Ok(File::from_raw_fd(checked(ffi::openat(folder.as_raw_fd(), name.as_ptr(), flags, mode))?)) }
}

/// What `chattr +T` does.
pub fn mark_as_top(folder: &File) -> io::Result<()> {
    let mut flags: c_int = 0;
    // SAFETY: both requests take a pointer to one live integer.
    unsafe {
        checked(ffi::ioctl(folder.as_raw_fd(), ffi::FS_IOC_GETFLAGS, &raw mut flags))?;
        if flags & ffi::FS_TOPDIR_FL == 0 {
            flags |= ffi::FS_TOPDIR_FL;
            checked(ffi::ioctl(folder.as_raw_fd(), ffi::FS_IOC_SETFLAGS, &raw const flags))?;
        }
    }
    Ok(())
}

/// Waits until any of the descriptors can be read or has ended, and says which.
pub fn readable(fds: &[BorrowedFd<'_>], longest: Duration) -> io::Result<Vec<bool>> {
    let mut fds: Vec<_> =
        fds.iter().map(|fd| ffi::PollFd { fd: fd.as_raw_fd(), events: ffi::POLLIN, revents: 0 }).collect();
    // SAFETY: the pointer and the count describe one live vector.
    match checked(unsafe { ffi::poll(fds.as_mut_ptr(), fds.len() as c_ulong, longest.as_millis() as c_int) }) {
        Err(error) if error.kind() != io::ErrorKind::Interrupted => Err(error),
        _ => Ok(fds.iter().map(|fd| fd.revents != 0).collect()),
    }
}

pub enum Reaped {
    Child { pid: u32, status: i32 },
    NoneEnded,
    NoChildren,
}

pub enum Wait {
    /// Until a child ends.
    Block,
    Poll,
}

pub fn reap(wait: Wait) -> Reaped {
    let options = match wait {
        Wait::Block => 0,
        Wait::Poll => ffi::WNOHANG,
    };
    let mut status = 0;
    loop {
        // SAFETY: the pointer is to a live integer.
        return match checked(unsafe { ffi::waitpid(-1, &mut status, options) }) {
            Ok(0) => Reaped::NoneEnded,
            Ok(pid) => Reaped::Child { pid: pid as u32, status },
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(_) => Reaped::NoChildren,
        };
    }
}

/// The target may be gone already, so the caller learns the result by reaping.
pub fn kill(target: i32) {
    ffi::kill(target, ffi::SIGKILL);
}

/// Asks the target to end.
pub fn terminate(target: i32) {
    ffi::kill(target, ffi::SIGTERM);
}

pub fn new_session() -> io::Result<()> {
    checked(ffi::setsid()).map(drop)
}

pub fn become_user(uid: u32, gid: u32, groups: &[u32]) -> io::Result<()> {
    // SAFETY: the pointer and the count describe one live slice.
    checked(unsafe { ffi::setgroups(groups.len(), groups.as_ptr()) })?;
    checked(ffi::setgid(gid))?;
    checked(ffi::setuid(uid)).map(drop)
}

/// Makes a pipe that belongs to `uid`. Only root may call it.
pub fn pipe_of(uid: u32) -> io::Result<(io::PipeReader, io::PipeWriter)> {
    const SAME: c_long = -1;
    // SAFETY: the call takes three integers. Unlike the C library's function, it changes this thread alone.
    let act_as =
        |uid: u32| checked(unsafe { ffi::syscall(ffi::SYS_SETRESUID, SAME, c_long::from(uid), SAME) } as c_int);
    act_as(uid)?;
    let ends = io::pipe();
    act_as(0)?;
    // SAFETY: the option takes one integer. A change of user resets it.
    checked(unsafe { ffi::prctl(ffi::PR_SET_DUMPABLE, 0 as c_ulong) })?;
    ends
}

pub struct FileSystem {
    pub used_bytes: u64,
    /// The space available to a user who is not root. Absent for a file system that reports no size.
    pub available_bytes: Option<u64>,
    pub in_memory: bool,
}

pub fn file_system(file: &File) -> io::Result<FileSystem> {
    const { assert!(size_of::<c_long>() == 8, "the guest needs a 64-bit platform") };
    let mut stat = ffi::StatFs::default();
    // SAFETY: the struct is larger than the one that the call fills.
    checked(unsafe { ffi::fstatfs(file.as_raw_fd(), &mut stat) })?;
    let used_bytes = stat.blocks.saturating_sub(stat.free_blocks).saturating_mul(stat.block_size as u64);
    let available_bytes = (stat.blocks > 0).then(|| stat.available_blocks.saturating_mul(stat.block_size as u64));
    Ok(FileSystem { used_bytes, available_bytes, in_memory: stat.kind == ffi::TMPFS_MAGIC })
}
