"""The key of a node with `cache`, and what a hit must show."""

import base64
import hashlib
import re
from collections.abc import Iterator

from . import Json, digest, require
from .lists import compact
from .submission import EMPTY_TREE


def key_of(node: str, spec: Json, params: Json, lists: Json, item: Json) -> str:
    left_out = ("for_each", "retries", "when", "allow_failure")
    work = {key: spec[key] for key in spec if key not in left_out}
    work["pool"] = "default"

    def is_named(name: str) -> bool:
        variable = "BATON_PARAM_" + name.upper().replace("-", "_")
        words = f"({re.escape('params.' + name)}|{variable})(?![A-Za-z0-9_])"
        return bool(re.search(words, compact(work).decode()))

    named = {name: params[name] for name in sorted(params) if is_named(name)}
    given = digest(compact(lists))
    given = given if item is None else digest(given.encode() + compact(item))
    parts = ["cache", node, work, spec["pool"], named, given]
    return digest(compact(parts))


def tree_id(body: bytes) -> str:
    return hashlib.sha1(b"tree %d\0" % len(body) + body).hexdigest()


def narrowed(tree: str, paths: list[bytes], folders: Iterator[bytes]) -> str:
    if tree == EMPTY_TREE or not paths:
        return EMPTY_TREE
    body, kept = next(folders, b""), b""
    require(tree_id(body) == tree, "handoff", "a hit shows the folders of another tree")
    for head, mode, name, raw in re.findall(rb"(?s)(([0-7]+) ([^\0]+)\0)(.{20})", body):
        inner = raw.hex()
        if name not in paths:
            below = [it[len(name) + 1 :] for it in paths if it.startswith(name + b"/")]
            inner = narrowed(inner, below if mode == b"40000" else [], folders)
        if inner != EMPTY_TREE:
            kept += head + bytes.fromhex(inner)
    return tree_id(kept)


def check_hit(node: str, cache: Json, start: str, hit: Json, now: int) -> None:
    folders = (base64.b64decode(folder) for folder in hit["folders"])
    seen = narrowed(start, [path.encode() for path in cache["paths"]], folders)
    is_same = seen == hit["outcome"]["tree"]["id"] and next(folders, None) is None
    require(is_same, "handoff", f"the cached result of {node} is of other files")
    is_fresh = "for_ms" not in cache or now - hit["at"] < cache["for_ms"]
    require(is_fresh, "handoff", f"the cached result of {node} is too old")
