"""The routes below /repos/OWNER/NAME. Each gives a status and a body, or raises a Refusal."""

import re
import subprocess
import tempfile

from model import APP, BOT, Refusal, Repo, found, git, ids, invalid, stamp, user

ROUTES = []
MAX_TEXT = 65536


def route(method, pattern, pushes=False):
    def add(handler):
        ROUTES.append((method, re.compile(pattern), pushes, handler))
        return handler

    return add


def text(call, resource):
    body = call.body.get("body")
    if len(body or "") > MAX_TEXT:
        raise invalid(
            resource,
            field="body",
            message=f"body is too long (maximum is {MAX_TEXT} characters)",
        )
    return (body or "").rstrip() or None


@route("GET", "")
def repository(call, repo):
    # GitHub shows no rights here for an App, whose token lists them.
    rights = {
        "admin": call.login == repo.owner,
        "push": repo.can_push(call.login),
        "pull": True,
    }
    return 200, repo.json() | {
        "permissions": {name: has and call.login != BOT for name, has in rights.items()}
    }


@route("PATCH", "", pushes=True)
def edit_repository(call, repo):
    repo.archived = call.body["archived"]
    return 200, repo.json()


@route("PUT", "/collaborators/([^/]+)", pushes=True)
def add_collaborator(call, repo, login):
    repo.rights[login] = call.body["permission"]
    return 204, None


@route("POST", "/forks")
def fork(call, repo):
    name = f"{call.login}/{repo.name.split('/')[1]}"
    call.site.repos[name] = Repo(call.site.url, name, repo)
    return 202, call.site.repos[name].json()


@route("POST", "/hooks", pushes=True)
def add_hook(call, repo):
    hook = call.body | {"id": next(ids)}
    repo.hooks.append(hook)
    repo.emit("ping", call.login, zen="Keep it simple.", hook_id=hook["id"])
    return 201, {"id": hook["id"]}


@route("GET", "/git/ref/(.+)")
def reference(_call, repo, name):
    return 200, {
        "ref": f"refs/{name}",
        "object": {
            "type": "commit",
            "sha": found(repo.list_refs().get(f"refs/{name}")),
        },
    }


def new_issue(call, repo, kind):
    title = call.body.get("title", "").strip()
    if not 0 < len(title) <= 256:
        raise invalid(
            "Issue",
            field="title",
            message="title is missing or too long (maximum is 256 characters)",
        )
    number = len(repo.issues) + 1
    issue = {
        "id": next(ids),
        "number": number,
        "html_url": f"{repo.url}/{kind}/{number}",
        "user": user(call.login),
    }
    issue |= {
        "title": title,
        "body": text(call, "Issue"),
        "state": "open",
        "locked": False,
        "labels": [],
    }
    repo.issues[number] = issue | {
        "created_at": stamp(),
        "updated_at": stamp(),
        "comments": 0,
    }
    repo.comments[number], repo.reviews[number], repo.review_comments[number] = (
        [],
        [],
        [],
    )
    return number


@route("POST", "/issues")
def open_issue(call, repo):
    number = new_issue(call, repo, "issues")
    repo.emit_change(number, "opened", call.login)
    return 201, repo.issues[number]


@route("GET", r"/issues/(\d+)")
def issue(_call, repo, number):
    return 200, found(repo.issues.get(int(number)))


@route("PATCH", r"/(issues|pulls)/(\d+)")
def edit(call, repo, kind, number):
    number = int(number)
    found(getattr(repo, kind).get(number))
    changed = {key: call.body[key] for key in ("title", "state") if key in call.body}
    changed |= {"body": text(call, "Issue")} if "body" in call.body else {}
    repo.issues[number] |= changed | {"updated_at": stamp()}
    action = {"closed": "closed", "open": "reopened", None: "edited"}[
        call.body.get("state")
    ]
    repo.emit_change(number, action, call.login)
    return 200, repo.pull_json(number) if kind == "pulls" else repo.issues[number]


@route("PUT", r"/issues/(\d+)/lock", pushes=True)
def lock(_call, repo, number):
    found(repo.issues.get(int(number)))["locked"] = True
    return 204, None


@route("POST", r"/issues/(\d+)/labels", pushes=True)
def add_labels(call, repo, number):
    issue = found(repo.issues.get(int(number)))
    for name in call.body["labels"]:
        if all(label["name"] != name for label in issue["labels"]):
            issue["labels"].append({"id": next(ids), "name": name, "color": "ededed"})
            issue["updated_at"] = stamp()
            repo.emit_change(
                int(number), "labeled", call.login, label=issue["labels"][-1]
            )
    return 200, issue["labels"]


@route("DELETE", r"/issues/(\d+)/labels/(.+)", pushes=True)
def remove_label(call, repo, number, name):
    issue = found(repo.issues.get(int(number)))
    label = found(
        next((label for label in issue["labels"] if label["name"] == name), None)
    )
    issue["labels"].remove(label)
    repo.emit_change(int(number), "unlabeled", call.login, label=label)
    return 200, issue["labels"]


