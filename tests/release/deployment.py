"""One Baton binary at work in a folder: local mode on SQLite, or a fleet on PostgreSQL."""

import contextlib
import ctypes
import json
import os
import signal
import socket
import subprocess
import threading
import time
import urllib.parse
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "the-administrator-token-of-a-test"
PATIENCE = 120
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
PR_SET_PDEATHSIG = 1
PRCTL = ctypes.CDLL(None).prctl

# A contract names its connector's URL. Git maps this one to the deployment's folder, so a contract holds anywhere.
SETTINGS = """
[connectors.origin]
kind = "git"
url = "file:///golden/remote.git"
allow_mutations = true
targets = ["baton/*"]
[connectors.origin.env]
GIT_CONFIG_COUNT = "1"
GIT_CONFIG_KEY_0 = "url.file://{folder}/.insteadOf"
GIT_CONFIG_VALUE_0 = "file:///golden/"

[connectors.catalogue]
kind = "fixture"
data = "catalogue.json"
allow_mutations = true
targets = ["urn:li:dataset:*"]

[connectors.brief]
kind = "fixture"
data = "catalogue.json"
allow_mutations = true
targets = ["urn:li:dataset:*"]
valid_for = "{brief}"
"""


def wait_until(what, holds):
    """Gives the first true value of `holds`."""
    deadline = time.monotonic() + PATIENCE
    while not (value := holds()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.1)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def die_with_parent():
    PRCTL(PR_SET_PDEATHSIG, signal.SIGKILL)


