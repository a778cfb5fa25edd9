#!/usr/bin/env python3
"""Checks a bundle as docs/bundle.md describes it, with none of Baton's code.

    verify_bundle.py BUNDLE KEYS

KEYS has one or more keys, a line for each. That page lists what it leaves out, under "The second verifier".
It prints what it found as JSON, or names the first check that fails and exits 1.
"""

import base64
import hashlib
import json
import sys
import tarfile
from collections import Counter

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from google.protobuf import json_format
from in_toto_attestation.v1 import statement_pb2
from in_toto_attestation.v1.statement import Statement
from pymerkle import InmemoryTree
from second_verifier import Json, at, digest, entry_name, require
from second_verifier.children import Child
from second_verifier.outcomes import products
from second_verifier.replay import Replay
from second_verifier.shapes import least_version
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import VerificationError
from securesystemslib.signer import SSlibKey

Entries = dict[str, bytes]
Events = list[tuple[str, Json]]


def read_archive(path: str) -> Entries:
    with tarfile.open(path, "r:") as archive:
        members = archive.getmembers()
        names = [member.name for member in members]
        require(all(member.isreg() for member in members), "log", "not a file")
        require(names[:2] == ["checkpoint", "log.jsonl"], "log", "wrong order")
        require(len(set(names)) == len(names), "artifacts", "a repeated entry")
        return {member.name: archive.extractfile(member).read() for member in members}


def check_signature(note: bytes, keys: str) -> tuple[str, int, bytes]:
    text, signatures = note.decode().split("\n\n")
    lines = [line.split(" ") for line in signatures.splitlines()]
    is_signed = False
    for key in keys.split():
        name, key_id, encoded = key.split("+", 2)
        typed = base64.b64decode(encoded)
        derived = hashlib.sha256(name.encode() + b"\n" + typed).digest()[:4]
        require(typed[0] == 1 and derived.hex() == key_id, "signature", "not a key")
        signed = [base64.b64decode(it[2]) for it in lines if it[:2] == ["—", name]]
        ours = [signature[4:] for signature in signed if signature[:4] == derived]
        if not ours:
            continue
        try:
            public = Ed25519PublicKey.from_public_bytes(typed[1:])
            public.verify(ours[0], (text + "\n").encode())
        except InvalidSignature:
            require(False, "signature", f"bad signature in the name of {key}")
        is_signed = True
    require(is_signed, "signature", "unknown key: no signature names a trusted one")
    origin, size, root = text.split("\n")
    return origin.removeprefix("baton/run/"), int(size), base64.b64decode(root)


def check_log(
    lines: list[bytes], run: str, size: int, root: bytes
) -> tuple[Events, bytes]:
    tree = InmemoryTree(algorithm="sha256")
    events, version = [], 0
    for seq, line in enumerate(lines):
        record = json.loads(line)
        prev = "sha256:" + tree.get_leaf(seq).hex() if seq else None
        fits = (record["seq"], record.get("prev")) == (seq, prev)
        require(fits, "log", f"line {seq + 1} does not follow the one before")
        require(
            record.get("version") in ([None] if seq else [1, 2]), "log", "wrong version"
        )
        version = version or record["version"]
        fits = least_version(record, "record") <= version
        require(fits, "rules", f"line {seq + 1} needs a later version than its log's")
        tree.append_entry(line)
        (event,) = record["event"].items()
        events.append(event)
    require(tree.get_size() == size, "log", "not the signed size")
    require(tree.get_state() == root, "log", "not the signed root")
    require(events[0][1]["run"] == run, "log", "another run's checkpoint")
    return events, tree.get_state()


def check_artifacts(events: Events, entries: Entries) -> set[str]:
    """Gives the entries that the log names."""
    submission = events[0][1]
    wanted = [at(submission, "source", "pack")]
    wanted += (at(submission, "source", "history") or {}).values()
    wanted += (at(submission, "rerun", "blamed") or {}).values()
    for sealed in submission["plan"].get("files", {}).values():
        files = [sealed["file"]] if "file" in sealed else sealed["folder"].values()
        wanted += [file["blob"] for file in files]
    for kind, event in events:
        if kind in ("finished", "reused"):
            wanted += [event["seal"], *products(event["outcome"]).values()]
        wanted += products(at(event, "ending", "result") or {}).values()
        wanted.append(event.get("results"))
        for item in event.get("records", []):
            wanted += [*item.get("files", {}).values(), item.get("record")]
    wanted = [blob for blob in wanted if blob]
    for blob in wanted:
        data = entries.get(entry_name(blob))
        require(data is not None, "artifacts", f"{blob['digest']} is missing")
        actual = {"digest": digest(data), "size": len(data)}
        require(actual == blob, "artifacts", f"{blob['digest']} was changed")
    return {entry_name(blob) for blob in wanted}


def check_seal(run: str, started: Json, finished: Json, seal: bytes) -> None:
    about = f"the seal of {finished['node']}"
    envelope = Envelope.from_dict(json.loads(seal))
    key = SSlibKey(started["key"], "ed25519", "ed25519", {"public": started["key"]})
    try:
        envelope.verify([key], 1)
    except VerificationError:
        require(False, "seals", f"{about} is not by its attempt's worker")

    parsed = json_format.Parse(envelope.payload, statement_pb2.Statement())
    Statement.copy_from_pb(parsed).validate()
    require(envelope.payload_type == "application/vnd.in-toto+json", "seals", about)
    rounds = [started["manifest"].get("step", {}).get("round", {}), finished["outcome"]]
    has_blob = any(isinstance(it.get("fix_prompt"), dict) for it in rounds)
    version = 2 if has_blob or "lists" in started["manifest"] else 1
    expected = {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [
            {"name": name, "digest": {"sha256": blob["digest"].removeprefix("sha256:")}}
            for name, blob in products(finished["outcome"]).items()
        ],
        "predicateType": f"urn:baton:attempt:v{version}",
        "predicate": {
            "run": run,
            "node": finished["node"],
            "attempt": finished["attempt"],
            "manifest": started["manifest"],
            "outcome": finished["outcome"],
        },
    }
    require(json.loads(envelope.payload) == expected, "seals", f"{about} differs")


