"""The approval's summary, caveats wherever a run is shown, and a node's tests."""

import http.client
import json
import os
import re
import sqlite3
import subprocess
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from rig import Scenario, agent_plan, close, wait

MARKUP = "<img src=x onerror=window.ran=1>"
# Each file in `tests` is a script, and a test of that name.
CHECK = r"""
cd tests
for name in *; do
  sh "./$name" && inside= || inside='<failure message="expected 5, got -1"/>'
  name=$(printf %s "$name" | sed 's/</\&lt;/g')
  echo "<testcase classname=\"tests\" name=\"$name\">$inside</testcase>"
done | sed '1i <testsuite>' > "$BATON_OUTPUTS/junit.xml"
echo '</testsuite>' >> "$BATON_OUTPUTS/junit.xml"
"""
FILES = {
    "check.sh": CHECK,
    "Makefile": "test:\n\tsh check.sh\n",
    "src/calc.sh": "add() {\n  echo $(($1 - $2))\n}\n",
    "tests/add": ". ../src/calc.sh\ntest $(add 2 3) = 5\n",
    "tests/legacy": "test -e ../Makefile\n",
    "tests/loads": ". ../src/calc.sh\n",
}
MEND = "sed -i 's/ - / + /' src/calc.sh"
VERIFY = {"run": "sh check.sh", "report": "outputs/junit.xml"}


def step(name):
    return f'[data-step="{name}"]'


def ship(node):
    effect = {
        "connector": "origin",
        "push": node,
        "branch": "out",
        "message": "Mend add",
    }
    return {"effect": effect}


