"""Every kind of page at a phone's width, with names that are long and have no place to break."""

import json
import subprocess

from rig import Scenario, agent_plan, close

LONG = "regenerate_the_protobuf_bindings_of_the_payment_reconciliation_service"
PUBLISH = f"""git init -q -b main app; cd app; mkdir {LONG}; echo old > {LONG}/a.txt; git add .
git -c user.name=T -c user.email=t@example.com commit -qm one; git clone -q --bare . ../remote.git"""
SETTINGS = """[connectors.origin]
kind = "git"
url = "remote.git"
allow_mutations = true
targets = ["baton/*"]
"""
REPORT = f"""echo '<testsuite><testcase name="{LONG}"/></testsuite>' > "$BATON_OUTPUTS/j.xml" """
EDIT = {
    "run": f"echo {LONG}{LONG} | tee {LONG}/a.txt $BATON_OUTPUTS/{LONG}",
    "verify": {"run": REPORT, "report": "outputs/j.xml"},
}


def pushing(branch):
    push = {"push": LONG, "branch": f"baton/{branch}", "message": LONG}
    return {LONG: EDIT, "ship": {"effect": {"connector": "origin", **push}}}


class Phone(Scenario):
    def setUp(self):
        super().setUp()
        subprocess.run(
            ["sh", "-ec", PUBLISH], cwd=self.folder, env=self.env, check=True
        )
        (self.folder / "baton.toml").write_text(SETTINGS)
        self.env["BATON_CONFIG"] = str(self.folder / "baton.toml")
        self.env["BATON_WORKER__ALLOW_HOST"] = "true"
        self.env["BATON_WORKER__NAME"] = LONG[:60]

    def start_long(self, plan):
        plan = {"version": 2, "name": LONG, "source": "app", **plan}
        return self.start(plan, "--label", f"team={LONG}")

    def pages(self):
        """Starts the runs, and gives each page's name and address, and words that show once it is drawn."""
        child = {"version": 2, "name": LONG, "params": {"key": None}}
        child["nodes"] = pushing("{{ params.key }}")
        (self.folder / "child.json").write_text(json.dumps(child))
        items = {"for_each": [LONG, "short"]}
        each = items | {"plan": "child.json", "params": {"key": "{{ item }}"}}
        family = self.start_long({"nodes": {"each": each}})
        push = self.start_long({"nodes": pushing(LONG)})
        claim = close(summary=LONG, verify={"command": LONG, "exit_code": 0})
        edit = f"echo {LONG} | tee {LONG}/a.txt"
        fix = self.start_long(agent_plan(f"{edit}; {claim}", verify="false"))
        question = self.start_long(agent_plan(close(question=f"Shall I {LONG}?")))
        failed = self.start_long({"nodes": {"each": items | {"run": LONG}}})
        for run in [family, push, fix, question]:
            self.reach(run, "waiting")
        self.reach(failed, "failed")
        trigger = {"version": 2, "name": LONG[:60], "nodes": {"a": {"run": "true"}}}
        trigger["on"] = {"schedule": {"cron": "0 3 29 2 *", "timezone": "UTC"}}
        (self.folder / "trigger.json").write_text(json.dumps(trigger))
        self.baton("trigger", "add", "trigger.json")
        node = f"/runs/{push}/nodes/{LONG}"
        return [
            ("inbox", "/", "Look and fix"),
            ("runs", f"/runs?label=team={LONG}", failed),
            ("run", f"/runs/{push}", "Timeline"),
            ("items", f"/runs/{failed}?open=each", "Items of each"),
            ("failed", f"/runs/{failed}/nodes/each%5B{LONG}%5D", "Attempts"),
            ("tests", node, "changed come first"),
            ("diff", f"{node}?tab=diff", "-old"),
            ("products", f"{node}?tab=products", "sha256:"),
            ("chain", f"{node}/chain?product=patch", "The source"),
            ("approval", f"/runs/{push}/nodes/ship", "Stop conditions"),
            ("fix", f"/runs/{fix}/nodes/work?tab=transcript", "Start a fix"),
            ("question", f"/runs/{question}/nodes/work", "Send answer"),
            ("family", f"/runs/{family}", "each[short]"),
            ("plan-node", f"/runs/{family}/nodes/each%5B{LONG}%5D", "for approval"),
            ("family-approval", f"/runs/{family}/approve", "In short"),
            ("proof", f"/runs/{push}/proof", "Incomplete."),
            ("triggers", f"/triggers?name={LONG[:60]}", "Feb 29"),
            ("usage", f"/usage?by=label:{LONG}", "No model was used"),
            ("fleet", "/fleet", "Public key"),
            ("error", f"/runs/{LONG[:60]}", "there is no run"),
        ]

    def test_no_page_scrolls_sideways(self):
        self.serve()
        self.open("/")
        self.sign_in(self.token(LONG[:60], "submit,approve"))
        for name, path, words in self.pages():
            with self.subTest(name):
                self.open(path)
                self.see(words)
                self.picture(f"long-{name}")
