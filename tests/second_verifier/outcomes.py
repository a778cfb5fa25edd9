"""An outcome's products, its gate, and what it must hold before it can count."""

from . import Json, at, require


def products(outcome: Json) -> dict[str, Json]:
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
    named["fix_prompt"] = at(outcome, "fix_prompt")
    for report in outcome.get("effect", {}).values():
        named["contract"] = report.get("contract")
        named["observed"] = report.get("observed")
    named["given/tree"] = at(outcome, "given", "tree", "pack")
    named["given/kept"] = at(outcome, "given", "kept")
    named["home"] = at(outcome, "home")
    named["blame"] = at(outcome, "merge", "blame", "findings")
    named["change"] = at(outcome, "effect", "proposed", "change")
    named["source"] = at(outcome, "source", "pack")
    named["history"] = at(outcome, "source", "history", "pack")
    named["history/refs"] = at(outcome, "source", "history", "refs")
    for number, it in enumerate(at(outcome, "merge", "blame", "others") or [], 2):
        named[f"blame/{number}"] = it["findings"]
    named |= outputs("outputs/", outcome)
    check = outcome.get("check", {})
    named["check/log"] = at(check, "log", "blob")
    for folder, holder in [("check", check), ("check/alone", at(check, "tests_alone"))]:
        named[f"{folder}/tests"] = at(holder, "tests", "results")
        for number, report in enumerate(at(holder, "tests", "reports") or [], 1):
            named[f"{folder}/reports/{number}"] = report
    named["check/findings"] = at(check, "judgement", "findings")
    named |= outputs("check/outputs/", check)
    return {name: blob for name, blob in named.items() if isinstance(blob, dict)}


def outputs(prefix: str, holder: Json) -> dict[str, Json]:
    files = holder.get("outputs", {})
    return {prefix + it: files[it]["blob"] for it in sorted(files, key=str.encode)}


def kind_of(spec: Json) -> str:
    return "baseline" if spec["work"] == "baseline" else str(*spec["work"])


def agent_of(spec: Json) -> Json:
    return at(spec, "work", "agent") or at(spec, "work", "merge", "fix")


def handoff_of(outcome: Json, session: str = "agent") -> Json:
    return at(outcome, session, "handoff", "document")


def changes_code(work: Json) -> bool:
    return at(work, "role") in ("implement", "fix")


def has_own_change(outcome: Json) -> bool:
    as_given = at(outcome, "given", "tree", "id") == at(outcome, "tree", "id")
    return bool(at(outcome, "patch", "size")) and not as_given


def change_and_tests(outcome: Json) -> tuple[Json, Json]:
    none = {"files": 0, "added": 0, "removed": 0}
    change = at(outcome, "change") or (
        none if at(outcome, "patch", "size") == 0 else None
    )
    return change, at(outcome, "check", "tests", "counts")


def has_passed(check: Json) -> bool:
    if "judgement" in check:
        return not check["judgement"].get("faults")
    return bool(check.get("exit") == 0)


def gate_of(spec: Json, outcome: Json) -> str | None:
    work, check, handoff = agent_of(spec), outcome.get("check"), handoff_of(outcome)
    asked = at(handoff, "question") is not None
    if kind_of(spec) == "baseline":
        return None
    if at(outcome, "merge", "conflicts") and not asked:
        return "conflict"
    if check and not has_passed(check):
        return "verify_failed"
    if not work or "agent" not in outcome:
        return "closed" if check else None
    if asked:
        return None
    if "strays" in outcome:
        return "outside_writes"
    if work.get("require_change") and not has_own_change(outcome):
        return "no_change"
    if "bad_list" in outcome:
        return "bad_list"
    lacks_proof = changes_code(work) and not (handoff and check)
    if lacks_proof or ("verify" in spec and not check):
        return "unverified"
    if "review" in work and at(handoff_of(outcome, "review"), "verdict") != "pass":
        return "review_failed"
    return "no_handoff" if "role" in work and not handoff else "closed"


def makes_done(spec: Json, outcome: Json) -> bool:
    verdict = at(handoff_of(outcome), "verdict")
    gate = outcome.get("gate", "asked" if "agent" in outcome else "closed")
    return (
        "error" not in outcome
        and gate in ("closed", "no_handoff")
        and verdict != "fail"
        and not (verdict is None and at(agent_of(spec), "require_verdict"))
        and ("verified" in outcome.get("effect", {})) == (kind_of(spec) == "effect")
    )


def check_models(node: str, outcome: Json) -> None:
    parts = outcome.get("models", {}).values()
    for key in {key for part in parts for key in part}:
        total = min(sum(part[key] for part in parts), 2**64 - 1)
        adds_up = total == at(outcome, "usage", key)
        require(adds_up, "rules", f"the models of {node} do not add up to its usage")


def check_success(node: str, spec: Json, manifest: Json, outcome: Json) -> None:
    """Holds an outcome that has no error against its node."""
    for fault, holds in needs_of(spec, manifest, outcome).items():
        require(holds, "rules", f"the result of {node} {fault}")


