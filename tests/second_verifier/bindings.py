"""What the plan binds each node to, given the results so far."""

import contextlib
import json
import re
from collections.abc import Callable

from . import Json, at, require
from .outcomes import kind_of, products
from .records import text_of
from .submission import condition, tree_parents

VARIABLE = re.compile(r"\{\{(.*?)\}\}", re.DOTALL)


class Unbound(Exception):
    """A product that a node needs is not there."""


def decoded(data: bytes, version: int) -> str:
    wide = version > 1 and data[:2] in (b"\xff\xfe", b"\xfe\xff")
    return data.decode("utf-16" if wide else "utf-8")


def listed_items(whole: str) -> Json:
    text = whole.lstrip("\ufeff").strip()
    if re.match(r"\[($|[\"'\]{\[\-\s0-9])", text):
        return json.loads(text, parse_int=str, parse_float=str)
    lines = text.split("\n" if "\n" in whole else "\r")
    return [line.strip() for line in lines if line.strip()]


def input_name(item: str, items: dict[str, None]) -> str:
    names = item.split("/")
    plain = "\\" not in item and not {"", ".", ".."} & set(names)
    nested = any("/".join(names[:end]) in items for end in range(1, len(names)))
    if plain and not nested:
        return item
    return re.sub(r"[%/\\.]", lambda mark: f"%{ord(mark[0]):02X}", item)


def split(node: str) -> tuple[str, str]:
    """The plan's node, and the item, which is empty unless this is an instance."""
    planned, _, item = node.partition("[")
    return planned, item[:-1]


def present(**keys: Json) -> Json:
    return {key: value for key, value in keys.items() if value}


