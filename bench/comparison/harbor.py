"""Writes tasks in Harbor's format, and times its oracle agent on them."""

import json
import subprocess
import sys
import time
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from rig import Env, Rig, cache

from comparison.dataset import Task, Verdict, require_verdicts

WORKDIR = "/app"
# By default each trial makes a network, and waits 10 s for a container that ignores the signal to stop.
OVERLAY = {"network_mode": "none", "stop_grace_period": "0s", "pull_policy": "never"}
OFFLINE = {
    "HARBOR_TELEMETRY": "0",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "HF_HUB_OFFLINE": "1",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "DOCKER_CLI_HINTS": "false",
}
GRADE = """\
#!/bin/sh
if sh /tests/tests.sh /logs/verifier/junit.xml; then echo 1; else echo 0; fi >/logs/verifier/reward.txt
"""


@dataclass(frozen=True)
class Timing:
    work: float
    """The seconds of the whole command, less `teardown`."""
    teardown: float
    """The seconds that its trials spent after their verdicts, divided by the width, as that many overlap."""


def write_task(folder: Path, task: Task, image: str) -> None:
    files = {
        "task.toml": f'[environment]\ndocker_image = "{image}"\nworkdir = "{WORKDIR}"\n',
        "instruction.md": task.problem,
        "solution/solve.sh": f"#!/bin/sh\n{task.solution}",
        "tests/test.sh": GRADE,
        "tests/tests.sh": task.tests,
    }
    # It stays empty, as the image holds the project.
    (folder / "environment").mkdir(parents=True)
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


def machine(rig: Rig, name: str) -> Env:
    env = rig.machine(name, **OFFLINE)
    plugins = Path(env["HOME"], ".docker/cli-plugins")
    plugins.mkdir(parents=True)
    (plugins / "docker-compose").symlink_to(cache() / "harbor/bin/docker-compose")
    return env


def verdict(trial: Path, result: Any) -> Verdict:
    if result["exception_info"]:
        sys.exit(f"Harbor's trial {trial.name} broke: {result['exception_info']}")
    report = ElementTree.parse(trial / "verifier/junit.xml")
    failed = len(report.findall("testcase/failure"))
    resolved = result["verifier_result"]["rewards"]["reward"] == 1
    return Verdict(resolved, len(report.findall("testcase")) - failed, failed)


def teardown(result: Any) -> float:
    graded = datetime.fromisoformat(result["verifier"]["finished_at"])
    return (datetime.fromisoformat(result["finished_at"]) - graded).total_seconds()


def time_harbor(
    rig: Rig, name: str, tasks: list[Task], image: str, width: int
) -> Timing:
    env = machine(rig, name)
    home = Path(env["HOME"])
    for task in tasks:
        write_task(home / "tasks" / task.name, task, image)
    (home / "overlay.yaml").write_text(json.dumps({"services": {"main": OVERLAY}}))
    argv = [str(cache() / "harbor/bin/harbor"), "run", "--quiet", "--yes"]
    argv += ["--path", "tasks", "--agent", "oracle", "--n-concurrent", str(width)]
    argv += ["--extra-docker-compose", str(home / "overlay.yaml"), "--job-name", "job"]

    began = time.perf_counter()
    ended = subprocess.run(
        argv, env=env, cwd=home, input="", capture_output=True, text=True, check=False
    )
    seconds = time.perf_counter() - began
    if ended.returncode:
        sys.exit(f"Harbor failed:\n{ended.stdout}{ended.stderr}")

    results = {
        file.parent: json.loads(file.read_text())
        for file in home.glob("jobs/job/*/result.json")
    }
    verdicts = {it["task_name"]: verdict(trial, it) for trial, it in results.items()}
    require_verdicts("Harbor", tasks, verdicts)
    after = sum(map(teardown, results.values())) / width
    return Timing(work=seconds - after, teardown=after)
