"""`baton verify` against `openssl dgst -sha256`, on the bundle of a real run. It needs about 6 GiB of free disk."""

import json
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from rig import Env, Rig

from .row import Row, at_most

MIB = 1 << 20
REPEATS = 5
MOST = 1.3
# Half of the bytes are one file, and half are 1,024 files.
PLAN = f"""
nodes:
  large:
    run: head -c {1024 * MIB} /dev/urandom > outputs/all
  many:
    for_each: [a, b, c, d]
    run: head -c {256 * MIB} /dev/urandom | split -b {MIB} - outputs/
"""


def timed(env: Env, *argv: str) -> tuple[float, bytes]:
    """The seconds, and what it printed."""
    began = time.perf_counter()
    printed = subprocess.check_output(argv, env=env)
    return time.perf_counter() - began, printed


def export(rig: Rig, bundle: Path) -> str:
    """Gives the key. The run's state goes, and leaves the page cache to the bundle."""
    env, plan = rig.machine("local"), rig.folder / "plan.yaml"
    plan.write_text(PLAN)
    argv = [rig.baton, "run", str(plan), "--json"]
    run = json.loads(subprocess.check_output(argv, env=env, stderr=subprocess.DEVNULL))
    timed(env, rig.baton, "export", run["id"], "--out", str(bundle))
    key = timed(env, rig.baton, "key")[1].decode().strip()
    shutil.rmtree(env["HOME"])
    return key


def measure(rig: Rig) -> Iterator[Row]:
    bundle, env = rig.folder / "run.tar", rig.machine("auditor")
    verify = [rig.baton, "verify", str(bundle), "--json", "--key", export(rig, bundle)]
    digest = ["openssl", "dgst", "-sha256", str(bundle)]
    timed(env, *digest)
    pairs = [(timed(env, *verify), timed(env, *digest)) for _ in range(REPEATS)]
    for (_, printed), _ in pairs:
        report = json.loads(printed)
        if not report["complete"] or report["checks"]["artifacts"]["checked"] < 1025:
            sys.exit(f"the bundle does not hold the whole run: {report}")
    ours, theirs = (statistics.median(it[0] for it in side) for side in zip(*pairs))
    yield Row(
        f"`verify` on a bundle of {bundle.stat().st_size / (1 << 30):.1f} GiB",
        f"{ours:.2f} s; `openssl dgst -sha256` {theirs:.2f} s: "
        f"{at_most(ours / theirs)} times",
        f"within {MOST} times",
        ours <= MOST * theirs,
    )