@route("GET", r"/issues/(\d+)/comments")
def comments(call, repo, number):
    return 200, call.page(found(repo.comments.get(int(number))))


def remark(call, issue, anchor, body):
    number = next(ids)
    url = f"{issue['html_url']}#{anchor}{number}"
    times = {"created_at": stamp(), "updated_at": stamp()}
    return {
        "id": number,
        "html_url": url,
        "user": user(call.login),
        "body": body,
    } | times


@route("POST", r"/issues/(\d+)/comments")
def add_comment(call, repo, number):
    issue = found(repo.issues.get(int(number)))
    if issue["locked"] and not repo.can_push(call.login):
        raise Refusal(403, "Unable to create comment because issue is locked.")
    if not text(call, "IssueComment"):
        raise invalid("IssueComment", field="body", message="Body cannot be blank")
    comment = remark(call, issue, "issuecomment-", text(call, "IssueComment"))
    repo.comments[int(number)].append(comment)
    issue["comments"] += 1
    repo.emit(
        "issue_comment", call.login, action="created", issue=issue, comment=comment
    )
    return 201, comment


@route("GET", "/pulls")
def pulls(call, repo):
    listed = [repo.pull_json(number) for number in reversed(repo.pulls)]
    listed = [
        pull
        for pull in listed
        if call.query.get("state", "open") in ("all", pull["state"])
    ]
    # GitHub takes no notice of a `head` that names no owner.
    head = call.query.get("head", "")
    return 200, call.page(
        [pull for pull in listed if ":" not in head or pull["head"]["label"] == head]
    )


@route("GET", r"/pulls/(\d+)")
def pull(_call, repo, number):
    merged = found(repo.pulls.get(int(number)))["merged_at"] is not None
    return 200, repo.pull_json(int(number)) | {"merged": merged}


@route("POST", "/pulls")
def open_pull(call, repo):
    owner, _, branch = call.body["head"].rpartition(":")
    source = call.site.repos.get(f"{owner or repo.owner}/{repo.name.split('/')[1]}")
    base = call.body["base"]
    for field, tip in (
        ("base", repo.tip(base)),
        ("head", source and source.tip(branch)),
    ):
        if not tip:
            raise invalid("PullRequest", field=field, code="invalid")
    for number, other in repo.pulls.items():
        is_same = (other["repo"], other["branch"], other["base"]) == (
            source,
            branch,
            base,
        )
        if is_same and repo.issues[number]["state"] == "open":
            raise invalid(
                "PullRequest",
                message=f"A pull request already exists for {source.owner}:{branch}.",
            )
    if source is repo and not repo.git(
        "rev-list", "-1", f"{repo.tip(base)}..{repo.tip(branch)}"
    ):
        raise invalid("PullRequest", message=f"No commits between {base} and {branch}")
    number = new_issue(call, repo, "pull")
    repo.issues[number]["pull_request"] = {
        "html_url": repo.issues[number]["html_url"],
        "merged_at": None,
    }
    pull = {
        "id": next(ids),
        "repo": source,
        "branch": branch,
        "base": base,
        "base_sha": repo.tip(base),
    }
    repo.pulls[number] = pull | {
        "draft": call.body.get("draft", False),
        "merged_at": None,
        "merge_commit_sha": None,
    }
    repo.follow(number)
    repo.emit_change(number, "opened", call.login)
    return 201, repo.pull_json(number)


@route("PUT", r"/pulls/(\d+)/merge", pushes=True)
def merge(call, repo, number):
    number = int(number)
    pull, issue = found(repo.pulls.get(number)), repo.issues[number]
    if issue["state"] != "open" or pull["draft"]:
        raise Refusal(405, "Pull Request is not mergeable")
    with tempfile.TemporaryDirectory(dir=".") as folder:
        git(folder, "clone", "-q", "--shared", "-b", pull["base"], repo.folder, ".")
        steps = {
            "merge": [
                ["merge", "--no-ff", "-m", f"Merge pull request #{number}", pull["sha"]]
            ],
            "squash": [
                ["merge", "--squash", pull["sha"]],
                ["commit", "-m", f"{issue['title']} (#{number})"],
            ],
            "rebase": [["cherry-pick", f"HEAD..{pull['sha']}"]],
        }
        try:
            for step in steps[call.body.get("merge_method", "merge")]:
                git(folder, *step)
        except subprocess.CalledProcessError:
            raise Refusal(405, "Pull Request is not mergeable") from None
        git(folder, "push", "-q", "origin", "HEAD")
    issue["state"] = "closed"
    pull |= {"merged_at": stamp(), "merge_commit_sha": repo.tip(pull["base"])}
    repo.emit_change(number, "closed", call.login)
    repo.note_pushes(call.login)
    return 200, {
        "sha": pull["merge_commit_sha"],
        "merged": True,
        "message": "Pull Request successfully merged",
    }


