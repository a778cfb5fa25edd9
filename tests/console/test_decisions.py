"""The inbox, and what a person decides from it."""

import subprocess

from rig import Scenario, agent_plan, close, wait


def step(name):
    return f'[data-step="{name}"]'


class Decisions(Scenario):
    def test_a_contract_is_approved_verified_and_recovered(self):
        self.serve()
        run = self.propose()
        self.open("/")
        self.sign_in(self.token("ana", "approve"))
        self.see("FIXTURE", ".inbox")
        self.click("Review")
        self.see("Say how this dataset is connected.", step("Task"))
        self.see("get_lineage", step("Evidence"))
        self.see("allowed", step("Gate"))
        self.see("Directly connected to", ".after ins")
        self.see("Nothing has been written.", step("Verification"))
        self.see("only pretends")
        shown = self.text(".digest")
        self.picture("effect-waiting")
        self.click("Approve")
        self.see("approved by ana (a named token)", step("Decision"))
        self.see("verified A fresh re-read", step("Verification"))
        self.assertEqual(
            self.api(f"/runs/{run}/nodes/write")["mandate"]["contract"]["digest"], shown
        )
        self.click("Read this run's record back from the target")
        self.see("still in the target", step("Recovery"))
        self.see(shown, step("Recovery"))
        self.picture("effect-done")
        self.click("Inbox")
        self.see("Nothing waits for you")

    def test_a_contract_is_rejected_only_once_that_is_confirmed(self):
        self.serve()
        run = self.propose()
        self.open("/")
        self.picture("sign-in")
        self.sign_in(self.token("ana", "approve"))
        self.click("Review")
        self.type("#message", "Wrong dataset.")
        self.click("Reject")
        self.browser.switch_to.alert.dismiss()
        self.assertEqual(self.api(f"/runs/{run}")["status"], "waiting")
        self.click("Reject")
        self.confirm()
        self.see("rejected by ana: Wrong dataset.", step("Decision"))
        self.see("Nothing has been written.", step("Verification"))
        self.picture("effect-rejected")
        error = self.reach(run, "failed")["nodes"]["write"]["error"]
        self.assertEqual((error["code"], self.all("main button")), ("rejected", []))

    def test_a_stale_page_cannot_approve_a_newer_contract(self):
        self.enter()
        old = self.propose()
        self.open(f"/runs/{old}/nodes/write")
        self.see("Approve", "button")
        shown = self.text(".digest")
        self.freeze()
        self.api(f"/runs/{old}/nodes/write/reject", {})
        self.reach(old, "failed")
        new = self.api(f"/runs/{old}/rerun", {})["id"]
        self.assertNotEqual(
            self.reach(new, "waiting")["nodes"]["write"]["waiting"]["digest"], shown
        )
        self.click("Approve")
        self.see("has ended. Nothing was changed.", "[role=alert]")

        # Even if the click reached the node that has the newer contract, it names the one that was shown.
        self.browser.execute_script(
            """const [from, to, real] = [...arguments, fetch];
            window.fetch = (address, options) => real(address.replace(from, to), options);""",
            f"{old}/nodes/write/approve",
            f"{new}/nodes/write/approve",
        )
        self.click("Approve")
        self.see("that is not the digest of the contract", "[role=alert]")
        self.assertIsNone(self.api(f"/runs/{new}/nodes/write")["mandate"])
        self.freeze(False)
        self.see("rejected", step("Decision"))

    def test_a_refused_effect_stops_at_its_gate(self):
        self.enter()
        self.open(
            f"/runs/{self.propose('--param', 'task=Define revenue.')}/nodes/write"
        )
        self.see("needs_human", step("Gate"))
        self.assertEqual(self.all("main button"), [])

    def add_remote(self):
        script = """git init -q -b main app; cd app; echo old > a; git add .
            git -c user.name=T -c user.email=t@example.com commit -qm one; git clone -q --bare . ../remote.git"""
        subprocess.run(["sh", "-ec", script], cwd=self.folder, env=self.env, check=True)
        settings = self.folder / "baton.toml"
        settings.write_text(
            '[connectors.origin]\nkind="git"\nurl="remote.git"\nallow_mutations=true\ntargets=["out"]\nsecrets=["PUSH_SECRET"]'
        )
        self.env["BATON_CONFIG"] = str(settings)
        self.env["PUSH_SECRET"] = "the-connectors-secret"

    def test_no_secret_is_in_anything_that_the_browser_loads(self):
        self.add_remote()
        self.env |= {
            "ANTHROPIC_API_KEY": "the-models-secret",
            "BATON_WORKER__ALLOW_HOST": "true",
        }
        self.enter()
        plan = agent_plan(f"env; echo new > a; {close()}")
        plan["nodes"]["ship"] = {
            "effect": {
                "connector": "origin",
                "push": "work",
                "branch": "out",
                "message": "Mend it",
            }
        }
        self.start({"source": "app", **plan})
        self.click("Review")
        self.click("Approve")
        self.see("verified", step("Verification"))
        self.click("Read this run's record back from the target")
        self.see("Baton-Run:", step("Recovery"))
        for label, words in [
            ("work", "BATON_MISSION="),
            ("Transcript", "BATON_MISSION="),
            ("Fleet", "Public key"),
        ]:
            self.click(label)
            self.see(words)
        loaded = self.browser.execute_script(
            "return performance.getEntriesByType('resource').map((it) => it.name)"
        )
        self.assertEqual(
            [address for address in loaded if not address.startswith(f"{self.url}/")],
            [],
        )
        everything = "".join(
            self.http("GET", address.removeprefix(self.url)).text
            for address in set(loaded)
        )
        self.assertIn("BATON_MISSION=", everything)
        self.assertNotRegex(everything, "the-connectors-secret|the-models-secret")

    def test_a_push_shows_its_diff_and_an_unknown_outcome_is_resolved(self):
        self.add_remote()
        hook = self.folder / "remote.git/hooks/post-receive"
        hook.write_text("#!/bin/sh\ngit update-ref refs/heads/out main\n")
        hook.chmod(0o755)
        self.enter()
        ship = {
            "effect": {
                "connector": "origin",
                "push": "edit",
                "branch": "out",
                "message": "Mend it",
            }
        }
        run = self.start(
            {"source": "app", "nodes": {"edit": {"run": "echo new > a"}, "ship": ship}}
        )
        self.click("Review")
        self.see("-old", ".diff .removed")
        self.see("No check passed on this tree", step("Checks"))
        self.assertEqual(self.all("main .good"), [])
        self.assertNotIn("FIXTURE", self.text())
        self.click("Approve")
        self.see("may or may not have happened", step("Verification"))
        self.click("Inbox")
        self.see("Unknown outcome")
        self.click("Resolve")
        self.see("Read it again")
        self.picture("effect-unknown")
        self.click("Read it again")
        self.reach(run, "failed")
        self.see("write_unverified", step("Verification"))

    def test_the_inbox_is_oldest_first_and_a_false_claim_is_fixed(self):
        self.enter()
        claim = close(verify={"command": "test -e mended", "exit_code": 0})
        script = f'{self.hold("gate")}; if grep -q "Make the file" "$BATON_MISSION"; then touch mended; fi; {claim}'
        gate = self.start(agent_plan(script, verify="test -e mended"))
        self.reach(self.start(agent_plan(close(question="Which one?"))), "waiting")
        self.release("gate")
        self.see("Question\nNeeds a fix", ".inbox .badge:first-child")
        self.assertIn(
            f"console: {self.url}/console/runs/{gate}/nodes/work\n",
            self.baton("status", gate).stderr,
        )
        self.picture("inbox")
        self.click("Look and fix")
        self.see("claims exit 0", ".claim")
        self.see("failed: exit 1", ".check")
        self.see("disagree")
        self.picture("failed-gate")
        self.type("#message", "Make the file.")
        self.click("Start a fix")
        self.see("check passed", "h1 .badge.good")
        self.see("Attempt 2", "table")
        self.assertNotIn("disagree", self.text())

    def test_a_stale_page_does_not_answer_a_newer_question(self):
        self.enter()
        script = f"""if grep -q Tuesday "$BATON_MISSION"; then {close()}
            elif grep -q Paris "$BATON_MISSION"; then {close(question="When?")}; else {close(question="Where?")}; fi"""
        run = self.start(agent_plan(script))
        self.click("Answer")
        self.see("Where?", ".asking")
        self.click("Send answer")
        self.see("the answer is empty")
        self.freeze()
        self.api(f"/runs/{run}/nodes/work/answer", {"message": "Paris"})
        wait("the next question", lambda: "When?" in str(self.api("/inbox")))
        self.type("#message", "Rome")
        self.click("Send answer")
        self.see("has moved on")
        self.freeze(False)
        self.see("When?", ".asking")
        self.type("#message", "Tuesday")
        self.click("Send answer")
        self.see("check passed", "h1 .badge.good")
