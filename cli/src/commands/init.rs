//! `baton init`: writes a plan to start from.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use baton_proto::text;
use clap::Args;
use serde_json::json;

use super::Context;
use crate::{
    error::{Error, Exit, Kind, Result},
    output,
    plan_file::DEFAULT_FILE_NAME,
    starter::{Language, Project, Starter},
};

const STARTER: &str = include_str!("starter.yaml");

#[derive(Args)]
pub struct Init {
    /// The .yaml file to write, or the folder to write plan.yaml in
    #[arg(default_value = DEFAULT_FILE_NAME)]
    path: PathBuf,
    /// The project's language, if its folder has the files of several
    #[arg(long, value_name = "LANGUAGE")]
    language: Option<Language>,
    /// Write a plan that needs only git and a shell, even in a project
    #[arg(long, conflicts_with = "language")]
    plain: bool,
}

pub(super) fn init(cx: &Context, args: &Init) -> Result<Exit> {
    let is_file = args.path.extension().is_some_and(|extension| extension == "yaml" || extension == "yml");
    let path = if is_file { args.path.clone() } else { args.path.join(DEFAULT_FILE_NAME) };
    let shown = path.display().to_string();
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut languages = if args.plain { Vec::new() } else { Language::all_in(folder) };
    if let Some(wanted) = args.language {
        if !languages.contains(&wanted) {
            let marks = wanted.marks().join(" or ");
            return Err(Error::input(format!("{} has no {marks}", folder.display()))
                .hint("write the plan in the project's own folder"));
        }
        languages = vec![wanted];
    }
    let starter = languages.first().map(|language| Starter::new(*language, &Project::read(folder)));
    let plan = starter.as_ref().map_or(STARTER, |starter| &starter.plan);
    fs::create_dir_all(folder).map_err(Error::io(format_args!("make the folder {}", folder.display())))?;
    match fs::File::create_new(&path).and_then(|mut file| file.write_all(plan.as_bytes())) {
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {
            return Err(Error::new(Kind::Conflict, format!("{shown} exists, and was left as it is"))
                .hint("name another file: baton init other.yaml"));
        }
        written => written.map_err(Error::io(format_args!("write {shown}")))?,
    }
    let word = shlex::try_quote(&shown).unwrap_or_default();
    let (file, run) = (text::line(&shown), format!("baton run {}", text::line(&word)));
    let Some((Starter { fill_in, .. }, (language, others))) = starter.zip(languages.split_first()) else {
        cx.out.result(&json!({"path": shown}), || format!("Wrote {file}. Next: {run}\n"))?;
        return Ok(Exit::Success);
    };
    let render = || {
        let steps: String = fill_in.iter().map(|step| format!("  - {}\n", text::line(step))).collect();
        let name = language.name();
        format!("Wrote {file} for a {name} project. Fill in:\n{steps}Then: {run} --param task='What to change'\n")
    };
    cx.out.result(&json!({"path": shown, "language": language, "fill_in": fill_in}), render)?;
    for other in others.iter().map(|other| other.name()) {
        output::note(format_args!(
            "the plan leaves out the {other} part; --language {} writes one for that",
            other.to_lowercase()
        ));
    }
    Ok(Exit::Success)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{output::Output, plan_file::PlanFile};

    #[test]
    fn the_starter_plan_is_valid_and_nothing_is_overwritten() {
        let folder = tempfile::tempdir().unwrap();
        let cx = Context::new(Output { json: true }, None);
        let args = Init { path: folder.path().join("new"), language: None, plain: false };
        init(&cx, &args).unwrap();
        let plan = PlanFile::load(&args.path, Default::default()).unwrap();
        assert!(plan.parsed.warnings.is_empty() && plan.parsed.plan.nodes.values().all(|node| node.image.is_none()));

        fs::write(&plan.path, "mine").unwrap();
        assert_eq!(init(&cx, &args).unwrap_err().kind, Kind::Conflict);
        assert_eq!(fs::read_to_string(&plan.path).unwrap(), "mine");
    }

    #[test]
    fn each_kind_of_project_gets_a_valid_plan_that_caches_its_manifests() {
        const WORKSPACES: &str = "\u{feff}{\"workspaces\": [\"*\"], \"devDependencies\": {\"jest\": \"1\"}}\r\n";
        // Each has the project's files, of which those before the `|` are cached, their content, and words of the plan.
        for (files, content, words) in [
            ("pyproject.toml,requirements-dev.txt|src/a.py,package.json", "", "-r requirements-dev.txt"),
            ("pyproject.toml,uv.lock|a.py", "", "uv sync"),
            ("pyproject.toml,poetry.lock|a.py", "[tool.poetry]", "poetry install"),
            ("setup.py|a.py", "install_requires=x", "that setup.py computes"),
            ("package.json,package-lock.json|a/package.json", "{}", "npm ci"),
            ("a: b/package.json,package.json,yarn.lock|node_modules/x/package.json", WORKSPACES, "jest-junit"),
            ("package.json,pnpm-lock.yaml|a.js", r#"{"scripts": {"test": "tap"}}"#, "the `test` script"),
            ("Cargo.toml,a/Cargo.toml,Cargo.lock|target/x/Cargo.toml", "", "cargo nextest"),
            ("go.mod,go.sum|a.go", "", "gotestsum"),
        ] {
            let folder = tempfile::tempdir().unwrap();
            for path in files.split([',', '|']).map(|file| folder.path().join(file)) {
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, content).unwrap();
            }
            let args = Init { path: folder.path().into(), language: None, plain: false };
            init(&Context::new(Output { json: true }, None), &args).unwrap();
            let options = baton_plan::Options { allow_missing_params: true, ..Default::default() };
            let PlanFile { text, parsed, .. } = PlanFile::load(&args.path, options).unwrap();
            assert!(text.contains(words) && parsed.warnings.is_empty(), "{text}{:?}", parsed.warnings);
            let mut cached: Vec<_> = parsed
                .plan
                .nodes
                .values()
                .flat_map(|node| &node.cache)
                .flat_map(|it| &it.paths)
                .map(|it| it.as_str())
                .collect();
            let mut expected: Vec<_> = files.split('|').next().unwrap().split(',').collect();
            cached.sort();
            expected.sort();
            assert_eq!((parsed.plan.version, cached), (2, expected));
        }
    }
}
