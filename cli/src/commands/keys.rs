//! The keys that a reader of a bundle trusts.

use std::path::Path;

use baton_proto::{log::LogKey, verify::Report};

use super::Context;
use crate::{
    error::{Error, Result},
    keyfile, output,
};

/// The keys of `--key`, or else this machine's own.
pub(super) fn trusted(cx: &mut Context, given: &[String]) -> Result<Vec<LogKey>> {
    if !given.is_empty() {
        return given.iter().map(|key| given_key(key)).collect();
    }
    local_key(cx)?.map(|key| vec![key]).ok_or_else(|| {
        Error::input("there is no key to trust: a bundle cannot vouch for itself")
            .hint("pass --key with the output of `baton key`, from whoever ran it")
    })
}

pub(super) fn local_key(cx: &mut Context) -> Result<Option<LogKey>> {
    let signer = cx.settings()?.key_file().ok().map(|path| keyfile::load(&path)).transpose()?.flatten();
    Ok(signer.map(|signer| signer.key().clone()))
}

pub(super) fn warn_if_local_key_failed(given: &[String], report: &Report) {
    if given.is_empty() && report.checks.signature.ok == Some(false) {
        output::warn("the trusted key was this machine's own; for a run from elsewhere, pass its key with --key");
    }
}

/// No error quotes `given`, which may be a private key by mistake.
fn given_key(given: &str) -> Result<LogKey> {
    let hint = "ask whoever ran it for the output of `baton key`";
    given.parse().or_else(|not_a_key| match keyfile::read_text(Path::new(given)) {
        Ok(text) => text.parse().map_err(|cause| Error::input(format!("the file of --key: {cause}")).hint(hint)),
        Err(cause) => Err(Error::input(format!("--key: {not_a_key}, nor a file that can be read: {cause}")).hint(hint)),
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use baton_proto::log::LogSigner;

    use super::*;

    #[test]
    fn a_key_is_text_or_a_file_and_a_private_one_is_never_quoted() {
        let private = LogSigner::generate([1; 32]);
        let public = private.parse::<LogSigner>().unwrap().key().to_string();
        let file = tempfile::NamedTempFile::new().unwrap();
        let path = file.path().to_str().unwrap();
        fs::write(path, format!("{public}\r\n")).unwrap();
        assert_eq!([&public, path].map(|given| given_key(given).unwrap().to_string()), [public.as_str(); 2]);
        for bytes in crate::saved_file::marked_forms(&format!("{public}\n")) {
            fs::write(path, bytes).unwrap();
            assert_eq!(given_key(path).unwrap().to_string(), public);
        }

        fs::write(path, &private).unwrap();
        for given in [path, private.trim()] {
            assert!(!format!("{:?}", given_key(given).err().unwrap()).contains("PRIVATE"));
        }
    }
}
