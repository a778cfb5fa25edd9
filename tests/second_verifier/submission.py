"""What the rules ask of the first event, and the edges between its plan's nodes."""

import graphlib
import re

from . import Json, at, require
from .outcomes import agent_of, kind_of

EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
SHARED = """needs files depends_on base restore locks env image user pool millicpus memory_bytes
    workdir services no_links image_home refuse_image_copy"""
WITH_SETUP = "setup keep secrets network retries timeout_ms setup_lives"


def pushes(spec: Json) -> bool:
    return bool(at(spec, "work", "effect", "action", "kind") == "push")


def dependencies(spec: Json) -> set[str]:
    verify = spec.get("verify", {})
    holders = [*verify.get("needs", {}).values(), *verify.get("lists", {}).values()]
    holders.append(at(spec, "for_each", "items"))
    needs = [*spec.get("needs", {}).values(), *(at(it, "product") for it in holders)]
    names = [at(need, "from") for need in needs]
    names += [spec.get("base"), verify.get("baseline")]
    names += spec.get("depends_on", []) + spec.get("restore", [])
    names += at(spec, "work", "merge", "nodes") or []
    return {name for name in names if name}


def check_uses_item(spec: Json) -> bool:
    verify, words = spec["verify"], []
    for command in (spec.get("setup", []), verify.get("run", [])):
        words += [command] if isinstance(command, str) else command
    templates = [*spec.get("env", {}).values(), *spec.get("locks", [])]
    templates += verify.get("report", [])
    for service in spec.get("services", {}).values():
        templates += service.get("env", {}).values()
    return any(re.search(r"\{\{\s*item\s*\}\}", it) for it in templates) or any(
        re.search(r"\bBATON_ITEM\b", it, re.ASCII) for it in words + templates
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
        kept = {key: each[key] for key in ("items", "max_parallel") if key in each}
        baseline["for_each"] = kept | {"max_failures": 2**32 - 1}
    return baseline | {"verify": check}


def check_submission(submission: Json) -> None:
    source, nodes = submission["source"], submission["plan"]["nodes"]
    is_held = "pack" in source or source["tree"] == EMPTY_TREE
    require(is_held, "rules", "the source has a tree and no pack")
    has_head = "history" not in source or "commit" in source
    require(has_head, "rules", "the source has a history and no commit")
    is_commit = {"commit", "commit_tree"} <= source.keys() and (
        source["commit_tree"] == source["tree"] or "checkout" in source
    )
    for name, spec in nodes.items():
        is_known = dependencies(spec) <= nodes.keys()
        require(is_known, "rules", f"{name} refers to no node of the plan")
        may_push = is_commit and not source["dirty"]
        require(may_push or not pushes(spec), "rules", f"{name} pushes no clean commit")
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
        edges = {name: dependencies(spec) for name, spec in nodes.items()}
        graphlib.TopologicalSorter(edges).prepare()
    except graphlib.CycleError:
        require(False, "rules", "the plan has a cycle")
