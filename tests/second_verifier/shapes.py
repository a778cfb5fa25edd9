"""The keys that each object of a log may have, and the version that they need."""

from . import Json, require

# `key:shape` holds that shape, `key:[shape` a list of it, and `key:{shape` a map to it.
# A key with `+` came with version 2.
SHAPES = {
    "record": "version seq prev at event:event",
    "event": """submitted:submitted started:started extended:extended
        intended:intended finished:finished lost:lost exhausted:about expired:about
        barred:about decided:decided +unrunnable:unrunnable cancelled:cancelled
        +intent_lost:intent_lost ended:ended expanded:expanded unexpanded:unexpanded reused:reused
        +tallied:tallied +child_started:child_started +child_refused:unrunnable
        +granted:granted +funded:funded +child_waits:child_waits +child_resumed:about
        +child_ended:child_ended +child_lost:unexpanded +superseded:superseded""",
    "submitted": """run by labels source:source rerun:rerun +parent:parent
        +trigger:trigger plan:plan""",
    "trigger": "name owner event actor occasion round",
    "superseded": "node by",
    "parent": "run node grant:amount message",
    "tallied": "node results:blob",
    "child_started": "node child:submitted",
    "granted": "node grant:amount charges:charges",
    "funded": "grant:amount",
    "child_waits": "node reason overview:overview",
    "child_ended": "node ending:ending",
    "ending": """status size root error:error result:outcome overview:overview
        charges:charges grants wrote""",
    "overview": "change:change tests:counts caveats url",
    "charges": "spent:amount usage:usage",
    "started": "node attempt worker key nonce deadline allowance:amount manifest:manifest",
    "extended": "node attempt used:amount allowance:amount",
    "intended": "node attempt intent",
    "intent_lost": "node intent",
    "finished": "node attempt seal:blob outcome:outcome",
    "lost": "node attempt reason",
    "about": "node",
    "decided": "node verb by +proof message digest +family",
    "unrunnable": "node error:error",
    "cancelled": "by",
    "ended": "status",
    "expanded": "node from:blob items +records:[item",
    "item": "fields files:{blob record:blob",
    "unexpanded": "node reason",
    "reused": "node checkpoint started:proven finished:proven +folders",
    "proven": "line proof",
    "blob": "digest size",
    "file": "blob:blob executable",
    "tree": "id pack:blob",
    "amount": "tokens micro_usd",
    "error": "code message",
    "sandbox": """isolation image_id +image_content +runtime +unenforced +project_copy
        +services:{service_image""",
    "service_image": "image_id image_content",
    "source": """tree pack:blob commit commit_tree dirty +history:history
        +checkout:checkout""",
    "history": "pack:blob refs:blob",
    "checkout": "folder autocrlf crlf filters user_attributes repository_attributes excludes",
    "rerun": """of from images written +message +blamed:{blob +rejected:[rejection +failed
        +source_now +image_contents +children +refetch +unfinished:{unfinished""",
    "unfinished": "contract:blob steps",
    "rejection": "run node tree reason",
    "plan": "version name params budget:amount +files:{plan_file +result nodes:{node",
    "plan_file": "file:file folder:{file",
    "node": """work:work for_each:for_each needs:{need +files depends_on base setup keep
        restore verify:verify writes +harness locks retries:retries timeout_ms env image
        user pool millicpus memory_bytes secrets network budget:amount +workdir
        +services:{service +cache:cache +no_links +image_home +setup_lives +refuse_image_copy
        +overlay +when:when +allow_failure""",
    "when": "changed exists:exists failed ended",
    "exists": "node path",
    "service": "image env run ready",
    "cache": "paths for_ms",
    "work": """run agent:agent_work read:read effect:effect merge:merge
        +plan:child_plan +fetch:fetch""",
    "child_plan": "path attached params text_params files:{child_file",
    "child_file": "field product:need file",
    "fetch": "connector repo rev folder history:depth",
    "depth": "commits",
    "agent_work": """agent:agent role prompt consumes:[artifact review:review fix:fix
        +require_change +require_verdict +fix_strays +lists:[list_rule""",
    "list_rule": "path records:records min_items",
    "agent": "name program:program model +max_turns +args +mcp:{mcp_server +home:home",
    "mcp_server": "command env url token",
    "home": "path files:{file",
    "program": "kind run",
    "review": "agent:agent prompt",
    "fix": "rounds",
    "read": "connector calls:{call",
    "call": "tool args",
    "effect": "connector +repo action:action +skip_unchanged +require_check",
    "action": "kind target task branch message +update +pull_request:pull_request +issue",
    "pull_request": "title text base draft",
    "merge": "nodes fix:agent_work +max_failures +member_writes +refuse_dropped",
    "for_each": """items:items +records:records max_parallel max_failures +min_items
        +require_done""",
    "records": "key format fields files whole",
    "items": "list product:need +file +text",
    "need": "from select:select",
    "select": "kind path",
    "retries": "count backoff_ms max_backoff_ms",
    "verify": """run image network timeout_ms +report +lists:{test_list +must_fix_command
        +new_tests +needs:{check_input +hidden +retries +tree_only +baseline""",
    "test_list": "patterns product:need file",
    "check_input": "product:need file own_output",
    "manifest": """plan definition start:tree inputs:{file restore:[blob secrets locks
        merge:lineage left_out step:step +check:check_bindings +feedback:feedback
        +lists:blob +cache:cache_key +item:item""",
    "cache_key": "key by",
    "lineage": "trees:[ancestor heads",
    "ancestor": "node tree:tree parents +fields",
    "check_bindings": "inputs:{file lists:{blob baseline:baseline members:[blob",
    "baseline": "exit results:blob",
    "feedback": "message blame:blob",
    "step": "round:round write:mandate settle:mandate +finish:unfinished",
    "round": """tree:tree outputs:{file kept:blob handoff:blob fix_prompt:blob
        conflicts:[conflict blame:blame notes:[note +given:given +rejected
        +objections:[objection +home:blob""",
    "objection": "tree handoff:blob",
    "note": "question text",
    "mandate": """contract:blob approved_by approved_at log_size log_root record_intended
        +intended +caveats""",
    "outcome": """error:error retry_after_ms sandbox:sandbox exit log:log tree:tree
        patch:blob outputs:{file kept:blob evidence:blob check:check gate +change:change
        +given:given +harness:paths +strays:paths fix_prompt:blob agent:session
        review:session usage:usage effect:effect_report merge:merge_report fixture
        +home:blob +gateway_allowed +models:{usage +bad_list +source:source""",
    "log": "blob:blob cut:cut",
    "cut": "head dropped tail",
    "change": "files added removed",
    "given": "tree:tree kept:blob",
    "paths": "count first",
    "check": """command chosen_by tree sandbox:sandbox exit +repeats +outputs:{file
        +log:log +tests:tests +tests_alone:trial +judgement:judgement""",
    "tests": "reports:[blob results:blob counts:counts",
    "counts": "passed failed errors skipped",
    "trial": "tree exit tests:tests",
    "judgement": "findings:blob faults excused dropped fixed added flaky",
    "session": "mission:blob transcript:blob handoff:sealed_handoff",
    "sealed_handoff": "blob:blob document:handoff",
    "handoff": """version summary artifacts:[artifact verify:claim verdict
        proposal:proposal question""",
    "artifact": "path rev note",
    "claim": "command exit_code summary",
    "proposal": "text cites",
    "usage": """requests input_tokens output_tokens cache_read_tokens cache_write_tokens
        micro_usd unpriced_requests""",
    "effect_report": """proposed:offer verified:reread unknown:reread +refused:reread
        +up_to_date:up_to_date""",
    "up_to_date": "tip url",
    "offer": """contract:blob target requires_approval valid_for_ms commit +change:blob
        +committed_tree +uncommitted:paths +steps +proof""",
    "reread": "observed:blob reason +url",
    "merge_report": """conflicts:[conflict blame:blame +left_out +dropped:[dropped
        +undone:paths""",
    "conflict": "path node against",
    "blame": """culprits source_fails minimal checks +flaky +findings:blob
        +others:[culprits +rest_fails""",
    "culprits": "culprits findings:blob",
    "dropped": "path both",
}

KEYS = {
    shape: {
        key.lstrip("+"): (2 if key[0] == "+" else 1, inner)
        for key, _, inner in (word.partition(":") for word in words.split())
    }
    for shape, words in SHAPES.items()
}


def is_new_value(key: str, value: Json) -> bool:
    return (
        (key == "fix_prompt" and isinstance(value, dict))
        or (key == "gate" and value in ("no_change", "outside_writes", "bad_list"))
        or (key == "kind" and value == "results")
        or (key == "work" and value == "baseline")
    )


def least_version(value: Json, shape: str) -> int:
    """The lowest version that can hold the value. An unknown key fails the check `log`."""
    if shape[:1] in ("[", "{"):
        members = value.values() if shape[0] == "{" else value
        return max((least_version(it, shape[1:]) for it in members), default=1)
    least = 1
    for key, held in value.items() if shape and isinstance(value, dict) else ():
        require(key in KEYS[shape], "log", f"`{shape}` has the unknown key {key!r}")
        since, inner = KEYS[shape][key]
        since = 2 if is_new_value(key, held) else since
        least = max(least, since, least_version(held, inner))
    return least
