//! The guest's executable: the built-in one, its platform, and the tar that puts it into a container.

use std::sync::LazyLock;

use bytes::Bytes;

/// The guest, built for the worker's own platform.
pub(super) static GUEST: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let deflated = include_bytes!(concat!(env!("OUT_DIR"), "/baton-guest.deflate"));
    miniz_oxide::inflate::decompress_to_vec(deflated).expect("the build script deflated it")
});

/// Where the guest lies in a container.
pub(super) const GUEST_PATH: &str = "/.baton-guest/guest";

/// From the machine field of a little-endian ELF header.
pub(super) fn platform_of(program: &[u8]) -> Option<&'static str> {
    match program.strip_prefix(b"\x7fELF")?.get(14..16)? {
        [62, 0] => Some("linux/amd64"),
        [183, 0] => Some("linux/arm64"),
        [243, 0] => Some("linux/riscv64"),
        [21, 0] => Some("linux/ppc64le"),
        _ => None,
    }
}

/// The tar to unpack in `folder`, which is the root or the guest's own.
pub(super) fn archive(guest: &[u8], folder: &str) -> std::io::Result<Bytes> {
    let mut header = tar::Header::new_gnu();
    header.set_size(guest.len() as u64);
    header.set_mode(0o500);
    header.set_uid(0);
    header.set_gid(0);
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_data(&mut header, GUEST_PATH[folder.len()..].trim_start_matches('/'), guest)?;
    archive.into_inner().map(Bytes::from)
}
