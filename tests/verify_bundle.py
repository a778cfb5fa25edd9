#!/usr/bin/env python3
"""Checks a bundle as docs/bundle.md describes it, with none of Baton's code.

    verify_bundle.py BUNDLE KEY

It makes every check but `rules`, and takes `definition`, `left_out` and image ids as given.
It prints what it found as JSON, or names the first check that fails and exits 1.
"""

import base64
import hashlib
import json
import operator
import re
import sys
import tarfile

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from google.protobuf import json_format
from in_toto_attestation.v1 import statement_pb2
from in_toto_attestation.v1.statement import Statement
from pymerkle import InmemoryTree
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import VerificationError
from securesystemslib.signer import SSlibKey


def require(holds, check, fault):
    if not holds:
        sys.exit(f"{check}: {fault}")


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def at(value, *keys):
    for key in keys:
        value = (value or {}).get(key)
    return value


def read_archive(path):
    with tarfile.open(path, "r:") as archive:
        members = archive.getmembers()
        names = [member.name for member in members]
        require(all(member.isreg() for member in members), "log", "not a file")
        require(names[:2] == ["checkpoint", "log.jsonl"], "log", "wrong order")
        require(len(set(names)) == len(names), "artifacts", "a repeated entry")
        return {member.name: archive.extractfile(member).read() for member in members}


def check_signature(note, key):
    name, key_id, encoded = key.strip().split("+", 2)
    typed = base64.b64decode(encoded)
    derived = hashlib.sha256(name.encode() + b"\n" + typed).digest()[:4]
    require(typed[0] == 1 and derived.hex() == key_id, "signature", "not a key")

    text, signatures = note.decode().split("\n\n")
    lines = [line.split(" ") for line in signatures.splitlines()]
    signed = [base64.b64decode(line[2]) for line in lines if line[:2] == ["—", name]]
    ours = [signature[4:] for signature in signed if signature[:4] == derived]
    require(ours, "signature", "the trusted key did not sign")
    try:
        public = Ed25519PublicKey.from_public_bytes(typed[1:])
        public.verify(ours[0], (text + "\n").encode())
    except InvalidSignature:
        require(False, "signature", "the signature is wrong")
    origin, size, root = text.split("\n")
    return origin.removeprefix("baton/run/"), int(size), base64.b64decode(root)


def check_log(lines, run, size, root):
    tree = InmemoryTree(algorithm="sha256")
    events = []
    for seq, line in enumerate(lines):
        record = json.loads(line)
        prev = "sha256:" + tree.get_leaf(seq).hex() if seq else None
        fits = (record["seq"], record.get("prev")) == (seq, prev)
        require(fits, "log", f"line {seq + 1} does not follow the one before")
        require(
            record.get("version") in ([None] if seq else [1, 2]), "log", "wrong version"
        )
        tree.append_entry(line)
        (event,) = record["event"].items()
        events.append(event)
    require(tree.get_size() == size, "log", "not the signed size")
    require(tree.get_state() == root, "log", "not the signed root")
    require(events[0][1]["run"] == run, "log", "another run's checkpoint")
    return events, tree.get_state()


def stored_prompt(holder):
    prompt = at(holder, "fix_prompt")
    return prompt if isinstance(prompt, dict) else None


def products(outcome):
    named = {
        "patch": at(outcome, "patch"),
        "log": at(outcome, "log", "blob"),
        "tree": at(outcome, "tree", "pack"),
        "kept": at(outcome, "kept"),
        "evidence": at(outcome, "evidence"),
    }
    for prefix, session in [("", "agent"), ("review/", "review")]:
        named[prefix + "mission"] = at(outcome, session, "mission")
        named[prefix + "transcript"] = at(outcome, session, "transcript")
        named[prefix + "handoff"] = at(outcome, session, "handoff", "blob")
    named["fix_prompt"] = stored_prompt(outcome)
    for report in outcome.get("effect", {}).values():
        named["contract"] = report.get("contract")
        named["observed"] = report.get("observed")
    for path in sorted(outcome.get("outputs", {}), key=str.encode):
        named["outputs/" + path] = outcome["outputs"][path]["blob"]
    return {name: blob for name, blob in named.items() if blob}


