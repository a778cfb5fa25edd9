"""Pushes random edits of random repositories, and holds each commit against git's own.

    random_pushes.py BATON FIRST_SEED END_SEED

It works in the current folder, and needs git-lfs on the PATH. It prints what each seed covered.
"""

import json
import os
import random
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ATTRIBUTES = {
    "bat": "text eol=crlf",
    "sh": "eol=lf",
    "auto": "text=auto",
    "win": "text=auto eol=crlf",
    "text": "text",
    "c": "ident",
    "u16": "text working-tree-encoding=UTF-16LE",
    "bin": "filter=lfs diff=lfs merge=lfs -text",
    "dat": "binary",
    "rot": "filter=rot",
}
# `own` has only the user's private attributes, and a `.gitignore` at the root ignores `log`.
WRITTEN = [*(kind for kind in ATTRIBUTES if kind != "rot"), "txt", "own", "log"]
FOLDERS = ["", "src/", "src/deep/", "src.d/", "é x/"]
STEMS = ["a", "b-c", ":d", "e*", "f g"]
ROT = "tr a-zA-Z n-za-mN-ZA-M"
GITCONFIG = """
[user]
name = t
email = t@example.com
[init]
defaultBranch = main
[protocol "file"]
allow = always
[filter "lfs"]
process = git-lfs filter-process
required = true
"""
CONNECTOR = """
[connectors.origin]
kind = "git"
url = "remote.git"
allow_mutations = true
require_approval = false
targets = ["*"]
"""


def write(path, content):
    octal = "".join(f"\\{byte:03o}" for byte in content)
    folder, path = shlex.quote(f"./{os.path.dirname(path)}"), shlex.quote(f"./{path}")
    return f"mkdir -p {folder}; rm -f {path}; printf '{octal}' > {path}"


def files(root):
    found = {}
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(folder, name) for name in names if name != ".git"):
            found[str(path.relative_to(root))] = (
                os.readlink(path)
                if path.is_symlink()
                else (path.read_bytes(), bool(path.stat().st_mode & 0o100))
            )
    return found