def check_seals(events: Events, entries: Entries, run: str) -> set[str]:
    started = {}
    for kind, event in events:
        attempt = event.get("node"), event.get("attempt")
        if kind == "started":
            started[attempt] = event
        elif kind == "finished":
            require(attempt in started, "seals", f"{attempt} never started")
            seal = entries[entry_name(event["seal"])]
            check_seal(run, started.pop(attempt), event, seal)
        elif kind == "reused":
            seal = entries[entry_name(event["seal"])]
            check_seal(event["run"], event["started"], event, seal)
    return {event["seal"]["digest"] for _, event in events if "seal" in event}


def check_rules(events: Events, entries: Entries, lines: list[bytes]) -> Replay:
    """Makes the check `handoff` too."""
    first = json.loads(lines[0])
    replay = Replay(events[0][1], first["version"], digest(lines[0]), entries)
    replay.now = first["at"]
    for line, (kind, event) in zip(lines[1:], events[1:], strict=True):
        replay.apply(json.loads(line)["at"], kind, event)
    return replay


def proven_event(proven: Json, size: int, root: bytes, kind: str) -> Json:
    """Follows an inclusion proof as RFC 9162, section 2.1.3.2 does."""
    record = json.loads(proven["line"])
    index, last = record["seq"], size - 1
    value = hashlib.sha256(b"\0" + proven["line"].encode()).digest()
    for step in proven["proof"]:
        sibling = bytes.fromhex(step.removeprefix("sha256:"))
        if index % 2 or index == last:
            value = hashlib.sha256(b"\1" + sibling + value).digest()
            while index and not index % 2:
                index, last = index // 2, last // 2
        else:
            value = hashlib.sha256(b"\1" + value + sibling).digest()
        index, last = index // 2, last // 2
    holds = (
        record["seq"] < size and (last, value) == (0, root) and kind in record["event"]
    )
    require(holds, "handoff", f"a reused `{kind}` is not in the earlier log")
    return record["event"][kind]


def open_reuse(event: Json, keys: str) -> Json:
    """Gives the earlier `finished` event, with its run, its `started` event and that one's manifest."""
    run, size, root = check_signature(event["checkpoint"].encode(), keys)
    started, finished = (
        proven_event(event[kind], size, root, kind) for kind in ("started", "finished")
    )
    one = (
        started["node"] == finished["node"] == event["node"]
        and started["attempt"] == finished["attempt"]
    )
    require(one, "handoff", f"{event['node']} reuses another result")
    return finished | {
        "run": run,
        "started": started,
        "manifest": started["manifest"],
        "at": json.loads(event["finished"]["line"])["at"],
        "folders": event.get("folders", []),
    }


class Bundle:
    def __init__(self, entries: Entries, keys: str) -> None:
        self.entries, self.keys = entries, keys
        # The entries of the logs that have been checked, depth first.
        self.logs: list[str] = []
        self.blobs: set[str] = set()
        self.seals: set[str] = set()
        self.counts: Counter[str] = Counter()
        self.lost: list[str] = []

    def check_run(self, folder: str, child: Child | None) -> tuple[str, bytes]:
        """Checks a log and those below it. `child` is what its parent's log says of it."""
        entries, names = self.entries, [folder + "checkpoint", folder + "log.jsonl"]
        require(
            all(name in entries for name in names), "children", f"{folder} is missing"
        )
        self.logs += names
        run, size, root = check_signature(entries[names[0]], self.keys)
        *lines, rest = entries[names[1]].split(b"\n")
        require(lines and not rest, "log", "it does not end in a newline")
        events, computed = check_log(lines, run, size, root)
        is_started = not child or events[0][1] == child.submission
        require(
            is_started, "children", f"{folder} is not the run that its parent started"
        )
        events = [
            (kind, open_reuse(event, self.keys) if kind == "reused" else event)
            for kind, event in events
        ]
        self.blobs |= check_artifacts(events, entries)
        self.seals |= check_seals(events, entries, run)
        replay = check_rules(events, entries, lines)
        self.counts.update(log=len(events), handoff=replay.bound)
        if child and child.ending:
            replay.children.check_ending(child.ending, replay.status or "", size, root)
        for below in replay.children.of.values():
            if below.is_lost:
                self.lost.append(below.submission["run"])
            else:
                self.check_run(f"children/{below.submission['run']}/", below)
                self.counts.update(children=1)
        return run, computed


def main(path: str, keys: str) -> None:
    entries = read_archive(path)
    bundle = Bundle(entries, keys)
    run, root = bundle.check_run("", None)
    extra = entries.keys() - bundle.blobs - set(bundle.logs)
    has_child = any(name.startswith("children/") for name in extra)
    require(
        not extra, "children" if has_child else "artifacts", f"no log names {extra}"
    )
    is_in_order = list(entries)[: len(bundle.logs)] == bundle.logs
    require(is_in_order, "children", "the logs are out of order")
    found = {
        "run": run,
        "root": base64.b64encode(root).decode(),
        "artifacts": len(bundle.blobs),
        "seals": len(bundle.seals),
        **bundle.counts,
    }
    print(json.dumps(found | ({"lost": bundle.lost} if bundle.lost else {})))


if __name__ == "__main__":
    main(*sys.argv[1:])