def entry_name(blob):
    return "blobs/" + blob["digest"].replace(":", "/")


def check_artifacts(events, entries):
    wanted = [at(events[0][1], "source", "pack")]
    for kind, event in events:
        if kind in ("finished", "reused"):
            wanted += [event["seal"], *products(event["outcome"]).values()]
    wanted = [blob for blob in wanted if blob]
    for blob in wanted:
        data = entries.get(entry_name(blob))
        require(data is not None, "artifacts", f"{blob['digest']} is missing")
        actual = {"digest": digest(data), "size": len(data)}
        require(actual == blob, "artifacts", f"{blob['digest']} was changed")
    names = {entry_name(blob) for blob in wanted}
    extra = set(entries) - names - {"checkpoint", "log.jsonl"}
    require(not extra, "artifacts", f"the log does not name {extra}")
    return len(names)


def check_seal(run, started, finished, seal):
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
    holders = finished["outcome"], at(started, "manifest", "step", "round")
    version = 2 if any(map(stored_prompt, holders)) else 1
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


def check_seals(events, entries, run):
    started, count = {}, 0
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
        count += kind in ("finished", "reused")
    return count


def bound_inputs(name, select, result):
    if select["kind"] != "output":
        return {name: {"blob": products(result).get(select["kind"])}}
    path, outputs = select["path"], result.get("outputs", {})
    below = {
        name + output.removeprefix(path): file
        for output, file in outputs.items()
        if output == path or output.startswith(path + "/")
    }
    require(below, "handoff", f"nothing was sealed at outputs/{path}")
    return below


def listed_items(data, version):
    wide = version > 1 and data[:2] in (b"\xff\xfe", b"\xfe\xff")
    whole = data.decode("utf-16" if wide else "utf-8")
    text = whole.lstrip("\ufeff").strip()
    if re.match(r"\[($|[\"'\]{\[\-\s0-9])", text):
        return json.loads(text, parse_int=str, parse_float=str)
    lines = text.split("\n" if "\n" in whole else "\r")
    return [line.strip() for line in lines if line.strip()]


def input_name(item, items):
    names = item.split("/")
    plain = "\\" not in item and not {"", ".", ".."} & set(names)
    nested = any("/".join(names[:end]) in items for end in range(1, len(names)))
    if plain and not nested:
        return item
    return re.sub(r"[%/\\.]", lambda mark: f"%{ord(mark[0]):02X}", item)


def is_done(outcome):
    verdict = at(outcome, "agent", "handoff", "document", "verdict")
    gate = outcome.get("gate", "asked" if "agent" in outcome else "closed")
    return (
        "error" not in outcome
        and gate in ("closed", "no_handoff")
        and verdict != "fail"
    )


