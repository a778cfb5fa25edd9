"""Restores what a release stored, and holds a binary to what that release made of it.

    stored.py BINARY LOG_VERSION GOLDEN_FOLDER/sqlite
    stored.py BINARY LOG_VERSION GOLDEN_FOLDER/postgres PSQL

The second takes an empty database, a bus and an empty bucket from `BATON_*` and `AWS_*`.
"""

import collections
import io
import json
import lzma
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import plans
from deployment import Deployment

sys.path.append(str(Path(__file__).parent.parent))
import verify_bundle

EVENTS = {
    *("submitted", "expanded", "unexpanded", "reused", "barred"),
    *("started", "extended", "intended", "finished", "lost"),
    *("exhausted", "expired", "decided", "cancelled", "ended"),
}


def each(work, items):
    with ThreadPoolExecutor(4) as threads:
        return dict(zip(items, threads.map(work, items), strict=True))


def differences(old, new, path=""):
    """Where `new` is not `old` with more keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            if key in new:
                yield from differences(value, new[key], f"{path}/{key}")
            else:
                yield f"{path}/{key} is gone"
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{path}/{index}")
    elif (type(old), old) != (type(new), new):
        yield f"{path} was {old!r}, and is {new!r}"


def log_of(bundle):
    with tarfile.open(fileobj=io.BytesIO(bundle)) as archive:
        return [json.loads(line) for line in archive.extractfile("log.jsonl")]


def kinds_in(log):
    return {kind for record in log for kind in record["event"]}


def restore(baton, golden, psql):
    shutil.unpack_archive(golden / "state.tar.xz", baton.folder)
    if not baton.services:
        return
    services = baton.services
    load = [psql, "-Xq1", "-v", "ON_ERROR_STOP=1", "-f", baton.folder / "database.sql"]
    subprocess.check_output([*load, services["BATON_DATABASE__URL"]])
    user = f"{services['AWS_ACCESS_KEY_ID']}:{services['AWS_SECRET_ACCESS_KEY']}"
    bucket = f"{services['BATON_S3__ENDPOINT']}/{services['BATON_S3__BUCKET']}"
    curl = ["curl", "-qsSf", "--fail-early", "--noproxy", "*", "-u", user]
    curl += ["--aws-sigv4", "aws:amz:us-east-1:s3"]
    curl += ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
    for blob in baton.folder.glob("blobs/sha256/*/*"):
        curl += ["-T", blob, f"{bucket}/sha256/{blob.name}"]
    subprocess.check_call(curl)


def export(baton, run):
    path = baton.folder / f"{run}.tar"
    baton.baton("export", run, "--out", path)
    return path


def verify(baton, path, key):
    """Baton's report, once the independent verifier has passed the bundle too."""
    report = baton.baton("verify", path, "--key", key)
    assert report["intact"], report
    try:
        verify_bundle.main(str(path), key)
    except SystemExit as refusal:
        raise AssertionError(
            f"verify_bundle.py refuses {path.name}: {refusal}"
        ) from None
    return report


def show_at_rest(baton, run, key):
    """What the commands print of a run that nothing carries on."""
    status = baton.baton("status", run)
    open_nodes = [
        name for name, node in status["nodes"].items() if not node["ended_at"]
    ]
    why = {node: baton.baton("why", run, node) for node in open_nodes}
    report = verify(baton, export(baton, run), key)
    return {"status": status, "why": why, "verify": report}


def show_served(baton, run):
    """What the routes give of a run that has ended or waits. A node's detail holds its `why`."""
    paths = ["outline", "attempts"]
    for node in baton.api(f"runs/{run}")["nodes"]:
        paths += [f"nodes/{node}", f"nodes/{node}/brief", f"nodes/{node}/chain"]
    return {path: baton.api(f"runs/{run}/{path}") for path in paths}


def outcome(view, names):
    """How a run ended. A reused node has the name of the run that did its work."""

    def of(node):
        if origin := node.get("reused_from"):
            return f"reused from {names[origin]}"
        return node["status"] + (f": {node['error']['code']}" if node["error"] else "")

    nodes = {name: of(node) for name, node in view["nodes"].items()}
    return {"status": view["status"], "nodes": nodes}


def writes(baton):
    """How often each run has written, by what the remote and the catalogue hold."""
    messages = baton.sh("git -C remote.git log --walk-reflogs --branches --format=%B")
    notes = [path.read_text() for path in baton.folder.glob("state/fixtures/*/*")]
    marks = re.findall(
        r"^Baton-Run: ([\w-]+)", "\n".join([messages, *notes]), re.MULTILINE
    )
    return collections.Counter(marks)


