//! Projects from PyPI, with the real pip and pytest.

use baton_test_services::python_projects_image;

use super::*;

const ISODATE: &str = r#"
version: 2
source: {path: ., history: all}
params: {task: null}
agents: {coder: {kind: claude-code}}
nodes:
  deps:
    cache: {paths: [pyproject.toml, tox.ini]}
    keep: [.venv]
    run: |
      python -m venv --without-pip .venv
      python -m pip --python .venv install --no-compile pytest setuptools setuptools-scm
  change:
    agent: coder
    role: implement
    prompt: "{{ params.task }}"
    restore: [deps]
    setup: .venv/bin/python -m setuptools_scm --force-write-version-files
    writes: [src]
    verify:
      run: |
        python -m pip --python .venv install --no-build-isolation --editable .
        .venv/bin/python -c 'import isodate.version as it; print(it.version)' > "$BATON_OUTPUTS/version"
        .venv/bin/pytest -q --junitxml="$BATON_OUTPUTS/junit.xml"
      report: outputs/junit.xml
      must_fix: ["*::test_parse[15:27:46-05:30-*", "*::test_parse[15:27:46-0545-*", "*::test_parse[1985-W15-5T10:15-0430-*"]
"#;

#[test]
fn a_project_that_takes_its_version_from_a_tag_is_mended_pushed_and_audited() {
    require!(docker, agents, projects);
    let bug = Bug {
        file: "src/isodate/isotzinfo.py",
        right: "tzsign * tzhour, tzsign * tzmin",
        wrong: "tzsign * tzhour, tzmin",
        test: "PYTHONPATH=src .venv/bin/pytest -q",
        passed: "280 passed",
    };
    // Only the tag is left to tell the version. One file has its cases in a set, which gives them new ids in each run.
    let unpacked = "rm -r PKG-INFO setup.cfg src/isodate.egg-info src/isodate/version.py
                    sed -i 's/^TEST_CASES = {/TEST_CASES = [/; s/^}$/]/' tests/test_date.py";
    let project = Project::new("isodate-0.7.2.tar.gz", unpacked, python_projects_image(), bug);
    let installed = project.install_and_plant_bug(ISODATE);
    let run = project.mend(ISODATE, &installed, 3, 280);

    let head = project.user.sh("git rev-parse --short=7 HEAD");
    assert_has(&run.get("change-baseline", "check/outputs/version"), &format!("0.7.3.dev1+g{}", head.trim()));
    assert_has(&run.get("change", "check/outputs/version"), "0.7.3.dev2+g");
}

/// Nothing here puts `src` on Python's path: the tests find the package only as the image installed it.
const BLINKER: &str = r#"
version: 2
source: .
params: {task: null}
agents: {coder: {kind: claude-code}}
defaults:
  workdir: /testbed
  env: {PYTHONPATH: .deps, PYTEST_ADDOPTS: -o asyncio_default_fixture_loop_scope=function}
nodes:
  deps:
    cache: {paths: [requirements/tests.in]}
    keep: [.deps]
    run: python -m pip install --no-compile --target .deps -r requirements/tests.in
  change:
    agent: coder
    role: implement
    prompt: "{{ params.task }}"
    restore: [deps]
    writes: [src]
    verify:
      run: python -m pytest -q --junitxml="$BATON_OUTPUTS/junit.xml"
      report: outputs/junit.xml
      must_fix: ["tests/test_signals.py::test_has_receivers"]
"#;

#[test]
fn a_project_that_is_installed_at_testbed_needs_workdir_and_is_then_mended_pushed_and_audited() {
    require!(docker, agents, projects);
    let bug = Bug {
        file: "src/blinker/base.py",
        right: "if self._by_sender[ANY_ID]:",
        wrong: "if not self._by_sender[ANY_ID]:",
        test: "python -m pytest -q",
        passed: "25 passed",
    };
    let unpacked = "rm PKG-INFO; echo __pycache__/ > .gitignore";
    let project = Project::new("blinker-1.9.0.tar.gz", unpacked, python_projects_image(), bug);
    let installed = project.install_and_plant_bug(BLINKER);

    // This would pass in spite of the bug, on the image's copy.
    let probe =
        "python -c 'import blinker; s = blinker.Signal(); s.connect(print, weak=False); assert s.has_receivers_for(1)'";
    let plan = json!({"version": 2, "source": ".", "params": {"task": null}, "nodes": {"test": {"run": probe}}});
    let refused = project.run(&plan.to_string());
    refused.fails();
    assert_eq!(refused.code("test"), "sandbox_unavailable");
    assert_has(&refused.why("test"), "set `workdir: /testbed`");

    project.mend(BLINKER, &installed, 1, 25);
}