@route("POST", r"/pulls/(\d+)/reviews")
def add_review(call, repo, number):
    found(repo.pulls.get(int(number)))
    issue = repo.issues[int(number)]
    state = {
        "COMMENT": "COMMENTED",
        "APPROVE": "APPROVED",
        "REQUEST_CHANGES": "CHANGES_REQUESTED",
    }[call.body["event"]]
    review = remark(call, issue, "pullrequestreview-", call.body["body"]) | {
        "state": state,
        "submitted_at": stamp(),
    }
    repo.reviews[int(number)].append(review)
    for comment in call.body.get("comments", []):
        place = {
            "path": comment["path"],
            "line": comment["line"],
            "diff_hunk": "@@ -0,0 +1 @@",
        }
        repo.review_comments[int(number)].append(
            remark(call, issue, "discussion_r", comment["body"]) | place
        )
    return 200, review


@route("GET", r"/pulls/(\d+)/(reviews|comments)")
def reviews(call, repo, number, kind):
    found(repo.pulls.get(int(number)))
    return 200, call.page(
        (repo.reviews if kind == "reviews" else repo.review_comments)[int(number)]
    )


def branches_at(repo, sha):
    refs = repo.list_refs().items()
    return [
        ref.removeprefix("refs/heads/")
        for ref, tip in refs
        if tip == sha and ref.startswith("refs/heads/")
    ]


@route("POST", "/statuses/([0-9a-f]+)", pushes=True)
def add_status(call, repo, sha):
    sha = repo.commit(sha)
    if call.body["state"] not in ("error", "failure", "pending", "success"):
        raise invalid(
            "Status", field="state", message="state is not included in the list"
        )
    if len(call.body.get("description") or "") > 140:
        raise invalid(
            "Status",
            field="description",
            message="description is too long (maximum is 140 characters)",
        )
    status = {key: call.body.get(key) for key in ("state", "description", "target_url")}
    status |= {"id": next(ids), "context": call.body.get("context", "default")}
    status |= {"created_at": stamp(), "updated_at": stamp()}
    repo.statuses.setdefault(sha, []).insert(0, status | {"creator": user(call.login)})
    branches = [
        {"name": name, "commit": {"sha": sha}} for name in branches_at(repo, sha)
    ]
    repo.emit(
        "status",
        call.login,
        sha=sha,
        name=repo.name,
        commit={"sha": sha},
        branches=branches,
        **status,
    )
    return 201, repo.statuses[sha][0]


@route("GET", "/commits/([^/]+)/statuses")
def statuses(call, repo, rev):
    return 200, call.page(repo.statuses.get(repo.commit(rev), []))


def suite(repo, sha):
    runs = repo.check_runs.get(sha, {}).values()
    ended = bool(runs) and all(run["status"] == "completed" for run in runs)
    failed = any(run["conclusion"] == "failure" for run in runs)
    return {
        "id": int(sha[:8], 16),
        "head_sha": sha,
        "head_branch": next(iter(branches_at(repo, sha)), None),
        "status": "completed" if ended else "in_progress" if runs else "queued",
        "conclusion": ("failure" if failed else "success") if ended else None,
        "latest_check_runs_count": len(runs),
    }


@route("POST", "/check-runs", pushes=True)
def add_check_run(call, repo):
    """On GitHub only an App may call this. Here a test does, and with a `log` it stands for a job of Actions."""
    sha, number, conclusion = (
        repo.commit(call.body["head_sha"]),
        next(ids),
        call.body.get("conclusion"),
    )
    run = {
        "id": number,
        "name": call.body["name"],
        "head_sha": sha,
        "html_url": f"{repo.url}/runs/{number}",
    }
    run |= {
        "status": "completed" if conclusion else "in_progress",
        "conclusion": conclusion,
    }
    run["output"] = {"title": None, "summary": None, "text": None} | call.body.get(
        "output", {}
    )
    run["app"] = {"slug": "github-actions" if "log" in call.body else APP}
    repo.logs[number] = call.body.get("log")
    repo.check_runs.setdefault(sha, {})[run["name"]] = run
    whole = suite(repo, sha)
    action = "completed" if conclusion else "created"
    repo.emit(
        "check_run", call.login, action=action, check_run=run | {"check_suite": whole}
    )
    if whole["status"] == "completed":
        repo.emit(
            "check_suite",
            call.login,
            action="completed",
            check_suite=whole | {"app": run["app"]},
        )
    return 201, run


@route("GET", "/commits/([^/]+)/check-runs")
def check_runs(call, repo, rev):
    runs = list(repo.check_runs.get(repo.commit(rev), {}).values())
    return 200, {"total_count": len(runs), "check_runs": call.page(runs)}


@route("GET", "/commits/([^/]+)/check-suites")
def check_suites(call, repo, rev):
    return 200, {
        "total_count": 1,
        "check_suites": call.page([suite(repo, repo.commit(rev))]),
    }


@route("GET", r"/actions/jobs/(\d+)/logs")
def job_log(call, repo, number):
    call.site.downloads[number] = found(repo.logs.get(int(number)))
    call.reply_headers["Location"] = (
        f"http://{call.headers['Host']}/_downloads/{number}?sig=made-up"
    )
    return 302, None
