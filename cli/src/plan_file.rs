//! A plan on disk: reads it, locates its errors, and seals the source that it names.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use baton_plan::{Diagnostic, MAX_FILE_BYTES, Options, ParsedPlan, PlanSource, Position, SourceSpec, pangolin};
use baton_proto::{Source, plan::Work, text};
use baton_trees::source::Purpose;

use crate::{
    attachments::SealedFiles,
    error::{Error, Kind, Located, Result},
    output,
    settings::Settings,
    show,
    source_origin::SourceOrigin,
};

pub const DEFAULT_FILE_NAME: &str = "plan.yaml";
/// How many characters of a long line are shown on each side of a fault.
const CONTEXT: usize = 60;

/// Why a plan is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PlanUse {
    /// Required parameters may be missing.
    Validate,
    Run,
}

pub struct PlanFile {
    pub path: PathBuf,
    pub text: String,
    pub parsed: ParsedPlan,
    pub attached: SealedFiles,
}

impl PlanFile {
    /// `path` is the file, or the folder that has it under the default name. Warnings go to stderr.
    pub fn load(path: &Path, options: Options) -> Result<Self> {
        let path = if path.is_dir() { path.join(DEFAULT_FILE_NAME) } else { path.to_owned() };
        let mut bytes = Vec::new();
        let read = fs::File::open(&path).and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
        if let Err(cause) = read {
            let error = Error::input(format!("cannot read the plan {}: {cause}", path.display()));
            let is_missing = cause.kind() == io::ErrorKind::NotFound;
            return Err(if is_missing { error.hint("`baton init` writes a plan to start from") } else { error });
        }
        Self::parse(path, &bytes, options)
    }

    /// Parses a plan that is, or would be, at `path`.
    pub fn parse(path: PathBuf, bytes: &[u8], options: Options) -> Result<Self> {
        let options = Options { name: default_name(&path), ..options };
        let parsed = baton_plan::parse(bytes, &options);
        // Bytes that are not text have been refused above, and their error gets no excerpt.
        let text = text::decode(bytes).unwrap_or_default().into_owned();
        if parsed.is_err() && pangolin::is_plan(&text) {
            let file = path.display().to_string();
            return Err(Error::new(Kind::Plan, format!("{file} is a Pangolin plan; nothing was stored"))
                .hint(format!("convert it first: baton import {} > {DEFAULT_FILE_NAME}", show::word(&file))));
        }
        let parsed = parsed.map_err(|faults| refusal(&path, &text, faults.0))?;
        let mut file = Self { path, text, parsed, attached: SealedFiles::default() };
        file.attached = SealedFiles::seal(file.folder(), &file.parsed.attachments)
            .map_err(|faults| file.refuse(faults.into_iter().map(|(at, why)| (at, why.to_string()))))?;
        file.read_agent_files(bytes, options)?;
        match &file.parsed.source {
            Some(at @ PlanSource { spec: SourceSpec::Folder(folder), .. }) if !file.folder().join(folder).is_dir() => {
                Err(file
                    .refuse_source(at, format!("the source {folder:?} is not a folder; it is relative to the plan")))
            }
            _ => {
                file.warn(&file.parsed.warnings);
                Ok(file)
            }
        }
    }

