"""A `baton serve` and a headless Chromium for each scenario. Neither reaches anything but loopback."""

import base64
import http.client
import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

from selenium import webdriver
from selenium.common.exceptions import (
    NoSuchElementException,
    StaleElementReferenceException,
)
from selenium.webdriver.common.by import By

os.environ.update(SE_OFFLINE="true", SE_AVOID_STATS="true", NO_PROXY="*", no_proxy="*")

BATON = os.environ["BATON"]
EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
PATIENCE = 120
ADMIN = "the-administrators-token-of-a-test"
WIDE = [("light", 1280), ("dark", 1280)]
NARROW = [("tablet", 720), ("phone", 375)]
FLAGS = [
    "--headless=new",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--window-size=1280,900",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--no-pings",
    "--disable-background-networking",
    "--disable-breakpad",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--disable-features=AutofillServerCommunication,DnsOverHttps,MediaRouter,NetworkTimeServiceQuerying,OptimizationHints",
]


def wait(what, look):
    """Gives the first true value of `look`."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        try:
            if found := look():
                return found
        except (NoSuchElementException, StaleElementReferenceException):
            pass
        time.sleep(0.1)
    raise AssertionError(f"waited in vain for {what() if callable(what) else what}")


def chromium(home):
    root = Path(os.environ["BATON_TEST_BROWSER"])
    env = {"PATH": "/usr/bin:/bin", "HOME": str(home), "TMPDIR": str(home)}
    if root != Path("/"):
        # Unpacked, not installed.
        libraries = [
            *root.glob("usr/lib/*-linux-gnu"),
            *root.glob("usr/lib/*-linux-gnu/pulseaudio"),
        ]
        libraries += [*root.glob("lib/*-linux-gnu"), root / "usr/lib/chromium"]
        fonts = home / "fonts.conf"
        fonts.write_text(
            f"<fontconfig><dir>{root}/usr/share/fonts</dir><dir>/usr/share/fonts</dir></fontconfig>"
        )
        env |= {
            "LD_LIBRARY_PATH": ":".join(map(str, libraries)),
            "FONTCONFIG_FILE": str(fonts),
        }
    options = webdriver.ChromeOptions()
    options.binary_location = str(root / "usr/lib/chromium/chromium")
    options.accept_insecure_certs = True
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in FLAGS:
        options.add_argument(flag)
    return webdriver.Chrome(
        options, webdriver.ChromeService(str(root / "usr/bin/chromedriver"), env=env)
    )


class Scenario(unittest.TestCase):
    """Scenarios of one class share a browser. Each has a server of its own, and so an origin and a cookie."""

    @classmethod
    def setUpClass(cls):
        cls.downloads = Path(tempfile.mkdtemp(prefix="baton-browser-"))
        cls.addClassCleanup(shutil.rmtree, cls.downloads, ignore_errors=True)
        cls.browser = chromium(cls.downloads)
        cls.addClassCleanup(cls.browser.quit)
        saving = {"behavior": "allow", "downloadPath": str(cls.downloads)}
        cls.browser.execute_cdp_cmd("Browser.setDownloadBehavior", saving)

    def setUp(self):
        self.folder = Path(tempfile.mkdtemp(prefix="baton-console-"))
        self.addCleanup(shutil.rmtree, self.folder, ignore_errors=True)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.address = f"127.0.0.1:{free.getsockname()[1]}"
        self.url = f"http://{self.address}"
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder),
            "USER": "tester",
            "GIT_CONFIG_NOSYSTEM": "1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "DOCKER_HOST": f"unix://{self.folder}/no-docker",
            "BATON_HOME": str(self.folder / "state"),
            "BATON_CONFIG": str(EXAMPLES / "catalogue-note/fixture.toml"),
            "BATON_TOKEN": ADMIN,
            "BATON_WORKER__NAME": "worker-1",
            "BATON_WORKER__POOLS": "default",
            "BATON_WORKER__SLOTS": "4",
            "BATON_WORKER__DRAIN": "1s",
        }

    def tearDown(self):
        # Failed requests are what several scenarios are about. A script's error or a breach of the CSP never is.
        faults = [
            entry["message"]
            for entry in self.browser.get_log("browser")
            if entry["source"] != "network"
        ]
        self.browser.get("about:blank")
        self.assertEqual(faults, [])

    def serve(self):
        log = self.folder / "serve.log"
        with log.open("w") as stderr:
            command = [BATON, "serve", "--listen", self.address]
            self.server = subprocess.Popen(
                command, env=self.env, stdout=subprocess.DEVNULL, stderr=stderr
            )
        self.addCleanup(self.server.wait, PATIENCE)
        self.addCleanup(self.server.terminate)
        wait(log.read_text, lambda: "listening on" in log.read_text())
        self.link = re.search(r"console: (\S+)", log.read_text())[1]

    def kill(self):
        self.server.kill()
        self.server.wait(PATIENCE)

    def enter(self):
        """Starts the server, and signs in as its administrator."""
        self.serve()
        self.browser.get(self.link)
        self.see("Inbox", "h1")

    def baton(self, *words, exits=0):
        ran = subprocess.run(
            [BATON, *words],
            env=self.env,
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        self.assertEqual(ran.returncode, exits, ran.stderr)
        return ran

    def start(self, plan, *words):
        """Submits a plan, given as a value or a path, and gives its run's id."""
        if isinstance(plan, dict):
            (self.folder / "plan.json").write_text(json.dumps({"name": "plan", **plan}))
            plan = "plan.json"
        return self.baton("run", str(plan), "--detach", *words).stdout.strip()

    def propose(self, *words):
        return self.start(EXAMPLES / "catalogue-note/plan.yaml", *words)

    def token(self, name, scope):
        return json.loads(
            self.baton("token", "create", name, "--scope", scope, "--json").stdout
        )["token"]

    def http(self, method, path, body=None, headers=None):
        """Gives the response, with its body as `text`."""
        connection = http.client.HTTPConnection(self.address, timeout=PATIENCE)
        headers = {"Authorization": f"Bearer {ADMIN}"} if headers is None else headers
        sent = None if body is None else json.dumps(body)
        connection.request(
            method, path, sent, {"Content-Type": "application/json", **headers}
        )
        response = connection.getresponse()
        response.text = response.read().decode()
        connection.close()
        return response

    def api(self, path, body=None):
        response = self.http("GET" if body is None else "POST", f"/v1{path}", body)
        self.assertEqual(response.status, 200, response.text)
        return json.loads(response.text)

    def reach(self, run, status):
        wait(
            lambda: f"{status}: {self.api(f'/runs/{run}')}",
            lambda: self.api(f"/runs/{run}")["status"] == status,
        )
        return self.api(f"/runs/{run}")

    def hold(self, name):
        """A line of shell that blocks until `release`, or until the scenario's folder is gone."""
        return f"until [ -e {self.folder}/{name} ] || [ ! -d {self.folder} ]; do sleep 0.1; done"

    def release(self, name):
        (self.folder / name).touch()

    def open(self, path):
        self.browser.get(f"{self.url}/console{path}")

    def all(self, selector):
        return self.browser.find_elements(By.CSS_SELECTOR, selector)

    def text(self, selector="main"):
        script = "return [...document.querySelectorAll(arguments[0])].map((found) => found.innerText).join('\\n')"
        return self.browser.execute_script(script, selector)

    def see(self, words, selector="main"):
        wait(
            lambda: f"{words!r} in {selector}:\n{self.text('body')[:3000]}",
            lambda: words in self.text(selector),
        )

    def picture(self, name):
        """Fails if the page scrolls sideways on a narrow screen. Saves it, if BATON_TEST_PICTURES names a folder."""
        folder = os.environ.get("BATON_TEST_PICTURES")
        send = self.browser.execute_cdp_cmd
        for look, width in (WIDE if folder else []) + NARROW:
            scheme = {"name": "prefers-color-scheme", "value": look}
            send("Emulation.setEmulatedMedia", {"features": [scheme]})
            screen = {"width": width, "height": 600, "deviceScaleFactor": 1}
            send(
                "Emulation.setDeviceMetricsOverride",
                screen | {"mobile": look == "phone"},
            )
            needed = self.browser.execute_script(
                "return document.documentElement.scrollWidth"
            )
            if folder and look != "tablet":
                whole = send("Page.getLayoutMetrics", {})["cssContentSize"]
                options = {"clip": whole | {"scale": 1}, "captureBeyondViewport": True}
                shot = send("Page.captureScreenshot", options)["data"]
                Path(folder, f"{name}-{look}.png").write_bytes(base64.b64decode(shot))
            send("Emulation.clearDeviceMetricsOverride", {})
            self.assertLessEqual(needed, width, f"{name} scrolls sideways ({look})")

    def click(self, label):
        path = f"//*[self::a or self::button or self::summary][normalize-space()={json.dumps(label)}]"
        wait(
            lambda: f"{label} in:\n{self.text()}",
            lambda: self.browser.find_element(By.XPATH, path).click() or True,
        )

    def type(self, selector, keys):
        wait(selector, lambda: self.all(selector))[0].send_keys(keys)

    def confirm(self):
        self.browser.switch_to.alert.accept()

    def sign_in(self, token):
        self.type("#token", f"{token}\n")
        self.see("Sign out", "header")

    def freeze(self, frozen=True):
        """A tab that is out of view does not load. What was under way has ended when this returns."""
        self.browser.execute_async_script(
            """const [value, done] = arguments;
            Object.defineProperty(document, "hidden", {value, configurable: true});
            fetch("/v1/info").then(() => setTimeout(done, 300));""",
            frozen,
        )

    def post_from_page(self, path, body):
        """The status that the page's own session gets, whatever buttons it shows."""
        return self.browser.execute_async_script(
            """const [path, body, done] = arguments;
            import("/console/assets/api.js").then((api) => api.send(path, body))
              .then(() => done(200), (error) => done(error.status));""",
            path,
            body,
        )


def agent_plan(script, **node):
    """One agent node, `work`. Its script gets `close`, which writes its argument as the handoff."""
    run = 'close() { printf %s "$1" > "$BATON_HANDOFF"; }\n' + script
    nodes = {
        "work": {
            "agent": "scripted",
            "role": "implement",
            "prompt": "Do it.",
            "verify": "true",
            **node,
        }
    }
    return {"agents": {"scripted": {"kind": "command", "run": run}}, "nodes": nodes}


def close(**handoff):
    return f"close '{json.dumps({'version': 1, 'summary': 'Done.', **handoff})}'"
