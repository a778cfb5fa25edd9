"""For the benchmark: prints the milliseconds until Chromium has painted each page of a run. Asserts nothing."""

import json
import os
import statistics
import sys
from pathlib import Path

from rig import chromium, wait

_, url, token, run, node = sys.argv
AT = f"/console/runs/{run}"
# Each with what it draws last.
PAGES = {
    "inbox": ("/console/", ".empty"),
    "run": (AT, '[aria-label="Nodes"] td'),
    "runs": ("/console/runs", "td"),
    "node": (f"{AT}/nodes/{node}", '[aria-label="Attempts"] td'),
    "chain": (f"{AT}/nodes/{node}/chain", ".chain li"),
    "fleet": ("/console/fleet", "td"),
    "proof": (f"{AT}/proof", '[aria-label="Verify it yourself"]'),
}
PAINTED = """window.painted = (selector) => new Promise((done) => {
  const look = () => document.querySelector(selector) ? setTimeout(() => done(performance.now())) : requestAnimationFrame(look);
  requestAnimationFrame(look);
});
if (sessionStorage.selector) window.loaded = painted(sessionStorage.selector);"""
FOLLOW = """const [address, selector, done] = arguments;
import("/console/assets/page.js").then(async ({go}) => {
  go("/console/nowhere");
  await painted("[role=alert]");
  document.querySelector("main").replaceChildren();
  const began = performance.now();
  go(address);
  done(await painted(selector) - began);
});"""


def by_link(address, selector):
    return browser.execute_async_script(FOLLOW, address, selector)


def by_address(address, selector):
    browser.execute_script("sessionStorage.selector = arguments[0]", selector)
    browser.get(url + address)
    return browser.execute_async_script("loaded.then(arguments[0])")


with chromium(Path(os.environ["HOME"])) as browser:
    browser.execute_cdp_cmd(
        "Page.addScriptToEvaluateOnNewDocument", {"source": PAINTED}
    )
    browser.get(f"{url}/console/")
    wait("the form", lambda: browser.find_element("id", "token")).send_keys(
        f"{token}\n"
    )
    wait("the inbox", lambda: browser.find_element("class name", "who"))
    times = {
        how: {
            name: statistics.median(visit(*page) for _ in range(5))
            for name, page in PAGES.items()
        }
        for how, visit in [("from a link", by_link), ("loaded anew", by_address)]
    }
print(json.dumps(times))
