"""Where each node stands, and what follows when one ends."""

from collections import Counter, defaultdict, deque

from . import Json, at
from .bindings import Bindings, Unbound, split
from .outcomes import kind_of
from .submission import condition, edges, needed_products, pushes, tree_parents

# A waiting node's state is the verb that it waits for.
VERBS = ("approve", "fix", "answer", "resolve")
# A `plan` node is `delegated` while its child is under way, and `waits` while that waits.
IDLE = ("pending", "ready", "waits", *VERBS)
BUSY = ("running", "delegated")
# `needless` is a skip that lets the run succeed.
ENDED = ("done", "failed", "skipped", "needless", "cancelled")


class States:
    def __init__(self, bindings: Bindings) -> None:
        self.bindings, nodes = bindings, bindings.plan["nodes"]
        self.of = dict.fromkeys(nodes, "pending")
        self.open = edges(bindings.plan)
        self.dependents = defaultdict(list)
        for name, before in self.open.items():
            for dependency in before:
                self.dependents[dependency].append(name)
        self.left_out: dict[str, set[str]] = defaultdict(set)
        self.checked: set[str] = set()
        self.written: set[str] = set()
        self.is_cancelled = False
        self.queues: dict[str, deque[str]] = {}
        self.counts: dict[str, Counter[str]] = {}
        self.touched: set[str] = set()
        needs = (need for spec in nodes.values() for need in needed_products(spec))
        self.tallied = {it["from"] for it in needs if it["select"]["kind"] == "results"}
        self.untallied: set[str] = set()
        # The nodes that are needless because of a failure that is allowed.
        self.after_failure: set[str] = set()
        self.open_children: set[str] = set()
        self.of |= {name: "ready" for name in nodes if not self.open[name]}

    def enter(self, node: str, state: str) -> None:
        parent, item = split(node)
        if item:
            self.counts[parent][self.of[node]] -= 1
            self.counts[parent][state] += 1
            self.touched.add(parent)
        self.of[node] = state
        if state == "failed":
            self.bindings.failed.add(node)

    def is_allowed_failure(self, node: str) -> bool:
        return self.of[node] == "failed" and "allow_failure" in self.bindings.spec(node)

    def has_too_many_failures(self, node: str) -> bool:
        return bool(
            self.counts[node]["failed"]
            > self.bindings.spec(node)["for_each"]["max_failures"]
        )

    def not_done(self, node: str) -> set[str]:
        """The instances that the nodes after this one are told of."""
        is_baseline = kind_of(self.bindings.spec(node)) == "baseline"
        instances = [] if is_baseline else self.bindings.instances(node)
        return {it for it in instances if self.of[it] != "done"}

    def must_stop(self, node: str) -> bool:
        return self.is_cancelled and node not in self.written

    def go_on(self, node: str, state: str = "ready") -> None:
        parent, item = split(node)
        if item and self.of[node] in (*VERBS, "waits"):
            self.queues[parent].appendleft(node)
            self.enter(node, "pending")
        else:
            self.enter(node, "cancelled" if self.must_stop(node) else state)

    def cancel(self) -> None:
        self.is_cancelled = True
        self.untallied.clear()
        for node, state in self.of.items():
            if (
                state in IDLE
                and self.must_stop(node)
                and node not in self.open_children
            ):
                self.enter(node, "cancelled")

    def finish(self, node: str, result: Json) -> None:
        self.bindings.results[node] = self.bindings.sealed[node] = result
        if kind_of(self.bindings.spec(node)) == "fetch":
            self.bindings.source = result["source"]
        self.left_out[split(node)[0]].update(at(result, "merge", "left_out") or [])
        if "check" in result and "gate" in result:
            self.checked.add(result["check"]["tree"])
        self.end(node, "done")

    def end(self, node: str, state: str) -> None:
        self.enter(node, state)
        self.tell_dependents(node)

    def tally(self, node: str, results: Json) -> None:
        self.untallied.remove(node)
        self.bindings.tallies[node] = results
        self.tell_dependents(node)

    def tell_dependents(self, node: str) -> None:
        ended = [node]
        while ended:
            node = ended.pop()
            if (
                node in self.tallied - self.bindings.tallies.keys()
                and not self.is_cancelled
            ):
                self.untallied.add(node)
                continue
            for dependent in self.dependents[node]:
                if self.of[dependent] == "pending":
                    self.after_dependency(node, dependent)
                    ended += [dependent] * (self.of[dependent] in ENDED)

    def goes_on_without(self, node: str, other: str) -> bool:
        spec = self.bindings.spec(node)
        return (
            (self.is_allowed_failure(other) or self.bindings.outlasts(node, other))
            and other not in tree_parents(spec) + spec.get("restore", [])
            and kind_of(self.bindings.spec(other)) != "fetch"
        )

    def has_changed(self, node: str) -> bool:
        result, source = self.bindings.results.get(node), self.bindings.source["tree"]
        is_plan = kind_of(self.bindings.spec(node)) == "plan"
        has_other_tree = is_plan and at(result, "tree", "id") not in (None, source)
        return bool(at(result, "patch", "size") or has_other_tree)

    def holds(self, when: Json) -> bool:
        kind, other = condition({"when": when})
        members = self.bindings.members(other)
        if kind == "changed":
            return any(self.has_changed(member) for member in members)
        if kind == "exists":
            sealed = (at(self.bindings.sealed, it, "outputs") or {} for it in members)
            path = when["exists"]["path"] + "/"
            return any((it + "/").startswith(path) for paths in sealed for it in paths)
        return (
            kind == "ended"
            or self.of[other] in ("failed", "skipped", "cancelled")
            or other in self.after_failure
            or bool(at(self.counts, other, "failed"))
        )

    def skip_as_needless(self, node: str, is_after_failure: bool) -> None:
        self.after_failure |= {node} if is_after_failure else set()
        self.enter(node, "needless")

    def after_dependency(self, dependency: str, node: str) -> None:
        if self.of[dependency] != "done":
            is_allowed = self.is_allowed_failure(dependency)
            if self.goes_on_without(node, dependency):
                self.left_out[node] |= self.not_done(dependency)
            elif is_allowed or self.of[dependency] == "needless":
                return self.skip_as_needless(
                    node, is_allowed or dependency in self.after_failure
                )
            else:
                return self.enter(node, "skipped")
        self.left_out[node] |= self.left_out[dependency]
        self.open[node].remove(dependency)
        if self.open[node]:
            return None
        spec, source = self.bindings.spec(node), self.bindings.source
        if "when" in spec and not self.holds(spec["when"]):
            return self.skip_as_needless(
                node, self.is_allowed_failure(condition(spec)[1])
            )
        try:
            tree = self.bindings.bound(node)["start"]["id"]
            self.bindings.item_file(node)
        except Unbound:
            return self.enter(node, "failed")
        push = spec["work"]["effect"] if pushes(spec) else {}
        if push.get("skip_unchanged") and tree == source["tree"]:
            return self.enter(node, "needless")
        if push.get("require_check") and tree not in self.checked:
            return self.enter(node, "failed")
        return self.go_on(node)

    def expand(self, node: str, items: list[str]) -> None:
        self.bindings.items[node] = dict.fromkeys(items)
        instances = self.bindings.instances(node)
        too_few = len(items) < self.bindings.spec(node)["for_each"].get("min_items", 0)
        self.of |= dict.fromkeys(instances, "skipped" if too_few else "pending")
        if too_few:
            return self.end(node, "failed")
        self.queues[node] = deque(instances)
        self.counts[node] = Counter(pending=len(items))
        self.touched.add(node)
        return self.enter(node, "expanded")

    def update_parents(self) -> None:
        while self.touched:
            if self.of[parent := self.touched.pop()] == "expanded":
                self.update_parent(parent)

    def update_parent(self, node: str) -> None:
        spec, counts, queue = (
            self.bindings.spec(node),
            self.counts[node],
            self.queues[node],
        )
        each = spec["for_each"]
        too_many = self.has_too_many_failures(node)
        if too_many and any(counts[state] for state in IDLE):
            for instance in self.bindings.instances(node):
                if self.of[instance] in IDLE and instance not in self.open_children:
                    self.enter(instance, "skipped")
        width = each.get("max_parallel", len(self.of))
        while queue and sum(counts[state] for state in ("ready", *BUSY)) < width:
            if self.of[instance := queue.popleft()] == "pending":
                try:
                    self.bindings.for_check(instance)
                except Unbound:
                    return self.enter(instance, "failed")
                self.enter(
                    instance, "delegated" if instance in self.open_children else "ready"
                )
        if any(counts[state] for state in IDLE + BUSY):
            return None
        if counts["cancelled"]:
            return self.enter(node, "cancelled")
        none_is_done = self.bindings.items[node] and not counts["done"]
        if too_many or (none_is_done and each.get("require_done")):
            return self.end(node, "failed")
        self.left_out[node] |= self.not_done(node)
        return self.end(node, "done")

    def due_end(self) -> str | None:
        if any(state not in ENDED for state in self.of.values()):
            return None
        nodes = self.bindings.plan["nodes"]
        if all(
            self.of[node] in ("done", "needless") or self.is_allowed_failure(node)
            for node in nodes
        ):
            return "succeeded"
        return "cancelled" if self.is_cancelled else "failed"
