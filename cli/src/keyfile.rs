//! The file that holds the coordinator's signing key.

use std::{
    fmt::Display,
    fs,
    io::{self, Write},
    path::Path,
};

use baton_proto::log::LogSigner;

use crate::{
    error::{Error, Result},
    saved_file,
};

const MAX_BYTES: u64 = 4096;

/// Reads a file that should hold a key, public or private.
pub fn read_text(path: &Path) -> io::Result<String> {
    saved_file::read(path, MAX_BYTES)
}

pub fn load(path: &Path) -> Result<Option<LogSigner>> {
    let unusable = |cause: &dyn Display| {
        Error::settings(format!("cannot use the key file {}: {cause}", path.display()))
            .hint("restore it from a backup, or check coordinator.key_file")
    };
    match read_text(path) {
        Ok(text) => text.parse().map(Some).map_err(|cause| unusable(&cause)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) if error.kind() == io::ErrorKind::InvalidData => Err(unusable(&error)),
        Err(error) => Err(Error::io(format_args!("read the key file {}", path.display()))(error)),
    }
}

/// However many processes race to make the key, all of them get the same one.
pub fn load_or_create(path: &Path) -> Result<LogSigner> {
    if let Some(signer) = load(path)? {
        return Ok(signer);
    }
    let create = || {
        let folder = path.parent().unwrap_or(Path::new("."));
        // Only its owner can read a temporary file.
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(LogSigner::generate(baton_backends::random()).as_bytes())?;
        draft.as_file().sync_all()?;
        match draft.persist_noclobber(path) {
            Err(lost) if lost.error.kind() != io::ErrorKind::AlreadyExists => Err(lost.error),
            _ => fs::File::open(folder)?.sync_all(),
        }
    };
    create().map_err(Error::io(format_args!("create the key file {}", path.display())))?;
    load(path)?.ok_or_else(|| Error::settings(format!("the key file {} is a link to nothing", path.display())))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn racing_processes_share_one_private_key() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("key");
        let keys = std::thread::scope(|scope| {
            [(); 8]
                .map(|()| scope.spawn(|| load_or_create(&path).unwrap().key().to_string()))
                .map(|t| t.join().unwrap())
        });
        assert!(keys.iter().all(|key| *key == keys[0]));
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_key_reads_the_same_however_it_was_saved() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let private = LogSigner::generate([1; 32]);
        for bytes in saved_file::marked_forms(&private) {
            fs::write(file.path(), bytes).unwrap();
            let loaded = load(file.path()).unwrap().unwrap();
            assert_eq!(loaded.key().to_string(), private.parse::<LogSigner>().unwrap().key().to_string());
        }
    }

    #[test]
    fn a_damaged_key_is_neither_replaced_nor_quoted() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("key");
        fs::write(&path, "PRIVATE+KEY+hunter2").unwrap();
        let error = load_or_create(&path).err().unwrap();
        assert!(!format!("{error:?}").contains("hunter2"));
        assert_eq!(fs::read_to_string(&path).unwrap(), "PRIVATE+KEY+hunter2");
    }
}
