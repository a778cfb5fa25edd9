"""A one-line edit in a large repository, as a node and with git alone."""

import json
import random
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from rig import Env, Rig, stop

from comparison.fleet import Fleet
from comparison.row import Row, at_most

REPEATS = 3
FILES = 50_000
EDIT = "echo 'one more line' >> 7/7/7.txt"


def make_repository(folder: Path, env: Env, files: int) -> None:
    """Files of 5 to 60 lines, 1.2 KB on average, 25 in a folder. The objects are packed, as after a clone."""
    dice = random.Random(1)
    words = [dice.randbytes(dice.randint(1, 5)).hex() for _ in range(2000)]
    lines = [" ".join(dice.choices(words, k=5)) + "\n" for _ in range(20_000)]
    commit = ["commit refs/heads/main\ncommitter b <b@example.com> 0 +0000\ndata 0\n"]
    for n in range(files):
        path = f"{n // 1000}/{n // 25 % 40}/{n % 25}.txt"
        text = "".join(dice.choices(lines, k=dice.randint(5, 60)))
        commit.append(f"M 644 inline {path}\ndata {len(text)}\n{text}")
    script = (
        'git init -q --bare -b main "$0"; git -C "$0" fast-import --quiet --depth=0'
    )
    stream = "".join(commit).encode()
    subprocess.run(["sh", "-ec", script, folder], input=stream, env=env, check=True)


def with_git(source: Path, env: Env) -> tuple[float, bytes]:
    clone = source.with_name("clone")
    script = f'git clone -q "$0" "$1"; cd "$1"; {EDIT}; git add -A; git diff --cached --full-index'
    began = time.perf_counter()
    patch = subprocess.check_output(["sh", "-ec", script, source, clone], env=env)
    seconds = time.perf_counter() - began
    shutil.rmtree(clone)
    return seconds, patch


def await_removals(rig: Rig, image: str) -> None:
    """They would slow git down. A disk that discards what is freed can take minutes over them."""
    ended = ["docker", "ps", "-aq", "-f", f"ancestor={image}"]
    ended += ["-f", "status=exited", "-f", "status=removing"]
    folders = "worker-*/.local/state/baton/work/*/scratch/*"
    deadline = time.monotonic() + 900
    while any(rig.folder.glob(folders)) or subprocess.check_output(ended):
        if time.monotonic() > deadline:
            sys.exit("waited in vain for the sandboxes to go")
        time.sleep(0.5)


def with_baton(
    fleet: Fleet, plan: Path, image: str, inside: bool
) -> tuple[float, bytes]:
    """From the end of a new worker's first node, which makes the second ready, to the second's accepted seal.

    The first node's files are being removed meanwhile, whereas git has the machine to itself.
    """
    worker = fleet.worker(2)
    flags = ["--image", image] if inside else []
    run = json.loads(fleet.command("run", str(plan), "--json", *flags))
    fleet.verify([run["id"]], 2)
    stop(worker)
    await_removals(fleet.rig, image)
    millis = run["nodes"]["second"]["ended_at"] - run["nodes"]["first"]["ended_at"]
    return millis / 1000, fleet.command("get", run["id"], "second", "patch")


def measure(rig: Rig) -> Iterator[Row]:
    image, fleet, env = rig.image(), Fleet(rig), rig.machine("git")
    source, plan = rig.folder / "source", rig.folder / "plan.json"
    make_repository(source, env, FILES)
    nodes = {"first": {"run": EDIT}, "second": {"run": EDIT, "depends_on": ["first"]}}
    written = {"version": 2, "source": {"git": str(source)}, "nodes": nodes}
    plan.write_text(json.dumps(written))

    for kind, inside, target in [
        ("a host process", False, 1),
        ("a container", True, 0.5),
    ]:
        clones, runs = [], []
        for _ in range(REPEATS):
            clones.append(with_git(source, env))
            runs.append(with_baton(fleet, plan, image, inside))
        if len({patch for _, patch in clones + runs}) != 1:
            sys.exit("the node's patch is not the one that git gives")
        ours = median(seconds for seconds, _ in runs)
        theirs = median(seconds for seconds, _ in clones)
        yield Row(
            f"A one-line edit among {FILES:,} files, second node, in {kind}",
            f"{ours:.2f} s; git {theirs:.2f} s: {at_most(ours / theirs)} times as long",
            f"{target} times",
            ours <= target * theirs,
        )
