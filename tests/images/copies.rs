//! An image that holds its own copy of the project, which a check could test in place of the tree.

use super::*;

/// Makes a project with a Python package in `src`, tests, and the files that an image is built from.
const PYTHON: &str = r#"mkdir -p src/calc tests; echo 'from .core import add' > src/calc/__init__.py
    printf 'def add(a, b):\n    total = a + b\n    return total\n' > src/calc/core.py
    printf 'import calc\nassert calc.add(1, 1) == 2\n' > tests/test_calc.py
    echo .venv > .gitignore; echo 'name = "calc"' > pyproject.toml
    echo pytest > requirements.txt; echo 'pip install pytest' > install.sh"#;
const PACKAGES: &str = "/opt/env/lib/python3.12/site-packages";

#[test]
fn a_check_that_would_test_the_images_copy_is_refused_or_has_a_caveat_and_workdir_mends_it() {
    require!(docker);
    let library = "echo 'answer() { echo 42; }' > lib.sh";
    let image = image(&format!("mkdir /project; cd /project; {library}"), &["ENV PATH=/project:/usr/bin"]);
    let user = user_with(&format!("{library}; echo '. lib.sh; test $(answer) = 42' > check.sh"));
    let breaks = json!({"image": image, "run": "echo exit 1 > lib.sh", "verify": "bash check.sh"});

    let only_check = json!({"run": "true", "verify": {"image": image, "run": "true"}});
    let run = user.run(&plan(1, json!({}), json!({"breaks": breaks, "only-check": only_check})));
    let view = run.succeeds();
    assert_eq!(with_caveat(&view, "image_copy"), ["breaks", "only-check"]);
    assert_has(&view["caveats"].to_string(), "/project");
    assert_has(&run.log("breaks"), "set `workdir: /project`");
    assert_eq!(with_caveat(&run.verify(), "image_copy").len(), 2);

    let mut mended = breaks.clone();
    mended["workdir"] = json!("/project");
    let run = user.run(&plan(2, json!({}), json!({"breaks": breaks, "mended": mended})));
    assert_eq!((run.code("breaks"), run.code("mended")), ("sandbox_unavailable".into(), "verify_failed".into()));
    assert_has(&run.why("breaks"), "set `workdir: /project`");
}

#[test]
fn an_older_or_installed_copy_is_found_and_an_ordinary_image_has_none() {
    require!(docker);
    let from_project =
        |rest: &str| image(&format!("mkdir -p /tmp/p {PACKAGES}; cd /tmp/p; {PYTHON}\n{rest}; rm -rf /tmp/p"), &[]);
    let ordinary = format!(
        "mkdir -p /app {PACKAGES}/calc {PACKAGES}/pip/_vendor /root/.cache; cp *.* /app; cp -r tests /app
         cp -r src/calc {PACKAGES}/pip/_vendor; cp -r . /root/.cache/p; ln -s /baton/workspace/src /app/src
         echo 'from .core import other' > {PACKAGES}/calc/__init__.py; echo 'other = 12' > {PACKAGES}/calc/core.py"
    );
    let node = |rest: &str| json!({"image": from_project(rest), "run": "true"});
    let mut nodes = json!({
        "older": node("sed -i 's/a + b/a - b/' src/calc/core.py; mkdir /srv; cp -r . /srv/repo"),
        "installed": node(&format!("cp -r src/calc {PACKAGES}; cp -r . /testbed")),
        "build": node(
            "mkdir -p build/lib /opt/site-packages; cp -r src/calc build/lib; cp -r . /testbed; \
             echo /testbed/build/lib > /opt/site-packages/calc.pth"
        ),
        "venv": node("mkdir -p .venv/site-packages; cp -r src/calc .venv/site-packages; cp -r . /testbed"),
        "renamed": node("cp -r src/calc /code"),
        "ordinary": node(&ordinary),
    });
    nodes["installed"]["workdir"] = json!("/testbed");
    nodes["build"]["workdir"] = json!("/testbed");
    nodes["venv"]["workdir"] = json!("/testbed");
    let run = user_with(PYTHON).run(&plan(2, json!({}), nodes));
    assert_eq!(run.fails()["nodes"]["ordinary"]["status"], "done");
    for (node, folder) in [("older", "/srv/repo"), ("installed", &format!("{PACKAGES}/calc")), ("renamed", "/code")] {
        assert_has(&run.why(node), &format!("its own copy of the project at {folder},"));
    }
    assert_has(&run.why("build"), "at /testbed/build/lib");
    assert_has(&run.why("venv"), "at /testbed/.venv/site-packages/calc,");
    assert_has(&run.why("installed"), "pip install -e");
}
