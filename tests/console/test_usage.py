"""The page of tokens and cost. The test that runs this scripts the model."""

import json
import os

from rig import Scenario


def asking(*models):
    """A plan whose agent asks each of these models once."""
    key, url = "x-api-key: $ANTHROPIC_API_KEY", "$ANTHROPIC_BASE_URL/v1/messages"
    bodies = [json.dumps({"model": model, "max_tokens": 500}) for model in models]
    run = "\n".join(f'curl -qsSf -H "{key}" -d \'{body}\' "{url}"' for body in bodies)
    agents = {"asker": {"kind": "command", "run": run}}
    return {"agents": agents, "nodes": {"ask": {"agent": "asker"}}}


class Usage(Scenario):
    def test_totals_are_drawn_and_an_unknown_cost_is_never_free(self):
        self.env["ANTHROPIC_API_KEY"] = os.environ["ANTHROPIC_API_KEY"]
        self.env["BATON_GATEWAY__ANTHROPIC_URL"] = os.environ["MODEL"]
        self.env["BATON_WORKER__ALLOW_HOST"] = "true"
        self.enter()
        self.click("Usage")
        self.see("No model was used")

        sonnet, haiku = "claude-sonnet-4-5", "claude-haiku-4-5"
        priced = self.start(asking(sonnet, sonnet, haiku), "--label", "team=core")
        self.reach(priced, "succeeded")
        self.reach(self.start(asking("<b>own</b>")), "succeeded")
        self.click("30d")
        self.see("$0.0098 + unknown", ".facts")
        self.see("The cost of 1 request is unknown", ".notice")
        self.see(f"{sonnet}\t$0.0084\t2,000\t1,800\t200", "table")
        self.see("<b>own</b>\tunknown\t1,000", "table")

        def height(series):
            parts = self.all(f".chart:last-child .series-{series}")
            return sum(part.rect["height"] for part in parts)

        self.assertAlmostEqual(height(0), 2 * height(1), delta=1)
        self.assertGreater(height(2), 30)
        self.assertEqual(len(self.all(".chart:first-child .column")), 31)
        self.assertEqual(self.all(".chart:first-child .series-2"), [])
        self.picture("usage")

        self.type("form input", "team\n")
        self.see("core\t$0.0098\t3,000", "table")
        self.see("(no such label)\tunknown", "table")
        self.open("/usage?since=soon")
        self.see("give a time with its unit", ".notice")
