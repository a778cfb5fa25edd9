"""A one-line edit with its check in containers, on a large project against an empty one, with default settings."""

import io
import json
import os
import random
import shutil
import subprocess
import tarfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

from rig import Rig, stop, wait_until

from comparison.fleet import Fleet
from comparison.row import Row, at_most
from comparison.workspace import await_removals, make_repository

FILES = 15_000
REPEATS = 3
EDITS = [f"edit-{n}" for n in range(9)]


@dataclass
class Timed:
    first: float
    """A new worker's first node, from its claim to its accepted seal."""
    later: list[float]
    """Each further node, from the end of the one before."""


def make_dependencies(tar: Path, files: int) -> None:
    """Files of 1.2 KB on average, 25 in a folder, as a package manager leaves them."""
    dice = random.Random(2)
    with tarfile.open(tar, "w") as archive:
        for n in range(files):
            text = dice.randbytes(dice.randint(100, 1100)).hex().encode()
            member = tarfile.TarInfo(f"deps/{n // 1000}/{n // 25 % 40}/{n % 25}.js")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text))


class Project:
    """A repository of `files` files, and as many that are restored. With none, there is no source."""

    def __init__(self, fleet: Fleet, image: str, files: int) -> None:
        self.fleet, self.image = fleet, image
        self.folder = fleet.rig.folder / f"project-{files}"
        self.folder.mkdir()
        self.source, self.tar = self.folder / "source", self.folder / "deps.tar"
        plan: dict[str, Any] = {"version": 2}
        nodes: dict[str, Any] = {"deps": {"run": "true", "pool": "installer"}}
        edited, restored, keys = "7.txt", "7.txt", {}
        if files:
            make_repository(self.source, fleet.rig.machine("git"), files)
            make_dependencies(self.tar, files)
            plan["source"] = {"git": str(self.source)}
            nodes["deps"] |= {"run": f"tar -xf '{self.tar}'", "keep": ["deps"]}
            edited, restored, keys = "7/7/7.txt", "deps/7/7/7.js", {"restore": ["deps"]}
        for before, name in pairwise(["deps", *EDITS]):
            nodes[name] = keys | {
                "image": image,
                "depends_on": [before],
                "run": f"echo {name} >> {edited}",
                "verify": f"grep -qx {name} {edited}; test -s {restored}",
            }
        (self.folder / "plan.json").write_text(json.dumps(plan | {"nodes": nodes}))

    def with_baton(self) -> Timed:
        """Another worker makes the restored files, and has gone before the timed one starts."""
        fleet = self.fleet
        installer = fleet.worker(1, BATON_WORKER__POOLS="installer")
        plan = str(self.folder / "plan.json")
        run = json.loads(fleet.command("run", plan, "--detach", "--json"))["id"]

        def is_installed() -> bool:
            return fleet.get(f"runs/{run}")["nodes"]["deps"].get("ended_at") is not None

        wait_until("the restored files", is_installed)
        stop(installer)
        os.sync()
        worker = fleet.worker(2)
        fleet.await_success([run], 1 + len(EDITS))
        stop(worker)
        await_removals(fleet.rig, self.image)
        fleet.verify([run], 1 + len(EDITS))
        nodes = [fleet.get(f"runs/{run}")["nodes"][name] for name in EDITS]
        ends = [node["ended_at"] / 1000 for node in nodes]
        first = ends[0] - nodes[0]["started_at"] / 1000
        return Timed(first, [after - before for before, after in pairwise(ends)])

    def with_git_and_tar(self) -> float:
        clone, env = self.folder / "clone", self.fleet.rig.machine("git")
        script = 'git clone -q "$0" "$1"; tar -xf "$2" -C "$1"'
        os.sync()
        began = time.perf_counter()
        subprocess.check_call(
            ["sh", "-ec", script, self.source, clone, self.tar], env=env
        )
        seconds = time.perf_counter() - began
        shutil.rmtree(clone)
        return seconds


def later(runs: list[Timed]) -> float:
    return median(seconds for run in runs for seconds in run.later)


def against_empty(files: int, ours: float, empty: float, target: int) -> Row:
    return Row(
        f"An edit and its check, among {files:,} files and as many restored ones",
        f"{ours:.2f} s; an empty project {empty:.2f} s: {at_most(ours / empty)} times as long",
        f"{target} times",
        ours <= target * empty,
    )


def measure(rig: Rig) -> Iterator[Row]:
    image, fleet = rig.image(), Fleet(rig)
    empty, large = Project(fleet, image, 0), Project(fleet, image, FILES)
    empties, larges, clones = [], [], []
    for _ in range(REPEATS):
        empties.append(empty.with_baton())
        clones.append(large.with_git_and_tar())
        larges.append(large.with_baton())
    yield against_empty(FILES, later(larges), later(empties), 3)

    ours, theirs = median(run.first for run in larges), median(clones)
    yield Row(
        "The same as a worker's first node",
        f"{ours:.2f} s; `git clone` and `tar -x` {theirs:.2f} s: {at_most(ours / theirs)} times as long; "
        f"on the empty project {median(run.first for run in empties):.2f} s",
        "1.5 times",
        ours <= 1.5 * theirs,
    )
    tenfold = Project(fleet, image, 10 * FILES).with_baton()
    yield against_empty(10 * FILES, later([tenfold]), later(empties), 5)
