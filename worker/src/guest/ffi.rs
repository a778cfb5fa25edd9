//! The declarations from the C library that the guest needs, as it cannot use the `libc` crate.

use std::ffi::{c_char, c_int, c_long, c_short, c_uint, c_ulong};

const ARM_FLAGS: bool = cfg!(any(target_arch = "aarch64", target_arch = "arm", target_arch = "powerpc64"));
pub const O_DIRECTORY: c_int = if ARM_FLAGS { 0o40000 } else { 0o200000 };
pub const O_NOFOLLOW: c_int = if ARM_FLAGS { 0o100000 } else { 0o400000 };
pub const O_WRONLY: c_int = 0o1;
pub const O_CREAT: c_int = 0o100;
pub const O_EXCL: c_int = 0o200;
pub const O_NONBLOCK: c_int = 0o4000;
pub const O_CLOEXEC: c_int = 0o2000000;
pub const ELOOP: i32 = 40;
pub const PR_SET_DUMPABLE: c_int = 4;
pub const PR_SET_CHILD_SUBREAPER: c_int = 36;
pub const SIGKILL: c_int = 9;
pub const SIGTERM: c_int = 15;
pub const WNOHANG: c_int = 1;
pub const POLLIN: c_short = 1;
pub const FS_IOC_GETFLAGS: c_ulong = if cfg!(target_arch = "powerpc64") { 0x4008_6601 } else { 0x8008_6601 };
pub const FS_IOC_SETFLAGS: c_ulong = if cfg!(target_arch = "powerpc64") { 0x8008_6602 } else { 0x4008_6602 };
pub const FS_TOPDIR_FL: c_int = 0x2_0000;
pub const TMPFS_MAGIC: c_long = 0x0102_1994;
pub const SYS_SETRESUID: c_long = match () {
    () if cfg!(target_arch = "x86_64") => 117,
    () if cfg!(target_arch = "powerpc64") => 164,
    () => 147,
};

#[repr(C)]
pub struct PollFd {
    pub fd: c_int,
    pub events: c_short,
    pub revents: c_short,
}

/// `struct statfs` on 64-bit Linux.
#[repr(C)]
#[derive(Default)]
pub struct StatFs {
    pub kind: c_long,
    pub block_size: c_long,
    pub blocks: u64,
    pub free_blocks: u64,
    pub available_blocks: u64,
    pub rest: [u64; 16],
}

unsafe extern "C" {
    pub fn openat(folder: c_int, name: *const c_char, flags: c_int, ...) -> c_int;
    pub fn ioctl(fd: c_int, request: c_ulong, ...) -> c_int;
    pub fn prctl(option: c_int, ...) -> c_int;
    pub fn syscall(number: c_long, ...) -> c_long;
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
