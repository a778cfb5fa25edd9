//! The keys that a reader of a bundle trusts.

use std::path::Path;

use baton_proto::{
    log::LogKey,
    verify::{Report, SignatureFault},
};

use super::Context;
use crate::{
    error::{Error, Result},
    keyfile, output,
};

/// The keys of `--key`, or else this machine's own.
pub(super) fn trusted(cx: &mut Context, given: &[String]) -> Result<Vec<LogKey>> {
    if !given.is_empty() {
        return Ok(given.iter().map(|keys| given_keys(keys)).collect::<Result<Vec<_>>>()?.concat());
    }
    Some(local_keys(cx)?).filter(|keys| !keys.is_empty()).ok_or_else(|| {
        Error::input("there is no key to trust: a bundle cannot vouch for itself")
            .hint("pass --key with the output of `baton key --all`, from whoever ran it")
    })
}

/// The current key and the retired ones, if this machine has a key file.
pub(super) fn local_keys(cx: &mut Context) -> Result<Vec<LogKey>> {
    let ring = cx.settings()?.key_file().ok().map(|path| keyfile::load(&path)).transpose()?.flatten();
    Ok(ring.map(|ring| ring.public_keys()).unwrap_or_default())
}

pub(super) fn advise_on_unknown_key(given: &[String], report: &Report) {
    if report.checks.named().iter().any(|(_, finding)| finding.code == Some(SignatureFault::UnknownKey)) {
        advise_on_keys(given);
    }
}

/// For a signature by none of the trusted keys.
pub(super) fn advise_on_keys(given: &[String]) {
    output::warn(match given {
        [] => "the trusted key was this machine's own; for a run from elsewhere, pass its key with --key",
        _ => "the key may have been rotated; ask whoever ran it for the output of `baton key --all`",
    });
}

/// No error quotes `given`, which may be a private key by mistake.
fn given_keys(given: &str) -> Result<Vec<LogKey>> {
    let hint = "ask whoever ran it for the output of `baton key --all`";
    LogKey::parse_list(given).or_else(|not_a_key| match keyfile::read_text(Path::new(given)) {
        Ok(text) => {
            LogKey::parse_list(&text).map_err(|cause| Error::input(format!("the file of --key: {cause}")).hint(hint))
        }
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
        assert_eq!([&public, path].map(|given| given_keys(given).unwrap()[0].to_string()), [public.as_str(); 2]);
        for bytes in crate::saved_file::marked_forms(&format!("{public}\n\n{public}\n")) {
            fs::write(path, bytes).unwrap();
            assert_eq!(
                given_keys(path).unwrap().iter().map(LogKey::to_string).collect::<Vec<_>>(),
                [public.as_str(); 2]
            );
        }
        for bad in [String::new(), format!("{public}\nnot a key\n")] {
            fs::write(path, bad).unwrap();
            assert!(given_keys(path).is_err());
        }

        fs::write(path, &private).unwrap();
        for given in [path, private.trim()] {
            assert!(!format!("{:?}", given_keys(given).err().unwrap()).contains("PRIVATE"));
        }
    }
}
