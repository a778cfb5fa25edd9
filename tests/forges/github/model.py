"""What the stand-in for GitHub stores, in the shapes that GitHub's REST API documents, and its signed webhooks."""

import hashlib
import hmac
import http.client
import itertools
import json
import queue
import subprocess
import time
import uuid
from pathlib import Path
from urllib.parse import urlsplit

APP = "baton-app"
BOT = f"{APP}[bot]"
PEOPLE = ["acme", "baton-bot", "alice", "mallory"]
ZERO = "0" * 40
GIT_ENV = {"PATH": "/usr/local/bin:/usr/bin:/bin", "GIT_CONFIG_NOSYSTEM": "1"}
for role in ("AUTHOR", "COMMITTER"):
    GIT_ENV |= {
        f"GIT_{role}_NAME": "GitHub",
        f"GIT_{role}_EMAIL": "noreply@example.com",
    }

ids = itertools.count(1000)
deliveries = queue.Queue()


class Refusal(Exception):
    def __init__(self, status, message, errors=None, headers=None):
        self.status, self.headers = status, headers or {}
        self.body = {
            "message": message,
            "documentation_url": "https://docs.github.com/rest",
            "status": str(status),
        }
        if errors:
            self.body["errors"] = errors


def invalid(resource, **error):
    return Refusal(
        422, "Validation Failed", [{"resource": resource, "code": "custom"} | error]
    )


def found(thing):
    if thing is None:
        raise Refusal(404, "Not Found")
    return thing


def stamp(later=0):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + later))


def user(login):
    return {
        "login": login,
        "id": [*PEOPLE, BOT].index(login) + 1,
        "type": "Bot" if login == BOT else "User",
    }


def git(folder, *args):
    done = subprocess.run(
        ["git", *args],
        cwd=folder,
        env=GIT_ENV,
        capture_output=True,
        text=True,
        check=True,
    )
    return done.stdout.strip()


def deliver():
    """Sends each webhook once, in order, as GitHub repeats none by itself."""
    while True:
        hook, event, body = deliveries.get()
        signature = hmac.new(
            hook["config"]["secret"].encode(), body, hashlib.sha256
        ).hexdigest()
        headers = {
            "Content-Type": "application/json",
            "User-Agent": "GitHub-Hookshot/0000000",
            "X-GitHub-Event": event,
            "X-GitHub-Delivery": str(uuid.uuid4()),
            "X-GitHub-Hook-ID": str(hook["id"]),
            "X-Hub-Signature-256": f"sha256={signature}",
        }
        url = urlsplit(hook["config"]["url"])
        connection = http.client.HTTPConnection(url.netloc, timeout=10)
        try:
            connection.request("POST", url.path, body, headers)
            print("delivered", event, connection.getresponse().status, flush=True)
        except (OSError, http.client.HTTPException) as error:
            print("not delivered", event, error, flush=True)
        connection.close()