def serve_http(answer):
    """Gives the URL of a loopback server that answers each POST with `answer(headers, body)`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            reply = json.dumps(answer(self.headers, json.loads(body))).encode()
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def scripted_model(_headers, _body):
    usage = {"input_tokens": 900, "output_tokens": 100}
    return {"type": "message", "role": "assistant", "content": [], "usage": usage}


class Deployment(contextlib.AbstractContextManager):
    """With `services`, the settings of a fleet's database, bus and blobs, it is a fleet."""

    def __init__(self, binary, folder, services=None):
        self.binary = binary
        self.folder = folder
        self.services = services
        self.processes = {}
        self.address = f"127.0.0.1:{free_port()}"
        for part in ["bin", "project", "state", "tmp"]:
            (folder / part).mkdir(mode=0o700, parents=True, exist_ok=True)
        model = serve_http(scripted_model)
        self.env = {
            "PATH": f"{folder}/bin:{os.environ['PATH']}",
            "HOME": str(folder),
            "TMPDIR": str(folder / "tmp"),
            "USER": "golden",
            "GIT_CONFIG_NOSYSTEM": "1",
            "DOCKER_HOST": f"unix://{folder}/no-engine",
            "AWS_EC2_METADATA_DISABLED": "true",
            "ANTHROPIC_API_KEY": "made-up-for-tests",
            "BATON_CONFIG": str(folder / "baton.toml"),
            "BATON_HOME": str(folder / "state"),
            "BATON_TOKEN": TOKEN,
            "BATON_GATEWAY__ANTHROPIC_URL": model,
            "BATON_GATEWAY__OPENAI_URL": model,
            "BATON_WORKER__NAME": "golden",
            "BATON_WORKER__SLOTS": "6",
            "BATON_WORKER__ALLOW_HOST": "true",
        }
        self.configure(brief="24h")
        self.hold(False)

    def configure(self, brief):
        """`brief` is how long the contracts of that connector are valid."""
        text = SETTINGS.format(folder=self.folder, brief=brief)
        (self.folder / "baton.toml").write_text(text)

    def hold(self, held):
        """Whether the program `hold`, which some nodes run, blocks."""
        draft = self.folder / "hold"
        draft.write_text("#!/bin/sh\n" + ("exec sleep 600\n" if held else ""))
        draft.chmod(0o755)
        draft.replace(self.folder / "bin/hold")

    def spawn(self, ready, env, command, *args):
        log = self.folder / f"{command}.log"
        with log.open("w") as out, (self.folder / f"{command}.out").open("w") as json:
            process = self.processes[command] = subprocess.Popen(
                [self.binary, command, "--json", *args],
                env=self.env | (self.services or {}) | env,
                stdin=subprocess.DEVNULL,
                stdout=json,
                stderr=out,
                preexec_fn=die_with_parent,  # noqa: PLW1509 (it makes one system call)
            )
        wait_until(
            ready, lambda: process.poll() is not None or ready in log.read_text()
        )
        assert process.poll() is None, f"`baton {command}` ended"

    def start(self, **env):
        """Starts what carries runs on."""
        self.stop()
        if self.services:
            env = {"BATON_COORDINATOR__LEASE": "12s"} | env
            self.spawn("leading", env, "coordinator", "--listen", self.address)
            self.spawn("the worker is ready", env, "worker")
        else:
            self.spawn("listening on", env, "serve", "--listen", self.address)

    def start_idle(self):
        """Commands can read and submit, and no run moves."""
        self.stop()
        if self.services:
            env = {"BATON_COORDINATOR__LEASE": "1d"}
            self.spawn("leading", env, "coordinator", "--listen", self.address)

    def stop(self, how=signal.SIGTERM):
        while self.processes:
            _, process = self.processes.popitem()
            process.send_signal(how)
            process.wait(PATIENCE)

    def __exit__(self, failed, *_):
        self.stop(signal.SIGKILL)
        for log in self.folder.glob("*.log") if failed else []:
            print(f"==== {log.name}\n{log.read_text()[-3000:]}")

    def call(self, *args, stdin="", **env):
        server = {"BATON_SERVER": f"http://{self.address}"} if self.services else {}
        return subprocess.run(
            [self.binary, *map(str, args)],
            env=self.env | server | env,
            cwd=self.folder / "project",
            input=stdin,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )

    def baton(self, *args, codes=(0,), **env):
        """What the command prints with `--json`."""
        ran = self.call(*args, "--json", **env)
        assert ran.returncode in codes, ran
        return json.loads(ran.stdout)

    def fetch(self, path, body=None):
        headers = {"authorization": f"Bearer {TOKEN}"}
        headers["content-type"] = "application/json"
        data = None if body is None else json.dumps(body).encode()
        url = f"http://{self.address}{urllib.parse.quote(path)}"
        try:
            with DIRECT.open(urllib.request.Request(url, data, headers)) as answer:
                return answer.read()
        except urllib.error.HTTPError as error:
            raise AssertionError(f"{path}: {error.code} {error.read()}") from None

    def api(self, path, body=None):
        return json.loads(self.fetch(f"/v1/{path}", body))

    def sh(self, script):
        env = dict(self.env)
        for who in ["AUTHOR", "COMMITTER"]:
            env |= {f"GIT_{who}_NAME": "Test", f"GIT_{who}_EMAIL": "test@example.com"}
        argv = ["sh", "-ec", script]
        return subprocess.check_output(argv, env=env, cwd=self.folder, text=True)

    def submit(self, plan, *args):
        (self.folder / "plan.yaml").write_text(plan)
        return self.baton("run", self.folder / "plan.yaml", "--detach", *args)["id"]

    def stopped(self, run):
        """Waits until the run has ended or needs a person, and gives it."""

        def look():
            view = self.api(f"runs/{run}")
            return view["status"] != "running" and view

        return wait_until(f"run {run} to stop", look)

    def finish(self, run, verdict="approve"):
        """Gives each waiting node what it asks for, and each contract the verdict, until the run ends."""
        verbs = {"fix": "fix", "question": "answer", "unknown": "resolve"}
        while not (view := self.stopped(run))["ended_at"]:
            for name, node in view["nodes"].items():
                if waiting := node["waiting"]:
                    verb = verbs.get(waiting["reason"], verdict)
                    decision = {"message": "Go ahead."}
                    if verb == verdict:
                        decision["digest"] = waiting["digest"]
                    self.fetch(f"/v1/runs/{run}/nodes/{name}/{verb}", decision)
        return view

    def rerun(self, run, **request):
        return self.api(f"runs/{run}/rerun", request)["id"]
