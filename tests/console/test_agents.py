"""What the real agent programs leave, as the console draws it. The test that runs this scripts their model."""

import os

from rig import Scenario


class Agents(Scenario):
    def test_transcripts_are_conversations_and_cost_is_what_the_gateway_metered(self):
        del self.env["DOCKER_HOST"]
        passed = ["DOCKER_HOST", "ANTHROPIC_API_KEY", "OPENAI_API_KEY"]
        self.env |= {name: os.environ[name] for name in passed if name in os.environ}
        self.env["BATON_GATEWAY__ANTHROPIC_URL"] = os.environ["MODEL"]
        self.env["BATON_GATEWAY__OPENAI_URL"] = f"{os.environ['MODEL']}/v1"
        self.enter()
        agents = {
            "claude": {"kind": "claude-code"},
            "codex": {"kind": "codex", "model": "gpt-5.5"},
        }
        work = {"role": "implement", "prompt": "Write it.", "verify": "grep new word"}
        nodes = {name: {"agent": name, **work} for name in agents}
        plan = {"agents": agents, "nodes": nodes}
        run = self.start(plan, "--image", os.environ["IMAGE"])
        view = self.reach(run, "succeeded")

        def cost(of):
            usage = of["usage"]
            return f"${usage['micro_usd'] / 1e6:.4f}, {usage['requests']},000 tokens"

        self.assertEqual(cost(view["nodes"]["codex"]), "$0.0225, 3,000 tokens")
        for name in agents:
            self.open(f"/runs/{run}/nodes/{name}?tab=transcript")
            self.see("The word is <b>new</b>.", ".said")
            self.see("echo new | tee word | tr a-z A-Z", ".called")
            self.see("NEW", ".got")
            self.see("handoff_submit", ".called")
            self.see(cost(view["nodes"][name]), ".facts")
            self.picture(f"transcript-{name}")
        for page, place in [(f"/runs/{run}", ".facts"), ("/runs", "table")]:
            self.open(page)
            self.see(cost(view), place)