class Case:
    def __init__(self, baton, seed):
        self.baton, self.dice = baton, random.Random(seed)
        self.root = Path(f"seed-{seed}").resolve()
        # These go by turns, so that a few seeds have every pair of them.
        self.is_folder = seed % 3 != 2
        self.folder = ["", "pkg/app/"][seed % 2]
        self.covered = {
            "folder" if self.is_folder else "git",
            "subfolder" if self.folder else "root",
        }
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.root),
            "GIT_CONFIG_NOSYSTEM": "1",
            "BATON_HOME": str(self.root / "state"),
            "BATON_CONFIG": str(self.root / "baton.toml"),
        }

    def sh(self, script, folder=""):
        ran = subprocess.run(
            ["sh", "-ec", script],
            cwd=self.root / folder,
            env=self.env,
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )
        assert ran.returncode == 0, f"{script}\n{ran.stdout}{ran.stderr}"
        return ran.stdout.strip()

    def maybe(self, what, chance=0.5):
        happens = self.dice.random() < chance
        self.covered |= {what} if happens else set()
        return happens

    def name(self, kind):
        return f"{self.dice.choice(FOLDERS)}{self.dice.choice(STEMS)}.{kind}"

    def content(self, kind):
        dice = self.dice
        if kind in ("bin", "dat"):
            return dice.randbytes(dice.choice([0, 9, 1500]))
        ends = dice.choice([["\n"], ["\r\n"], ["\n", "\r\n"]])
        words = ["one", "twö", "$Id$", "$Id: old $", "", str(dice.random())]
        lines = [dice.choice(words) + dice.choice(ends) for _ in range(4)]
        text = "".join(lines) + dice.choice(["", "no end"])
        return text.encode("utf-16-le" if kind == "u16" else "utf-8")

    def make_remote(self):
        dice, inside = self.dice, self.folder
        rules = {"": [], inside: []}
        for kind, rule in ATTRIBUTES.items():
            if self.maybe(f"*.{kind}", 0.7):
                rules[dice.choice(["", inside])].append(f"*.{kind} {rule}\n")
        # These are committed before there are attributes, so some keep their CRLF.
        early = [self.name(kind) for kind in ("auto", "win", "txt")]
        script = ["git init -q first; cd first"]
        script += [write(inside + name, self.content("txt")) for name in early]
        script += [write(f"{inside}a.own", b"one\ntwo\n"), "git add -A"]
        for folder, lines in rules.items():
            script.append(write(f"{folder}.gitattributes", "".join(lines).encode()))
        script += [write(".gitignore", b"*.log\n"), write("pkg/app.d/other", b"x\n")]
        for kind in [*ATTRIBUTES, "txt", "txt"]:
            name = inside + self.name(kind)
            script.append(write(name, self.content(kind)))
            if dice.random() < 0.3:
                script.append(f"chmod +x {shlex.quote('./' + name)}")
        script.append(f"ln -s a.own {inside}link")
        places = [f"{inside}lib"] * self.maybe("submodule") + ["vendor"] * bool(inside)
        if places:
            self.sh(
                """git init -q inner; cd inner; echo '*.bat eol=crlf' > .gitattributes
                echo inner > i.bat; git add -A; git commit -qm inner; cd ..
                git init -q lib; cd lib; echo lib > l.c; git submodule add -q ../inner inner
                git add -A; git commit -qm lib"""
            )
        script += [f"git submodule add -q ../lib {place}" for place in places]
        script.append(
            """git add -A; git commit -qm first; git init -q --bare ../remote.git
            git remote add origin ../remote.git; git push -q origin main"""
        )
        self.sh("\n".join(script))

    def choose_settings(self):
        """Those that every clone here has, and those that only the user's own has."""
        if not self.is_folder:
            return [], []
        shared = [f"core.autocrlf={self.dice.choice(['false', 'true', 'input'])}"]
        self.covered.add(shared[0])
        shared += ["core.eol=crlf"] * self.maybe("core.eol")
        if self.maybe("filter"):
            shared += [f"filter.rot.clean={ROT}", f"filter.rot.smudge={ROT}"]
        if self.maybe("private attributes"):
            place = self.dice.choice(["template/info/attributes", "attributes"])
            self.sh(write(place, b"*.own text eol=crlf\n"))
            shared.append(f"core.attributesFile={self.root}/attributes")
        own = [key for key in ("core.fileMode", "core.symlinks") if self.maybe(key)]
        return shared, [f"{key}=false" for key in own]

    def clone(self, name, settings, branch="main"):
        options = " ".join(f"-c {shlex.quote(setting)}" for setting in settings)
        self.sh(
            f"""mkdir -p template; git clone -q --template=template --recurse-submodules \
            {options} -b {branch} remote.git {name}"""
        )
        return self.root / name / self.folder

    def choose_edit(self, folder):
        """A script, which is tried step by step on git's own clone."""
        dice, script = self.dice, []
        for step in range(dice.randint(4, 10)):
            present = sorted(files(folder))
            mine = [
                name
                for name in present
                if name.rpartition(".")[2] in WRITTEN[:-1]
                and not name.startswith("lib/")
                and not (folder / name).is_symlink()
            ]
            old, kind = dice.choice(mine), dice.choice(WRITTEN)
            old_kind, quoted = old.rpartition(".")[2], shlex.quote(f"./{old}")
            moved = f"moved{step}.{dice.choice([old_kind, 'txt', 'bin'])}"
            steps = {
                "add": write(self.name(kind), self.content(kind)),
                "add ignored": write(f"src/{step}.log", b"log %d\n" % step),
                "add to LFS": write(self.name("bin"), dice.randbytes(1100)),
                "rewrite": write(old, self.content(old_kind)),
                "append": f"printf 'more\\r\\n' >> {quoted}",
                "delete": f"rm {quoted}",
                "move": f"mv {quoted} {moved}",
                "chmod": f"chmod {dice.choice('+-')}x {quoted}",
                "link": f"ln -sf nowhere{step} {dice.choice(['link', quoted])}",
                "link to file": write("link", b"now a file\r\n"),
                "file to folder": f"rm {quoted}; " + write(f"{old}/in", b"in\n"),
                "new attribute": f"echo '*.n{step} text' >> .gitattributes; "
                + write(f"new.n{step}", b"new\r\n"),
            }
            if "lib/l.c" in present:
                steps["remove submodule"] = "rm -rf lib"
            what = dice.choice(sorted(steps))
            if what.startswith("add"):
                # A folder may have taken the name.
                steps[what] = f"({steps[what]}) 2> /dev/null || true"
            self.covered.add(what)
            script.append(steps[what])
            self.sh(steps[what], folder)
        script.append(write("last.txt", self.content("txt")))
        self.sh(script[-1], folder)
        return "\n".join(script)

    def run(self):
        self.root.mkdir()
        (self.root / ".gitconfig").write_text(GITCONFIG)
        (self.root / "baton.toml").write_text(CONNECTOR)
        self.make_remote()
        shared, own = self.choose_settings()
        by_git = self.clone("by-git", shared)
        (self.root / "edit.sh").write_text(self.choose_edit(by_git))
        self.sh("git add -A; git commit -qm edit", "by-git")

        plan, source = self.root / "plan.yaml", {"git": "remote.git"}
        if self.is_folder:
            mine = self.clone("mine", shared + own)
            source = str(mine)
            if "core.fileMode=false" in own:
                self.sh("find . -name '*.txt' -type f -exec chmod +x {} +", mine)
            if self.maybe("new times"):
                self.sh("find . -type f ! -name '*.rot' -exec touch {} +", mine)
            if self.maybe("plan in the clone"):
                plan, source = mine / "plan.yaml", "."
        elif self.folder:
            source["path"] = self.folder.rstrip("/")
        push = {"connector": "origin", "push": "edit", "branch": "out", "message": "m"}
        nodes = {
            "edit": {"run": f"sh -e {self.root}/edit.sh", "verify": "true"},
            "ship": {"effect": push},
        }
        plan.write_text(json.dumps({"version": 2, "source": source, "nodes": nodes}))
        self.sh(f"{self.baton} run {plan}")
        self.check(shared)
        shutil.rmtree(self.root)
        return self.covered

    def check(self, settings):
        made = self.sh("git log -1 --format='%T %P'", "by-git")
        pushed = self.sh("git log -1 --format='%T %P' out", "remote.git")
        assert pushed == made, self.sh(
            "git fetch -q origin; git diff --raw HEAD origin/out", "by-git"
        )
        change = json.loads(self.sh(f"{self.baton} get last ship contract"))["change"]
        committed = change.get("committed", change)
        assert committed["tree"] == pushed.split()[0]

        fresh = files(self.clone("fresh", settings, "out"))
        # With new times, git reads every file again.
        status = "find . -type f -exec touch {} +; git status --porcelain; git fsck"
        assert not (said := self.sh(status, "fresh")), said
        self.sh(f"{self.baton} checkout last edit checked")
        checked = files(self.root / "checked")
        differing = {
            it for it in {*fresh, *checked} if fresh.get(it) != checked.get(it)
        }
        remarks = {it["kind"]: it["paths"] for it in committed.get("remarks", [])}
        self.covered |= {f"remark {kind}" for kind in remarks}
        named = {*remarks.get("converted", []), *remarks.get("ignored", [])}
        assert differing == named, f"the clone differs at {differing}, not {named}"

        commit = self.sh("git rev-parse out", "remote.git")
        self.sh(f"{self.baton} export last --out run.tar")
        allowed = "--allow unapproved --allow not_isolated"
        allowed += " --allow check_saw_more" if "ignored" in remarks else ""
        self.sh(f"{self.baton} audit run.tar --commit {commit} {allowed}")


def main():
    baton, first, end = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])

    def run(seed):
        try:
            return Case(baton, seed).run()
        except AssertionError as failure:
            raise SystemExit(f"seed {seed}: {failure}") from failure

    with ThreadPoolExecutor(2) as pool:
        for seed, covered in enumerate(pool.map(run, range(first, end)), first):
            print(f"seed {seed}: {', '.join(sorted(covered))}", flush=True)


main()
