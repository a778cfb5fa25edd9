//! Recognises the small file that stands for a Git LFS file.

/// How a pointer file starts.
pub(super) const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/v1";
pub(super) const LARGEST_LFS_POINTER: u64 = 1024;
