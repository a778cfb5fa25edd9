"""A stand-in for GitHub Enterprise Server on loopback: its REST API, git over HTTP, App tokens and rate limits.

    server.py PORT

It keeps its repositories in the current folder. A test steers it with POST /_settings, and reads it with GET.
"""

import base64
import json
import math
import re
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from model import (
    APP,
    BOT,
    GIT_ENV,
    PEOPLE,
    Refusal,
    Repo,
    deliver,
    found,
    ids,
    stamp,
    user,
)
from routes import ROUTES

APP_ID = 4242
READ_ONLY = "read-only-token"


class Site:
    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"
        self.lock = threading.RLock()
        self.repos, self.downloads = {}, {}
        self.tokens = {f"token-of-{login}": (login, math.inf) for login in PEOPLE}
        self.tokens[READ_ONLY] = ("baton-bot", math.inf)
        self.limited_until, self.last_write = 0, -math.inf
        self.settings = {
            # {"kind": "primary" or "secondary", "method", "seconds"}: Baton's next such request meets it.
            "limit": None,
            "token_seconds": 3600,
            "app_permissions": dict.fromkeys(
                ["contents", "issues", "pull_requests", "statuses"], "write"
            ),
            # What Baton did.
            "tokens_issued": 0,
            "limited": 0,
            "hasty_writes": 0,
        }