    pub fn warn(&self, warnings: &[Diagnostic]) {
        for warning in warnings {
            output::warn(format_args!("{}:{warning}", self.path.display()));
        }
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    /// Where the plan's own file is in `source`, if that folder holds it.
    fn path_in(&self, source: &Path) -> Option<PathBuf> {
        let [home, source] = [self.folder(), source].map(|path| fs::canonicalize(path).ok());
        Some(home?.strip_prefix(source?).ok()?.join(self.path.file_name()?))
    }

    fn purpose(&self) -> Purpose {
        let mut nodes = self.parsed.plan.nodes.values();
        if nodes.clone().any(|node| node.pushes().is_some()) {
            let real = |file: &PathBuf| {
                let file = std::path::absolute(file).ok()?;
                Some(fs::canonicalize(file.parent()?).ok()?.join(file.file_name()?))
            };
            let files = self.attached.local.iter().map(|file| &file.path).chain([&self.path]);
            return Purpose::Push { plan_files: files.filter_map(real).collect() };
        }
        if nodes.any(|node| matches!(node.work, Work::Merge(_))) { Purpose::Merge } else { Purpose::Work }
    }

    pub fn origin(&self) -> Option<SourceOrigin> {
        let PlanSource { spec, history, .. } = self.parsed.source.clone()?;
        let purpose = self.purpose();
        Some(match spec {
            SourceSpec::Git { url, rev, folder } => {
                SourceOrigin::Git { url, rev, base: self.folder().to_owned(), history, folder, purpose }
            }
            SourceSpec::Folder(folder) => {
                let path = self.folder().join(folder);
                SourceOrigin::Folder { plan: self.path_in(&path), path, history, purpose }
            }
        })
    }

    /// Writes the source's pack, if it has one, to `pack`.
    pub async fn seal_source(&self, settings: &Settings, pack: &Path) -> Result<Option<Source>> {
        let Some((at, origin)) = self.parsed.source.as_ref().zip(self.origin()) else { return Ok(None) };
        origin.seal(settings, pack).await.map(Some).map_err(|error| match error.kind {
            Kind::Input => self.refuse_source(at, error.message),
            _ => error,
        })
    }

    fn refuse_source(&self, source: &PlanSource, message: String) -> Error {
        self.refuse([(source.at, message)])
    }

    pub fn refuse(&self, faults: impl IntoIterator<Item = (Position, String)>) -> Error {
        let locate = |(at, message): (Position, String)| Diagnostic {
            line: at.line as usize,
            column: at.column as usize,
            message: text::line(&message),
            hint: None,
        };
        self.refusal(faults.into_iter().map(locate).collect())
    }

    pub fn refusal(&self, faults: Vec<Diagnostic>) -> Error {
        refusal(&self.path, &self.text, faults)
    }
}

/// The file's name, or its folder's name if the file is just called `plan`.
fn default_name(path: &Path) -> String {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let name = path.file_stem().filter(|stem| *stem != "plan").or_else(|| path.parent()?.file_name());
    let name = name.map_or("plan".into(), |name| name.to_string_lossy());
    text::line(&name).chars().take(32).collect()
}

fn refusal(path: &Path, text: &str, faults: Vec<Diagnostic>) -> Error {
    let lines: Vec<&str> = text.lines().collect();
    let file = path.display().to_string();
    let message = format!("{file} has {}; nothing was stored", show::count(faults.len() as u64, "error"));
    let locate = |diagnostic: Diagnostic| {
        let line = lines.get(diagnostic.line.wrapping_sub(1));
        let excerpt = line.map(|line| excerpt(line, diagnostic.line, diagnostic.column)).unwrap_or_default();
        Located { file: file.clone(), diagnostic, excerpt }
    };
    Error { problems: faults.into_iter().map(locate).collect(), ..Error::new(Kind::Plan, message) }
}

fn excerpt(line: &str, number: usize, column: usize) -> String {
    let at = column.saturating_sub(1);
    let skipped = at.saturating_sub(CONTEXT);
    let mut rest = line.chars().skip(skipped);
    let before = text::line(&rest.by_ref().take(at - skipped).collect::<String>());
    let before = if skipped > 0 { format!("...{before}") } else { before };
    let after = text::line(&rest.by_ref().take(CONTEXT).collect::<String>());
    let more = if rest.next().is_some() { "..." } else { "" };
    let indent = console::measure_text_width(&before);
    format!("{number:>6} | {before}{after}{more}\n{:>6} | {:indent$}^\n", "", "")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::tests::settings;

    fn load(folder: &Path, plan: &str) -> Result<PlanFile> {
        fs::write(folder.join(DEFAULT_FILE_NAME), plan).unwrap();
        PlanFile::load(folder, Options::default())
    }

    #[test]
    fn a_fault_has_its_file_place_and_line() {
        let folder = tempfile::tempdir().unwrap();
        let error = load(folder.path(), "\u{feff}nodes:\r\n  a:\r\n    rnu: ls\r\n").err().unwrap();
        let shown = error.problems[0].to_string();
        assert!(shown.starts_with(&format!("{}/plan.yaml:3:5: ", folder.path().display())), "{shown}");
        assert!(shown.ends_with("     3 |     rnu: ls\n       |     ^\n"), "{shown}");

        let error = load(folder.path(), "nodes: {a: {run: ls}}\nsource: gone\n").err().unwrap();
        assert_eq!((error.kind, error.problems[0].diagnostic.line), (Kind::Plan, 2));
    }

    #[test]
    fn the_mark_follows_escapes_and_a_long_line_is_cut() {
        assert_eq!(excerpt("\té: x", 1, 5), "     1 | \\té: x\n       |      ^\n");
        let long = excerpt(&"x".repeat(100_000), 1, 50_000);
        assert!(long.len() < 300 && long.matches("...").count() == 2);
    }

    #[tokio::test]
    async fn the_state_folder_and_the_key_are_never_sealed() {
        let folder = tempfile::tempdir().unwrap();
        let scratch = tempfile::tempdir().unwrap();
        let plan = load(folder.path(), "source: .\nnodes: {a: {run: ls}}\n").unwrap();
        let seal = async |home: &Path| {
            let key = folder.path().join("key");
            let variables = [("BATON_HOME", home), ("BATON_COORDINATOR__KEY_FILE", &key)];
            let settings = settings("", &variables.map(|(name, path)| (name, path.to_str().unwrap()))).unwrap();
            let pack = tempfile::tempdir_in(scratch.path()).unwrap();
            plan.seal_source(&settings, &pack.path().join("pack")).await.map(|source| source.unwrap().tree)
        };
        let home = folder.path().join("state");
        let bare = seal(&home).await.unwrap();
        fs::create_dir(&home).unwrap();
        for private in ["state/baton.db", "key"] {
            fs::write(folder.path().join(private), "private").unwrap();
        }
        assert_eq!(seal(&home).await.unwrap(), bare);
        assert_ne!(seal(folder.path().parent().unwrap()).await.unwrap(), bare);
        assert_eq!(seal(folder.path()).await.unwrap_err().kind, Kind::Plan);
    }
}
