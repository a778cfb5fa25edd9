//! Harness files, which decide how tests run or how agents judge.

use globset::{Candidate, GlobBuilder, GlobSet};

use super::{BadGlob, Template, Values, Writes};

/// What a plan of version 2 resolves into each agent's node. Each glob matches at any depth.
pub const HARNESS: [&str; 26] = [
    "conftest.py",
    "{site,user}customize.py",
    "*.pth",
    "{,.}pytest.{ini,toml}",
    "pyproject.toml",
    "setup.cfg",
    "tox.ini",
    "package.json",
    ".npmrc",
    "{jest,vitest}.config.*",
    ".mocharc.*",
    "{Makefile,makefile,GNUmakefile}",
    "pom.xml",
    ".mvn/**",
    "build.gradle{,.kts}",
    ".cargo/config{,.toml}",
    ".config/nextest.toml",
    ".{github,gitea,forgejo}/workflows/**",
    ".gitlab-ci.yml",
    "Jenkinsfile",
    "CLAUDE{,.local}.md",
    "AGENTS{,.override}.md",
    ".claude/**",
    ".codex/**",
    ".agents/**",
    ".mcp.json",
];

#[derive(Debug, Clone)]
pub struct Harness(GlobSet);

impl Harness {
    pub fn new(globs: &[impl AsRef<str>]) -> Result<Self, BadGlob> {
        let bad = |error: globset::Error| BadGlob::new(error.glob().unwrap_or_default(), error.kind());
        let build =
            |glob: &str| GlobBuilder::new(&format!("**/{glob}")).literal_separator(true).empty_alternates(true).build();
        let globs = globs.iter().map(|glob| build(glob.as_ref())).collect::<Result<Vec<_>, _>>().map_err(bad)?;
        GlobSet::new(globs).map(Self).map_err(bad)
    }

    pub fn has(&self, path: &[u8]) -> bool {
        self.0.is_match_candidate(&Candidate::from_bytes(path))
    }
}

/// The harness files that an agent may not change.
#[derive(Debug, Clone)]
pub struct ProtectedFiles {
    harness: Harness,
    /// Each entry of `writes` that has no variable, with its last name.
    named: Vec<(String, Writes)>,
}

impl ProtectedFiles {
    /// An item or a parameter can come from an agent or a trigger, so an entry with a variable names no harness file.
    pub fn new<'a>(
        harness: &[String],
        writes: impl IntoIterator<Item = &'a Template>,
        values: Values<'_>,
    ) -> Result<Self, BadGlob> {
        let unfilled =
            writes.into_iter().filter(|entry| entry.variables().next().is_none() && !entry.0.starts_with('!'));
        let named = unfilled.map(|entry| {
            let name = entry.0.rsplit('/').next().unwrap_or_default().to_owned();
            Ok((name, Writes::new(std::slice::from_ref(entry), values)?))
        });
        Ok(Self { harness: Harness::new(harness)?, named: named.collect::<Result<_, _>>()? })
    }

    pub fn has(&self, path: &[u8]) -> bool {
        let name = path.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        self.harness.has(path)
            && !self.named.iter().any(|(named, entry)| named.as_bytes() == name && entry.allows(path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Version;

    #[test]
    fn only_an_entry_that_names_a_harness_file_lets_it_change() {
        let (run, params) = ("r".parse().unwrap(), Default::default());
        let values =
            Values { version: Version::CURRENT, run: &run, params: &params, item: Some("Makefile"), fields: None };
        let writes =
            [".", "src", "*.json", "web/package.json", "**/tox.ini", "{{ item }}", ".github"].map(Template::from);
        let protected = ProtectedFiles::new(&HARNESS.map(String::from), &writes, values).unwrap();
        for path in ["conftest.py", "src/conftest.py", "package.json", "Makefile", ".pytest.ini", ".github/workflows/a"]
        {
            assert!(protected.has(path.as_bytes()), "{path}");
        }
        for path in ["web/package.json", "a/tox.ini", "src/main.py", "my_conftest.py", "package-lock.json"] {
            assert!(!protected.has(path.as_bytes()), "{path}");
        }
    }
}
