//! A Python project: a virtual environment by uv, Poetry or pip, and pytest.

use baton_proto::text::word;

use super::{
    Project,
    recipe::{Recipe, WORKSPACE},
};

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
import tomllib
file = tomllib.load(open("pyproject.toml", "rb"))
project = file.get("project", {})
groups = [*project.get("optional-dependencies", {}).items(), *file.get("dependency-groups", {}).items()]
extra = [it for name, group in groups if "test" in name or "dev" in name for it in group if isinstance(it, str)]
print(*project.get("dependencies", []), *extra, sep="\n")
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
    let has_src = !project.matching(|path| path.starts_with("src/") && path.ends_with(".py")).is_empty();
    Recipe {
        toolchain: "python:3.12-bookworm",
        paths,
        keep: vec![".venv".into()],
        hosts: &["pypi.org", "files.pythonhosted.org"],
        install,
        env: vec![
            // It comes before the environment, where a dependency may have brought in a release of this very project.
            ("PYTHONPATH", format!("{WORKSPACE}{}", if has_src { "/src" } else { "" })),
            ("PYTHONDONTWRITEBYTECODE", "1".into()),
        ],
        check: r#".venv/bin/pytest --junitxml="$BATON_OUTPUTS/junit.xml""#.into(),
        report: "outputs/junit.xml",
        fill_in,
    }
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
