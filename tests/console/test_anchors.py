"""What the console says of an anchor. The test that runs this starts the bucket."""

import os
import shlex
import socket

from rig import Scenario, wait

ADVICE = '[aria-label="Verify it yourself"]'
CREDENTIALS = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"]


class Anchors(Scenario):
    def anchor_at(self, url):
        self.env |= {k: v for k, v in os.environ.items() if k in CREDENTIALS}
        self.env |= {"BATON_ANCHOR__URL": url, "BATON_ANCHOR__RETENTION": "30d"}

    def test_the_page_stays_at_its_tier_and_its_command_reaches_the_higher_one(self):
        self.anchor_at(os.environ["BUCKET"])
        self.enter()
        run = self.start({"nodes": {"a": {"run": self.hold("a")}}})
        self.open(f"/runs/{run}/proof")
        self.see("anchored only once it has ended", ADVICE)
        self.open(f"/runs/{run}")
        self.release("a")
        self.see("Anchor\nanchored", ".facts")
        self.click("Proof")
        self.see("The coordinator says that the root is locked until", ADVICE)
        self.see("Tier: tamper-detecting")
        self.see("anchor\tnot checked")
        self.picture("proof-anchored")
        self.click("Download the bundle")
        wait("the download", (self.downloads / f"{run}.tar").exists)
        (self.downloads / f"{run}.tar").rename(self.folder / f"{run}.tar")
        (self.folder / "KEY").write_text(self.baton("key").stdout)
        _, *words = shlex.split(self.text(f"{ADVICE} pre"))
        self.assertIn("Intact (tamper-evident)", self.baton(*words).stdout)

    def test_a_run_whose_bucket_is_out_of_reach_says_so_everywhere(self):
        # A port that is this test's own, and takes no connection.
        closed = self.enterContext(socket.socket())
        closed.bind(("127.0.0.1", 0))
        self.anchor_at(f"http://127.0.0.1:{closed.getsockname()[1]}/bucket/audit")
        self.enter()
        run = self.start({"nodes": {"a": {"run": "true"}}})
        for page in ["/runs", f"/runs/{run}"]:
            self.open(page)
            self.see("not anchored yet")
        wait("a try", lambda: self.api(f"/runs/{run}")["anchor"]["error"])
        self.click("Proof")
        self.see("The run is not anchored yet: ", ADVICE)
        self.see("out of reach", ADVICE)
        self.assertNotIn("--anchor", self.text(ADVICE))
        self.picture("proof-not-anchored")
