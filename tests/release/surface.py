"""Records what programs can rely on of a binary, and holds a binary to a release's record.

surface.py BINARY GOLDEN_FOLDER/surface
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import plans
from compatible import (
    Flow,
    command_breaks,
    openapi_breaks,
    paired,
    schema_breaks,
    schema_of,
)
from deployment import PATIENCE, Deployment, serve_http, wait_until

NOWHERE = "127.0.0.1:9"
# Every setting, in two files, as a fleet has either a bucket or a folder. Reading them connects to nothing.
SETTINGS = [
    {
        "server": f"http://{NOWHERE}",
        "token": "a-token",
        "home": "state",
        "client.ca_file": "ca.pem",
        "client.patience": "2m",
        "database.url": f"postgres://baton@{NOWHERE}/baton",
        "coordinator.listen": NOWHERE,
        "coordinator.lease": "30s",
        "coordinator.key_file": "signing.key",
        "coordinator.forbid_self_approval": True,
        "coordinator.tls.certificate": "certificate.pem",
        "coordinator.tls.key": "key.pem",
        "anchor.url": "s3://anchors/baton",
        "anchor.retention": "365d",
        "webhook.url": f"http://{NOWHERE}/hook",
        "webhook.secret": "sixteen-bytes-or-more",
        "webhook.format": "slack",
        "webhook.console_url": f"http://{NOWHERE}",
        "nats.url": f"nats://{NOWHERE}",
        "nats.namespace": "ours",
        "nats.replicas": 3,
        "nats.ca_file": "ca.pem",
        "s3.bucket": "baton",
        "s3.endpoint": f"http://{NOWHERE}",
        "s3.region": "us-east-1",
        "s3.prefix": "ours",
        "s3.instance_metadata": False,
        "s3.ca_file": "ca.pem",
        "s3.spool": "spool",
        "s3.timeout": "60s",
        "worker.name": "one",
        "worker.slots": 8,
        "worker.pools": ["default", "gpu"],
        "worker.token": "a-token",
        "worker.listen": NOWHERE,
        "worker.allow_host": True,
        "worker.secrets": ["NPM_TOKEN"],
        "worker.network": ["*.example.com", "10.1.0.0/16"],
        "worker.drain": "5m",
        "worker.pull": False,
        "worker.prepared": 4,
        "worker.prepared_for": "1m",
        "worker.volume": True,
        "worker.cache_mib": 4096,
        "worker.guest": "guest",
        "worker.limits.cpus": 0.5,
        "worker.limits.memory_mib": 4096,
        "worker.limits.disk_mib": 20480,
        "worker.limits.processes": 4096,
        "gateway.anthropic_url": f"http://{NOWHERE}",
        "gateway.openai_url": f"http://{NOWHERE}/v1",
    },
    {
        "server": [f"http://{NOWHERE}", f"https://{NOWHERE}"],
        "blobs.directory": "blobs",
        "gateway.prices": [
            {
                "model": "m",
                "input": 0.5,
                "output": 2,
                "cache_read": 0.05,
                "cache_write": 0.6,
            }
        ],
        "connectors.hub.kind": "datahub",
        "connectors.hub.command": ["mcp-server-datahub"],
        "connectors.hub.env.DATAHUB_GMS_URL": f"http://{NOWHERE}",
        "connectors.hub.secrets": ["DATAHUB_GMS_TOKEN"],
        "connectors.hub.allow_mutations": True,
        "connectors.hub.targets": ["urn:li:dataset:*"],
        "connectors.hub.require_approval": False,
        "connectors.hub.valid_for": "24h",
        "connectors.hub.ambiguous_terms": ["revenue"],
        "connectors.hub.description_limit": 5000,
        "connectors.other.kind": "mcp",
        "connectors.other.url": f"http://{NOWHERE}/mcp",
        "connectors.other.read_tools": ["look"],
        "connectors.origin.kind": "git",
        "connectors.origin.url": "remote.git",
        "connectors.origin.author": "Test <test@example.com>",
        "connectors.pretend.kind": "fixture",
        "connectors.pretend.data": "catalogue.json",
    },
]


def commands(baton, words=()):
    """Each command's flags, and its arguments by position, as its help gives them."""
    text = baton.call(*words, "--help").stdout
    usage = re.search(r"^Usage: (.*)", text, re.MULTILINE)[1]
    found, arguments, position = {}, {}, 0
    for heading, body in re.findall(
        r"^(\w[\w ]*):\n((?:(?:  .*)?\n)+)", text, re.MULTILINE
    ):
        for entry in re.split(r"\n(?= {2,6}\S)", body.strip("\n")):
            spelling = re.split(r"\s{2,}", entry.strip())[0]
            if heading != "Arguments" and not heading.lower().endswith("options"):
                if spelling != "help":
                    found |= commands(baton, (*words, spelling))
                continue
            flag = re.match(r"(?:(-\w), )?(--[\w-]+)", spelling)
            position += not flag
            values = re.search(r"\[possible values: (.*?)\]", entry)
            arguments[flag[2] if flag else f"argument {position}"] = {
                "short": flag and flag[1],
                "takes_value": not flag or "<" in spelling,
                "repeats": spelling.endswith("..."),
                "required": flag[2] in usage.split() if flag else spelling[0] == "<",
                "values": values and values[1].split(", "),
            }
    return {" ".join(["baton", *words]): arguments} | found


