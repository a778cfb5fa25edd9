//! Container images made from this machine's own files, so that no test pulls one.

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    hash::{DefaultHasher, Hash, Hasher},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use tempfile::TempDir;

use crate::{
    derived,
    programs::{self, run, succeeds},
};

const PATH: &str = "ENV PATH=/usr/local/bin:/usr/bin:/bin";
/// An image that has this file starts with it.
pub(crate) const ENTRYPOINT: &str = "entrypoint";
const TOOLS: &str = "bash dash git sed grep find xargs diff cmp basename cat chmod chown comm cp cut date dd dirname du \
                     echo env expr false head id ln ls mkdir mkfifo mktemp mv od printenv printf pwd readlink realpath \
                     rm rmdir seq sha256sum sleep sort stat tail tee test timeout touch tr true truncate uname uniq wc \
                     whoami yes";

/// The name of an image with only BusyBox: `sh` and its other commands, and no git.
pub fn busybox_image() -> String {
    static NAME: LazyLock<String> = LazyLock::new(|| Image::busybox().import("busybox"));
    NAME.clone()
}

/// The name of an image like a small Debian: glibc, bash, dash as `sh`, git, GNU coreutils, sed, grep, find and diff.
/// BusyBox provides the other commands.
pub fn toolchain_image() -> String {
    static NAME: LazyLock<String> = LazyLock::new(|| Image::toolchain().import("toolchain"));
    NAME.clone()
}

/// The name of the toolchain image with `claude`, `codex`, `mini` and `python3` added. It is a gigabyte, so the first
/// call on a machine takes minutes.
pub fn agents_image() -> String {
    const MINI: &str = "#!/bin/sh\nexec python3 -m minisweagent.run.mini \"$@\"\n";
    static NAME: LazyLock<String> = LazyLock::new(|| {
        let mut image = Image::toolchain();
        let packages = image.add_python(&programs::agents());
        image.also_links.push(packages.join("claude_agent_sdk/_bundled/claude"));
        image.add("usr/bin/claude", Entry::Link("/opt/packages/claude_agent_sdk/_bundled/claude"));
        image.add("usr/bin/codex", Entry::Link("/opt/packages/codex_cli_bin/bin/codex"));
        image.add("usr/bin/mini", Entry::Script(MINI));
        image.import("agents")
    });
    NAME.clone()
}

/// The name of the toolchain image with `python3`, `pytest`, `node`, `npm` and `make` added.
pub fn runners_image() -> String {
    // Not `-m`, which would put the working folder on Python's path, as pytest's own script does not.
    const PYTEST: &str = "#!/bin/sh\nexec python3 /opt/packages/pytest \"$@\"\n";
    static NAME: LazyLock<String> = LazyLock::new(|| {
        let (pytest, node) = programs::runners();
        let mut image = Image::toolchain();
        image.add_python(&pytest);
        image.add("usr/bin/pytest", Entry::Script(PYTEST));
        // They find their libraries from their own place, so they keep the place that they have here.
        for program in ["node", "make"] {
            let path = node.join("bin").join(program).display().to_string();
            image.add(&path[1..], Entry::Copy(path.clone().into()));
            image.add(&format!("usr/bin/{program}"), Entry::Link(path.leak()));
        }
        image.add("opt/npm", Entry::Tree(node.join("lib/node_modules/npm")));
        image.add("usr/bin/npm", Entry::Link("/opt/npm/bin/npm-cli.js"));
        image.import("runners")
    });
    NAME.clone()
}

