"""Small tasks with hidden tests, against Harbor on the same tasks, Docker engine, image and width."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rig import Rig, program

from comparison.dataset import (
    Task,
    Verdict,
    make_tasks,
    require_verdicts,
    write_project,
)
from comparison.harbor import WORKDIR, time_harbor
from comparison.peers import install
from comparison.row import Row, at_least

TASKS = 50
TARGET = 10
# Baton's default number of slots. Both tools are bound by the CPU here, so more would only queue.
WIDTH = len(os.sched_getaffinity(0))

AGENT = """\
sh "$BATON_INPUTS/solution.sh"
echo '{"version": 1, "summary": "I wrote the script."}' >"$BATON_HANDOFF"
"""


def root_plan() -> dict[str, Any]:
    """A child for each task, as that is how a record's tests are kept from a `command` agent."""
    each = {
        "for_each": {"from": {"file": "tasks.jsonl"}, "key": "name"},
        "max_parallel": WIDTH,
        "max_failures": TASKS,
        "plan": "task.json",
        "params": {"problem": "{{ item.problem }}"},
        "files": {it: f"item.{it}" for it in ["solution", "tests", "test_ids"]},
    }
    return {"version": 2, "source": "project", "nodes": {"tasks": each}}


def task_plan(image: str) -> dict[str, Any]:
    solve = {
        "agent": "oracle",
        "role": "implement",
        "needs": {"solution.sh": "files.solution"},
        "prompt": "{{ params.problem }}",
        "fix": 0,
        "verify": {
            "hidden": True,
            "needs": {"tests.sh": "files.tests"},
            "run": 'sh "$BATON_INPUTS/tests.sh" "$BATON_OUTPUTS/junit.xml"',
            "report": "outputs/junit.xml",
            "must_fix": "files.test_ids",
        },
    }
    return {
        "version": 2,
        "params": {"problem": None},
        "defaults": {"image": image, "workdir": WORKDIR},
        "result": "solve",
        "agents": {"oracle": {"kind": "command", "run": AGENT}},
        "nodes": {"solve": solve},
    }


def verdict(result: Any) -> Verdict:
    tests = result["tests"]
    if tests is None:
        sys.exit(f"Baton did not grade {result['key']}: {result['error']}")
    return Verdict(result["status"] == "done", tests["passed"], tests["failed"])


def time_baton(
    rig: Rig, name: str, tasks: list[Task], image: str, project: Path
) -> float:
    """The whole of `baton run`, on new local state."""
    env = rig.machine(name)
    home = Path(env["HOME"])
    shutil.copytree(project, home / "project")
    (home / "plan.json").write_text(json.dumps(root_plan()))
    (home / "task.json").write_text(json.dumps(task_plan(image)))
    records = [json.dumps(asdict(task)) + "\n" for task in tasks]
    (home / "tasks.jsonl").write_text("".join(records))

    def baton(*arguments: str) -> bytes:
        argv = [rig.baton, *arguments]
        ended = subprocess.run(
            argv, env=env, cwd=home, input=b"", capture_output=True, check=False
        )
        if ended.returncode:
            sys.exit(f"{argv} failed:\n{(ended.stdout + ended.stderr).decode()}")
        return ended.stdout

    began = time.perf_counter()
    baton("run", "plan.json")
    seconds = time.perf_counter() - began
    results = map(json.loads, baton("get", "last", "tasks", "results").splitlines())
    require_verdicts("Baton", tasks, {it["key"]: verdict(it) for it in results})
    return seconds


def make_image(rig: Rig, tasks: list[Task]) -> tuple[str, Path]:
    """Gives the image, and the project. Harbor finds the project in the image, while Baton stages it as a source."""
    root = rig.folder / "layer"
    project = root / WORKDIR.lstrip("/")
    write_project(project, tasks)
    # Harbor needs bash, and a user named root.
    (root / "etc").mkdir()
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    (root / "bin").mkdir()
    shutil.copy(program("bash-static"), root / "bin/bash")
    return rig.image(root), project


def measure(rig: Rig) -> Iterator[Row]:
    install("harbor")
    tasks = make_tasks(TASKS)
    image, project = make_image(rig, tasks)
    # So that neither is timed while its program is first read from the disk.
    time_baton(rig, "baton-warm-up", tasks[:2], image, project)
    time_harbor(rig, "harbor-warm-up", tasks[:2], image, WIDTH)

    ours = time_baton(rig, "baton", tasks, image, project)
    theirs = time_harbor(rig, "harbor", tasks, image, WIDTH)
    ratio = theirs.work / ours
    yield Row(
        f"{TASKS} small tasks with hidden tests, {WIDTH} at a time",
        f"{ours:.1f} s; Harbor {theirs.work:.1f} s, without {theirs.teardown:.1f} s "
        f"of teardown: {at_least(ratio)} times as fast",
        f"{TARGET} times",
        ratio >= TARGET,
    )
