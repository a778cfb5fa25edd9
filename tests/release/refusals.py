"""Shows each comparison refusing: it breaks a copy of a release's record in one place at a time.

refusals.py BINARY GOLDEN_FOLDER
"""

import copy
import json
import sys
import tempfile
from pathlib import Path

import stored
import surface
from deployment import Deployment

binary, golden = sys.argv[1:]
OLD = surface.load(Path(golden) / "surface")
GONE = object()
TEXT = {"type": "string"}
FLAG = OLD["commands"]["baton run"]["--image"]
SCHEMAS = "openapi components schemas"
RUNS = "openapi paths /v1/runs"


def changed(path, value):
    """The record with another value at the path, whose steps have spaces between them."""
    new = copy.deepcopy(OLD)
    *steps, last = [step.replace("~", " ") for step in path.split()]
    place = new
    for step in steps:
        place = place[int(step) if isinstance(place, list) else step]
    last = int(last) if isinstance(place, list) else last
    if value is GONE:
        del place[last]
    else:
        place[last] = value(place[last]) if callable(value) else value
    return new


def plus(item):
    return lambda items: [*items, item]


def variant(**more):
    tag = {"cause": {"type": "string", "enum": ["other"]}}
    return {"type": "object", "required": ["cause", *more], "properties": tag | more}


BREAKS = [
    ("commands baton~gc", GONE, "baton gc is gone"),
    ("commands baton~run --detach", GONE, "--detach is gone"),
    ("commands baton~run --detach takes_value", True, "now takes a value"),
    ("commands baton~run --team", FLAG | {"required": True}, "--team is now required"),
    ("commands baton~run argument~1 required", True, "argument 1 is now required"),
    ("commands baton~logs --follow short", None, "changed its `short`"),
    ("commands baton~runs --status values", ["running"], "takes only"),
    ("cases run,~failed code", 0, "exit code"),
    ("cases status output properties labels", GONE, ".labels is gone"),
    ("cases status output properties ended_at", TEXT, ".ended_at was ['integer']"),
    (
        "cases webhook~run.ended output properties body properties link",
        GONE,
        ".link is gone",
    ),
    ("tools get_run", GONE, "get_run is gone"),
    ("tools get_run required", plus("offset"), "offset is now required"),
    ("tools get_node properties node type", "integer", "node was ['string']"),
    ("tools get_node properties node enum", ["a"], "takes only"),
    ("openapi paths /v1/inbox", GONE, "/v1/inbox is gone"),
    (f"{RUNS} post", GONE, "post is gone"),
    (f"{RUNS} get parameters 0", GONE, "query:limit is gone"),
    (f"{RUNS} get parameters 0 required", True, "query:limit is now required"),
    (f"{RUNS} get responses 200", GONE, "200 is gone"),
    (f"{RUNS} get security", [{"other": []}], "needs other credentials"),
    (f"{SCHEMAS} Submit required", plus("name"), "name is now required"),
    (f"{SCHEMAS} RunSummary required", ["id"], "status may now be absent"),
    (f"{SCHEMAS} RunSummary properties name type", ["string", "null"], ".name was"),
    (f"{SCHEMAS} RunStatus enum", ["running"], 'lost the value "failed"'),
    (f"{SCHEMAS} Cause oneOf 0", GONE, "<cause=dependencies> is gone"),
    ("metrics baton_workers", "counter", "was gauge"),
    ("plan definitions Budget properties usd", GONE, "budget.usd is gone"),
    ("plan required", plus("version"), "version is now required"),
]

ADDITIONS = [
    ("commands baton~run --team", FLAG),
    ("commands baton~new", {"argument 1": FLAG | {"required": True}}),
    ("cases status output properties team", TEXT),
    ("tools get_node properties node type", ["string", "integer"]),
    (f"{SCHEMAS} Submit properties team", {"type": "object", "required": ["name"]}),
    (f"{SCHEMAS} RunSummary description", "Other words."),
    (f"{SCHEMAS} Cause oneOf", plus(variant(why=TEXT))),
    ("plan definitions Budget properties hours", TEXT),
    ("openapi", lambda api: json.loads(json.dumps(api).replace("RunSummary", "Other"))),
]

for path, value, words in BREAKS:
    found = surface.breaks(OLD, changed(path, value))
    assert any(words in line for line in found), (path, found)
for path, value in ADDITIONS:
    found = surface.breaks(OLD, changed(path, value))
    assert not found, (path, found)

with tempfile.TemporaryDirectory() as folder, Deployment(binary, Path(folder)) as baton:
    refused = list(surface.settings_breaks(baton, [{"worker.dropped": 1}]))
    assert len(refused) == 2 and "is not a setting" in refused[1], refused

SHOWN = {"nodes": [{"attempts": 1, "gate": None}]}
assert not list(
    stored.differences(SHOWN, {"nodes": [{"attempts": 1, "gate": None, "new": 1}]})
)
for node in [
    {"attempts": 1},
    {"attempts": 2, "gate": None},
    {"attempts": True, "gate": None},
]:
    assert list(stored.differences(SHOWN, {"nodes": [node]})), node
assert list(stored.differences(SHOWN, {"nodes": SHOWN["nodes"] * 2}))
print("passed")