class Call(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    site: Site

    def handle_any(self):
        url = urlsplit(self.path)
        self.route, self.query, self.reply_headers = (
            unquote(url.path),
            dict(parse_qsl(url.query)),
            {},
        )
        sent = self.read_body()
        try:
            if match := re.fullmatch(r"/([^/]+/[^/]+)\.git(/.*)", self.route):
                return self.serve_git(match[1], match[2], url.query, sent)
            with self.site.lock:
                self.body = json.loads(sent or "{}")
                status, body = self.serve_api()
                body = (
                    b""
                    if body is None
                    else body
                    if isinstance(body, bytes)
                    else json.dumps(body).encode()
                )
        except Refusal as refusal:
            self.reply_headers |= refusal.headers
            status, body = refusal.status, json.dumps(refusal.body).encode()
        self.reply(
            status,
            {"Content-Type": "application/json; charset=utf-8"} | self.reply_headers,
            body,
        )

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_any

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def reply(self, status, headers, body):
        self.send_response(status)
        for name, value in (
            headers | {"Content-Length": len(body), "Connection": "close"}
        ).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def credential(self):
        scheme, _, value = (self.headers["Authorization"] or "").partition(" ")
        return (
            base64.b64decode(value).decode().partition(":")[2]
            if scheme == "Basic"
            else value
        )

    def sign_in(self):
        login, end = self.site.tokens.get(self.credential(), (None, 0))
        if time.time() > end:
            raise Refusal(
                401,
                "Bad credentials",
                headers={"WWW-Authenticate": 'Basic realm="GitHub"'},
            )
        return login

    def repo(self, name):
        repo = found(self.site.repos.get(name.lower()))
        return found(repo if repo.can_read(self.login) else None)

    def page(self, items):
        size, page = (
            min(int(self.query.get("per_page", 30)), 100),
            int(self.query.get("page", 1)),
        )
        last = max(1, math.ceil(len(items) / size))
        links = ([("prev", page - 1)] if page > 1 else []) + (
            [("next", page + 1), ("last", last)] if page < last else []
        )
        base = f"http://{self.headers['Host']}{urlsplit(self.path).path}"
        if links:
            links = [
                f'<{base}?{urlencode(self.query | {"page": to})}>; rel="{rel}"'
                for rel, to in links
            ]
            self.reply_headers["Link"] = ", ".join(links)
        return items[(page - 1) * size : page * size]

    def serve_api(self):
        site = self.site
        if self.route == "/_settings":
            site.settings |= self.body
            if site.settings.pop("revoke_tokens", False):
                site.tokens = {
                    token: holder
                    for token, holder in site.tokens.items()
                    if holder[0] != BOT
                }
            return 200, site.settings
        if self.route.startswith("/_downloads/"):
            if self.headers["Authorization"]:
                raise Refusal(400, "A signed link takes no token")
            return 200, found(site.downloads.get(self.route.split("/")[2])).encode()
        if not self.headers["User-Agent"]:
            raise Refusal(403, "Please make sure your request has a User-Agent header")
        path = found(re.fullmatch("/api/v3(/.*)", self.route))[1]
        if re.fullmatch("/app(/.*)?|/repos/[^/]+/[^/]+/installation", path):
            return self.serve_app(path)
        self.login = self.sign_in()
        if self.login in (BOT, "baton-bot"):
            self.apply_limits()
        if path == "/user" and self.login == BOT:
            raise Refusal(403, "Resource not accessible by integration")
        if path == "/user":
            return 200, user(self.login)
        if (self.command, path) == ("POST", "/user/repos"):
            name = f"{self.login}/{self.body['name']}"
            site.repos[name] = Repo(site.url, name)
            return 201, site.repos[name].json()
        name, rest = found(re.fullmatch("/repos/([^/]+/[^/]+)(.*)", path)).groups()
        repo = self.repo(name)
        for method, pattern, pushes, handler in ROUTES:
            if method == self.command and (match := pattern.fullmatch(rest)):
                if repo.archived and method != "GET":
                    raise Refusal(403, "Repository was archived so is read-only.")
                if pushes and not repo.can_push(self.login):
                    raise Refusal(
                        403, "Resource not accessible by personal access token"
                    )
                return handler(self, repo, *match.groups())
        raise Refusal(404, "Not Found")

    def apply_limits(self):
        site, now = self.site, time.time()
        limit = site.settings["limit"]
        if limit and limit["method"] == self.command and not site.limited_until:
            site.limited_until = math.ceil(now + limit["seconds"])
        if now < site.limited_until:
            site.settings["limited"] += 1
            if limit["kind"] == "primary":
                headers = {
                    "X-RateLimit-Remaining": 0,
                    "X-RateLimit-Reset": site.limited_until,
                }
                raise Refusal(
                    403, "API rate limit exceeded for user ID 2.", headers=headers
                )
            headers = {
                "Retry-After": math.ceil(site.limited_until - now),
                "X-RateLimit-Remaining": 4999,
            }
            raise Refusal(
                429, "You have exceeded a secondary rate limit.", headers=headers
            )
        if site.limited_until:
            site.limited_until, site.settings["limit"] = 0, None
        self.reply_headers |= {
            "X-RateLimit-Remaining": 4999,
            "X-RateLimit-Reset": int(now) + 3600,
        }
        if self.command != "GET":
            site.settings["hasty_writes"] += time.monotonic() - site.last_write < 1
            site.last_write = time.monotonic()

    def check_assertion(self):
        """The App's JSON Web Token, which openssl holds against the key in app.pem."""

        def decode(part):
            return base64.urlsafe_b64decode(part + "==")

        parts = self.credential().split(".")
        if len(parts) != 3 or json.loads(decode(parts[0]))["alg"] != "RS256":
            raise Refusal(401, "A JSON web token could not be decoded")
        Path("signature").write_bytes(decode(parts[2]))
        verify = [
            "openssl",
            "dgst",
            "-sha256",
            "-prverify",
            "app.pem",
            "-signature",
            "signature",
        ]
        if subprocess.run(
            verify, input=".".join(parts[:2]).encode(), capture_output=True, check=False
        ).returncode:
            raise Refusal(401, "A JSON web token could not be decoded")
        claims, now = json.loads(decode(parts[1])), time.time()
        if str(claims["iss"]) != str(APP_ID):
            raise Refusal(401, "Integration not found")
        if not claims["iat"] <= now < claims["exp"] <= now + 600:
            raise Refusal(
                401, "'Expiration time' claim ('exp') is too far in the future"
            )

    def serve_app(self, path):
        self.check_assertion()
        settings = self.site.settings
        if path == "/app":
            return 200, {"id": APP_ID, "slug": APP}
        if (self.command, path) == ("POST", "/app/installations/1/access_tokens"):
            token = f"ghs_madeup{next(ids)}"
            self.site.tokens[token] = (BOT, time.time() + settings["token_seconds"])
            settings["tokens_issued"] += 1
            end = stamp(settings["token_seconds"])
            return 201, {
                "token": token,
                "expires_at": end,
                "permissions": settings["app_permissions"],
            }
        self.login = BOT
        self.repo(found(re.fullmatch("/repos/(acme/[^/]+)/installation", path))[1])
        return 200, {"id": 1, "app_id": APP_ID, "account": user("acme")}

    def serve_git(self, name, rest, query, sent):
        self.login = self.sign_in()
        repo = self.repo(name)
        is_push = "git-receive-pack" in self.path
        may_push = repo.can_push(self.login) and self.credential() != READ_ONLY
        if is_push and (repo.archived or not may_push):
            return self.reply(
                403,
                {"Content-Type": "text/plain"},
                b"Write access to repository not granted.\n",
            )
        env = GIT_ENV | {
            "GIT_PROJECT_ROOT": str(repo.folder.parent),
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": f"/{repo.folder.name}{rest}",
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "REMOTE_USER": self.login,
            "CONTENT_LENGTH": str(len(sent)),
            "CONTENT_TYPE": self.headers["Content-Type"] or "",
            "HTTP_CONTENT_ENCODING": self.headers["Content-Encoding"] or "",
            "HTTP_GIT_PROTOCOL": self.headers["Git-Protocol"] or "",
        }
        with self.site.lock:
            output = subprocess.run(
                ["git", "http-backend"],
                input=sent,
                env=env,
                stdout=subprocess.PIPE,
                check=False,
            )
            if is_push and self.command == "POST":
                repo.note_pushes(self.login)
        head, _, body = output.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        self.reply(int(headers.pop("Status", "200").split()[0]), headers, body)


if __name__ == "__main__":
    port = int(sys.argv[1])
    Call.site = Site(port)
    threading.Thread(target=deliver, daemon=True).start()
    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer(("127.0.0.1", port), Call)
    print("listening", flush=True)
    server.serve_forever()