class Mcp:
    """A session with `baton mcp`."""

    def __init__(self, baton, env):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            [baton.binary, "mcp"],
            env=env,
            cwd=baton.folder,
            text=True,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.said = self.process.communicate(timeout=PATIENCE)[1]

    def send(self, **message):
        print(
            json.dumps({"jsonrpc": "2.0"} | message),
            file=self.process.stdin,
            flush=True,
        )

    def ask(self, method, **params):
        self.send(id=1, method=method, params=params)
        return json.loads(self.process.stdout.readline())["result"]

    def begin(self):
        client = {"name": "test", "version": "1"}
        self.ask(
            "initialize",
            protocolVersion="2025-06-18",
            capabilities={},
            clientInfo=client,
        )
        self.send(method="notifications/initialized")

    def call(self, tool, **arguments):
        result = self.ask("tools/call", name=tool, arguments=arguments)
        return result.get("isError", False), json.loads(result["content"][0]["text"])


def toml(value):
    if isinstance(value, dict):
        return (
            "{"
            + ", ".join(f"{key} = {toml(part)}" for key, part in value.items())
            + "}"
        )
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value)


def settings_breaks(baton, files):
    """Tries each file, and the first also as variables. `baton mcp` reads the settings and then only waits."""
    base = {"HOME": str(baton.folder)}
    variables = {
        "BATON_" + key.replace(".", "__").upper(): ",".join(value)
        if isinstance(value, list)
        else json.dumps(value).strip('"')
        for key, value in files[0].items()
    }
    tries = [variables]
    for number, settings in enumerate(files):
        path = baton.folder / f"settings-{number}.toml"
        path.write_text(
            "".join(f"{key} = {toml(value)}\n" for key, value in settings.items())
        )
        tries.append({"BATON_CONFIG": str(path)})
    for env in tries:
        try:
            with Mcp(baton, base | env) as mcp:
                mcp.begin()
        except (json.JSONDecodeError, BrokenPipeError):
            yield f"settings are refused: {mcp.said}"


class Cases(dict):
    """The exit code of each case, and the shape of what it printed."""

    def __init__(self, baton):
        self.baton = baton

    def add(self, name, code, value):
        assert name not in self, name
        print(name)
        self[name] = {"code": code, "output": schema_of(value)}
        return value

    def run(self, name, *args, **env):
        ran = self.baton.call(*args, "--json", **env)
        assert ran.stdout, ran
        return self.add(name, ran.returncode, json.loads(ran.stdout))

    def plan(self, name, text, *args):
        (self.baton.folder / "plan.yaml").write_text(text)
        return self.run(name, "run", "../plan.yaml", *args).get("id")