class Repo:
    def __init__(self, site, name, parent=None):
        self.id, self.name, self.parent = next(ids), name, parent
        self.owner, self.url = name.split("/")[0], f"{site}/{name}"
        self.folder = Path("repos", f"{name}.git").absolute()
        self.rights = {self.owner: "admin"}
        self.archived = False
        self.issues, self.pulls, self.comments, self.reviews, self.review_comments = (
            {},
            {},
            {},
            {},
            {},
        )
        self.statuses, self.check_runs, self.logs, self.hooks = {}, {}, {}, []
        self.folder.mkdir(parents=True)
        if parent:
            self.git("clone", "-q", "--bare", parent.folder, ".")
        else:
            self.git("init", "-q", "--bare", "--template=", "-b", "main")
        self.git("config", "receive.hideRefs", "refs/pull")
        self.git("config", "uploadpack.allowReachableSHA1InWant", "true")
        self.git("config", "uploadpack.allowFilter", "true")
        self.refs = self.list_refs()

    def git(self, *args):
        return git(self.folder, *args)

    def list_refs(self):
        return dict(
            line.split()
            for line in self.git(
                "for-each-ref", "--format=%(refname) %(objectname)"
            ).splitlines()
        )

    def tip(self, branch):
        return self.list_refs().get(f"refs/heads/{branch}")

    def commit(self, rev):
        try:
            return self.git(
                "rev-parse", "--verify", "--end-of-options", f"{rev}^{{commit}}"
            )
        except subprocess.CalledProcessError:
            raise Refusal(422, f"No commit found for SHA: {rev}") from None

    def can_read(self, login):
        return (
            login in self.rights
            or (login == BOT and self.owner == "acme")
            or bool(self.parent)
        )

    def can_push(self, login):
        return self.rights.get(login) in ("admin", "push") or (
            login == BOT and self.owner == "acme"
        )

    def json(self):
        return {
            "id": self.id,
            "name": self.name.split("/")[1],
            "full_name": self.name,
            "owner": user(self.owner),
            "private": True,
            "fork": bool(self.parent),
            "archived": self.archived,
            "html_url": self.url,
            "clone_url": f"{self.url}.git",
            "default_branch": "main",
        }

    def pull_json(self, number):
        issue, pull = self.issues[number], self.pulls[number]

        def side(repo, branch, sha):
            owner = user(repo.owner)
            return {
                "label": f"{repo.owner}:{branch}",
                "ref": branch,
                "sha": sha,
                "user": owner,
                "repo": repo.json(),
            }

        shared = {
            key: value
            for key, value in issue.items()
            if key not in ("pull_request", "comments")
        }
        own = {
            key: pull[key] for key in ("id", "draft", "merged_at", "merge_commit_sha")
        }
        head = side(pull["repo"], pull["branch"], pull["sha"])
        return (
            shared
            | own
            | {"head": head, "base": side(self, pull["base"], pull["base_sha"])}
        )

    def emit(self, event, sender, **payload):
        body = json.dumps(
            payload | {"repository": self.json(), "sender": user(sender)}
        ).encode()
        for hook in self.hooks:
            if event == "ping" or {event, "*"} & set(hook["events"]):
                deliveries.put((hook, event, body))

    def emit_change(self, number, action, sender, **more):
        if number in self.pulls:
            self.emit(
                "pull_request",
                sender,
                action=action,
                number=number,
                pull_request=self.pull_json(number),
                **more,
            )
        else:
            self.emit(
                "issues", sender, action=action, issue=self.issues[number], **more
            )

    def note_pushes(self, sender):
        """Announces each branch that has moved, and brings its open pull requests along."""
        old, self.refs = self.refs, self.list_refs()
        for ref in sorted(old.keys() | self.refs.keys()):
            before, after = old.get(ref, ZERO), self.refs.get(ref, ZERO)
            if before == after or not ref.startswith("refs/heads/"):
                continue
            head = (
                None
                if after == ZERO
                else {
                    "id": after,
                    "message": self.git("log", "-1", "--format=%B", after),
                }
            )
            forced = ZERO not in (before, after) and bool(
                self.git("rev-list", "-1", f"{after}..{before}")
            )
            facts = {
                "created": before == ZERO,
                "deleted": after == ZERO,
                "forced": forced,
                "head_commit": head,
            }
            facts |= {"commits": [head] if head else [], "pusher": {"name": sender}}
            self.emit("push", sender, ref=ref, before=before, after=after, **facts)
            base = self.parent or self
            for number, pull in base.pulls.items():
                is_from_here = (
                    pull["repo"] is self and ref == f"refs/heads/{pull['branch']}"
                )
                if is_from_here and base.issues[number]["state"] == "open":
                    if after == ZERO:
                        base.issues[number]["state"] = "closed"
                        base.emit_change(number, "closed", sender)
                    else:
                        base.follow(number)
                        base.emit_change(
                            number, "synchronize", sender, before=before, after=after
                        )

    def follow(self, number):
        pull = self.pulls[number]
        self.git(
            "fetch",
            "-q",
            pull["repo"].folder,
            f"+refs/heads/{pull['branch']}:refs/pull/{number}/head",
        )
        pull["sha"] = self.commit(f"refs/pull/{number}/head")
