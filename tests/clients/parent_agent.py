"""Drives `baton mcp` with the official client: implement, a failed gate, the fix, closed."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

TOOLS = {
    "validate_plan",
    "submit_plan",
    "start_agent",
    "get_run",
    "get_node",
    "get_tests",
    "get_approval_summary",
    "start_fix",
    "read_product",
    "cancel_run",
}

# It claims a pass both times, and earns it only once it has the advice.
AGENT = """
cp "$BATON_MISSION" "$BATON_OUTPUTS/mission"
if grep -q 'write 42' "$BATON_MISSION"; then echo 42; else echo 41; fi > answer
echo '{"version": 1, "summary": "done", "verify": {"command": "true", "exit_code": 0}}' > "$BATON_HANDOFF"
"""
PUSH = """
version: 2
source: app
nodes:
  edit:
    run: touch $(seq 210)
    verify:
      report: outputs/junit.xml
      run: |
        echo "<testsuite>$(seq 250 | sed 's|.*|<testcase name="&"/>|')</testsuite>" > "$BATON_OUTPUTS/junit.xml"
  ship: {effect: {connector: origin, push: edit, branch: out, message: Add them}}
"""
REMOTE = """git init -q -b main app; cd app; echo old > a; git add .
git -c user.name=T -c user.email=t@example.com commit -qm one; git clone -q --bare . ../remote.git"""


def make_remote():
    subprocess.run(["sh", "-ec", REMOTE], check=True)


async def drive(session):
    async def call(tool, **arguments):
        result = await session.call_tool(tool, arguments)
        assert not result.isError, result
        return result.structuredContent

    async def refusal(tool, **arguments):
        result = await session.call_tool(tool, arguments)
        assert result.isError, result
        return result.structuredContent["error"]

    async def settled(run):
        for _ in range(4):
            view = await call("get_run", run=run, wait_seconds=50)
            if view["status"] != "running":
                return view
        raise AssertionError(view)

    assert {tool.name for tool in (await session.list_tools()).tools} == TOOLS
    for forbidden in ["approve", "resolve", "create_token"]:
        assert "unknown variant" in (await refusal(forbidden))["message"]
    assert (
        "unknown field" in (await refusal("get_run", run="r", approve=True))["message"]
    )
    assert (
        "at most 50" in (await refusal("get_run", run="r", wait_seconds=51))["message"]
    )
    assert (await refusal("validate_plan", text="nodes:\n  a: {rnu: ls}"))["problems"][
        0
    ]["line"] == 2
    assert (await call("validate_plan", text="nodes: {a: {run: ls}}"))["valid"]

    Path("notes.md").write_text("The answer.\n")
    work = {
        "role": "implement",
        "prompt": "Answer {{ params.none }}.",
        "agent": {"kind": "command", "run": AGENT},
        "source": ".",
        "verify": "grep -x 42 answer",
    }
    assert (await refusal("start_agent", **work, consumes=[{"path": "../x"}]))[
        "kind"
    ] == "plan"
    run = (await call("start_agent", **work, consumes=[{"path": "notes.md"}]))["run"]
    assert (await settled(run))["status"] == "waiting"
    node = await call("get_node", run=run, node="agent")
    assert (node["role"], node["gate"]) == ("implement", "verify_failed"), node
    assert (node["handoff"]["verify"]["exit_code"], node["check"]["exit"]) == (0, 1), (
        node
    )
    assert "grep -x 42" in node["fix_prompt"], node
    mission = (
        await call("read_product", run=run, node="agent", product="outputs/mission")
    )["text"]
    assert "Answer {{ params.none }}." in mission and "notes.md" in mission, mission

    await call("start_fix", run=run, node="agent", message="write 42")
    view = await settled(run)
    assert (view["status"], view["nodes"]["agent"]["gate"]) == (
        "succeeded",
        "closed",
    ), view
    assert (
        "+42"
        in (await call("read_product", run=run, node="agent", product="patch"))["text"]
    )
    assert (await refusal("start_fix", run=run, node="agent"))["kind"] == "conflict"
    assert view["standing"] == "succeeded with caveats", view
    node = await call("get_node", run=run, node="agent")
    assert "not_isolated" in [caveat["code"] for caveat in node["caveats"]], node

    make_remote()
    remote = {"connector": "origin", "rev": "main"}
    both = await refusal("start_agent", **work, repository=remote)
    assert "one of `source` and `repository`" in both["message"], both
    edit = {"kind": "command", "run": f"echo new > a{AGENT}"}
    asked = {"role": "implement", "prompt": "Renew.", "verify": "grep new a"}
    run = (await call("start_agent", **asked, agent=edit, repository=remote))["run"]
    assert (await settled(run))["status"] == "succeeded"
    patch = await call("read_product", run=run, node="agent", product="patch")
    assert "-old\n+new\n" in patch["text"], patch

    run = (await call("submit_plan", text=PUSH))["run"]
    assert (await settled(run))["status"] == "waiting"
    for tool, name, listed, total in [
        ("get_tests", "edit", lambda page: page["tests"], 250),
        (
            "get_approval_summary",
            "ship",
            lambda page: page["push"]["change"]["files"],
            210,
        ),
    ]:
        first = await call(tool, run=run, node=name)
        rest = await call(tool, run=run, node=name, offset=first["next_offset"])
        assert (len(listed(first) + listed(rest)), rest["next_offset"]) == (total, None)
    assert first["push"]["checks"][0]["tests"][0]["counts"]["passed"] == 250, first
    await call("cancel_run", run=run)

    # A page never ends inside a character.
    plan = (
        "nodes: {a: {run: 'for n in $(seq 30000); do printf €; done > outputs/long'}}"
    )
    run = (await call("submit_plan", text=plan))["run"]
    assert (await settled(run))["status"] == "succeeded"
    first = await call("read_product", run=run, node="a", product="outputs/long")
    rest = await call(
        "read_product",
        run=run,
        node="a",
        product="outputs/long",
        offset=first["next_offset"],
    )
    assert (first["text"] + rest["text"], rest["next_offset"]) == ("€" * 30000, None)

    run = (await call("submit_plan", text="nodes: {a: {run: sleep 600}}"))["run"]
    await call("cancel_run", run=run)
    assert (await settled(run))["status"] == "cancelled"


async def main():
    server = StdioServerParameters(
        command=sys.argv[1], args=["mcp"], env=dict(os.environ)
    )
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()
        await drive(session)


asyncio.run(main())
print("passed")
