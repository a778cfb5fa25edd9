//! Finds and runs the programs that `tests/run` installs, or the machine's own.

use std::{
    env,
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::{LazyLock, OnceLock},
};

/// The folder outside the checkout where `tests/run` installs things.
pub fn cache() -> PathBuf {
    let var = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    var("BATON_TEST_CACHE").unwrap_or_else(|| {
        let user = || var("XDG_CACHE_HOME").or_else(|| Some(var("HOME")?.join(".cache"))).expect("HOME is set");
        if is_root() { PathBuf::from("/var/cache") } else { user() }.join("baton-tests")
    })
}

/// The Python that has the packages in `tests/requirements.txt`. Their commands are in the same folder.
pub fn python() -> PathBuf {
    let folder = cache().join("python");
    if !folder.join("requirements.txt").exists() {
        missing("python", "python3");
    }
    folder.join("bin/python")
}

/// The virtual environment that has the packages in `tests/agents/requirements.txt`.
pub(crate) fn agents() -> PathBuf {
    let folder = cache().join("agents");
    if !folder.join("requirements.txt").exists() {
        missing("agents", "python3");
    }
    folder
}

/// The virtual environment that has pytest, and the conda environment that has Node.js and make.
pub(crate) fn runners() -> (PathBuf, PathBuf) {
    let (pytest, node) = (cache().join("pytest"), cache().join("node"));
    if !pytest.join("requirements.txt").exists() || !node.join("pins").exists() {
        missing("runners", "python3 and micromamba");
    }
    (pytest, node)
}

/// The folder that has the source packages of real projects, and in `wheels` what the Python ones depend on.
pub fn projects() -> PathBuf {
    if !cache().join("projects/pins").exists() || !cache().join("nextest/pins").exists() {
        missing("projects", "python3 and micromamba");
    }
    cache().join("projects")
}

pub(crate) fn gitea() -> PathBuf {
    if !cache().join("gitea/pins").exists() {
        missing("gitea", "micromamba");
    }
    cache().join("gitea/bin/gitea")
}

/// The folder that has `cosign` and `jq`.
pub fn cosign_folder() -> PathBuf {
    if !cache().join("cosign/pins").exists() {
        missing("cosign", "micromamba");
    }
    cache().join("cosign/bin")
}

/// A program that only the tests of deployment use, such as `docker-compose`, `mc` or `pg_dump`.
pub fn deploy_tool(name: &str) -> PathBuf {
    let folder = if name.starts_with("pg_") { postgres_folder() } else { cache().join("compose/bin") };
    Some(folder.join(name))
        .filter(|path| path.is_file())
        .or_else(|| find(name))
        .unwrap_or_else(|| missing("deploy", name))
}

/// The root of the file tree that Debian's Chromium is in. Its client is in the cache's folder `browser`.
pub fn browser() -> PathBuf {
    let has_client = cache().join("browser/requirements.txt").exists();
    let has_both =
        |root: &PathBuf| ["usr/lib/chromium/chromium", "usr/bin/chromedriver"].iter().all(|it| root.join(it).exists());
    let found = [PathBuf::from("/"), cache().join("debian")].into_iter().find(has_both).filter(|_| has_client);
    found.unwrap_or_else(|| missing("browser", "Debian's chromium and chromium-driver"))
}

pub(crate) fn is_root() -> bool {
    static ROOT: LazyLock<bool> =
        LazyLock::new(|| tempfile::tempfile().and_then(|file| file.metadata()).expect("make a file").uid() == 0);
    *ROOT
}

pub(crate) fn find(name: &str) -> Option<PathBuf> {
    let cached = ["minio/bin", "debian/usr/sbin", "debian/usr/bin", "debian/bin"].map(|folder| cache().join(folder));
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = cached.into_iter().chain(env::split_paths(&path)).chain(["/usr/sbin".into()]);
    folders.map(|folder| folder.join(name)).find(|program| program.is_file())
}

pub(crate) fn missing(service: &str, install: &str) -> ! {
    panic!(
        "this test needs {service}: install {install} or run `tests/run --install-only`; \
         to leave such tests out, set BATON_TEST_SKIP={service}"
    )
}

pub fn busybox() -> PathBuf {
    find("busybox").unwrap_or_else(|| missing("docker", "busybox-static"))
}