#[derive(Hash)]
pub(crate) enum Entry {
    Copy(PathBuf),
    Link(&'static str),
    Text(&'static str),
    Folder(u32),
    /// A folder, less the parts of Python's that no program here uses.
    Tree(PathBuf),
    Script(&'static str),
}

#[derive(Default)]
pub(crate) struct Image {
    entries: BTreeMap<String, Entry>,
    /// Programs inside a tree, whose libraries are needed too.
    pub also_links: Vec<PathBuf>,
    /// Further instructions, as in a Dockerfile.
    pub changes: Vec<String>,
}

impl Image {
    pub fn busybox() -> Self {
        let busybox = programs::busybox();
        let mut image = Self::default();
        for command in run(Command::new(&busybox).arg("--list")).lines() {
            image.add(&format!("usr/bin/{command}"), Entry::Link("busybox"));
        }
        image.add("usr/bin/busybox", Entry::Copy(busybox));
        image.add("bin", Entry::Link("usr/bin"));
        image.add(
            "etc/passwd",
            Entry::Text("root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/nonexistent:/bin/false\n"),
        );
        image.add("etc/group", Entry::Text("root:x:0:\nnogroup:x:65534:\n"));
        image.add("root", Entry::Folder(0o755));
        image.add("tmp", Entry::Folder(0o1777));
        image
    }

    pub fn toolchain() -> Self {
        let mut image = Self::busybox();
        for tool in TOOLS.split(' ') {
            // The distribution's own build first, as the paths compiled into it are the ones in the image.
            let own = ["/usr/bin", "/bin"].iter().map(|bin| Path::new(bin).join(tool)).find(|path| path.is_file());
            let program = own.or_else(|| programs::find(tool)).unwrap_or_else(|| programs::missing("docker", tool));
            image.add(&format!("usr/bin/{tool}"), Entry::Copy(program));
        }
        for (name, target) in [("sh", "dash"), ("git-upload-pack", "git"), ("git-receive-pack", "git")] {
            image.add(&format!("usr/bin/{name}"), Entry::Link(target));
        }
        image.add("usr/share/git-core/templates", Entry::Folder(0o755));
        image
    }

    /// Adds `python3` with the packages of a virtual environment, and gives their folder on this machine.
    fn add_python(&mut self, environment: &Path) -> PathBuf {
        const WHERE: &str = "import os, sys, sysconfig as c; \
                             print(os.path.realpath(sys.executable), c.get_path('stdlib'), c.get_path('purelib'), sep='\\n')";
        const PYTHON: &str = "#!/bin/sh\nPYTHONHOME=/opt/python PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}/opt/packages \
                              exec /opt/python/python \"$@\"\n";
        let places = run(Command::new(environment.join("bin/python")).args(["-c", WHERE]));
        let [python, library, packages] = [0, 1, 2].map(|n| PathBuf::from(places.lines().nth(n).expect("three paths")));
        for module in fs::read_dir(library.join("lib-dynload")).expect("list Python's modules").flatten() {
            self.also_links.push(module.path());
        }
        let extensions = run(Command::new("find").arg(&packages).args(["-name", "*.so"]));
        self.also_links.extend(extensions.lines().map(PathBuf::from));
        let version = library.file_name().expect("a folder's name").display().to_string();
        self.add(&format!("opt/python/lib/{version}"), Entry::Tree(library));
        self.add("opt/python/python", Entry::Copy(python));
        self.add("opt/packages", Entry::Tree(packages.clone()));
        // A tree is not hashed, so its pins stand for it in the image's name.
        self.add("opt/requirements.txt", Entry::Copy(environment.join("requirements.txt")));
        self.add("usr/bin/python3", Entry::Script(PYTHON));
        packages
    }

    pub fn add(&mut self, path: &str, entry: Entry) {
        self.entries.insert(path.into(), entry);
    }

    fn sources(&self) -> impl Iterator<Item = &PathBuf> {
        self.entries.values().filter_map(|entry| if let Entry::Copy(source) = entry { Some(source) } else { None })
    }

    fn add_libraries(&mut self) {
        // It fails for a static program, which needs nothing.
        let listing = Command::new("ldd")
            .env_remove("LD_LIBRARY_PATH")
            .args(self.sources())
            .args(&self.also_links)
            .output()
            .expect("run ldd");
        let listing = String::from_utf8_lossy(&listing.stdout);
        let needs = listing.lines().filter(|line| line.starts_with('\t'));
        for library in needs.filter_map(|line| line.split_whitespace().find(|word| word.starts_with('/'))) {
            self.add(&library[1..], Entry::Copy(library.into()));
        }
    }

    pub fn import(mut self, kind: &str) -> String {
        programs::check_docker();
        self.add_libraries();
        let mut hasher = DefaultHasher::new();
        (PATH, &self.entries, run(Command::new("cksum").args(self.sources()))).hash(&mut hasher);
        self.changes.iter().for_each(|change| change.hash(&mut hasher));
        let name = format!("baton-test-{kind}:{:016x}", hasher.finish());
        let _lock = programs::lock(kind);
        if !succeeds(Command::new("docker").args(["image", "inspect", &name])) {
            let scratch = self.pack();
            let start =
                self.entries.contains_key(ENTRYPOINT).then(|| format!(r#"--change=ENTRYPOINT ["/{ENTRYPOINT}"]"#));
            let mut import = Command::new("docker");
            import.current_dir(&scratch).args(["import", "--change", PATH]).args(start);
            run(import.args(self.changes.iter().map(|change| format!("--change={change}"))).args(["image.tar", &name]));
        }
        name
    }

    /// The name of `base` with these files in one more layer, after `script` has run there. Libraries below `moved`
    /// are not added at their paths on this machine.
    pub fn layer_on(mut self, base: &str, script: &str, moved: &[&Path]) -> String {
        self.add_libraries();
        self.entries.retain(|path, _| !moved.iter().any(|folder| Path::new("/").join(path).starts_with(folder)));
        let mut hasher = DefaultHasher::new();
        (&self.entries, run(Command::new("cksum").args(self.sources()))).hash(&mut hasher);
        // The script is part of the name, so the files are too.
        let script = format!("# {:016x}\n{script}", hasher.finish());
        let changes: Vec<_> = self.changes.iter().map(String::as_str).collect();
        derived::derive(base, &script, &changes, |container| {
            let scratch = self.pack();
            let tar = fs::File::open(scratch.path().join("image.tar")).expect("open an image's files");
            run(Command::new("docker").args(["cp", "-", &format!("{container}:/")]).stdin(tar));
        })
    }

    /// A folder that has the files as `image.tar`.
    fn pack(&self) -> TempDir {
        let scratch = tempfile::tempdir().expect("make a folder");
        self.write(&scratch.path().join("root")).expect("lay out an image's files");
        let pack = ["-cf", "image.tar", "--owner=0", "--group=0", "--mode=a+rX", "-C", "root", "."];
        run(Command::new("tar").current_dir(&scratch).args(pack));
        scratch
    }

    fn write(&self, root: &Path) -> std::io::Result<()> {
        for (path, entry) in &self.entries {
            let path = root.join(path);
            fs::create_dir_all(path.parent().unwrap_or(root))?;
            match entry {
                Entry::Copy(source) => drop(fs::copy(source, path)?),
                Entry::Tree(source) => {
                    fs::create_dir(&path)?;
                    let unused = |name: &str| matches!(name, "site-packages" | "test") || name.starts_with("config-");
                    let parts = fs::read_dir(source)?.flatten().filter(|it| !unused(&it.file_name().to_string_lossy()));
                    run(Command::new("cp").arg("-RLp").args(parts.map(|part| part.path())).arg(path));
                }
                Entry::Script(text) => {
                    fs::write(&path, text)?;
                    fs::set_permissions(path, Permissions::from_mode(0o755))?;
                }
                Entry::Link(target) => symlink(target, path)?,
                Entry::Text(text) => fs::write(path, text)?,
                Entry::Folder(mode) => {
                    fs::create_dir_all(&path)?;
                    fs::set_permissions(path, Permissions::from_mode(*mode))?;
                }
            }
        }
        Ok(())
    }
}
