"""Puts a manifest's lists in the place of their digest."""

import hashlib
import json

from . import Json, at, require
from .bindings import present


def in_order(files: Json) -> Json:
    return {
        path: {"blob": blob_of(file["blob"])}
        | present(executable=file.get("executable"))
        for path, file in sorted((files or {}).items())
    }


def blob_of(blob: Json) -> Json:
    return {"digest": blob["digest"], "size": blob["size"]}


def lists_of(bound: Json, left_out: list[str]) -> Json:
    return {
        "inputs": in_order(bound.get("inputs")),
        "restore": [blob_of(blob) for blob in bound.get("restore", [])],
        "left_out": left_out,
        "check_inputs": in_order(at(bound, "check", "inputs")),
    }


def compact(value: Json) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def filled_in(node: str, manifest: Json, bound: Json, left_out: list[str]) -> Json:
    lists = lists_of(bound, left_out)
    text = compact(lists)
    named = {"digest": f"sha256:{hashlib.sha256(text).hexdigest()}", "size": len(text)}
    has_both = manifest.keys() & lists.keys() or at(manifest, "check", "inputs")
    same = manifest["lists"] == named and not has_both
    require(same, "handoff", f"{node} has the digest of other lists")
    check = manifest.get("check", {}) | present(inputs=lists.pop("check_inputs"))
    return manifest | present(check=check, **lists)
