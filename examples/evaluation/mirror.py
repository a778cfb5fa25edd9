"""Makes the repository that tasks.jsonl is about. As in a real one, the commit after each task's holds its answer."""

import json
import os
import subprocess
from pathlib import Path

ENVIRONMENT = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_AUTHOR_DATE": "2020-01-01T00:00:00Z",
    "GIT_COMMITTER_DATE": "2020-01-01T00:00:00Z",
}


def git(*arguments: str, text: str = "") -> None:
    author = ["-c", "user.name=Demo", "-c", "user.email=demo@example.com"]
    command = ["git", "-C", "project", *author, *arguments]
    subprocess.run(command, input=text.encode(), env=ENVIRONMENT, check=True)


git("init", "-q", "-b", "main")
git("add", "textkit.py", "tests/test_textkit.py")
git("commit", "-qm", "Start")
for line in Path("tasks.jsonl").read_text().splitlines():
    task = json.loads(line)
    git("apply", "--index", text=task["patch"] + task["test_patch"])
    git("commit", "-qm", f"Resolve {task['instance_id']}")
git("clone", "-q", "--bare", ".", "../mirror/demo/textkit.git")
