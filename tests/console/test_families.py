"""A family's children, and one approval for their contracts."""

import json
import subprocess

from rig import Scenario, wait

MARKUP = "<img src=x onerror=window.ran=1>"
REPOS = ["api", "web", "odd", "same", "bad", "late"]
PUBLISH = """for name; do
  git init -q -b main $name; echo old > $name/a.txt; git -C $name add .
  git -C $name -c user.name=T -c user.email=t@example.com commit -qm one
  git clone -q --bare $name repos/acme/$name.git
done"""
SETTINGS = """[connectors.hub]
kind = "git"
url = "repos/{repo}.git"
repos = ["acme/*"]
allow_mutations = true
targets = ["baton/*"]
"""
REPORT = (
    """echo '<testsuite><testcase name="t"/></testsuite>' > "$BATON_OUTPUTS/j.xml" """
)


class Families(Scenario):
    def campaign(self):
        command = ["sh", "-ec", PUBLISH, "sh", *REPOS]
        subprocess.run(command, cwd=self.folder, env=self.env, check=True)
        (self.folder / "baton.toml").write_text(SETTINGS)
        self.env["BATON_CONFIG"] = str(self.folder / "baton.toml")
        self.enter()
        edit = f"""case $NAME in same) exit;; bad) exit 7;; late) {self.hold("go")};; esac
            echo new $NAME > a.txt"""
        push = {"push": "edit", "branch": "baton/new", "message": "Renew"}
        child = {
            "version": 2,
            "name": "renew",
            "params": {"name": None},
            "source": {"connector": "hub", "repo": "acme/{{ params.name }}"},
            "defaults": {"env": {"NAME": "{{ params.name }}"}},
            "nodes": {
                "edit": {
                    "run": edit,
                    "verify": {"run": REPORT, "report": "outputs/j.xml"},
                },
                "ship": {"effect": {"connector": "hub", **push}},
            },
        }
        (self.folder / "child.json").write_text(json.dumps(child))
        records = [
            {"key": MARKUP if name == "same" else name, "name": name} for name in REPOS
        ]
        (self.folder / "repos.json").write_text(json.dumps(records))
        nodes = {
            "each": {
                "for_each": {"from": {"file": "repos.json"}, "key": "key"},
                "max_failures": 1,
                "plan": "child.json",
                "params": {"name": "{{ item.name }}"},
            },
            "lint": {"run": "exit 1", "allow_failure": True},
            "page": {"run": "true", "when": {"changed": "lint"}},
        }
        return self.start({"version": 2, "name": "campaign", "nodes": nodes})

    def pushed(self):
        branches = self.folder.glob("repos/acme/*/refs/heads/baton/new")
        return sorted(branch.parents[3].stem for branch in branches)

    def test_children_are_listed_and_only_the_contracts_on_the_page_are_approved(self):
        run = self.campaign()
        self.open(f"/runs/{run}")
        self.see("1 running, 3 waiting, 1 done (1 with caveats), 1 failed", ".children")
        self.see(f"each[{MARKUP}]", ".children table")
        self.assertEqual(self.all(".children .badge.good, main img"), [])
        self.see("failed, allowed")
        self.see("lint failed, which is allowed")
        self.picture("family")
        self.click("failed 1")
        self.see("1 of 6 fit", ".children")
        self.see("node edit failed (exit)", ".children tbody")
        self.click("Show all children")
        self.see("each[web]", ".children tbody")
        self.type(".children input", "WE\n")
        self.see("1 of 6 fit", ".children")
        self.click("each[web]")
        self.see("ship waits for approval")
        self.picture("plan-node")
        self.click(f"{run}_1-2")
        self.see(f"{run}, as each[web]", ".facts")
        self.see("HEAD of acme/web through hub, at ")
        self.picture("child")

        self.open("/")
        self.see("3 waiting for a person")
        self.picture("family-inbox")
        self.click("Review them together")
        self.see("Approve 3 writes", "h1")
        self.see("+new odd", ".contracts")
        self.picture("family-approval")
        self.freeze()
        self.api(f"/runs/{run}/nodes/each%5Bodd%5D/reject", {})
        self.click("Approve 3 writes")
        self.see("nothing is approved")
        self.freeze(False)
        self.see("no longer wait: each[odd] > ship")
        self.click("Show what waits now")
        self.see("Approve 2 writes", "h1")
        self.release("go")
        self.see("not approved: 1 later contract")
        self.assertEqual(self.pushed(), [])
        self.click("Approve 2 writes")
        self.see(
            "1 waiting, 3 done (3 with caveats), 1 failed, 1 rejected", ".children"
        )
        wait(self.pushed, lambda: self.pushed() == ["api", "web"])
        self.picture("family-after")

        # No forge runs here, so the page's own request is given a child's `url`.
        page = "https://forge.example/acme/web/pulls/7"
        self.browser.execute_script(
            """const url = arguments[0];
            Response.prototype.json = async function () {
              const add = (_, it) => (it?.node === "each[web]" && it.url === null ? {...it, url} : it);
              return JSON.parse(await this.text(), add);
            };""",
            page,
        )
        self.type(".children input", "\n")
        self.see(f"each[web]\n{page}", ".children tbody")
        links = self.all(".children a[rel~=noreferrer]")
        self.assertEqual([link.get_attribute("href") for link in links], [page])
        self.picture("family-pull-request")