def try_commands(cases):
    baton, case = cases.baton, cases.run
    for args in [
        ["--help"],
        ["--version"],
        ["completions", "bash"],
        ["key"],
        ["init", "../new.yaml"],
    ]:
        case(args[0], *args)
    case("init, over a file", "init", "../new.yaml")
    case("validate", "validate", "../new.yaml")
    case("validate, no file", "validate", "absent.yaml")
    case("an unknown flag", "runs", "--unknown")
    case("an unknown setting", "runs", BATON_WORKER__UNKNOWN="1")
    items = [
        {"id": "a", "inputs": {"subagent": "coder", "workerInput": "Go"}, "more": 1}
    ]
    (baton.folder / "pangolin.json").write_text(json.dumps({"items": items}))
    case("import", "import", "../pangolin.json")
    cases.plan("run, a bad plan", "nodes: {a: {rum: ls}}")

    run = cases.plan("run", plans.COMMANDS, "--label", "team=ours")
    for command in ["status", "watch", "resume", "rerun"]:
        case(command, command, run)
    for command in ["why", "logs", "diff"]:
        case(command, command, run, "edit")
    case("get", "get", run, "edit", "outputs/word")
    case("checkout", "checkout", run, "edit", "../tree")
    case("runs", "runs")
    case("status, no such run", "status", "20000101-000000-00000000")
    case("why, no such node", "why", run, "absent")
    case("fix, nothing waits", "fix", run, "edit")
    bundle = baton.folder / "run.tar"
    case("export", "export", run, "--out", bundle)
    case("verify", "verify", bundle)
    bundle.write_bytes(bundle.read_bytes().replace(b'"team":"ours"', b'"team":"mine"'))
    case("verify, changed", "verify", bundle)
    baton.baton("export", run, "--out", bundle, "--withhold", "source,logs")
    case("verify, withheld", "verify", bundle, "--allow-withheld")

    failed = cases.plan("run, failed", plans.FAILURES)
    case("status, failed", "status", failed)
    cases.plan("run, items", plans.FAN_OUT)
    cases.plan("run, budget", plans.BUDGET)
    case("cancel", "cancel", cases.plan("run, detached", plans.SMALL, "--detach"))
    waiting = cases.plan("run, waits for a fix", plans.FIX)
    case("why, waiting", "why", waiting, "work")
    case("why, pending", "why", waiting, "after")
    case("fix", "fix", waiting, "work", "-m", "Again")
    waiting = cases.plan("run, waits for an answer", plans.QUESTION)
    case("answer", "answer", waiting, "work", "-m", "Go ahead")

    def propose(name, plan):
        run = cases.plan(f"run, waits to {name}", plan)
        waiting = baton.baton("status", run)["nodes"]["write"]["waiting"]
        return run, "write", "--digest", waiting["digest"]

    contract = propose("append", plans.append("written"))
    case("approve, no digest", "approve", *contract[:2])
    case("approve", "approve", *contract)
    recover = ["recover", contract[0], "--connector", "catalogue", "--target"]
    case("recover", *recover, plans.urn("written"))
    case("recover, no record", *recover, plans.urn("refused"))
    contract = propose("push", plans.push("pushed"))
    baton.baton("approve", *contract)
    case(
        "recover, a push",
        "recover",
        contract[0],
        "--connector",
        "origin",
        "--target",
        "baton/pushed",
    )
    case("reject", "reject", *propose("be rejected", plans.append("refused")))
    contract = propose("be refused", plans.push("refused/push"))
    case("approve, unknown outcome", "approve", *contract)
    case("resolve", "resolve", *contract[:2])

    case("token create", "token", "create", "ci", "--scope", "submit")
    case("token list", "token", "list")
    case("token revoke", "token", "revoke", "ci")
    case("doctor", "doctor")
    # Nothing listens there yet.
    case(
        "no server",
        "runs",
        BATON_SERVER=f"http://{baton.address}",
        BATON_CLIENT__PATIENCE="1s",
    )


def try_tools(cases):
    """Gives each tool's input schema."""
    with Mcp(cases.baton, cases.baton.env) as mcp:
        mcp.begin()

        def case(tool, name="", **arguments):
            return cases.add(f"tool {tool}{name}", *mcp.call(tool, **arguments))

        case("validate_plan", text=plans.SMALL)
        case("validate_plan", ", a bad plan", text="nodes: 1")
        run = case("submit_plan", text=plans.FIX)["run"]
        case("get_run", run=run, wait_seconds=50)
        case("get_node", run=run, node="work")
        case("read_product", run=run, node="work", product="patch")
        agent = {"kind": "command", "run": "true"}
        other = case(
            "start_agent", role="implement", prompt="Go", agent=agent, verify="false"
        )["run"]
        mcp.call("get_run", run=other, wait_seconds=50)
        case("cancel_run", run=other)
        # Whether the node has started by the time of the answer is open.
        failed, summary = mcp.call("start_fix", run=run, node="work")
        summary["counts"] = {"pending": summary["counts"]["pending"]}
        cases.add("tool start_fix", failed, summary)
        mcp.call("get_run", run=run, wait_seconds=50)
        return {
            tool["name"]: tool["inputSchema"] for tool in mcp.ask("tools/list")["tools"]
        }


