"""Has a released binary write a new folder of golden files. tests/golden/README.md says how to run it."""

import argparse
import contextlib
import io
import json
import lzma
import signal
import subprocess
import sys
import tarfile
import tempfile
import textwrap
from pathlib import Path

import plans
import stored
import surface
from deployment import Deployment, wait_until

sys.path.append(str(Path(__file__).parents[2] / "bench"))
from rig import program, rigged


class Writer:
    """Makes the runs, each under a name."""

    def __init__(self, baton):
        self.baton = baton
        self.runs = {}

    def submit(self, name, plan):
        plan = f"name: {name}\n{plan}"
        self.runs[name] = self.baton.submit(plan, "--label", f"golden={name}")
        return self.runs[name]

    def end(self, name, plan, status, verdict="approve"):
        view = self.baton.finish(self.submit(name, plan), verdict)
        assert view["status"] == status, view

    def leave_waiting(self, name, plan, reason):
        view = self.baton.stopped(self.submit(name, plan))
        waits = [node["waiting"] for node in view["nodes"].values() if node["waiting"]]
        assert [wait["reason"] for wait in waits] == [reason], view

    def rerun(self, name, of, status, **request):
        self.runs[name] = self.baton.rerun(self.runs[of], **request)
        view = self.baton.finish(self.runs[name])
        assert view["status"] == status, view

    def wait_for(self, name, node, status):
        path = f"runs/{self.runs[name]}/nodes/{node}"
        wait_until(
            f"{name} to be {status}", lambda: self.baton.api(path)["status"] == status
        )

    def write_contracts(self, faketime):
        """A contract is valid for a year at most, so those that must stay open are made in a far one."""
        clock = {"FAKETIME": "+200y", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
        self.baton.start(LD_PRELOAD=str(faketime), **clock)
        self.leave_waiting("waits-for-push", plans.push("{{ run.id }}"), "approval")
        self.leave_waiting("waits-for-append", plans.append("waiting"), "approval")
        self.leave_waiting("waits-for-resolve", plans.push("refused/open"), "approval")
        run = self.runs["waits-for-resolve"]
        assert run.startswith("22"), "libfaketime did not move the clock"
        digest = self.baton.api(f"runs/{run}/nodes/write")["waiting"]["digest"]
        self.baton.fetch(f"/v1/runs/{run}/nodes/write/approve", {"digest": digest})
        assert (
            self.baton.stopped(run)["nodes"]["write"]["waiting"]["reason"] == "unknown"
        )
        scored = plans.append("pending", score=plans.FLOATS[0])
        self.leave_waiting("float-waits-for-append", scored, "approval")

    def write_ended(self):
        baton = self.baton
        baton.configure(brief="1s")
        baton.start()
        self.runs["idempotent"] = baton.submit(
            plans.SMALL, "--idempotency-key", "golden"
        )
        self.end("commands", plans.COMMANDS, "succeeded")
        self.end("run-id", plans.RUN_ID, "succeeded")
        self.end("fan-out", plans.FAN_OUT, "succeeded")
        self.end("conflict", plans.CONFLICT, "succeeded")
        self.end("failures", plans.FAILURES, "failed")
        self.end("rounds", plans.ROUNDS, "succeeded")
        self.end("fixed", plans.FIX, "succeeded")
        self.end("answered", plans.QUESTION, "succeeded")
        self.end("budget", plans.BUDGET, "failed")
        self.end("push", plans.push("{{ run.id }}"), "succeeded")
        self.end("append", plans.append("written"), "succeeded")
        self.end("rejected", plans.append("refused"), "failed", "reject")
        self.end("unverified", plans.push("refused/resolved"), "failed")
        self.end(
            "stamped", plans.push("stamped", "echo $BATON_RUN_ID >> notes"), "succeeded"
        )
        self.submit("expired", plans.append("refused", "brief"))
        self.wait_for("expired", "write", "failed")
        self.rerun("reused-push", "push", "succeeded")
        self.rerun("reused-items", "fan-out", "succeeded", **{"from": ["each[a]"]})
        self.rerun("barred", "stamped", "failed")
        self.end("measured", plans.append("measured"), "succeeded")
        self.leave_waiting("waits-for-fix", plans.FIX, "fix")
        self.leave_waiting("waits-for-answer", plans.QUESTION, "question")

    def write_floats(self):
        """The release hashes a float as the plan had it, or after a restart as its parser read it back."""
        self.end("float", plans.reads(), "succeeded")
        self.end(
            "float-append", plans.append("scored", score=plans.FLOATS[0]), "succeeded"
        )
        self.baton.start_idle()
        run = self.submit("float-resumed", plans.reads())
        self.baton.start()
        assert self.baton.finish(run)["status"] == "succeeded"
        self.rerun("float-rerun", "float-resumed", "succeeded")

    def write_interrupted(self):
        baton = self.baton
        baton.hold(True)
        self.submit("cancelled", plans.HELD)
        self.wait_for("cancelled", "held", "running")
        baton.baton("cancel", self.runs["cancelled"], codes=[0, 1])
        self.submit("lost", plans.HELD)
        self.wait_for("lost", "held", "running")
        baton.stop(signal.SIGKILL)
        baton.hold(False)
        baton.start()
        assert baton.finish(self.runs["lost"])["nodes"]["held"]["attempts"] == 2

        baton.hold(True)
        self.submit("live", plans.HELD)
        self.submit("float-live", plans.reads("hold"))
        self.runs["live-rerun"] = baton.rerun(self.runs["lost"])
        for name, node in [
            ("live", "held"),
            ("live-rerun", "held"),
            ("float-live", "last"),
        ]:
            self.wait_for(name, node, "running")
        baton.stop(signal.SIGKILL)
        baton.start_idle()
        self.submit("not-started", plans.COMMANDS)
        self.submit("float-not-started", plans.reads())

    def write(self, faketime):
        """Gives the index, and the runs that the binary can read back."""
        baton = self.baton
        plans.prepare(baton)
        self.write_contracts(faketime)
        self.write_ended()
        tokens = {
            name: baton.baton("token", "create", name, "--scope", "read")["token"]
            for name in ["valid", "revoked"]
        }
        baton.baton("token", "revoke", "revoked")
        self.write_floats()
        self.write_interrupted()
        baton.start_idle()
        key = baton.baton("key")["key"]
        said = {name: baton.call("status", run) for name, run in self.runs.items()}
        damaged = [name for name, ran in said.items() if ran.returncode]
        for name in damaged:
            assert name.startswith("float") and "cannot be used" in said[name].stderr, (
                said[name]
            )
        baton.stop()
        return {"key": key, "tokens": tokens, "runs": self.runs, "damaged": damaged}


def save_state(baton, golden):
    parts = ["remote.git", "catalogue.json", "state/signing.key", "state/fixtures"]
    if baton.services:
        dump = [program("pg_dump"), "--no-owner", baton.services["BATON_DATABASE__URL"]]
        lines = subprocess.check_output(dump, text=True).splitlines(keepends=True)
        # Only recent versions of psql know these two commands.
        kept = [s for s in lines if not s.startswith(("\\restrict", "\\unrestrict"))]
        (baton.folder / "database.sql").write_text("".join(kept))
        parts += ["database.sql", "blobs"]
    else:
        parts += [f"state/{path.name}" for path in baton.folder.glob("state/baton.db*")]
        parts += ["state/blobs"]
    anonymous = {"uid": 0, "gid": 0, "uname": "", "gname": ""}
    with tarfile.open(golden / "state.tar.xz", "w:xz") as archive:
        for part in parts:
            archive.add(
                baton.folder / part,
                part,
                filter=lambda e: e.replace(deep=False, **anonymous),
            )


def in_lines(value, depth):
    """JSON with a line for each entry down to that depth."""
    if depth == 0 or not isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    entries = [f"{json.dumps(k)}: {in_lines(v, depth - 1)}" for k, v in value.items()]
    return "{\n" + textwrap.indent(",\n".join(entries), " ") + "\n}"


def save_json(path, value, depth=2):
    path.write_text(in_lines(value, depth) + "\n")


@contextlib.contextmanager
def deployed(binary, database, blobs):
    """A deployment on new services. `blobs` gives a fleet's settings for them."""
    with rigged(binary) as rig:
        services = None
        if database == "postgres":
            services = rig.nats() | blobs(rig) | {"BATON_DATABASE__URL": rig.postgres()}
        with Deployment(binary, rig.folder / "baton", services) as baton:
            yield baton


def write_database(binary, golden, faketime):
    golden.mkdir()

    # S3 would refuse a client whose clock is in a far year.
    def folder(rig):
        return {"BATON_BLOBS__DIRECTORY": str(rig.folder / "baton/blobs")}

    with deployed(binary, golden.name, folder) as baton:
        index = Writer(baton).write(faketime)
        save_state(baton, golden)
    save_json(golden / "index.json", index)

    with deployed(binary, golden.name, lambda rig: rig.minio()) as baton:
        stored.restore(baton, golden, program("psql"))
        runs = {n: run for n, run in index["runs"].items() if n not in index["damaged"]}
        shown, bundles = stored.show(baton, index, runs)
        # Going on with a float, or rerunning one, can damage a run that the release could still read.
        sound = {n: run for n, run in runs.items() if not n.startswith("float")}
        outcomes = stored.carry_all_on(baton, index, sound)
    save_json(golden / "outcomes.json", outcomes)
    (golden / "shown.json.xz").write_bytes(lzma.compress(json.dumps(shown).encode()))
    with tarfile.open(golden / "bundles.tar.xz", "w:xz") as archive:
        for name, bundle in bundles.items():
            entry = tarfile.TarInfo(f"{name}.tar")
            entry.size = len(bundle)
            archive.addfile(entry, io.BytesIO(bundle))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("folder", type=Path, help="it must not exist")
    parser.add_argument(
        "--faketime", type=Path, required=True, help="libfaketimeMT.so.1"
    )
    args = parser.parse_args()
    if args.folder.exists():
        parser.error(f"{args.folder} exists, and golden files are never written over")
    binary = args.binary.resolve()
    with tempfile.TemporaryDirectory(dir=args.folder.resolve().parent) as scratch:
        draft = Path(scratch) / "draft"
        draft.mkdir()
        for database in ["sqlite", "postgres"]:
            write_database(binary, draft / database, args.faketime.resolve())
        (draft / "surface").mkdir()
        for name, value in surface.record(binary).items():
            save_json(
                draft / "surface" / f"{name}.json", value, 3 if name == "openapi" else 2
            )
        draft.rename(args.folder)


if __name__ == "__main__":
    main()
