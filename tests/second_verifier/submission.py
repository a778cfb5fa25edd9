"""What the rules ask of the first event, and the edges between its plan's nodes."""

import graphlib
import re

from . import Json, at, require
from .outcomes import agent_of, kind_of

EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
SHARED = """needs files depends_on base restore locks env image user pool millicpus memory_bytes
    when allow_failure workdir services no_links image_home refuse_image_copy overlay"""
WITH_SETUP = "setup keep secrets network retries timeout_ms setup_lives"


def pushes(spec: Json) -> bool:
    return bool(at(spec, "work", "effect", "action", "kind") == "push")


def fetches(plan: Json) -> bool:
    return any(kind_of(spec) == "fetch" for spec in plan["nodes"].values())


def condition(spec: Json) -> tuple[str, str]:
    """The kind of the node's `when`, and the node that it asks about. Both are empty if it has none."""
    ((kind, about),) = spec.get("when", {"": ""}).items()
    return kind, at(about, "node") or about


def needed_products(spec: Json) -> list[Json]:
    verify = spec.get("verify", {})
    holders = [*verify.get("needs", {}).values(), *verify.get("lists", {}).values()]
    holders.append(at(spec, "for_each", "items"))
    holders += (at(spec, "work", "plan", "files") or {}).values()
    needs = [*spec.get("needs", {}).values(), *(at(it, "product") for it in holders)]
    return [need for need in needs if need]


def tree_parents(spec: Json) -> list[str]:
    return at(spec, "work", "merge", "nodes") or (
        [spec["base"]] if "base" in spec else []
    )


def dependencies(spec: Json) -> set[str]:
    names = [need["from"] for need in needed_products(spec)]
    names += [spec.get("base"), at(spec, "verify", "baseline"), condition(spec)[1]]
    names += spec.get("depends_on", []) + spec.get("restore", []) + tree_parents(spec)
    return {name for name in names if name}


def edges(plan: Json) -> dict[str, set[str]]:
    found = {name: dependencies(spec) for name, spec in plan["nodes"].items()}
    if fetches(plan):
        fetch, *others = found
        for name in others:
            if not found[name] or "when" in plan["nodes"][name]:
                found[name].add(fetch)
    return found


def check_uses_item(spec: Json) -> bool:
    verify, words = spec["verify"], []
    for command in (spec.get("setup", []), verify.get("run", [])):
        words += [command] if isinstance(command, str) else command
    templates = [*spec.get("env", {}).values(), *spec.get("locks", [])]
    templates += verify.get("report", [])
    for service in spec.get("services", {}).values():
        templates += service.get("env", {}).values()
    given = words + [*spec.get("env", {}).values()] if words else []
    return (
        any(re.search(r"\{\{\s*item(\s*\}\}|\.)", it) for it in templates)
        or any(re.search(r"\bBATON_ITEM\b", it, re.ASCII) for it in words + templates)
        or any(re.search(r"\bBATON_ITEM_FILE\b", it, re.ASCII) for it in given)
    )


def baseline_of(spec: Json) -> Json:
    verify = spec.get("verify", {})
    if kind_of(spec) == "baseline" or not {"report", "must_fix_command"} & set(verify):
        return None
    keys = (SHARED + " " + WITH_SETUP * ("setup" in spec)).split()
    baseline = {"work": "baseline", "timeout_ms": 3_600_000}
    baseline |= {key: spec[key] for key in keys if key in spec}
    keys = ["run", "image", "network", "timeout_ms", "report", "hidden"]
    check = {key: verify[key] for key in keys if key in verify}
    needs = verify.get("needs", {}).items()
    if shared := {
        name: it for name, it in needs if at(it, "product") or at(it, "file")
    }:
        check["needs"] = shared
    if "for_each" in spec and check_uses_item(spec):
        each = spec["for_each"]
        kept = {
            key: each[key]
            for key in ("items", "records", "max_parallel")
            if key in each
        }
        baseline["for_each"] = kept | {"max_failures": 2**32 - 1}
    return baseline | {"verify": check}


def check_source(source: Json, plan: Json) -> None:
    is_held = "pack" in source or source["tree"] == EMPTY_TREE
    require(is_held, "rules", "the source has a tree and no pack")
    has_head = "history" not in source or "commit" in source
    require(has_head, "rules", "the source has a history and no commit")
    is_commit = {"commit", "commit_tree"} <= source.keys() and (
        source["commit_tree"] == source["tree"] or "checkout" in source
    )
    for name, spec in plan["nodes"].items():
        may_push = is_commit and not source["dirty"]
        require(may_push or not pushes(spec), "rules", f"{name} pushes no clean commit")


def check_place(name: str, spec: Json, plan: Json) -> None:
    """What a fetch, a `plan` node and a need of a list ask of the plan around them."""
    nodes, kind = plan["nodes"], kind_of(spec)
    is_first = name == next(iter(nodes)) and not dependencies(spec)
    is_first = is_first and not {"for_each", "allow_failure"} & spec.keys()
    require(kind != "fetch" or is_first, "rules", f"{name} fetches, and is not first")
    is_bare = not {"base", "verify", "restore", "locks", "retries"} & spec.keys()
    require(kind != "plan" or is_bare, "rules", f"{name} has a key that no child takes")
    for need in needed_products(spec):
        has_items = (
            need["select"]["kind"] != "results" or "for_each" in nodes[need["from"]]
        )
        require(has_items, "rules", f"{name} needs the results of a node with no items")
    if path := at(spec, "for_each", "items", "file"):
        require(at(plan, "files", path, "file"), "rules", f"{name} has no sealed list")
    is_work = "for_each" not in spec and kind not in ("fetch", "baseline")
    require(
        is_work or plan.get("result") != name, "rules", f"{name} cannot be the result"
    )


def check_submission(submission: Json, version: int) -> None:
    source, plan = submission["source"], submission["plan"]
    nodes, above = plan["nodes"], submission["run"].rpartition("_")[0] or None
    is_named = version == 1 or above == at(submission, "parent", "run")
    require(is_named, "rules", "its id is not that of its parent's child")
    require(plan.get("result") in (None, *nodes), "rules", "its result is no node")
    if fetches(plan):
        is_empty = source == {"tree": EMPTY_TREE, "dirty": False}
        require(is_empty, "rules", "it has a source, and fetches another")
    else:
        check_source(source, plan)
    for name, spec in nodes.items():
        is_known = dependencies(spec) <= nodes.keys()
        require(is_known, "rules", f"{name} refers to no node of the plan")
        check_place(name, spec, plan)
        is_plain = "image" in spec and "secrets" not in spec and not baseline_of(spec)
        may_cache = is_plain and kind_of(spec) == "run"
        require(may_cache or "cache" not in spec, "rules", f"{name} cannot be cached")
        is_own = nodes.get(at(spec, "verify", "baseline")) == baseline_of(spec)
        require(is_own, "rules", f"{name} has another baseline than its own")
        for holder in (agent_of(spec), at(agent_of(spec), "review")):
            if home := at(holder, "agent", "home"):
                sealed = at(submission, "plan", "files", home["path"], "folder")
                require(sealed == home["files"], "rules", f"{name} has another home")
    try:
        graphlib.TopologicalSorter(edges(plan)).prepare()
    except graphlib.CycleError:
        require(False, "rules", "the plan has a cycle")
