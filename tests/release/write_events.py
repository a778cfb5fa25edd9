"""Writes bundles that together hold every kind of event. tests/golden/README.md says how to run it."""

import base64
import hashlib
import io
import json
import signal
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import plans
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from deployment import Deployment, wait_until
from pymerkle import InmemoryTree

RECORDS = """
nodes:
  each:
    for_each: {from: [{id: a, word: one}, {id: b, word: two}], key: id}
    env: {WORD: '{{ item.word }}'}
    run: echo $WORD > "$BATON_OUTPUTS/word"
  table: {needs: {results: each.results}, run: cat "$BATON_INPUTS/results"}
  twice: {run: printf 'a\\na\\n' > "$BATON_OUTPUTS/items"}
  unexpanded: {for_each: twice.outputs/items, run: ls}
"""

# The second item gives the child a branch that git does not allow.
FAMILY = """
source: project
budget: {tokens: 100000}
nodes:
  each:
    for_each: [one, 'not..valid']
    max_failures: 1
    plan: child.yaml
    params: {name: '{{ item }}'}
"""

CHILD = f"""{plans.AGENTS}
params: {{name: null}}
nodes:
  talk: {{agent: talker, env: {{CALLS: 1}}}}
  edit: {{needs: [talk], run: echo child >> notes, verify: test -s notes}}
  write: {{effect: {{connector: origin, push: edit, branch: 'baton/{{{{ params.name }}}}', message: Add a line}}}}
"""


def push(branch, edit="echo pushed >> notes", **more):
    keys = "".join(f", {key}: {value}" for key, value in more.items())
    return plans.push(branch, edit).replace("Add a line", f"Add a line{keys}")


class Writer:
    def __init__(self, baton, out):
        self.baton = baton
        self.out = out

    def submit(self, name, plan):
        return self.baton.submit(f"version: 2\nname: {name}\n{plan}")

    def write_child(self, plan):
        (self.baton.folder / "child.yaml").write_text(f"version: 2\n{plan}")

    def export(self, name, run):
        self.baton.baton("export", run, "--out", self.out / f"{name}.tar")

    def end(self, name, run, status):
        view = self.baton.finish(run)
        assert view["status"] == status, view
        self.export(name, run)

    def run(self, name, plan, status):
        run = self.submit(name, plan)
        self.end(name, run, status)
        return run

    def wait_for(self, run, node, status):
        path = f"runs/{run}/nodes/{node}"
        wait_until(
            f"{node} to be {status}", lambda: self.baton.api(path)["status"] == status
        )

    def write_single_runs(self):
        self.run("records", RECORDS, "failed")
        self.run("budget", plans.BUDGET, "failed")
        pushed = self.run("push", push("first"), "succeeded")
        self.end("reused", self.baton.rerun(pushed), "succeeded")
        stamp = push("stamped", "echo $BATON_RUN_ID >> notes")
        stamped = self.submit("stamped", stamp)
        self.baton.finish(stamped)
        self.end("barred", self.baton.rerun(stamped), "failed")

        expired = self.submit("expired", plans.append("refused", "brief"))
        self.wait_for(expired, "write", "failed")
        self.end("expired", expired, "failed")

        older = self.submit("superseded", push("kept", update="true"))
        self.baton.stopped(older)
        self.submit("newer", push("kept", "echo newer >> notes", update="true"))
        self.wait_for(older, "write", "skipped")
        self.end("superseded", older, "succeeded")

    def write_family(self):
        self.write_child(CHILD)
        root = self.submit("family", FAMILY)
        assert self.baton.stopped(root)["status"] == "waiting"
        self.baton.finish(f"{root}_1-1")
        self.wait_for(root, "each", "done")
        self.end("family", root, "succeeded")

    def write_interrupted(self):
        baton = self.baton
        baton.hold(True)
        self.write_child(plans.HELD)
        cancelled = self.submit("cancelled", plans.HELD)
        parent = self.submit("child-lost", "nodes: {child: {plan: child.yaml}}")
        self.wait_for(cancelled, "held", "running")
        self.wait_for(parent, "child", "running")
        child = baton.api(f"runs/{parent}/nodes/child")["run"]
        baton.stop(signal.SIGKILL)
        with closing(sqlite3.connect(baton.folder / "state/baton.db")) as database:
            database.execute("DELETE FROM events WHERE seq = 0 AND run_id = ?", [child])
            database.commit()
        baton.start()
        self.end("child-lost", parent, "failed")
        baton.baton("cancel", cancelled)
        self.end("cancelled", cancelled, "cancelled")

    def write_extended_logs(self):
        """Only a fleet gives these two events, one of them after a failover that loses commits."""
        waiting = self.submit("intent-lost", push("lost"))
        self.baton.stopped(waiting)
        self.export("intent-lost", waiting)
        self.fail("intent-lost", intent_lost={"node": "write", "intent": "write"})

        self.baton.start_idle()
        plan = "nodes: {publish: {run: ls, secrets: [NPM_TOKEN]}}"
        self.export("unrunnable", self.submit("unrunnable", plan))
        error = {"code": "not_granted", "message": "no worker has the secret NPM_TOKEN"}
        self.fail("unrunnable", unrunnable={"node": "publish", "error": error})

    def fail(self, name, **event):
        """Adds an event and the run's end to a bundle's log, and signs that as the coordinator would."""
        path = self.out / f"{name}.tar"
        with tarfile.open(path) as bundle:
            entries = {it.name: bundle.extractfile(it).read() for it in bundle}
        lines = entries["log.jsonl"].splitlines()
        for added in [event, {"ended": {"status": "failed"}}]:
            record = {
                "seq": len(lines),
                "prev": "sha256:" + hashlib.sha256(b"\0" + lines[-1]).hexdigest(),
                "at": json.loads(lines[-1])["at"],
                "event": added,
            }
            lines.append(json.dumps(record, separators=(",", ":")).encode())
        entries["log.jsonl"] = b"".join(line + b"\n" for line in lines)
        entries["checkpoint"] = self.sign(entries["checkpoint"].split()[0], lines)
        with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as bundle:
            for entry, content in entries.items():
                header = tarfile.TarInfo(entry)
                header.size = len(content)
                bundle.addfile(header, io.BytesIO(content))

    def sign(self, origin, lines):
        keys = (self.baton.folder / "state/signing.key").read_text()
        key_id, seed = keys.splitlines()[0].split("+", 4)[3:]
        key = Ed25519PrivateKey.from_private_bytes(base64.b64decode(seed)[1:])
        root = InmemoryTree.init_from_entries(lines).get_state()
        note = b"%s\n%d\n%s\n" % (origin, len(lines), base64.b64encode(root))
        signature = base64.b64encode(bytes.fromhex(key_id) + key.sign(note))
        return note + "\n— baton ".encode() + signature + b"\n"


def main(binary, out):
    out.mkdir(parents=True)
    with (
        tempfile.TemporaryDirectory(prefix="baton-golden-") as folder,
        Deployment(binary, Path(folder)) as baton,
    ):
        plans.prepare(baton)
        baton.configure(brief="1s")
        baton.start()
        (out / "key.pub").write_text(baton.baton("key")["key"] + "\n")
        writer = Writer(baton, out)
        writer.write_single_runs()
        writer.write_family()
        writer.write_interrupted()
        writer.write_extended_logs()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: write_events.py BINARY NEW_FOLDER")
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