def carry_on(baton, run, key):
    """Takes a run to its end, and then a rerun of it, whose contracts are rejected. Gives both."""
    stored = log_of((baton.folder / f"{run}.tar").read_bytes())
    ended = baton.finish(run)
    path = export(baton, run)
    log = log_of(path.read_bytes())
    # The first line holds the version.
    assert log[: len(stored)] == stored, f"the log of {run} was rewritten"
    assert len(log) == len(stored) or verify(baton, path, key)["complete"]

    again = baton.finish(baton.rerun(run), "reject")
    path = export(baton, again["id"])
    assert verify(baton, path, key)["complete"]
    assert "intended" not in kinds_in(log_of(path.read_bytes())), f"{path.name} wrote"
    return ended, again


def show(baton, index, runs):
    """All that the binary shows of these runs, and their bundles. It leaves the deployment running."""
    key = index["key"]
    baton.start_idle()
    assert baton.baton("key")["key"] == key
    shown = each(lambda name: show_at_rest(baton, runs[name], key), runs)
    listed = baton.baton("runs")
    bundles = {n: (baton.folder / f"{run}.tar").read_bytes() for n, run in runs.items()}

    baton.start()
    for name, run in runs.items():
        if shown[name]["status"]["status"] != "running":
            shown[name]["routes"] = show_served(baton, run)
    tokens = baton.baton("token", "list")
    for name, code in [("valid", 0), ("revoked", 2)]:
        remote = {"BATON_SERVER": f"http://{baton.address}"}
        baton.baton("runs", codes=[code], BATON_TOKEN=index["tokens"][name], **remote)
    again = baton.submit(plans.SMALL, "--idempotency-key", "golden")
    assert again == index["runs"]["idempotent"], "an idempotency key was forgotten"
    return {"list": listed, "tokens": tokens, "runs": shown}, bundles


def carry_all_on(baton, index, runs):
    """What comes of each run and of its rerun."""
    names = {run: name for name, run in index["runs"].items()}
    ends = each(lambda name: carry_on(baton, runs[name], index["key"]), runs)
    written = writes(baton)
    assert set(written) <= set(names), f"a rerun wrote: {written}"
    return {
        name: {
            "run": outcome(ended, names),
            "rerun": outcome(rerun, names),
            "writes": written[ended["id"]],
        }
        for name, (ended, rerun) in ends.items()
    }


def float_outcome(name, nodes):
    """What must come of a run with a float, as the release is no guide: it succeeds, and a rerun reuses all of it."""
    origin = "float-resumed" if name == "float-rerun" else name
    reused = dict.fromkeys(nodes, f"reused from {origin}")
    done = dict.fromkeys(nodes, "done") if origin == name else reused
    return {
        "run": {"status": "succeeded", "nodes": done},
        "rerun": {"status": "succeeded", "nodes": reused},
        "writes": int("write" in nodes),
    }


def check(baton, golden, psql, version):
    index = json.loads((golden / "index.json").read_text())
    expected = json.loads((golden / "outcomes.json").read_text())
    printed = json.loads(lzma.decompress((golden / "shown.json.xz").read_bytes()))
    with tarfile.open(golden / "bundles.tar.xz") as archive:
        released = {entry.name: archive.extractfile(entry).read() for entry in archive}
    kinds = set().union(*(kinds_in(log_of(bundle)) for bundle in released.values()))
    assert kinds >= EVENTS, f"no golden log has {EVENTS - kinds}"

    restore(baton, golden, psql)
    shown, bundles = show(baton, index, index["runs"])
    faults = list(differences(printed, shown))
    for file, bundle in released.items():
        if bundle != bundles[file.removesuffix(".tar")]:
            faults.append(f"{file} is exported with other bytes")
    assert not faults, "\n" + "\n".join(faults)

    for name, got in carry_all_on(baton, index, index["runs"]).items():
        wanted = expected.get(name) or float_outcome(name, got["run"]["nodes"])
        if got != wanted:
            faults += list(differences(wanted, got, name)) or [f"{name}: {got}"]
    for path in baton.folder.glob("*.tar"):
        is_rerun = path.stem not in index["runs"].values()
        if is_rerun and log_of(path.read_bytes())[0]["version"] != version:
            faults.append(f"the rerun {path.stem} has not written version {version}")
    assert not faults, "\n" + "\n".join(faults)


def main(binary, version, golden, psql=None):
    prefixes = ("BATON_DATABASE__", "BATON_NATS__", "BATON_S3__", "AWS_")
    services = psql and {k: v for k, v in os.environ.items() if k.startswith(prefixes)}
    with (
        tempfile.TemporaryDirectory() as folder,
        # A plan with no name takes its folder's, so this one is named as the writer's was.
        Deployment(binary, Path(folder) / "baton", services) as baton,
    ):
        check(baton, Path(golden).resolve(), psql, int(version))
    print("passed")


if __name__ == "__main__":
    main(*sys.argv[1:])
