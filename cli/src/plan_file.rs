//! A plan on disk: reads it, locates its errors, and seals the source that it names.

use std::{
    collections::{BTreeMap, HashMap},
    fs, io,
    path::{Path, PathBuf},
};

use baton_plan::{
    Attachment, Diagnostic, MAX_FILE_BYTES, Options, ParsedPlan, PlanSource, SourceSpec, Stage, pangolin,
};
use baton_proto::{Source, text};
use baton_trees::source::Purpose;

use crate::{
    attachments::{LocalFile, SealedFiles, read_up_to},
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
    /// Its events fill some parameters later.
    Trigger,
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
        Self::load_with(path, options, &BTreeMap::new())
    }

    /// The same, with the path of each file that the plan names as `files.NAME`.
    pub fn load_with(path: &Path, options: Options, given: &BTreeMap<String, String>) -> Result<Self> {
        let path = if path.is_dir() { path.join(DEFAULT_FILE_NAME) } else { path.to_owned() };
        let bytes = read_up_to(&path, MAX_FILE_BYTES as u64).map_err(|cause| {
            let error = Error::input(format!("cannot read the plan {}: {cause}", path.display()));
            let is_missing = cause.kind() == io::ErrorKind::NotFound;
            if is_missing { error.hint("`baton init` writes a plan to start from") } else { error }
        })?;
        let mut attached = SealedFiles::default();
        for (name, file) in given {
            attached.give(name, Path::new(file)).map_err(|why| Error::input(format!("--file {name:?}: {why}")))?;
        }
        Self::read(path, &bytes, options, attached)
    }

    /// Parses a plan that is, or would be, at `path`.
    pub fn parse(path: PathBuf, bytes: &[u8], options: Options) -> Result<Self> {
        Self::read(path, bytes, options, SealedFiles::default())
    }

    fn read(path: PathBuf, bytes: &[u8], options: Options, attached: SealedFiles) -> Result<Self> {
        let name = Options::default_name(&std::path::absolute(&path).unwrap_or_else(|_| path.clone()));
        let mut options = Options { name, files: Some(attached.files.clone()), stage: Stage::Sealing, ..options };
        let parsed = baton_plan::parse(bytes, &options);
        // Bytes that are not text have been refused above, and their error gets no excerpt.
        let text = text::decode(bytes).unwrap_or_default().into_owned();
        if parsed.is_err() && pangolin::is_plan(&text) {
            let file = path.display().to_string();
            return Err(Error::new(Kind::Plan, format!("{file} is a Pangolin plan; nothing was stored"))
                .hint(format!("convert it first: baton import {} > {DEFAULT_FILE_NAME}", show::word(&file))));
        }
        let parsed = parsed.map_err(|faults| refusal(&path, &text, faults.0))?;
        let mut file = Self { path, text, parsed, attached };
        // Each reading goes one level further down, and nesting has a limit.
        while file.seal_more(&mut options)? {
            file.parsed = baton_plan::parse(bytes, &options).map_err(|faults| file.refusal(faults.0))?;
        }
        let warnings = file.unused_mcp();
        file.parsed.warnings.extend(warnings);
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

    /// Adds to `options` the files and the texts that the last reading asked for, and says whether any was new.
    fn seal_more(&mut self, options: &mut Options) -> Result<bool> {
        let before = self.attached.files.len();
        let faults = self.attached.seal(folder_of(&self.path), &self.parsed.attachments);
        if !faults.is_empty() {
            let mut faults: Vec<_> = faults.iter().map(|(used, why)| used.diagnostic(&why.to_string())).collect();
            faults.sort_by_key(|fault| (fault.file.clone(), fault.line, fault.column));
            return Err(self.refusal(faults));
        }
        let mut is_new = self.attached.files.len() > before;
        options.files = Some(self.attached.files.clone());
        let wanted = self.parsed.texts(&self.attached.files).unwrap_or_default();
        let texts = options.texts.get_or_insert_default();
        for (file, used) in self.local_files() {
            if wanted.contains(&file.blob) && !texts.contains_key(&file.blob) {
                texts.insert(
                    file.blob,
                    file.read().map_err(|why| self.refusal(vec![used.diagnostic(&why.to_string())]))?,
                );
                is_new = true;
            }
        }
        Ok(is_new)
    }

    /// Each sealed file, with how the plan uses it or its folder.
    pub fn local_files(&self) -> impl Iterator<Item = (&LocalFile, &Attachment)> {
        let used = &self.parsed.attachments;
        let find = |file: &LocalFile| used.binary_search_by(|it| it.path.cmp(&file.entry)).ok();
        self.attached.local.iter().filter_map(move |file| Some((file, &used[find(file)?])))
    }

    pub fn warn(&self, warnings: &[Diagnostic]) {
        for warning in warnings {
            let (file, warning) = locate(&self.path, warning.clone());
            output::warn(format_args!("{}:{warning}", file.display()));
        }
    }

    pub fn folder(&self) -> &Path {
        folder_of(&self.path)
    }

    /// Where the plan's own file is in `source`, if that folder holds it.
    fn path_in(&self, source: &Path) -> Option<PathBuf> {
        let [home, source] = [self.folder(), source].map(|path| fs::canonicalize(path).ok());
        Some(home?.strip_prefix(source?).ok()?.join(self.path.file_name()?))
    }

    fn purpose(&self) -> Purpose {
        if self.parsed.pushes() {
            let real = |file: &PathBuf| {
                let file = std::path::absolute(file).ok()?;
                Some(fs::canonicalize(file.parent()?).ok()?.join(file.file_name()?))
            };
            let files = self.attached.local.iter().map(|file| &file.path).chain([&self.path]);
            return Purpose::Push { plan_files: files.filter_map(real).collect() };
        }
        if self.parsed.merges() { Purpose::Merge } else { Purpose::Work }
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
        let source = origin.seal(settings, pack).await.map_err(|error| match error.kind {
            Kind::Input => self.refuse_source(at, error.message),
            _ => error,
        })?;
        // The coordinator says this of the plan's own pushes at once, and of a child's only when that starts.
        let pushes_itself = self.parsed.plan.nodes.values().any(|node| node.pushes().is_some());
        if source.commit.is_none() && self.parsed.pushes() && !pushes_itself {
            return Err(self.refuse_source(at, "a child plan pushes, so the source must be a git commit".into()));
        }
        Ok(Some(source))
    }

    fn refuse_source(&self, source: &PlanSource, message: String) -> Error {
        self.refusal(vec![source.at.diagnostic(&message, None)])
    }

    pub fn refusal(&self, faults: Vec<Diagnostic>) -> Error {
        refusal(&self.path, &self.text, faults)
    }
}