class Summary(Scenario):
    def setUp(self):
        super().setUp()
        for name, content in FILES.items():
            (self.folder / "app" / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / "app" / name).write_text(content)
        script = """cd app; git init -q -b main; git add .
            git -c user.name=T -c user.email=t@example.com commit -qm one; git clone -q --bare . ../remote.git"""
        subprocess.run(["sh", "-ec", script], cwd=self.folder, env=self.env, check=True)
        settings = self.folder / "baton.toml"
        settings.write_text(
            '[connectors.origin]\nkind="git"\nurl="remote.git"\nallow_mutations=true\ntargets=["out"]'
        )
        self.env["BATON_CONFIG"] = str(settings)
        self.env["BATON_WORKER__ALLOW_HOST"] = "true"

    def start_plan(self, nodes, *words, **keys):
        plan = {"version": 2, "name": "mend-add", "source": "app", "nodes": nodes}
        return self.start(plan | keys, *words)

    def inert(self):
        self.assertEqual(self.all("main img"), [])
        self.assertIsNone(self.browser.execute_script("return window.ran"))
        self.assertNotRegex(self.text(), "[\x00\x1b\u202e]")

    def test_a_clean_push_is_green_from_its_approval_to_its_proof(self):
        del self.env["DOCKER_HOST"]
        if "DOCKER_HOST" in os.environ:
            self.env["DOCKER_HOST"] = os.environ["DOCKER_HOST"]
        self.serve()
        nodes = {"edit": {"run": MEND, "verify": VERIFY}, "ship": ship("edit")}
        run = self.start_plan(nodes, "--image", os.environ["IMAGE"])
        self.open("/")
        self.sign_in(self.token("ana", "approve"))
        self.click("Review")
        self.see("1 file +1 −1 from the source", step("Files"))
        self.see("passed", f"{step('Checks')} .badge.good")
        for words in [
            "On this very tree. The plan chose the command, which ran in a fresh container.",
            "sh check.sh",
            "3 passed (baseline: 1 failed, 2 passed); 1 fixed",
        ]:
            self.see(words, step("Checks"))
        self.see("+  echo $(($1 + $2))", ".diff .added")
        self.assertEqual(self.all(".caveats, .recap.warn"), [])
        self.picture("approval-clean")
        self.click("Approve")
        self.reach(run, "succeeded")
        self.open(f"/runs/{run}")
        self.see("succeeded", "h1 .badge.good")
        self.see("before the change: 1 failed, 2 passed", "table")
        self.assertEqual(self.all("main .bad, .caveats"), [])
        self.picture("run-clean")
        self.click("Proof")
        self.see("Intact.", ".verdict.good")
        self.open(f"/runs/{run}/nodes/edit-baseline")
        self.see("Tests that fail here fail nothing")
        self.see("tests::add", ".tests tbody tr:first-child")
        self.assertEqual(self.all("main .bad"), [])
        self.open(f"/runs/{run}/nodes/edit/chain")
        self.see("For its check, the baseline edit-baseline")

    def test_a_lock_file_hides_nothing_and_caveats_follow_the_run_to_every_page(self):
        self.enter()
        script = rf"""seq 60000 > poetry.lock; rm tests/legacy; printf '# \0\n' >> Makefile
            head -c 99 /dev/zero > logo.png; chmod +x check.sh; echo x > "$(printf 'src/{MARKUP}\nb\033')" """
        nodes = {
            "first": {"run": MEND},
            "edit": {
                "base": "first",
                "run": script,
                "verify": VERIFY | {"may_drop": ["*::legacy"]},
            },
            "ship": ship("edit"),
        }
        run = self.start_plan(nodes)
        self.see("tests_excused", ".inbox")
        self.click("Review")
        self.see("the plan excuses tests", ".caveats")
        self.see("7 files", step("Files"))
        self.assertEqual(
            re.sub(r"\s+", "", self.text(".files li")),
            "+1−0harnessMakefile"
            "+0−0mode100644to100755check.sh"
            "+0−0newbinarylogo.png"
            "+60,000−0newpoetry.lock"
            rf"+1−0newsrc/{MARKUP.replace(' ', '')}\u{{a}}b\u{{1b}}"
            "+1−1src/calc.sh"
            "+0−1deletedtests/legacy",
        )
        self.see(r"+# \u{0}", ".diff .added")
        self.see("-test -e ../Makefile", ".diff .removed")
        self.see("1 dropped", step("Checks"))
        self.see("1 file deleted; 1 harness file changed", ".recap.warn")
        self.assertEqual(self.all("main .good"), [])
        self.assertNotIn("+499", self.text())
        self.inert()
        self.picture("approval-caveats")
        self.all(".file-diff:not([open]) summary")[0].click()
        self.click("Show this file")
        self.click("Show more")
        self.see("+60000", ".diff .added")

        self.click("Approve")
        self.reach(run, "succeeded")
        for page, where in [
            ("/runs", "table"),
            (f"/runs/{run}/proof", ".verdict.warn"),
            (f"/runs/{run}", "h1"),
        ]:
            self.open(page)
            self.see("succeeded with caveats", f"{where} .badge.warn")
            self.see("tests_excused")
        self.see("with caveats", '.box.warn[data-node="edit"]')
        self.picture("run-caveats")

    def test_a_fan_out_with_a_failure_is_not_green_nor_is_a_run_whose_caveats_are_unknown(
        self,
    ):
        self.enter()
        each = {
            "run": "touch $BATON_ITEM; test $BATON_ITEM != b",
            "for_each": ["a", "b"],
            "max_failures": 1,
        }
        run = self.start_plan({"each": each})
        self.reach(run, "succeeded")
        self.open(f"/runs/{run}?open=each")
        self.see("1 of its 2 items failed", ".caveats")
        self.see("each", ".box.warn")
        self.see("failed work: 1 file", "table")
        self.open(f"/runs/{run}/nodes/each%5Bb%5D")
        self.see("are failed work")

        # An earlier release stored its runs' summaries without this field.
        [database] = (self.folder / "state").glob("*.db")
        with closing(sqlite3.connect(database)) as rows, rows:
            rows.execute("UPDATE runs SET summary = json_remove(summary, '$.caveats')")
        self.open("/runs")
        self.see("succeeded, caveats unknown", "table .badge.warn")
        self.assertIn("succeeded, caveats unknown", self.baton("runs").stdout)

    def relay(self, path, answer):
        """Gives the URL of a relay to the coordinator, which has its own answer for one path."""
        coordinator = self.address

        class Relay(BaseHTTPRequestHandler):
            def do_GET(self):
                with closing(http.client.HTTPConnection(coordinator)) as real:
                    real.request("GET", self.path, headers=dict(self.headers))
                    response = real.getresponse()
                    body = response.read()
                self.send_response(response.status)
                self.end_headers()
                self.wfile.write(
                    json.dumps(answer).encode() if self.path == path else body
                )

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Relay)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"

    def test_a_contract_without_the_whole_change_says_so_and_the_terminal_makes_it(
        self,
    ):
        self.enter()
        edit = {"base": "first", "run": MEND, "verify": "true"}
        run = self.start_plan(
            {"first": {"run": "rm tests/legacy"}, "edit": edit, "ship": ship("edit")}
        )
        self.reach(run, "waiting")
        # Only an earlier release makes such a contract, so this is the summary that one would have.
        path = f"/runs/{run}/nodes/ship/approval"
        summary = self.api(path)
        summary["push"]["change"]["files"].pop()
        summary["push"]["patch"]["from_source"] = False
        self.browser.execute_script(
            """const [summary, real] = [arguments[0], fetch];
            window.fetch = async (address, options) =>
              address.includes("/approval") ? Response.json(summary) : real(address, options);""",
            summary,
        )
        self.click("Review")
        self.see(f"baton diff {run} edit", f"{step('Files')} .notice.warn")
        self.see("only part of the change is shown", ".recap.warn")

        self.env["BATON_SERVER"] = self.relay(f"/v1{path}", summary)
        shown = self.baton("approve", run, "ship", "--show").stdout
        self.assertRegex(
            shown, "2 files .*\n.* src/calc.sh\n.* deleted +tests/legacy\n"
        )

        summary["push"]["tree"] = "0" * 40
        self.assertIn(
            "is not of contract", self.baton("approve", run, "ship", exits=1).stderr
        )

    def test_a_change_that_cannot_be_read_cannot_be_approved(self):
        self.enter()
        run = self.start_plan(
            {"edit": {"run": MEND, "verify": "true"}, "ship": ship("edit")}
        )
        self.reach(run, "waiting")
        digest = self.api(f"/runs/{run}/nodes/ship")["offer"]["change"]["digest"]
        [blob] = (self.folder / "state/blobs").rglob(digest.removeprefix("sha256:"))
        blob.chmod(0o600)
        blob.write_bytes(blob.read_bytes().replace(b"$1 + $2", b"$1 * $2"))
        self.open(f"/runs/{run}/nodes/ship")
        self.see(digest, f"{step('Files')} [role=alert]")
        self.assertEqual(self.text(".decide button"), "Reject")
        self.assertIn(digest, self.baton("approve", run, "ship", exits=1).stderr)

    def test_a_nodes_tests_come_failures_first_in_pages_and_stay_text(self):
        self.enter()
        script = f"""rm tests/legacy; echo false > 'tests/{MARKUP}\u202e'
            for number in $(seq 250); do echo true > tests/more$number; done; {close()}"""
        run = self.start_plan(**agent_plan(script, verify=VERIFY))
        self.reach(run, "waiting")
        self.open(f"/runs/{run}/nodes/work")
        self.see("Showing 1 to 200 of 254 tests")
        rows = [" ".join(row.text.split()) for row in self.all(".tests tbody tr")[:4]]
        self.assertEqual(
            rows,
            [
                rf"failed tests::{MARKUP}\u{{202e}} expected 5, got -1 not in the baseline",
                "failed tests::add expected 5, got -1 failed in the baseline too",
                "gone tests::legacy passed in the baseline",
                "passed tests::more1 new",
            ],
        )
        # The command exited with 0, and that alone is no pass.
        self.see("failed on its tests", ".check .badge.bad")
        self.inert()
        self.picture("tests")
        self.click("Next")
        wait(
            "the last test",
            lambda: "tests::loads" in self.text(".tests tbody tr:last-child"),
        )
