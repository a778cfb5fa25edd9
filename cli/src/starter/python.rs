//! A Python project: a virtual environment by uv, Poetry or pip, and pytest.

use std::collections::BTreeSet;

use baton_proto::text::word;

use super::{
    Project,
    recipe::{Recipe, WORKSPACE},
};

const NOT_CODE: [&str; 9] = ["benchmarks", "build", "doc", "docs", "examples", "scripts", "test", "testing", "tests"];
/// The settings with which build tools name the folder that holds the packages.
const ROOT_KEYS: [&str; 6] = ["where", "package_dir", "package-dir", "from =", "sources", "python-source"];
const WITH_UV: &str = "\
python3 -m venv /tmp/tools && /tmp/tools/bin/pip install uv
/tmp/tools/bin/uv sync --frozen --no-install-workspace --all-extras --no-python-downloads --link-mode copy
/tmp/tools/bin/uv pip install --link-mode copy pytest
";
const WITH_POETRY: &str = "\
python3 -m venv /tmp/tools && /tmp/tools/bin/pip install poetry
python3 -m venv .venv && . .venv/bin/activate
/tmp/tools/bin/poetry install --no-root --all-extras
pip install pytest
";
/// `pip install .` would need the project's code, which a cached node does not see.
const LIST_DEPENDENCIES: &str = r#"python3 - > /tmp/requirements.txt <<'END'
import re, tomllib
file = tomllib.load(open("pyproject.toml", "rb"))
project = file.get("project", {})
extras = project.get("optional-dependencies", {})
plain = lambda name: re.sub(r"[-_.]+", "-", name.strip().lower())
groups = [*extras.items(), *file.get("dependency-groups", {}).items()]
wanted = [it for name, group in groups if "test" in name or "dev" in name for it in group if isinstance(it, str)]
wanted += project.get("dependencies", [])
for it in wanted:
    name, named = re.match(r"\s*([\w.-]*)\s*(?:\[(.*?)\])?", it).groups("")
    # The project's own name stands for its extras. pip would fetch a release of it.
    if plain(name) == plain(project.get("name", "?")):
        more = [extras[key] for key in extras if plain(key) in map(plain, named.split(","))]
        wanted += [it for group in more for it in group if it not in wanted]
    else:
        print(it)
END
"#;

pub fn recipe(project: &Project) -> Recipe {
    let mut fill_in = Vec::new();
    let (paths, install) = if project.has("uv.lock") {
        (project.some_of(&["pyproject.toml", "uv.lock", "uv.toml"]), WITH_UV.to_owned())
    } else if project.text("pyproject.toml").contains("[tool.poetry") {
        (project.some_of(&["pyproject.toml", "poetry.lock"]), WITH_POETRY.to_owned())
    } else {
        with_pip(project, &mut fill_in)
    };
    let roots: Vec<_> = import_roots(project).iter().map(|root| format!("{WORKSPACE}{root}")).collect();
    let manifest = project.text("pyproject.toml");
    if ["setuptools_scm", "setuptools-scm", "hatch-vcs"].iter().any(|tool| manifest.contains(tool)) {
        fill_in.push(
            "The project takes its version from git. If its code imports a file that the build writes, give `source` \
             `history: all`, and write that file in `setup` and at the start of the check."
                .into(),
        );
    }
    Recipe {
        toolchain: "python:3.12-bookworm",
        paths,
        keep: vec![".venv".into()],
        hosts: &["pypi.org", "files.pythonhosted.org"],
        install,
        env: vec![
            // It comes before the environment, where a dependency may have brought in a release of this very project.
            ("PYTHONPATH", roots.join(":")),
            ("PYTHONDONTWRITEBYTECODE", "1".into()),
        ],
        check: r#".venv/bin/pytest --junitxml="$BATON_OUTPUTS/junit.xml""#.into(),
        report: "outputs/junit.xml",
        fill_in,
    }
}

/// The folders that hold the project's packages, each with a leading `/`. The project's own folder is empty.
fn import_roots(project: &Project) -> BTreeSet<String> {
    let is_package = |folder: &str| project.has(&format!("{folder}/__init__.py"));
    let is_aside = |folder: &str| folder.split('/').any(|name| name.starts_with('.') || NOT_CODE.contains(&name));
    // Any other folder around a package is a namespace, whose parts must not be loaded by their own names.
    let manifests = ["pyproject.toml", "setup.py", "setup.cfg"].map(|file| project.text(file)).join("\n");
    let settings: Vec<_> = manifests.lines().filter(|line| ROOT_KEYS.iter().any(|key| line.contains(key))).collect();
    let is_named = |root: &str| settings.iter().flat_map(|line| line.split(['"', '\'', ' ', '='])).any(|it| it == root);
    let is_root = |root: &str| ["lib", "python"].contains(&root) || is_named(root);
    let mut roots = BTreeSet::new();
    for file in project.named("__init__.py") {
        let Some((package, _)) = file.rsplit_once('/').filter(|(package, _)| !is_aside(package)) else { continue };
        match package.split('/').collect::<Vec<_>>()[..] {
            [_] => drop(roots.insert(String::new())),
            [root, _] if !is_package(root) && is_root(root) => drop(roots.insert(format!("/{root}"))),
            _ => {}
        }
    }
    if !project.matching(|path| path.starts_with("src/") && path.ends_with(".py")).is_empty() {
        roots.insert("/src".into());
    }
    if !roots.contains("/src") {
        roots.insert(String::new());
    }
    roots
}

fn with_pip(project: &Project, fill_in: &mut Vec<String>) -> (Vec<String>, String) {
    let lists = project.matching(|path| {
        let is_near =
            !path.contains('/') || path.starts_with("requirements/") || path.starts_with("tests/requirements");
        is_near && path.ends_with(".txt") && (path.contains("requirements") || path.contains("constraints"))
    });
    let is_wanted = |path: &&String| *path == "requirements.txt" || path.contains("test") || path.contains("dev");
    let mut install = "python3 -m venv .venv\n".to_owned();
    let mut arguments = String::new();
    if project.has("pyproject.toml") {
        install += LIST_DEPENDENCIES;
        arguments += " -r /tmp/requirements.txt";
    }
    for list in lists.iter().filter(is_wanted) {
        arguments += &format!(" -r {}", word(list));
        if project.text(list).lines().any(|line| line.trim_start_matches("-e").trim_start().starts_with('.')) {
            fill_in.push(format!("{} names a local folder, which `deps` cannot see; leave that line out.", word(list)));
        }
    }
    install += &format!(".venv/bin/pip install pytest{arguments}\n");
    let is_dynamic = |line: &str| line.starts_with("dynamic") && line.contains("dependencies");
    let has_more = |file: &&str| {
        let text = project.text(file);
        text.contains("install_requires") || text.contains("extras_require") || text.lines().any(is_dynamic)
    };
    let manifests = ["pyproject.toml", "setup.py", "setup.cfg"];
    let unread = manifests.into_iter().filter(has_more);
    fill_in.extend(
        unread.map(|file| format!("See that `pip install` in `deps` has the dependencies that {file} computes.")),
    );
    ([project.some_of(&manifests), lists].concat(), install)
}
