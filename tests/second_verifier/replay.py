"""The checks `rules` and `handoff`: whether each event may come where it does."""

import json
import operator
from collections import Counter, defaultdict

from . import Json, at, entry_name, require
from .bindings import Bindings, Unbound, decoded, listed_items, split
from .cache import check_hit, key_of
from .children import EVENTS, Children
from .contracts import check_contract
from .lists import filled_in, lists_of
from .outcomes import (
    agent_of,
    changes_code,
    check_models,
    check_success,
    handoff_of,
    has_own_change,
    kind_of,
    makes_done,
)
from .records import listed_records
from .states import ENDED, VERBS, States
from .submission import check_source, check_submission, pushes

OWN_FAILURES = """exit setup_failed timeout out_of_memory out_of_disk outside_writes
    capture_failed verify_failed agent_failed connector_failed""".split()  # noqa: SIM905
OF_READY_NODES = """started expanded unexpanded reused barred unrunnable
    exhausted""".split()  # noqa: SIM905


class Replay:
    def __init__(
        self, submission: Json, version: int, plan: str, entries: dict[str, bytes]
    ) -> None:
        check_submission(submission, version)
        self.version, self.plan, self.entries = version, plan, entries
        self.rerun = submission.get("rerun")
        self.bindings = Bindings(submission)
        self.states = States(self.bindings)
        self.children = Children(self.states)
        self.now, self.line, self.bound = 0, 1, 0
        self.status: str | None = None
        self.attempts: Counter[str] = Counter()
        self.failures: Counter[tuple[str, str]] = Counter()
        self.manifests: dict[str, Json] = {}
        self.offers: dict[str, Json] = {}
        self.approvers: dict[str, str | None] = {}
        self.intents: set[tuple[str, str]] = set()
        # The attempt that spent each node's latest intent.
        self.senders: dict[str, int | None] = {}
        self.resolving: set[str] = set()
        self.failed_trees: dict[str, list[str | None]] = defaultdict(list)
        self.rejected: set[tuple[str, str]] = set()

    def need(self, holds: object, fault: str) -> None:
        require(holds, "rules", f"line {self.line}: {fault}")

    def apply(self, time: int, kind: str, event: Json) -> None:
        self.line += 1
        self.need(time >= self.now, "its time goes back")
        self.need(not self.status and kind != "submitted", f"`{kind}` is too late")
        self.now, node = time, event.get("node")
        self.need(node is None or node in self.states.of, f"there is no node {node}")
        if kind in ("extended", "intended", "finished", "lost"):
            is_latest = event["attempt"] == self.attempts[node]
            self.need(
                is_latest and self.states.of[node] == "running", "it is not running"
            )
        elif kind in OF_READY_NODES:
            self.need(self.states.of[node] == "ready", f"{node} is not ready")
            is_expansion = kind in ("expanded", "unexpanded")
            self.need(self.bindings.fans_out(node) == is_expansion, f"{node} is {kind}")
            is_plan = kind_of(self.bindings.spec(node)) == "plan"
            self.need(
                is_expansion or not is_plan, f"{node} is {kind}, and has a `plan`"
            )
            was_written = self.is_barred(node)
            self.need(
                kind == "reused" or was_written == (kind == "barred"),
                f"{node} is {kind}",
            )
        try:
            if kind in ("unexpanded", "barred", "unrunnable", "exhausted"):
                self.states.end(node, "failed")
            elif kind in EVENTS:
                self.children.apply(kind, node, event)
            elif kind != "extended":
                getattr(self, kind)(node, event)
        except Unbound as maker:
            require(False, "handoff", f"{node} needs what {maker} did not leave")
        self.states.update_parents()

    def to_finish(self, node: str) -> Json:
        is_push = pushes(self.bindings.spec(node))
        return at(self.rerun, "unfinished", node) if is_push else None

    def is_barred(self, node: str) -> bool:
        was_written = node in (at(self.rerun, "written") or [])
        return was_written and not self.to_finish(node)

    def steps_left(self, node: str) -> list[str]:
        steps = at(self.offers, node, "steps") or []
        return [it for it in steps if (node, it) not in self.intents]

    def expanded(self, node: str, event: Json) -> None:
        each, records = self.bindings.spec(node)["for_each"], []
        items, text = each["items"].get("list"), each["items"].get("text")
        if blob := self.bindings.item_file(node):
            text = decoded(self.entries[entry_name(blob)], self.version)
        if text is not None:
            wanted = each.get("records")
            items, records = (
                listed_records(text, wanted) if wanted else (listed_items(text), [])
            )
            self.bound += 1
        same = (event.get("from"), event["items"]) == (blob, items)
        require(same, "handoff", f"{node} has other items")
        require(
            event.get("records", []) == records, "handoff", f"{node} has other records"
        )
        self.states.expand(node, items)
        self.bindings.records.update(
            zip(self.bindings.instances(node), records, strict=False)
        )

    def tallied(self, node: str, event: Json) -> None:
        self.need(
            node in self.states.untallied, f"no node waits for the results of {node}"
        )
        stored = [
            json.loads(it)
            for it in self.entries[entry_name(event["results"])].splitlines()
        ]
        for line in stored:
            line.pop("caveats", None)
            line["error"] = bool(line.get("error"))
        expected = [
            self.children.item_result(it) for it in self.bindings.instances(node)
        ]
        require(stored == expected, "handoff", f"{node} has other results")
        self.bound += 1
        self.states.tally(node, event["results"])

    def funded(self, _: None, event: Json) -> None:
        self.need(self.children.grants.latest, "no budget above the run bounds it")
        self.children.grants.add(event["grant"])

    def check_left_out(self, node: str, manifest: Json) -> None:
        same = manifest.get("left_out", []) == sorted(
            self.states.left_out[split(node)[0]]
        )
        require(same, "handoff", f"{node} was told of other items that are left out")

    def manifest(self, node: str, event: Json) -> Json:
        if "lists" not in event["manifest"]:
            return event["manifest"]
        left_out = sorted(self.states.left_out[split(node)[0]])
        return filled_in(node, event["manifest"], self.bindings.bound(node), left_out)

    def check_cache_key(self, node: str, given: Json, by: str) -> None:
        spec, left_out = self.bindings.spec(node), self.states.left_out[split(node)[0]]
        lists = lists_of(self.bindings.bound(node), sorted(left_out))
        key = key_of(
            node,
            spec,
            self.bindings.plan.get("params", {}),
            lists,
            self.bindings.records.get(node),
        )
        is_own = "cache" in spec and given == {"key": key, "by": by}
        require(is_own, "handoff", f"{node} has another cache key or submitter")

    def as_bound(self, node: str, outcome: Json) -> Json:
        if "cache" in self.bindings.spec(node) and at(outcome, "patch", "size") == 0:
            return outcome | {"tree": self.bindings.bound(node)["start"]}
        return outcome

    def finish(self, node: str, outcome: Json) -> None:
        if "source" in outcome:
            check_source(outcome["source"], self.bindings.plan)
        self.states.finish(node, self.as_bound(node, outcome))

    def started(self, node: str, event: Json) -> None:
        manifest, spec = self.manifest(node, event), self.bindings.spec(node)
        self.attempts[node] += 1
        self.need(event["attempt"] == self.attempts[node], "the attempt is out of turn")
        require(manifest["plan"] == self.plan, "handoff", f"{node} has another plan")
        self.bound += self.bindings.check(node, manifest, operator.eq)
        self.check_left_out(node, manifest)
        if "cache" in manifest:
            by = self.bindings.submission["by"]
            self.check_cache_key(node, manifest["cache"], by)
        self.need(
            manifest.get("secrets") == spec.get("secrets"), "it has other secrets"
        )
        step = "settle" if node in self.states.written else "write"
        if node in self.approvers:
            mandate = at(manifest, "step", step)
            approval = self.offers[node]["contract"], self.approvers[node]
            given = at(mandate, "contract"), at(mandate, "approved_by")
            self.need(given == approval, "its mandate is not the approved contract")
        elif left := self.to_finish(node):
            self.need(manifest.get("step") == {"finish": left}, "it has another step")
        else:
            steps = ["round"] if node in self.failed_trees else []
            self.need(list(manifest.get("step", {})) == steps, "it has another step")
        self.manifests[node] = manifest
        self.states.enter(node, "running")

    def reused(self, node: str, event: Json) -> None:
        spec, manifest, outcome = (
            self.bindings.spec(node),
            self.manifest(node, event),
            event["outcome"],
        )
        may_reuse = "cache" in spec or (self.rerun and not event["folders"])
        self.need(may_reuse and not self.attempts[node], f"{node} cannot be reused")
        if "cache" in spec:
            key, start = manifest.get("cache"), self.bindings.bound(node)["start"]
            by = at(key, "by") if self.rerun else self.bindings.submission["by"]
            self.check_cache_key(node, key, by)
            check_hit(node, spec["cache"], start["id"], event, self.now)
            manifest = manifest | {"start": start}
        # Two packs can hold the same tree.
        self.bindings.check(node, manifest, lambda a, b: bool(a["id"] == b["id"]))
        self.check_left_out(node, manifest)
        check_models(node, outcome)
        check_success(node, spec, manifest, outcome)
        self.need(makes_done(spec, outcome), f"{node} reuses a result that is not done")
        self.bound += 1
        self.finish(node, outcome)

    def has_expired(self, node: str) -> bool:
        is_open = node in self.offers and node not in self.states.written
        return is_open and bool(self.offers[node]["expires_at"] <= self.now)

    def intended(self, node: str, event: Json) -> None:
        intent = event["intent"]
        is_new = (node, intent) not in self.intents
        self.need(node in self.approvers and is_new, f"{node} has no such intent left")
        if intent == "write":
            is_stopped = self.states.is_cancelled or self.has_expired(node)
            self.need(not is_stopped, f"{node} may no longer write")
            self.states.written.add(node)
        self.need(node in self.states.written, f"{node} has not begun its write")
        is_next = intent in ("write", "record", *self.steps_left(node)[:1])
        self.need(is_next, f"that is not the next step of {node}")
        self.senders[node] = event["attempt"]
        self.intents.add((node, intent))

    def intent_lost(self, node: str, event: Json) -> None:
        intent, state = event["intent"], self.states.of[node]
        is_effect = at(self.bindings.spec(node), "work", "effect") is not None
        is_open = state not in ENDED and (state != "running" or node in self.approvers)
        is_new = (node, intent) not in self.intents
        may_write = is_effect and is_open and is_new and not self.is_barred(node)
        self.need(may_write, f"{node} has no such intent left")
        is_in_order = intent == "write" or node in self.states.written
        self.need(is_in_order, f"{node} has not begun its write")
        if node not in self.approvers:
            self.children.wrote = True
            return self.states.end(node, "failed")
        self.states.written.add(node)
        self.senders[node] = None
        return self.intents.add((node, intent))

    def lost(self, node: str, _: Json) -> None:
        self.after_failure(node, "worker_lost")

    def finished(self, node: str, event: Json) -> None:
        spec, outcome = self.bindings.spec(node), event["outcome"]
        check_models(node, outcome)
        self.bindings.sealed[node] = self.as_bound(node, outcome)
        if usage := outcome.get("usage"):
            before = self.children.usage.get(node, {})
            self.children.usage[node] = {
                key: usage[key] + before.get(key, 0) for key in usage
            }
        if code := at(outcome, "error", "code"):
            self.need(outcome.get("gate") != "closed", "it failed with a closed gate")
            self.need(
                code != "cancelled" or self.states.is_cancelled, "nobody cancelled"
            )
            is_final = code == "image_missing" and "sandbox" in outcome
            return self.after_failure(node, "" if is_final else code)
        check_success(node, spec, self.manifests[node], outcome)
        if offer := at(outcome, "effect", "proposed"):
            contract = json.loads(self.entries[entry_name(offer["contract"])])
            check_contract(self.bindings, node, self.manifests[node], outcome, contract)
            self.offers[node] = offer | {"expires_at": self.now + offer["valid_for_ms"]}
            if offer["requires_approval"]:
                return self.states.go_on(node, "approve")
            self.approvers[node] = None
            return self.states.go_on(node)
        if at(outcome, "effect", "up_to_date"):
            return self.states.end(node, "needless")
        if at(outcome, "effect", "verified"):
            self.need(not self.steps_left(node), f"a step of {node} had no intent")
        if "effect" in outcome:
            self.need(node in self.states.written, f"{node} wrote with no intent")
        if at(outcome, "effect", "refused"):
            is_sender = self.senders[node] == event["attempt"]
            self.need(is_sender, "it is the refusal of a write that it did not send")
            return self.states.end(node, "failed")
        if at(outcome, "effect", "unknown"):
            return self.after_unknown_write(node)
        if not makes_done(spec, outcome):
            return self.after_round(node, outcome)
        if self.version > 1 and (node, at(outcome, "tree", "id")) in self.rejected:
            return self.states.end(node, "failed")
        return self.finish(node, outcome)

    def after_round(self, node: str, outcome: Json) -> None:
        work, gate = agent_of(self.bindings.spec(node)), outcome.get("gate")
        says_no = at(handoff_of(outcome), "verdict") == "fail"
        is_final = gate and says_no and work.get("require_verdict")
        if is_final or gate in ("closed", "no_handoff"):
            return self.states.end(node, "failed")
        tree, before = outcome["tree"]["id"], self.failed_trees[node]
        is_about_tree = changes_code(work) or has_own_change(outcome)
        if is_about_tree and at(handoff_of(outcome, "review"), "verdict") == "fail":
            self.rejected.add((node, tree))
        if gate is None:
            return self.states.go_on(node, "answer")
        # A list is an output, so a better one can leave the same tree.
        at_fault = None if gate == "bad_list" else tree
        self.failed_trees[node] = [*before, at_fault]
        if work["fix"] == "ask":
            return self.states.go_on(node, "fix")
        if (at_fault and at_fault in before) or len(before) >= work["fix"]["rounds"]:
            return self.states.end(node, "failed")
        return self.states.go_on(node)

    def after_failure(self, node: str, code: str) -> None:
        if self.states.must_stop(node):
            return self.states.enter(node, "cancelled")
        if self.has_expired(node):
            return self.states.end(node, "failed")
        has_written = node in self.states.written
        own = (
            0 if has_written else at(self.bindings.spec(node), "retries", "count") or 0
        )
        row = (
            "own"
            if code in OWN_FAILURES
            else code.replace("rate_limited", "worker_fault")
        )
        most = {"own": own, "worker_lost": 5, "worker_fault": 8}
        most["image_missing"] = 15 if self.version > 1 else 0
        self.failures[node, row] += 1
        if code == "interrupted" or self.failures[node, row] <= most.get(row, 0):
            return self.states.go_on(node)
        if has_written:
            return self.after_unknown_write(node)
        return self.states.end(node, "failed")

    def after_unknown_write(self, node: str) -> None:
        if node in self.resolving:
            return self.states.end(node, "failed")
        return self.states.go_on(node, "resolve")

    def expired(self, node: str, _: Json) -> None:
        is_idle = self.states.of[node] in ("ready", "pending", "approve")
        self.need(is_idle and self.has_expired(node), f"{node} has not expired")
        self.states.end(node, "failed")

    def superseded(self, node: str, _: Json) -> None:
        updates = at(self.bindings.spec(node), "work", "effect", "action", "update")
        is_waiting = self.states.of[node] == "approve"
        self.need(updates and is_waiting, f"{node} has no `update` that waits")
        self.states.end(node, "needless")

    def decided(self, node: str, event: Json) -> None:
        verb, awaited = event["verb"], self.states.of[node]
        fits = verb == awaited or (verb == "reject" and awaited != "resolve")
        self.need(awaited in VERBS and fits, f"{node} does not wait for `{verb}`")
        proofs = (None, "named_token", "admin_token", "local_user")
        self.need(event.get("proof") in proofs, "its `proof` is of no known kind")
        if verb == "approve" or "digest" in event:
            contract = at(self.offers, node, "contract", "digest")
            self.need(event.get("digest") == contract, "it names another contract")
        self.need(
            verb == "approve" or "family" not in event, "only an approval has `family`"
        )
        if verb == "reject":
            self.children.rejected.add(node)
            return self.states.end(node, "failed")
        if verb == "approve":
            self.need(not self.has_expired(node), "the contract has expired")
            self.approvers[node] = event["by"]
        elif verb == "resolve":
            self.resolving.add(node)
        elif verb == "answer":
            self.need(event.get("message", "").strip(), "the answer is empty")
        return self.states.go_on(node)

    def cancelled(self, *_: Json) -> None:
        self.need(not self.states.is_cancelled, "the run is cancelled already")
        self.states.cancel()

    def ended(self, _: None, event: Json) -> None:
        self.need(
            event["status"] == self.states.due_end(), "its nodes give another end"
        )
        self.status = event["status"]