class Bindings:
    def __init__(self, submission: Json) -> None:
        self.submission, self.plan = submission, submission["plan"]
        self.source = submission["source"]
        # A node that is done has a result. It is empty if the node's child gave none.
        self.results: dict[str, Json] = {}
        self.sealed: dict[str, Json] = {}
        self.failed: set[str] = set()
        # The `plan` nodes whose child succeeded though its `result` node is not done.
        self.past_result: set[str] = set()
        self.tallies: dict[str, Json] = {}
        self.records: dict[str, Json] = {}
        self.items: dict[str, dict[str, None]] = {}

    def spec(self, node: str) -> Json:
        return self.plan["nodes"][split(node)[0]]

    def fans_out(self, node: str) -> bool:
        return "for_each" in self.spec(node) and "[" not in node

    def instances(self, node: str) -> list[str]:
        return [f"{node}[{item}]" for item in self.items.get(node, {})]

    def result(self, node: str, *keys: str) -> Json:
        found = at(self.results, node, *keys)
        if found is None:
            raise Unbound(node)
        return found

    def members(self, node: str) -> list[str]:
        if not self.fans_out(node):
            return [node]
        done = (it for it in self.instances(node) if it in self.results)
        return [it for it in done if it not in self.past_result]

    def outlasts(self, node: str, other: str) -> bool:
        return condition(self.spec(node)) in (("failed", other), ("ended", other))

    def filled(self, template: str, node: str) -> str:
        params, fields = (
            self.plan.get("params", {}),
            at(self.records, node, "fields") or {},
        )
        values = {f"params.{name}": value for name, value in params.items()}
        values |= {f"item.{name}": text_of(value) for name, value in fields.items()}
        values |= {"run.id": self.submission["run"], '"{{"': "{{"}
        values |= {"item": split(node)[1]} if "[" in node else {}
        return VARIABLE.sub(lambda it: values.get(it[1].strip(), it[0]), template)

    def product(self, name: str, maker: str, select: Json) -> Json:
        if select["kind"] == "results":
            return {name: {"blob": self.tallies[maker]}}
        result = (
            self.sealed.get(maker, {}) if maker in self.failed else self.result(maker)
        )
        if select["kind"] != "output":
            blob = products(result).get(select["kind"])
            files = {name: {"blob": blob}} if blob else {}
        else:
            path = select["path"]
            files = {
                name + output.removeprefix(path): file
                for output, file in result.get("outputs", {}).items()
                if output == path or output.startswith(path + "/")
            }
        if not files:
            raise Unbound(maker)
        return files

    def one_blob(self, need: Json) -> Json:
        blob = at(self.product("", need["from"], need["select"]), "", "blob")
        if not blob:
            raise Unbound(need["from"])
        return blob

    def needed(self, node: str, name: str, need: Json) -> Json:
        inputs, maker, select = {}, need["from"], need["select"]
        if not self.fans_out(maker) or select["kind"] == "results":
            return self.product(name, maker, select)
        members = set(self.members(maker))
        for instance in self.instances(maker):
            path = name + "/" + input_name(split(instance)[1], self.items[maker])
            if instance in members:
                inputs |= self.product(path, instance, select)
            elif instance in self.failed and self.outlasts(node, maker):
                with contextlib.suppress(Unbound):
                    inputs |= self.product(path, instance, select)
        return inputs

    def plan_file(self, name: str, path: str) -> Json:
        sealed = self.plan["files"][path]
        if "file" in sealed:
            return {name: sealed["file"]}
        return {f"{name}/{rest}": file for rest, file in sealed["folder"].items()}

    def for_check(self, node: str) -> Json:
        verify, inputs, lists, baseline = (
            self.spec(node).get("verify", {}),
            {},
            {},
            None,
        )
        for name, given in verify.get("needs", {}).items():
            if at(given, "product"):
                inputs |= self.needed(node, name, given["product"])
            elif at(given, "file"):
                inputs |= self.plan_file(name, given["file"])
        for key, given in verify.get("lists", {}).items():
            if "product" in given:
                lists[key] = self.one_blob(given["product"])
            elif "file" in given:
                lists[key] = self.plan["files"][given["file"]]["file"]["blob"]
        bound = present(inputs=inputs, lists=lists)
        if "baseline" in verify and not self.fans_out(node):
            name = verify["baseline"]
            name += f"[{split(node)[1]}]" if self.fans_out(name) else ""
            check = self.result(name, "check")
            baseline = {"exit": check["exit"]} if "exit" in check else {}
            baseline |= present(results=at(check, "tests", "results"))
            bound["baseline"] = baseline
        if "report" in verify and at(self.spec(node), "work", "merge", "fix"):
            found = [self.added_tests(it, verify) for it in self.ancestors(node)]
            bound |= present(members=[blob for blob in found if blob])
        return bound

    def added_tests(self, member: str, merged: Json) -> Json:
        own = self.spec(member).get("verify", {})
        judgement = at(self.results, member, "check", "judgement")
        is_same = all(own.get(key) == merged.get(key) for key in ("run", "needs"))
        if kind_of(self.spec(member)) == "plan":
            is_same = merged.get("run") == at(self.results, member, "check", "command")
        return is_same and at(judgement, "added") and judgement["findings"]

    def item_file(self, node: str) -> Json:
        items = self.spec(node)["for_each"]["items"] if self.fans_out(node) else {}
        if "file" in items:
            return self.plan["files"][items["file"]]["file"]["blob"]
        return self.one_blob(items["product"]) if "product" in items else None

    def written_fields(self, merge: Json, member: str) -> Json:
        """The fields that bound the merge's fixer."""
        writes = self.spec(member).get("writes", []) if "member_writes" in merge else []
        named = {it.strip() for entry in writes for it in VARIABLE.findall(entry)}
        fields = at(self.records, member, "fields") or {}
        return {name: it for name, it in fields.items() if f"item.{name}" in named}

    def bound(self, node: str) -> Json:
        """The keys of the node's manifest that other nodes' products fill in."""
        spec, inputs = self.spec(node), {}
        for name, need in spec.get("needs", {}).items():
            inputs |= self.needed(node, name, need)
        for name, path in spec.get("files", {}).items():
            inputs |= self.plan_file(name, path)
        source = {"id": self.source["tree"]}
        return present(
            start=self.result(spec["base"], "tree") if "base" in spec else source,
            inputs=inputs,
            restore=[self.result(it, "kept") for it in spec.get("restore", [])],
            check=self.for_check(node),
        )

    def parents(self, node: str) -> list[str]:
        names = tree_parents(self.spec(node))
        left_out = at(self.results, node, "merge", "left_out") or []
        members = (member for name in names for member in self.members(name))
        return [member for member in members if member not in left_out]

    def ancestors(self, node: str) -> list[str]:
        """The nodes of a merge's lineage, each after its own parents."""
        placed: dict[str, None] = {}
        stack = [(it, False) for it in reversed(self.parents(node))]
        while stack:
            name, is_due = stack.pop()
            if is_due:
                placed[name] = None
            elif name not in placed:
                stack.append((name, True))
                stack += [(it, False) for it in reversed(self.parents(name))]
        return list(placed)

    def check(
        self, node: str, manifest: Json, same_tree: Callable[[Json, Json], bool]
    ) -> int:
        """Counts the products that the manifest binds."""
        spec, lineage, bound = self.spec(node), manifest.get("merge"), self.bound(node)
        keys = ("inputs", "restore", "check")
        same = all(manifest.get(key) == bound.get(key) for key in keys)
        same = same and same_tree(manifest["start"], bound["start"])
        same = same and manifest.get("item") == self.records.get(node)
        require(same, "handoff", f"{node} was given something else")
        is_merge = kind_of(spec) == "merge"
        require(bool(lineage) == is_merge, "handoff", f"{node} is of another kind")
        heads = lineage["heads"] if lineage else []
        if lineage:
            names = [tree["node"] for tree in lineage["trees"]]
            same = [names[head] for head in heads] == self.parents(node) and all(
                same_tree(tree["tree"], self.result(tree["node"], "tree"))
                and [names[parent] for parent in tree.get("parents", [])]
                == self.parents(tree["node"])
                and tree.get("fields", {})
                == self.written_fields(spec["work"]["merge"], tree["node"])
                for tree in lineage["trees"]
            )
            require(same, "handoff", f"{node} merges other trees")
        taken = [*bound.get("inputs", {}), *bound.get("restore", []), *heads]
        return len(taken) + ("base" in spec)
