//! The user's git settings that make a checkout differ from its commit.

use std::{fs, path::PathBuf};

use baton_proto::{AutoCrlf, Checkout};

use super::{
    Error,
    repository::{Repository, default_user_file, private_rules},
};
use crate::git::{self, FileMode, Repo, path};

const LONGEST_ATTRIBUTES: u64 = 64 * 1024;
const KEYS: &str = r"^(core\.(autocrlf|eol|filemode|symlinks)|filter\..*\.(clean|smudge|process))$";

pub(super) struct UserSettings {
    pub checkout: Checkout,
    /// `core.fileMode`
    trusts_modes: bool,
    /// `core.symlinks`
    has_links: bool,
}

impl UserSettings {
    /// `folder` is the source's, from the root of the repository.
    pub async fn read(scratch: &Repo, repository: &Repository, folder: &[u8]) -> Result<Self, Error> {
        let config = || repository.as_user("config").arg("-z");
        let (found, named, private) = tokio::try_join!(
            config().args(["--get-regexp", KEYS]).matches(),
            config().args(["--type=path", "--get-all", "core.attributesFile"]).matches(),
            repository.git_path("info/attributes"),
        )?;
        // The last of the values is the one that Baton itself gives to git.
        let named = named.strip_suffix(b"\0").and_then(|all| all.split(|&byte| byte == 0).nth_back(1));
        let named = named.map(|file| repository.root.join(path::native(file)));
        let name = || str::from_utf8(folder).ok()?.parse().ok();
        let checkout = Checkout {
            folder: name(),
            user_attributes: read_attributes(named.or_else(|| default_user_file("attributes")))?,
            repository_attributes: read_attributes(Some(private))?,
            excludes: rules_of(&private_rules(scratch, Some(repository)).await?),
            ..Checkout::default()
        };
        let mut settings = Self { checkout, trusts_modes: true, has_links: true };
        for entry in String::from_utf8_lossy(&found).split_terminator('\0') {
            let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
            settings.set(key, &value.to_ascii_lowercase());
        }
        Ok(settings)
    }

    fn set(&mut self, key: &str, value: &str) {
        let is_on = !matches!(value, "" | "0" | "false" | "no" | "off");
        match key {
            "core.autocrlf" if value == "input" => self.checkout.autocrlf = Some(AutoCrlf::Input),
            "core.autocrlf" => self.checkout.autocrlf = is_on.then_some(AutoCrlf::True),
            "core.eol" => self.checkout.crlf = value == "crlf",
            "core.filemode" => self.trusts_modes = is_on,
            "core.symlinks" => self.has_links = is_on,
            _ => {
                let filter = key.strip_prefix("filter.").and_then(|rest| rest.rsplit_once('.')).map(|(name, _)| name);
                let runs_program = |name: &&str| *name != "lfs" && !value.is_empty();
                self.checkout.filters.extend(filter.filter(runs_program).map(str::to_owned));
            }
        }
    }

    /// The mode that git gives a tracked file.
    pub fn mode(&self, on_disk: FileMode, indexed: FileMode) -> FileMode {
        match (on_disk, indexed) {
            (FileMode::Link, _) => on_disk,
            (_, FileMode::Link) if !self.has_links => indexed,
            (_, FileMode::File | FileMode::Executable) if !self.trusts_modes => indexed,
            _ => on_disk,
        }
    }
}

/// Without the comments, as every new repository has some.
fn rules_of(excludes: &[u8]) -> String {
    let text = String::from_utf8_lossy(excludes);
    text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).flat_map(|line| [line, "\n"]).collect()
}

fn read_attributes(file: Option<PathBuf>) -> Result<String, Error> {
    let Some(file) = file.filter(|file| file.is_file()) else { return Ok(String::new()) };
    let failed = |cause| git::Error::io(format_args!("read {}", file.display()))(cause);
    if fs::metadata(&file).map_err(failed)?.len() > LONGEST_ATTRIBUTES {
        return Err(Error::LongAttributes(file));
    }
    Ok(String::from_utf8_lossy(&fs::read(&file).map_err(failed)?).into_owned())
}
