"""The events about a run's children, and what the run gives its own parent."""

from . import Json, at, digest, require
from .bindings import present, split
from .lists import compact
from .outcomes import change_and_tests
from .states import States
from .submission import check_submission, condition, fetches, pushes

EVENTS = """child_started child_refused granted child_waits child_resumed child_ended
    child_lost""".split()  # noqa: SIM905
MOST_ABOVE = 3


def text_of_grant(grant: Json) -> bytes:
    return compact({it: grant[it] for it in ("tokens", "micro_usd") if it in grant})


class Grants:
    def __init__(self, submission: Json) -> None:
        self.latest = at(submission, "parent", "grant") or {}
        self.chain = digest(text_of_grant(self.latest))

    def add(self, grant: Json) -> None:
        require(
            grant.keys() == self.latest.keys(), "rules", "a grant has other measures"
        )
        if grant:
            self.latest = grant
            self.chain = digest(self.chain.encode() + text_of_grant(grant))


class Child:
    def __init__(self, submission: Json) -> None:
        self.submission, self.grants = submission, Grants(submission)
        self.overview: Json = {}
        self.ending: Json = None
        self.is_lost = False


class Children:
    def __init__(self, states: States) -> None:
        self.states, self.bindings = states, states.bindings
        self.submission = self.bindings.submission
        self.grants = Grants(self.submission)
        self.of: dict[str, Child] = {}
        # By node. That of a `plan` node is its child's.
        self.usage: dict[str, Json] = {}
        # The nodes that ended with the code `rejected`.
        self.rejected: set[str] = set()
        self.wrote = bool(at(self.submission, "rerun", "written"))

    def apply(self, kind: str, node: str, event: Json) -> None:
        if kind in ("child_started", "child_refused"):
            is_due = self.states.of[node] == "ready" and not self.bindings.fans_out(
                node
            )
            is_plan = at(self.bindings.spec(node), "work", "plan")
            require(
                is_due and is_plan, "rules", f"{node} is no `plan` node that is ready"
            )
        else:
            is_open = node in self.states.open_children
            require(is_open, "rules", f"{node} has no child under way")
        getattr(self, kind)(node, event)

    def id_of(self, node: str) -> str:
        planned, item = split(node)
        number = list(self.bindings.plan["nodes"]).index(planned) + 1
        place = f"-{list(self.bindings.items[planned]).index(item) + 1}" if item else ""
        return f"{self.submission['run']}_{number}{place}"

    def files_for(self, node: str) -> Json:
        work, sealed = (
            self.bindings.spec(node)["work"]["plan"],
            self.bindings.plan["files"],
        )
        files = {path: sealed[own] for path, own in work.get("attached", {}).items()}
        for name, given in work.get("files", {}).items():
            if "file" in given:
                file = sealed[given["file"]]
            elif "field" in given:
                file = {
                    "file": {
                        "blob": self.bindings.records[node]["files"][given["field"]]
                    }
                }
            else:
                bound = self.bindings.needed(node, "", given["product"])
                folder = {path[1:]: it for path, it in bound.items()}
                file = {"file": bound[""]} if "" in bound else {"folder": folder}
            files[f"files:{name}"] = file
        return files

    def message_for(self, node: str) -> str | None:
        """A child that has a predecessor gets the message in its own `rerun`."""
        rerun = self.submission.get("rerun")
        if rerun is None:
            return at(self.submission, "parent", "message")
        is_told = not rerun["from"] or {node, split(node)[0]} & set(rerun["from"])
        is_first = at(rerun, "children", node) is None
        return rerun.get("message") if is_told and is_first else None

    def child_started(self, node: str, event: Json) -> None:
        child, own, spec = event["child"], self.submission, self.bindings.spec(node)
        check_submission(child, 2)
        plan, nodes = child["plan"], self.bindings.plan["nodes"].values()
        budgets = [
            self.bindings.plan.get("budget"),
            spec.get("budget"),
            self.grants.latest,
        ]
        grant = {measure: 0 for budget in budgets for measure in budget or {}}
        inspections = [(kind, split(node)[0]) for kind in ("changed", "exists")]
        needs = {
            "nests too deep": own["run"].count("_") < MOST_ABOVE,
            "has another id": child["run"] == self.id_of(node),
            "has another submitter": all(
                child.get(it) == own.get(it) for it in ("by", "labels", "trigger")
            ),
            "has another parent": child.get("parent")
            == present(
                run=own["run"], node=node, grant=grant, message=self.message_for(node)
            ),
            "lacks a result": "result" in plan
            or all(condition(it) not in inspections for it in nodes),
            "reruns another run": at(child, "rerun", "of")
            == at(own, "rerun", "children", node)
            if "rerun" in child
            else node not in (at(own, "rerun", "written") or []),
        }
        for fault, holds in needs.items():
            require(holds, "rules", f"the child of {node} {fault}")
        params, files = spec["work"]["plan"].get("params", {}), self.files_for(node)
        is_bound = (
            all(
                at(plan, "params", it) == self.bindings.filled(params[it], node)
                for it in params
            )
            and all(files.get(path) == it for path, it in plan.get("files", {}).items())
            and (fetches(plan) or child["source"] == self.bindings.source)
        )
        require(is_bound, "handoff", f"the child of {node} was given something else")
        self.of[node] = Child(child)
        self.states.open_children.add(node)
        self.states.enter(node, "delegated")

    def child_refused(self, node: str, event: Json) -> None:
        code = event["error"]["code"]
        may_refuse = code != "rejected" or at(
            self.submission, "rerun", "children", node
        )
        require(may_refuse, "rules", f"{node} is rejected, and had no earlier child")
        self.fail(node, code)

    def fail(self, node: str, code: str) -> None:
        self.rejected |= {node} if code == "rejected" else set()
        self.states.end(
            node, "skipped" if code == "rejected" and split(node)[1] else "failed"
        )

    def granted(self, node: str, event: Json) -> None:
        self.of[node].grants.add(event.get("grant", {}))
        self.usage[node] = event["charges"].get("usage")

    def child_waits(self, node: str, event: Json) -> None:
        self.of[node].overview = event["overview"]
        self.states.enter(node, "waits")

    def child_resumed(self, node: str, _: Json) -> None:
        require(self.states.of[node] == "waits", "rules", f"{node} does not wait")
        if split(node)[1]:
            return self.states.go_on(node)
        return self.states.enter(node, "delegated")

    def child_lost(self, node: str, _: Json) -> None:
        self.states.open_children.remove(node)
        self.of[node].is_lost = self.wrote = True
        self.states.end(node, "failed")

    def child_ended(self, node: str, event: Json) -> None:
        child, ending, (parent, item) = self.of[node], event["ending"], split(node)
        status, result = ending["status"], ending.get("result", {})
        agrees = status in (
            ["failed", "cancelled"] if "error" in ending else ["succeeded"]
        )
        require(
            agrees, "rules", f"the child of {node} has a status that its error denies"
        )
        is_granted = ending["grants"] == child.grants.chain
        require(is_granted, "rules", f"the child of {node} had other grants")
        self.states.open_children.remove(node)
        child.ending, child.overview = ending, ending["overview"]
        self.usage[node] = ending["charges"].get("usage")
        self.wrote |= ending.get("wrote", False)
        self.bindings.sealed[node] = result
        if status == "succeeded":
            if not result and "result" in child.submission["plan"]:
                self.bindings.past_result.add(node)
            return self.states.finish(node, result)
        if status == "cancelled" and self.states.is_cancelled:
            return self.states.enter(node, "cancelled")
        if status == "cancelled" and item and self.states.has_too_many_failures(parent):
            return self.states.enter(node, "skipped")
        return self.fail(node, ending["error"]["code"])

    def result(self, status: str) -> Json:
        plan = self.bindings.plan
        counted = (
            self.bindings.results if status == "succeeded" else self.bindings.sealed
        )
        left_out = ["merge", "tree", "given"] if fetches(plan) else ["merge"]
        outcome = counted.get(plan.get("result"), {})
        return {key: it for key, it in outcome.items() if key not in left_out}

    def error_code(self, status: str) -> str | None:
        if status != "failed":
            return "cancelled" if status == "cancelled" else None
        failed = self.bindings.failed & self.bindings.plan["nodes"].keys()
        failed = {node for node in failed if not self.states.is_allowed_failure(node)}
        return "rejected" if failed and failed <= self.rejected else "child_failed"

    def measures(self, node: str) -> Json:
        return change_and_tests(self.bindings.sealed.get(node))

    def whole_change(self, node: str) -> Json:
        """The node's change, and that of each node in its chain of `base`, added up."""
        steps = [node]
        while base := at(self.bindings.plan, "nodes", steps[-1], "base"):
            steps.append(base)
        changes = [self.measures(step)[0] for step in steps]
        if not all(changes):
            return None
        return {key: sum(change[key] for change in changes) for key in changes[0]}

    def url(self, node: str) -> str | None:
        if child := self.of.get(node):
            return child.overview.get("url")
        report = at(self.bindings.sealed, node, "effect")
        return at(report, "verified", "url") or at(report, "up_to_date", "url")

    def first_url(self) -> str | None:
        nodes = self.bindings.plan["nodes"]
        pushes_first = sorted(nodes, key=lambda it: not pushes(nodes[it]))
        return next(filter(None, map(self.url, pushes_first)), None)

    def check_ending(self, said: Json, status: str, size: int, root: bytes) -> None:
        """Holds what the parent's log says of this run's end against this run's own."""
        plan = self.bindings.plan
        pushed = (spec.get("base") for spec in plan["nodes"].values() if pushes(spec))
        shown = plan.get("result") or next(pushed, "")
        parts = [it for it in self.usage.values() if it]
        usage = (
            {key: sum(it[key] for it in parts) for key in parts[0]} if parts else None
        )
        overview = said["overview"]
        needs = {
            "log": (said["size"], said["root"]) == (size, "sha256:" + root.hex()),
            "status": said["status"] == status,
            "error": at(said, "error", "code") == self.error_code(status),
            "result": said.get("result", {}) == self.result(status),
            "overview": (overview.get("change"), overview.get("tests"))
            == (self.whole_change(shown), self.measures(shown)[1]),
            "page": overview.get("url") == self.first_url(),
            "usage": said["charges"].get("usage") == usage,
            "chain of grants": said["grants"] == self.grants.chain,
            "`wrote`": said.get("wrote", False)
            == bool(self.wrote or self.states.written),
        }
        for what, holds in needs.items():
            fault = (
                f"run {self.submission['run']} has another {what} than its parent says"
            )
            require(holds, "children", fault)

    def item_result(self, instance: str) -> Json:
        """The keys of the instance's line in `results` that are format, with `error` as a truth value."""
        child, sealed = self.of.get(instance), self.bindings.sealed.get(instance)
        change, tests = change_and_tests(sealed)
        return {
            "key": split(instance)[1],
            "status": self.states.of[instance],
            "error": self.states.of[instance] != "done",
            "summary": at(sealed, "agent", "handoff", "document", "summary"),
            "tests": child.overview.get("tests") if child else tests,
            "usage": self.usage.get(instance),
            "run": child.submission["run"] if child else None,
            "url": self.url(instance),
            "change": child.overview.get("change") if child else change,
        }
