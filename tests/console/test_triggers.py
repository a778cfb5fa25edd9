"""The page of triggers, a run's trigger, and links to a forge."""

import hashlib
import hmac
import json

from rig import Scenario

SECRET = "the-secret-of-a-tests-deliveries"
COMMENT = {"connector": "hub", "repos": ["acme/*"], "command": "/baton"}


class Triggers(Scenario):
    def setUp(self):
        super().setUp()
        self.env["BATON_COORDINATOR__DELIVERY_SECRET"] = SECRET

    def add(self, name, on, run="true"):
        plan = {"version": 2, "name": name, "on": on, "nodes": {"work": {"run": run}}}
        (self.folder / "plan.json").write_text(json.dumps(plan))
        self.baton("trigger", "add", "plan.json")

    def comment(self, login, connector="hub"):
        body = {
            "action": "created",
            "repository": {"full_name": "acme/app"},
            "issue": {"number": 7, "title": "It is broken"},
            "comment": {"body": "/baton", "user": {"login": login}},
        }
        signed = hmac.new(SECRET.encode(), json.dumps(body).encode(), hashlib.sha256)
        headers = {
            "X-Gitea-Event": "issue_comment",
            "X-Gitea-Delivery": "0b6e0c5e-5a3b-4d0e-9a57-3f1c2a7d8e90",
            "X-Hub-Signature-256": f"sha256={signed.hexdigest()}",
        }
        response = self.http("POST", f"/hooks/{connector}", body, headers)
        self.assertEqual(response.status, 202, response.text)

    def test_next_and_last_runs_are_shown_and_why_a_delivery_was_passed_over(self):
        self.enter()
        self.click("Triggers")
        self.see("No triggers yet")
        self.see("Nothing was passed over")

        yearly = {"schedule": {"cron": "0 3 29 2 *", "timezone": "Europe/Paris"}}
        self.add("answer", {"comment": COMMENT | {"actors": ["ana"]}})
        self.add("bump", yearly, run="false")
        self.add("tidy", yearly)
        self.baton("trigger", "pause", "tidy")
        for _ in range(2):
            self.reach(self.api("/triggers/bump/fire", {})["id"], "failed")
        self.comment("ana")
        self.comment("<b>eve</b>")
        self.comment("ana", connector="other")

        def row(number):
            return f".region > table:first-child tbody tr:nth-child({number})"

        self.see("Comment /baton in acme/* of hub, by ana", row(1))
        self.see("At its next event\tsucceeded", row(1))
        self.see("2 failures in a row", row(2))
        self.see("Feb 29", row(2))
        self.see("paused", row(3))
        self.see("None yet", row(3))
        self.see("comment on acme/app#7 by <b>eve</b>", "section")
        self.see("unlisted_actor", "section")
        self.see("no trigger has `comment` for the connector other", "section")
        self.assertEqual(self.all("main b"), [])
        self.picture("triggers")

        self.click("answer")
        self.see("Trigger answer", "h1")
        self.see("unlisted_actor", "section")
        self.assertNotIn("no_trigger", self.text())
        self.click("Its runs")
        self.see("trigger=answer", "table")
        self.click("answer")
        self.see("answer, on a comment by ana", ".facts")
        self.picture("triggered-run")
        self.open("/triggers?name=gone")
        self.see("No trigger has this name")

    def test_a_nodes_url_is_a_link_only_if_it_is_a_web_address(self):
        self.enter()
        run = self.start({"nodes": {"ship": {"run": "true"}}})
        self.reach(run, "succeeded")
        page = "https://forge.example/acme/app/pulls/7"
        for url, links in [(page, [page]), ("javascript:alert(1)", []), ("//x", [])]:
            # No forge runs here, so the page's own requests are given the node's `url`.
            script = """const real = JSON.parse;
            Response.prototype.json = async function () {
              const add = (_, it) => (it?.status === "done" && "attempts" in it ? {...it, url: URL_TEXT} : it);
              return real(await this.text(), add);
            };""".replace("URL_TEXT", json.dumps(url))
            added = self.browser.execute_cdp_cmd(
                "Page.addScriptToEvaluateOnNewDocument", {"source": script}
            )
            for path in [f"/runs/{run}", f"/runs/{run}/nodes/ship"]:
                self.open(path)
                self.see(url)
                found = self.all("main a[rel~=noreferrer]")
                self.assertEqual([link.get_attribute("href") for link in found], links)
            self.browser.execute_cdp_cmd(
                "Page.removeScriptToEvaluateOnNewDocument", added
            )