fn folder_of(plan: &Path) -> &Path {
    plan.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The file that a finding is in, and the finding without it.
fn locate(plan: &Path, mut finding: Diagnostic) -> (PathBuf, Diagnostic) {
    (finding.file.take().map_or_else(|| plan.to_owned(), |child| plan.with_file_name(child)), finding)
}

fn refusal(path: &Path, text: &str, faults: Vec<Diagnostic>) -> Error {
    let message = format!("{} has {}; nothing was stored", path.display(), show::count(faults.len() as u64, "error"));
    let mut texts = HashMap::from([(path.to_owned(), text.to_owned())]);
    let problem = |fault: Diagnostic| {
        let (file, diagnostic) = locate(path, fault);
        let text = texts.entry(file.clone()).or_insert_with(|| {
            let bytes = read_up_to(&file, MAX_FILE_BYTES as u64).unwrap_or_default();
            text::decode(&bytes).unwrap_or_default().into_owned()
        });
        let line = text.lines().nth(diagnostic.line.wrapping_sub(1));
        let excerpt = line.map(|line| excerpt(line, diagnostic.line, diagnostic.column)).unwrap_or_default();
        Located { file: file.display().to_string(), diagnostic, excerpt }
    };
    Error { problems: faults.into_iter().map(problem).collect(), ..Error::new(Kind::Plan, message) }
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
