//! Checks the keys that shape a node's sandboxes: `workdir`, `services`, `cache` and `links`.

use std::collections::BTreeMap;

use baton_proto::{
    NodeId, RelPath,
    plan::{Cache, Command, Node, Program, Service, Template, Work},
    text::quoted,
};

use crate::{
    decode::{Map, Positioned},
    diagnostic::{DiagnosticSink, Position},
    inputs::{refuse_globs, refuse_overlaps},
    limits::{MAX_ARGUMENT_BYTES, MAX_SERVICES},
    params::Params,
    sandbox_file::{CacheFile, ServiceFile},
    scalar::Word,
    settings::command,
};

/// The folders at a container's top that the kernel fills.
const KERNEL_FOLDERS: [&str; 3] = ["dev", "proc", "sys"];

pub(crate) fn workdir(template: &Template, at: Position, params: &Params, report: &mut DiagnosticSink) -> String {
    let Some(filled) = params.fill_now("workdir", template, at, report) else { return template.0.clone() };
    let path = filled.strip_suffix('/').unwrap_or(&filled);
    let below_top = path.strip_prefix('/').and_then(|path| path.parse::<RelPath>().ok());
    let top = below_top.as_ref().and_then(|path| path.as_str().split('/').next());
    if top.is_none_or(|top| KERNEL_FOLDERS.contains(&top)) {
        let hint = "use the absolute path of the project's folder in the image, such as /testbed";
        report.hinted(at, format!("{} cannot be the `workdir`", quoted(&filled)), hint);
    }
    path.to_owned()
}

pub(crate) fn services(
    files: &Map<Word, ServiceFile, MAX_SERVICES>,
    params: &Params,
    report: &mut DiagnosticSink,
) -> BTreeMap<String, Service> {
    let service = |(name, file): &(Word, Positioned<ServiceFile>)| {
        let variables = file.env.iter().flat_map(|env| &env.0);
        for (_, value) in variables.clone() {
            params.check_with_texts(value, value.at, MAX_ARGUMENT_BYTES, report);
        }
        let service = Service {
            image: params.image(&file.image, file.image.at, report),
            env: variables.map(|(name, value)| (name.0.clone(), value.value.clone())).collect(),
            run: file.run.as_ref().map(|run| command(run, run.at, report)),
            ready: file.ready.as_ref().map(|ready| command(ready, ready.at, report)),
        };
        (name.0.clone(), service)
    };
    files.0.iter().map(service).collect()
}

pub(crate) fn cache(name: &NodeId, node: &Node, file: &Positioned<CacheFile>, report: &mut DiagnosticSink) -> Cache {
    let paths = file.paths.0.iter().map(|path| (&path.0, path.at));
    refuse_overlaps("paths", paths.clone(), report);
    refuse_globs("paths", paths.clone(), report);
    if node.image.is_none() {
        let message = format!("`{name}` has no image, so nothing says when its result is stale");
        report.hinted(file.at, message, "give it an `image`, or remove `cache`");
    }
    if !node.secrets.is_empty() {
        let message = format!("`{name}` has secrets, so its result cannot be cached");
        report.hinted(file.at, message, "give it `secrets: null`, or remove `cache`");
    }
    if node.baseline().is_some() {
        let message = format!("`{name}` has `cache`, so its check cannot be held against the whole start tree");
        report.hinted(
            file.at,
            message,
            "move the check with `report` or `must_fix` to a node of its own, or remove `cache`",
        );
    }
    Cache { paths: paths.map(|(path, _)| path.clone()).collect(), for_ms: file.r#for.as_ref().map(|millis| millis.0) }
}

/// Warns of a node that has no links, and a command that seems to use one.
pub(crate) fn warn_of_missing_links(name: &NodeId, at: Position, node: &Node, report: &mut DiagnosticSink) {
    let agents = node.agent().into_iter().flat_map(|work| work.review.iter().map(|it| &it.agent).chain([&work.agent]));
    let of_agents = agents.filter_map(|it| if let Program::Command { run } = &it.program { Some(run) } else { None });
    let own = if let Work::Run(command) = &node.work { Some(command) } else { None };
    let commands = node.setup.iter().chain(own).chain(node.verify.iter().flat_map(|it| &it.run)).chain(of_agents);
    let texts = commands.flat_map(|command| match command {
        Command::Script(script) => std::slice::from_ref(script),
        Command::Argv(words) => words,
    });
    let prompts = node.agent().into_iter().map(|work| &work.prompt.0);
    for (folder, variable) in [("inputs/", "BATON_INPUTS"), ("outputs/", "BATON_OUTPUTS")] {
        if texts.clone().chain(prompts.clone()).any(|text| names_folder(text, folder)) {
            let message = format!("`{name}` names `{folder}`, and its workspace has no such link");
            report.warn(at, message, format!("use \"${variable}\", or set `links: true`"));
        }
    }
}

/// Whether a relative path in the text starts with `folder`.
fn names_folder(text: &str, folder: &str) -> bool {
    let words = text.split(|c: char| !c.is_alphanumeric() && !"_-./$".contains(c));
    words.map(|word| word.strip_prefix("./").unwrap_or(word)).any(|word| word.starts_with(folder))
}
