"""Following runs: the graph, the list, the fleet and the proof."""

import json
import re

from rig import Scenario, wait


class Runs(Scenario):
    def box(self, node, status):
        self.see(node, f'.box[data-node="{node}"][data-status="{status}"]')

    def test_a_run_is_followed_live_from_the_link_that_the_command_prints(self):
        self.enter()
        first = f"echo early; {self.hold('first')}; echo late; {self.hold('end')}; echo new > file"
        nodes = {
            "first": {"run": first},
            "second": {"run": self.hold("second"), "base": "first"},
        }
        run = self.start({"nodes": nodes})
        self.browser.get(
            re.search(r"console: (\S+)", self.baton("status", run).stderr)[1]
        )
        self.browser.execute_script("window.loadedOnce = true")
        self.box("first", "running")
        self.box("second", "pending")
        self.assertEqual(len(self.all(".graph path")), 1)
        self.click("second")
        self.see("second waits for first (running)")
        self.click("first")
        self.see("early", ".log")
        self.assertNotIn("late", self.text(".log"))
        self.release("first")
        self.see("late", ".log")
        self.release("end")
        self.click("Diff")
        self.see("+new", ".diff .added")
        self.picture("diff")
        self.click("plan")
        self.box("second", "running")
        self.release("second")
        self.see("succeeded", "h1")
        self.see("worker-1\nfirst\nsecond", ".timeline")
        self.assertTrue(self.browser.execute_script("return window.loadedOnce"))

        self.click("Download bundle")
        wait("the download", (self.downloads / f"{run}.tar").exists)
        self.baton("verify", str(self.downloads / f"{run}.tar"))
        self.click("Rerun")
        self.see("Rerun of")
        self.see("reused", ".graph")

    def test_the_page_catches_up_after_the_coordinator_restarts(self):
        self.enter()
        run = self.start(
            {
                "nodes": {
                    "slow": {"run": self.hold("slow")},
                    "next": {"run": "true", "needs": ["slow"]},
                }
            }
        )
        self.open(f"/runs/{run}")
        self.box("slow", "running")
        self.kill()
        self.see("This page shows the state at", "#outage")
        self.release("slow")
        self.serve()
        self.box("next", "done")
        self.see("succeeded", "h1")
        self.assertEqual(
            (self.text("#outage"), len(self.all(".bar.bad")), len(self.all(".bar"))),
            ("", 1, 3),
        )

    def test_a_fan_out_is_one_box_that_opens_by_keyboard_and_large_ones_are_paged(self):
        self.enter()
        each = {
            "run": "true",
            "for_each": [f"item {number}" for number in range(450)],
            "pool": "nobody",
        }
        more = {
            f"n{number}": {"run": "true", "needs": ["each"]} for number in range(210)
        }
        run = self.start({"nodes": {"each": each, **more}})
        self.open(f"/runs/{run}")
        self.see("450 ready", ".box.stack")
        self.see("Showing 1 to 200 of 211 nodes")
        self.type(".box.stack", "\n")
        self.see("Showing 1 to 200 of 450 items")
        self.type('[aria-label="Pages of items"] a', "\n")
        self.see("each[item 249]")
        self.click("Previous")
        self.click("Last")
        self.see("Showing 401 to 450 of 450 items")
        self.click("Next")
        self.see("1 edge not drawn", '.box[data-node="n209"]')

        self.click("Fleet")
        self.see("nobody\tno worker\t0 of 0\t450\t0")
        self.see("default\t1\t0 of 4\t0\t0")
        self.picture("fleet")
        self.open(f"/runs/{run}")
        self.click("Cancel run")
        self.confirm()
        self.see("cancelled", "h1")

    def test_runs_are_paged_and_filtered(self):
        self.enter()
        for number in range(55):
            plan = json.dumps(
                {
                    "name": f"run-{number}",
                    "nodes": {"idle": {"run": "true", "pool": "nobody"}},
                }
            )
            run = self.api(
                "/runs",
                {"plan": plan, "labels": {"team": "a&b" if number == 7 else "c"}},
            )["id"]
        self.api(f"/runs/{run}/cancel", {})
        self.click("Runs")
        for step, rows in [
            (lambda: None, 50),
            (lambda: self.click("Older"), 5),
            (lambda: self.click("cancelled"), 1),
            (lambda: self.type(".filters input", "team=a&b\n"), 0),
            (lambda: self.click("all"), 1),
        ]:
            step()
            wait(
                f"{rows} rows",
                lambda rows=rows: (
                    len(self.all("tbody tr")) == rows and self.all("table, .empty")
                ),
            )
        self.see("run-7", "table")
        self.picture("runs")
        self.open("/runs/no-such-run")
        self.see("there is no run no-such-run")

    def test_the_proof_traces_an_artifact_to_the_source_and_shows_damage(self):
        self.enter()
        nodes = {
            "edit": {"run": "echo sealed-words > file"},
            "aside": {"run": "true"},
            "sum": {
                "run": "wc inputs/p > outputs/sum",
                "needs": {"p": "edit.patch"},
                "depends_on": ["aside"],
            },
        }
        run = self.start({"nodes": nodes})
        patch = self.reach(run, "succeeded")["nodes"]["edit"]["result_ref"]
        self.open(f"/runs/{run}/nodes/sum?tab=products")
        self.type('a[href$="product=outputs%2Fsum"]', "\n")
        self.see(f"The patch of edit {patch}")
        self.assertEqual(
            re.findall(
                r"^(?:outputs/sum|sum|edit|aside|The source)$",
                self.text(".chain h2"),
                re.MULTILINE,
            ),
            ["outputs/sum", "sum", "edit", "The source"],
        )
        self.picture("chain")
        self.click("proof")
        self.see("Intact.", ".verdict")
        for words in [
            "Tier: tamper-detecting",
            "It does not prove",
            "seals\tpassed\t3",
            "anchor\tnot checked",
            "The run has no anchor",
        ]:
            self.see(words)
        self.see("Checked ", ".checked")
        self.picture("proof")
        watched = self.http("GET", f"/v1/runs/{run}/proof/watch").text.splitlines()
        self.assertEqual(
            json.loads(watched[-1])["report"], self.api(f"/runs/{run}/proof")
        )
        self.assertEqual(self.http("GET", "/v1/runs/none/proof/watch").status, 404)

        [blob] = (self.folder / "state/blobs").rglob(patch.removeprefix("sha256:"))
        blob.chmod(0o600)
        blob.write_bytes(blob.read_bytes().replace(b"sealed-words", b"forged-words"))
        self.click("Check again")
        self.see("NOT INTACT", ".verdict")
        self.picture("proof-broken")
        self.assertEqual(self.http("GET", f"/v1/runs/{run}/proof").status, 500)
        self.open(f"/runs/{run}/nodes/edit?tab=diff")
        self.see(patch, "[role=alert]")
        self.assertNotIn("forged-words", self.text())

    def test_the_proof_has_no_verdict_until_it_has_read_everything(self):
        self.enter()
        run = self.start({"nodes": {"a": {"run": "seq 400000 > outputs/numbers"}}})
        self.reach(run, "succeeded")
        size = len(self.http("GET", f"/v1/runs/{run}/bundle").text)
        # The coordinator's real lines reach the page only as the test lets them, and may break off.
        self.browser.execute_script(
            """const real = fetch;
            window.fetch = async (address, options) => {
              const response = await real(address, options);
              if (!address.endsWith("/proof/watch")) return response;
              window.last = (await response.text()).trim().split("\\n").at(-1) + "\\n";
              const body = new ReadableStream({start: (given) => { window.feed = given; }});
              return new Response(body.pipeThrough(new TextEncoderStream()));
            };"""
        )
        script = self.browser.execute_script
        self.click("Runs")
        self.click("plan")
        self.click("Proof")
        wait("the request", lambda: script("return Boolean(window.feed)"))
        line = json.dumps({"stage": "checking", "read": 1 << 20, "size": size})
        script("feed.enqueue(arguments[0])", f"{line}\n")
        self.see("No verdict yet. Verifying: 1.0 MiB of 2.6 MiB read", ".checking")
        self.picture("proof-checking")
        script("feed.enqueue(last.slice(0, -1)); feed.close(); feed = null")
        self.see("broke off", "#outage")
        wait("another try", lambda: script("return Boolean(window.feed)"))
        self.assertEqual(self.all(".verdict"), [])
        script("feed.enqueue(last)")
        self.see("Intact.", ".verdict")

    def test_a_merge_shows_its_conflicts_and_whom_it_blames(self):
        self.enter()
        nodes = {
            "left": {"run": "echo left > shared"},
            "right": {"run": "echo right > shared"},
            "each": {"run": "touch $BATON_ITEM", "for_each": ["fine", "bad", "good"]},
            "clash": {"merge": ["left", "right"]},
            "broken": {"merge": ["each"], "verify": "test ! -e bad"},
            "after": {"run": "true", "base": "broken"},
        }
        run = self.start({"nodes": nodes})
        self.reach(run, "failed")
        self.open(f"/runs/{run}?open=each")
        self.see("conflict", '.box[data-node="clash"]')
        self.see("each[bad]", "table")
        self.picture("run")
        self.click("clash")
        self.see("shared\tright\tleft", '[aria-label="Conflicts"]')
        self.picture("conflict")
        self.open(f"/runs/{run}/nodes/broken")
        self.see("This change fails the check: each[bad].", '[aria-label="Blame"]')
        self.picture("blame")

    def test_a_request_with_no_price_is_never_shown_as_free(self):
        self.enter()
        tokens = dict.fromkeys(
            [
                "input_tokens",
                "output_tokens",
                "cache_read_tokens",
                "cache_write_tokens",
            ],
            500,
        )
        cases = [(2_500_000, 0), (7, 0), (0, 2), (1200, 1)]
        usages = [
            {"requests": 2, **tokens, "micro_usd": micro, "unpriced_requests": unpriced}
            for micro, unpriced in cases
        ]
        script = """const [usages, done] = arguments;
            import("/console/assets/format.js").then(({cost}) => done(usages.map(cost)));"""
        prices = [
            "$2.50",
            "under $0.0001",
            "unpriced",
            "$0.0012 plus 1 unpriced request",
        ]
        self.assertEqual(
            self.browser.execute_async_script(script, usages),
            [f"{price}, 2,000 tokens" for price in prices],
        )