def needs_of_effect(action: Json, step: Json, outcome: Json) -> dict[str, object]:
    report = outcome.get("effect", {})
    if "proposed" in report:
        steps, left = report["proposed"].get("steps", []), at(step, "finish", "steps")
        planned = ["pull_request"] * ("pull_request" in action)
        allowed = planned + ["status"] * (action["kind"] == "push")
        return {
            "has other steps than its plan": steps
            == [it for it in allowed if it in steps],
            "repeats a write or lacks its pull request": set(planned) <= set(steps)
            if left is None
            else set(steps) <= set(left) and "commit" not in report["proposed"],
        }
    has_page = "pull_request" in action or action["kind"] == "comment"
    return {
        "is up to date, and is no `update`": "up_to_date" not in report
        or (action.get("update") and not step),
        "names no page": not ("verified" in report and has_page)
        or "url" in report["verified"],
    }


def needs_of(spec: Json, manifest: Json, outcome: Json) -> dict[str, object]:
    kind, gate, work = kind_of(spec), outcome.get("gate"), agent_of(spec)
    is_open, step = gate not in (None, "closed"), manifest.get("step", {})
    own_keys = {
        "read": "evidence",
        "effect": "effect",
        "merge": "merge",
        "fetch": "source",
    }
    needs: dict[str, object] = {
        "has the wrong gate": gate == gate_of(spec, outcome),
        "has the wrong fix prompt": ("fix_prompt" in outcome) == bool(work and is_open),
        "is of another kind": all(
            (key in outcome) == (kind == owner) for owner, key in own_keys.items()
        ),
        "has an agent or lacks one": ("agent" in outcome)
        == (kind == "agent" or (kind == "merge" and bool(step))),
        "is a second contract": not at(outcome, "effect", "proposed")
        or not {"write", "settle"} & set(step),
    }
    if kind == "effect":
        needs |= needs_of_effect(spec["work"]["effect"]["action"], step, outcome)
    if kind == "fetch":
        source = outcome.get("source", {})
        needs["is not a commit"] = "commit" in source and not source["dirty"]
        is_asked = "history" in spec["work"]["fetch"]
        needs["has a history or lacks one"] = ("history" in source) == is_asked
    if kind in ("read", "effect", "fetch"):
        return needs
    place, is_checked = at(outcome, "sandbox", "isolation"), "check" in outcome
    needs |= {
        "lacks a tree or a patch": "tree" in outcome and "patch" in outcome,
        "has no sandbox": place or not (kind == "run" or "agent" in outcome),
        "ran on the host": place != "none" or "image" not in spec,
        "ran with other services": all(
            set(sandbox.get("services", ())) == set(spec.get("services", ()))
            for sandbox in (outcome.get("sandbox"), at(outcome, "check", "sandbox"))
            if sandbox
        ),
        "lacks its kept paths": "kept" in outcome or "keep" not in spec,
        "has `cache`, and changed the tree": "cache" not in spec
        or not (at(outcome, "patch", "size") or at(outcome, "tree", "pack")),
        "strays outside `writes`": "strays" not in outcome or at(work, "fix_strays"),
        "has a bad list, and none is asked for": "bad_list" not in outcome
        or at(work, "lists"),
        "did not exit with 0": kind != "run" or outcome.get("exit") == 0,
        "has a gate that nobody can fix": work or not is_open,
        "lacks its check": is_checked
        or "verify" not in spec
        or "agent" in outcome
        or gate == "conflict",
    }
    if kind == "merge":
        needs |= needs_of_merge(spec["work"]["merge"], manifest, outcome)
    if is_checked:
        needs |= needs_of_check(spec, outcome)
    return needs


def needs_of_merge(merge: Json, manifest: Json, outcome: Json) -> dict[str, object]:
    lineage, left_out = manifest["merge"], at(outcome, "merge", "left_out") or []
    members = {lineage["trees"][head]["node"] for head in lineage["heads"]}
    drops_both = any(it["both"] for it in at(outcome, "merge", "dropped") or [])
    return {
        "leaves out too many": len(left_out) <= merge.get("max_failures", 0),
        "leaves out all, or no member": not left_out or set(left_out) < members,
        "leaves out members, and needs its fixer": not left_out
        or (outcome.get("gate") in (None, "closed") and "step" not in manifest),
        "drops both sides of a conflict": not (
            drops_both
            and merge.get("refuse_dropped")
            and outcome.get("gate") == "closed"
        ),
    }


def needs_of_check(spec: Json, outcome: Json) -> dict[str, object]:
    check, verify = outcome["check"], spec.get("verify")
    if not verify:
        return {"has a check that the plan does not": False}
    claim = at(handoff_of(outcome), "verify", "command")
    command = (verify["run"], "plan") if "run" in verify else (claim, "agent")
    is_judged = "report" in verify and kind_of(spec) != "baseline"
    needs: dict[str, object] = {
        "has another check": (check["command"], check["chosen_by"]) == command,
        "was checked on another tree": check["tree"] == at(outcome, "tree", "id"),
        "was checked on the host": check["sandbox"]["isolation"] != "none"
        or "image" not in verify,
        "was checked too often": check.get("repeats", 0) <= verify.get("retries", 0),
        "has the wrong check's log": ("log" in check) == ("hidden" in verify),
        "has a judgement or lacks one": ("judgement" in check) == is_judged,
    }
    if "judgement" not in check or not has_passed(check):
        return needs
    counts, is_excused = at(check, "tests", "counts"), "excused" in check["judgement"]
    return needs | {
        "passes with no test": at(counts, "passed") or at(counts, "failed"),
        "passes with a failure": is_excused
        == bool(at(counts, "failed") or at(counts, "errors")),
        "passes with a bad exit": "exit" in check and (is_excused or not check["exit"]),
        "tried no new test": "tests_alone" in check or "new_tests" not in verify,
    }