def try_server(cases):
    """Gives the OpenAPI document, and the type of each metric."""
    baton, calls = cases.baton, {}

    def receive(headers, body):
        signing = {
            k.lower(): v for k, v in headers.items() if k.lower().startswith("webhook-")
        }
        calls[body["type"]] = {"headers": signing, "body": body}

    baton.start(
        BATON_WEBHOOK__URL=serve_http(receive),
        BATON_WEBHOOK__SECRET="sixteen-bytes-or-more",
        BATON_WEBHOOK__CONSOLE_URL=f"http://{baton.address}",
    )
    run = baton.submit(plans.FIX)
    for kind in ["run.waiting", "run.ended"]:
        cases.add(
            f"webhook {kind}", 0, wait_until(kind, lambda kind=kind: calls.get(kind))
        )
        baton.finish(run)
    baton.finish(baton.submit(plans.BUDGET))
    cases.run("workers", "workers")
    cases.run("gc", "gc", "--older-than", "0s", "--dry-run")
    cases.run(
        "a bad token",
        "runs",
        BATON_SERVER=f"http://{baton.address}",
        BATON_TOKEN="wrong",
    )
    cases.add("/readyz", 0, json.loads(baton.fetch("/readyz")))
    metrics = re.findall(
        r"^# TYPE (\S+) (\S+)", baton.fetch("/metrics").decode(), re.MULTILINE
    )
    openapi, serve = json.loads(baton.fetch("/openapi.json")), baton.processes["serve"]
    baton.stop()
    cases.add(
        "serve", serve.returncode, json.loads((baton.folder / "serve.out").read_text())
    )
    return openapi, dict(sorted(metrics))


def record(binary, settings=SETTINGS):
    with (
        tempfile.TemporaryDirectory() as folder,
        Deployment(binary, Path(folder)) as baton,
    ):
        plans.prepare(baton)
        cases = Cases(baton)
        try_commands(cases)
        tools = try_tools(cases)
        openapi, metrics = try_server(cases)
        refusals = list(settings_breaks(baton, settings))
        assert not refusals, refusals
        return {
            "commands": commands(baton),
            "cases": cases,
            "tools": tools,
            "openapi": openapi,
            "metrics": metrics,
            "plan": baton.baton("schema"),
            "settings": settings,
        }


def corrected(openapi):
    """The first release gave a record's evidence the schema of another type that was also named `Source`."""
    evidence = openapi["components"]["schemas"]["Record"]["properties"]["evidence"]
    if evidence["items"] == {"$ref": "#/components/schemas/Source"}:
        given = {key: {"type": "string"} for key in ["id", "tool", "digest"]}
        evidence["items"] = {
            "type": "object",
            "properties": given,
            "required": [*given],
        }
    return openapi


def breaks(old, new):
    def same(name, was, now):
        return [f"{name} was {was}, and is {now}"] * (was != now)

    def case(name, was, now):
        yield from same(f"the exit code of {name}", was["code"], now["code"])
        yield from schema_breaks(f"{name}: ", Flow.OUT, was["output"], now["output"])

    def tool(name, was, now):
        return schema_breaks(name, Flow.IN, was, now)

    return [
        *paired("", old["commands"], new["commands"], command_breaks),
        *paired("case", old["cases"], new["cases"], case),
        *paired("tool", old["tools"], new["tools"], tool),
        *openapi_breaks(corrected(old["openapi"]), new["openapi"]),
        *paired("metric", old["metrics"], new["metrics"], same),
        *schema_breaks("plan", Flow.IN, old["plan"], new["plan"]),
    ]


def load(folder):
    return {
        path.stem: json.loads(path.read_text()) for path in Path(folder).glob("*.json")
    }


def main(binary, folder):
    old = load(folder)
    found = breaks(old, record(binary, old["settings"]))
    assert not found, "\n" + "\n".join(found)
    print("passed")


if __name__ == "__main__":
    main(*sys.argv[1:])