pub fn git_lfs() -> PathBuf {
    find("git-lfs").unwrap_or_else(|| missing("lfs", "Debian's git-lfs"))
}

/// The `java` of a JDK.
pub fn java() -> PathBuf {
    let installed = Some(cache().join("java/bin/java")).filter(|path| path.is_file());
    installed.or_else(|| find("javac").and(find("java"))).unwrap_or_else(|| missing("java", "a JDK"))
}

pub(crate) fn nats_server() -> PathBuf {
    find("nats-server").unwrap_or_else(|| missing("nats", "Debian's nats-server"))
}

pub(crate) fn minio() -> PathBuf {
    find("minio").unwrap_or_else(|| missing("minio", "conda-forge's minio-server"))
}

pub(crate) fn pgbouncer() -> PathBuf {
    find("pgbouncer").unwrap_or_else(|| missing("pgbouncer", "Debian's pgbouncer"))
}

pub(crate) fn libfaketime() -> PathBuf {
    let file = format!("usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", env::consts::ARCH);
    let found = [cache().join("debian"), "/".into()].map(|root| root.join(&file)).into_iter().find(|it| it.exists());
    found.unwrap_or_else(|| missing("faketime", "Debian's libfaketime"))
}

pub(crate) fn registry() -> PathBuf {
    find("docker-registry").unwrap_or_else(|| missing("registry", "Debian's docker-registry"))
}

/// `prometheus` or `promtool`.
pub(crate) fn prometheus(program: &str) -> PathBuf {
    find(program).unwrap_or_else(|| missing("prometheus", "Debian's prometheus"))
}

/// The folder of `initdb`, `postgres` and `psql`.
pub(crate) fn postgres_folder() -> PathBuf {
    let newest = |root: PathBuf| {
        let versions = fs::read_dir(root.join("usr/lib/postgresql")).ok()?.flatten();
        versions.map(|version| version.path().join("bin")).filter(|bin| bin.join("initdb").exists()).max()
    };
    let on_path = || Some(find("initdb")?.canonicalize().ok()?.parent()?.to_owned());
    let found = newest(cache().join("debian")).or_else(|| newest("/".into())).or_else(on_path);
    found.unwrap_or_else(|| missing("postgres", "Debian's postgresql"))
}

pub(crate) fn check_docker() {
    static ANSWERS: OnceLock<bool> = OnceLock::new();
    if !ANSWERS.get_or_init(|| succeeds(Command::new("docker").arg("version"))) {
        missing("docker", "and start Docker (Debian's docker.io),");
    }
}

pub(crate) fn check_namespaces() {
    if !succeeds(Command::new("unshare").args(["--net", "--mount", "true"])) {
        missing("namespaces", "util-linux and run as root,");
    }
    drop(["ip", "tc"].map(iproute2));
}

/// `ip` or `tc`.
pub fn iproute2(name: &str) -> Command {
    let found = find(name).or_else(|| Some(cache().join("debian/sbin").join(name)).filter(|path| path.is_file()));
    clean_command(&found.unwrap_or_else(|| missing("namespaces", "Debian's iproute2")))
}

/// A command with none of the developer's settings, which finds any libraries that were unpacked with it.
pub(crate) fn clean_command(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", "/usr/bin:/bin");
    if program.starts_with(cache().join("debian")) {
        let folders =
            ["usr/lib", "lib"].map(|lib| cache().join(format!("debian/{lib}/{}-linux-gnu", env::consts::ARCH)));
        command.env("LD_LIBRARY_PATH", env::join_paths(folders).expect("the cache's path has no colon"));
    }
    command
}

pub(crate) fn succeeds(command: &mut Command) -> bool {
    command.stdin(Stdio::null()).output().is_ok_and(|output| output.status.success())
}

/// Runs a command that must succeed, and gives what it printed.
#[track_caller]
pub(crate) fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// Keeps other threads and processes from making the same thing, until the result is dropped.
pub(crate) fn lock(name: &str) -> File {
    fs::create_dir_all(cache()).expect("make the cache folder");
    let file = File::create(cache().join(format!("{name}.lock"))).expect("make a lock file");
    file.lock().expect("take a lock");
    file
}
