"""Starts what the benchmarks need on loopback, in one folder, and stops it again."""

import contextlib
import glob
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

NOBODY = 65534
TOKEN = "the-token-of-a-benchmark-on-loopback"

Env = dict[str, str]


def cache() -> Path:
    """Where `tests/run` installs."""
    user = os.environ.get("XDG_CACHE_HOME") or f"{Path.home()}/.cache"
    usual = f"{'/var/cache' if os.geteuid() == 0 else user}/baton-tests"
    return Path(os.environ.get("BATON_TEST_CACHE") or usual)


def program(name: str) -> str:
    """Looks where the tests do."""
    folders = [f"{cache()}/minio/bin"]
    for root in [f"{cache()}/debian", ""]:
        folders += [f"{root}/usr/sbin", f"{root}/usr/bin", f"{root}/bin"]
        folders += sorted(glob.glob(f"{root}/usr/lib/postgresql/*/bin"), reverse=True)
    found = shutil.which(name, path=":".join([*folders, os.environ["PATH"]]))
    return found or sys.exit(f"{name} is missing: run tests/run --install-only")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(what: str, holds: Callable[[], bool], pause: float = 0.05) -> None:
    deadline = time.monotonic() + 120
    while not holds():
        if time.monotonic() > deadline:
            sys.exit(f"waited in vain for {what}")
        time.sleep(pause)


def high_water(pid: int | str) -> int:
    """The most resident bytes that a live process has had, as the kernel counts."""
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{pid}/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
    return 0


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Rig:
    def __init__(self, baton: Path, folder: Path, stack: contextlib.ExitStack):
        self.baton, self.folder, self.stack = str(baton), folder, stack

    def machine(self, name: str, **more: str) -> Env:
        """An environment with a home of its own."""
        home = self.folder / name
        home.mkdir(exist_ok=True)
        kept = {k: v for k, v in os.environ.items() if k in ("PATH", "DOCKER_HOST")}
        return kept | {"HOME": str(home), "TMPDIR": str(home)} | more

    def service(
        self, name: str, ready: str, env: Env, *argv: str
    ) -> subprocess.Popen[bytes]:
        """Returns once the program has printed `ready`."""
        log = self.folder / f"{name}.log"
        user = NOBODY if name == "postgres" and os.geteuid() == 0 else None
        with log.open("w") as out:
            child = subprocess.Popen(
                argv, env=env, cwd="/", stdout=out, stderr=out, user=user
            )
        self.stack.callback(stop, child)
        wait_until(name, lambda: ready in log.read_text() or child.poll() is not None)
        if child.poll() is not None:
            sys.exit(f"{name} ended:\n{log.read_text()}")
        return child

    def postgres(self) -> str:
        """With PostgreSQL's own defaults, so every commit is flushed."""
        data, port = self.folder / "postgres", free_port()
        user = NOBODY if os.geteuid() == 0 else None
        data.mkdir()
        if user:
            self.folder.chmod(0o711)
            os.chown(data, user, user)
        initdb = [program("initdb"), "-U", "baton", "-A", "trust", "-N", str(data)]
        subprocess.check_output([*initdb, "-E", "UTF8"], cwd="/", user=user, env={})
        argv = [program("postgres"), "-D", str(data), "-p", str(port), "-k", ""]
        self.service("postgres", "ready to accept", {}, *argv, "-h", "127.0.0.1")
        return f"postgres://baton@127.0.0.1:{port}/postgres"

    def nats(self) -> Env:
        port = str(free_port())
        argv = [program("nats-server"), "-js", "-a", "127.0.0.1", "-p", port]
        self.service("nats", "is ready", {}, *argv, "-sd", str(self.folder / "nats"))
        return {"BATON_NATS__URL": f"nats://127.0.0.1:{port}"}

    def minio(self) -> Env:
        address = f"127.0.0.1:{free_port()}"
        env = self.machine("minio", MINIO_ROOT_USER="bench", MINIO_ROOT_PASSWORD=TOKEN)
        env |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CI_CD": "on"}
        argv = [program("minio"), "server", "--address", address, f"{env['HOME']}/data"]
        self.service("minio", "API:", env, *argv)
        curl = ["curl", "-qsf", "--noproxy", "*", "-X", "PUT", "-u", f"bench:{TOKEN}"]
        curl += ["--aws-sigv4", "aws:amz:us-east-1:s3", f"http://{address}/baton"]
        curl += ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        wait_until("a bucket", lambda: subprocess.call(curl) == 0)
        return {
            "AWS_ACCESS_KEY_ID": "bench",
            "AWS_SECRET_ACCESS_KEY": TOKEN,
            "AWS_REGION": "us-east-1",
            "BATON_S3__BUCKET": "baton",
            "BATON_S3__ENDPOINT": f"http://{address}",
        }

    def image(self, more: Path | None = None) -> str:
        """An image that holds only BusyBox, and what is in the folder `more`."""
        root, name = self.folder / "image", f"baton-bench:{os.getpid()}"
        (root / "bin").mkdir(parents=True)
        busybox = shutil.copy(program("busybox"), root / "bin")
        for command in subprocess.check_output([busybox, "--list"], text=True).split():
            if command != "busybox":
                (root / "bin" / command).symlink_to("busybox")
        if more:
            shutil.copytree(more, root, dirs_exist_ok=True)
        archive = shutil.make_archive(str(root), "tar", root)
        subprocess.check_output(["docker", "import", archive, name])
        self.stack.callback(subprocess.check_output, ["docker", "rmi", name])
        return name


def stop(child: subprocess.Popen[bytes]) -> None:
    child.send_signal(signal.SIGINT)
    child.wait()


@contextlib.contextmanager
def rigged(baton: Path) -> Iterator[Rig]:
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="baton-bench-"))
        yield Rig(baton.resolve(), Path(folder), stack)
