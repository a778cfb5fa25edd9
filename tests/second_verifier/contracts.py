"""Holds a contract against its offer, its manifest and the plan."""

import hashlib

from . import Json, at, require
from .bindings import Bindings


def check_contract(
    bindings: Bindings, node: str, manifest: Json, outcome: Json, contract: Json
) -> None:
    spec, run = bindings.spec(node), bindings.submission["run"]
    effect, offer = spec["work"]["effect"], outcome["effect"]["proposed"]
    action, change = effect["action"], contract["change"]
    named = next(action[it] for it in ("branch", "target", "issue") if it in action)
    target = bindings.filled(named, node)
    wanted = {
        "run": run,
        "node": node,
        "connector": effect["connector"],
        "target": target,
        "fixture": "fixture" in outcome,
        "requires_approval": offer["requires_approval"],
        "valid_for_ms": offer["valid_for_ms"],
    }
    needs = {key: contract[key] == value for key, value in wanted.items()}
    repo = effect.get("repo")
    needs["repo"] = (
        contract.get("repo") == repo and (repo or "") in contract["endpoint"]
    )
    record = (f"Baton-Repo: {repo}\n" if repo else "") + f"Baton-Run: {run}"
    needs["kind"] = change["kind"].removeprefix("earlier_") == action["kind"]
    steps = [it for it in ("pull_request", "status") if it in contract]
    needs["steps"] = steps == offer.get("steps", [])
    needs["proof"] = change.get("proof") == offer.get("proof")
    replaces = "drops" in change or at(contract, "pull_request", "replaces")
    needs["right to replace"] = bool(action.get("update") or not replaces)
    end = f"\n\n{{{{approval}}}}\n\n<!-- Baton-Run: {run}/{node} -->"
    if "pull_request" in contract:
        needs["marker"] = contract["pull_request"]["body"].endswith(end)
    if change["kind"] == "push":
        tree, parent = (
            manifest["start"]["id"],
            bindings.source.get("commit"),
        )
        text = change["commit"].encode()
        commit = hashlib.sha1(b"commit %d\0%s" % (len(text), text)).hexdigest()
        pushed = change["from"], change["tree"], change["parent"]
        needs["tree or parent"] = pushed == (spec.get("base"), tree, parent)
        committed = at(change, "committed", "tree")
        source = bindings.source
        needs["committed tree"] = committed == offer.get("committed_tree") and bool(
            committed or source["commit_tree"] == source["tree"]
        )
        tree = committed or tree
        needs["commit"] = (
            change["commit"].startswith(f"tree {tree}\nparent {parent}\nauthor ")
            and change["commit"].endswith(f"\n\n{record}\n")
            and contract["expected"] == offer.get("commit") == commit
        )
        target += f" of {contract['endpoint']}"
    elif change["kind"] == "earlier_push":
        may_finish = action.get("update") or at(manifest, "step", "finish")
        needs["earlier push"] = bool(may_finish) and "commit" not in offer
        needs["tree"] = change["tree"] == manifest["start"]["id"]
        needs["commit"] = contract["expected"] == change["commit"]
        target += f" of {contract['endpoint']}"
    elif change["kind"] == "comment":
        needs["issue"] = str(change["issue"]) == target
        needs["marker"] = contract["expected"].endswith(end)
        target = f"issue {target} of {contract['endpoint']}"
    else:
        given = [file["blob"] for file in manifest.get("inputs", {}).values()]
        cited = [citation["blob"] for citation in contract["evidence"]]
        needs["evidence"] = bool(cited) and all(blob in given for blob in cited)
    needs["offer"] = offer["target"] == target
    for what, holds in needs.items():
        require(holds, "rules", f"the contract of {node} has the wrong {what}")