class Bindings:
    """What the plan binds each node to, given the results so far."""

    def __init__(self, submission):
        self.submission, self.sealed, self.items = submission, {}, {}

    def spec(self, node):
        return self.submission["plan"]["nodes"][node.split("[")[0]]

    def result(self, node):
        done = node in self.sealed and is_done(self.sealed[node])
        require(done, "handoff", f"{node} is not done")
        return self.sealed[node]

    def members(self, node):
        if "for_each" not in self.spec(node) or "[" in node:
            return [node]
        instances = [f"{node}[{item}]" for item in self.items[node]]
        return [
            it for it in instances if it in self.sealed and is_done(self.sealed[it])
        ]

    def expand(self, event, entries, version):
        node, given = event["node"], self.spec(event["node"])["for_each"]["items"]
        items, blob = given.get("list"), None
        if "product" in given:
            need = given["product"]
            file = bound_inputs("", need["select"], self.result(need["from"]))
            blob = at(file, "", "blob")
            items = blob and listed_items(entries[entry_name(blob)], version)
        same = (event.get("from"), event["items"]) == (blob, items)
        require(same and node not in self.items, "handoff", f"{node} has other items")
        self.items[node] = dict.fromkeys(items)

    def inputs(self, node):
        inputs = {}
        for name, need in self.spec(node).get("needs", {}).items():
            maker = need["from"]
            for member in self.members(maker):
                path = name
                if member != maker:
                    item = member[len(maker) + 1 : -1]
                    path += "/" + input_name(item, self.items[maker])
                inputs |= bound_inputs(path, need["select"], self.result(member))
        return inputs

    def parents(self, node):
        spec = self.spec(node)
        names = at(spec, "work", "merge", "nodes") or (
            [spec["base"]] if "base" in spec else []
        )
        return [member for name in names for member in self.members(name)]

    def check(self, node, manifest, same_tree):
        spec, lineage = self.spec(node), manifest.get("merge")
        start = {"id": self.submission["source"]["tree"]}
        if "base" in spec:
            start = self.result(spec["base"])["tree"]
        inputs = self.inputs(node)
        restore = [self.result(keeper)["kept"] for keeper in spec.get("restore", [])]
        given = manifest.get("inputs", {}), manifest.get("restore", [])
        bound = given == (inputs, restore) and same_tree(manifest["start"], start)
        require(bound, "handoff", f"{node} was given something else")
        require(
            bool(lineage) == ("merge" in spec["work"]),
            "handoff",
            f"{node} is of another kind",
        )
        heads = lineage["heads"] if lineage else []
        if lineage:
            names = [tree["node"] for tree in lineage["trees"]]
            bound = [names[head] for head in heads] == self.parents(node) and all(
                same_tree(tree["tree"], self.result(tree["node"])["tree"])
                and [names[parent] for parent in tree.get("parents", [])]
                == self.parents(tree["node"])
                for tree in lineage["trees"]
            )
            require(bound, "handoff", f"{node} merges other trees")
        return len(inputs) + len(restore) + len(heads) + ("base" in spec)


def check_handoff(events, entries, first_line):
    bindings, count = Bindings(events[0][1]), 0
    for kind, event in events:
        if kind == "expanded":
            bindings.expand(event, entries, json.loads(first_line)["version"])
            count += "from" in event
        elif kind == "started":
            manifest = event["manifest"]
            require(
                manifest["plan"] == digest(first_line),
                "handoff",
                f"{event['node']} has another plan",
            )
            count += bindings.check(event["node"], manifest, operator.eq)
        elif kind == "reused":
            # Two packs can hold the same tree.
            bindings.check(
                event["node"], event["manifest"], lambda a, b: a["id"] == b["id"]
            )
            count += 1
        if kind in ("finished", "reused"):
            bindings.sealed[event["node"]] = event["outcome"]
    return count


def proven_event(proven, size, root, kind):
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


def open_reuse(event, key):
    """Gives the earlier `finished` event, with its run, its `started` event and that one's manifest."""
    run, size, root = check_signature(event["checkpoint"].encode(), key)
    started, finished = (
        proven_event(event[kind], size, root, kind) for kind in ("started", "finished")
    )
    one = (
        started["node"] == finished["node"] == event["node"]
        and started["attempt"] == finished["attempt"]
    )
    require(
        one and is_done(finished["outcome"]),
        "handoff",
        f"{event['node']} reuses another result",
    )
    return finished | {"run": run, "started": started, "manifest": started["manifest"]}


def main(path, key):
    entries = read_archive(path)
    run, size, root = check_signature(entries["checkpoint"], key)
    *lines, rest = entries["log.jsonl"].split(b"\n")
    require(lines and not rest, "log", "it does not end in a newline")
    events, computed = check_log(lines, run, size, root)
    events = [
        (kind, open_reuse(event, key) if kind == "reused" else event)
        for kind, event in events
    ]
    found = {
        "run": run,
        "root": base64.b64encode(computed).decode(),
        "log": len(events),
        "artifacts": check_artifacts(events, entries),
        "seals": check_seals(events, entries, run),
        "handoff": check_handoff(events, entries, lines[0]),
    }
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
