"""Where each node stands, and what follows when one ends."""

from collections import Counter, defaultdict, deque

from . import Json, at
from .bindings import Bindings, Unbound, split
from .outcomes import kind_of
from .submission import dependencies, pushes

# A waiting node's state is the verb that it waits for.
VERBS = ("approve", "fix", "answer", "resolve")
IDLE = ("pending", "ready", *VERBS)
# `unchanged` is a skip that lets the run succeed.
ENDED = ("done", "failed", "skipped", "unchanged", "cancelled")


class States:
    def __init__(self, bindings: Bindings) -> None:
        self.bindings, nodes = bindings, bindings.plan["nodes"]
        self.of = dict.fromkeys(nodes, "pending")
        self.open = {name: dependencies(spec) for name, spec in nodes.items()}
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
        self.of |= {name: "ready" for name in nodes if not self.open[name]}

    def enter(self, node: str, state: str) -> None:
        parent, item = split(node)
        if item:
            self.counts[parent][self.of[node]] -= 1
            self.counts[parent][state] += 1
            self.touched.add(parent)
        self.of[node] = state

    def must_stop(self, node: str) -> bool:
        return self.is_cancelled and node not in self.written

    def go_on(self, node: str, state: str = "ready") -> None:
        parent, item = split(node)
        if item and self.of[node] in VERBS:
            self.queues[parent].appendleft(node)
            self.enter(node, "pending")
        else:
            self.enter(node, "cancelled" if self.must_stop(node) else state)

    def cancel(self) -> None:
        self.is_cancelled = True
        for node, state in self.of.items():
            if state in IDLE and self.must_stop(node):
                self.enter(node, "cancelled")

    def finish(self, node: str, result: Json) -> None:
        self.bindings.results[node] = result
        self.left_out[split(node)[0]].update(at(result, "merge", "left_out") or [])
        if "check" in result and "gate" in result:
            self.checked.add(result["check"]["tree"])
        self.end(node, "done")

    def end(self, node: str, state: str) -> None:
        self.enter(node, state)
        ended = [node]
        while ended:
            node = ended.pop()
            for dependent in self.dependents[node]:
                if self.of[dependent] == "pending":
                    self.after_dependency(node, dependent)
                    ended += [dependent] * (self.of[dependent] in ENDED)

    def after_dependency(self, dependency: str, node: str) -> None:
        if self.of[dependency] != "done":
            is_unchanged = self.of[dependency] == "unchanged"
            return self.enter(node, "unchanged" if is_unchanged else "skipped")
        self.left_out[node] |= self.left_out[dependency]
        self.open[node].remove(dependency)
        if self.open[node]:
            return None
        spec, source = self.bindings.spec(node), self.bindings.submission["source"]
        try:
            tree = self.bindings.bound(node)["start"]["id"]
            self.bindings.item_file(node)
        except Unbound:
            return self.enter(node, "failed")
        push = spec["work"]["effect"] if pushes(spec) else {}
        if push.get("skip_unchanged") and tree == source["tree"]:
            return self.enter(node, "unchanged")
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
        too_many = counts["failed"] > each["max_failures"]
        if too_many and any(counts[state] for state in IDLE):
            for instance in self.bindings.instances(node):
                if self.of[instance] in IDLE:
                    self.enter(instance, "skipped")
        width = each.get("max_parallel", len(self.of))
        while queue and counts["ready"] + counts["running"] < width:
            if self.of[instance := queue.popleft()] == "pending":
                try:
                    self.bindings.for_check(instance)
                except Unbound:
                    return self.enter(instance, "failed")
                self.enter(instance, "ready")
        if any(counts[state] for state in (*IDLE, "running")):
            return None
        if counts["cancelled"]:
            return self.enter(node, "cancelled")
        none_is_done = counts["failed"] and not counts["done"]
        if too_many or (none_is_done and each.get("require_done")):
            return self.end(node, "failed")
        if kind_of(spec) != "baseline":
            instances = self.bindings.instances(node)
            self.left_out[node] |= {it for it in instances if self.of[it] == "failed"}
        return self.end(node, "done")

    def due_end(self) -> str | None:
        if any(state not in ENDED for state in self.of.values()):
            return None
        nodes = self.bindings.plan["nodes"]
        if all(self.of[node] in ("done", "unchanged") for node in nodes):
            return "succeeded"
        return "cancelled" if self.is_cancelled else "failed"
