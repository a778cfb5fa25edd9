//! The agents' image with what real Python and Rust projects need to install and test with no network.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use crate::{
    images::{Entry, Image, agents_image},
    programs::{self, run},
};

/// As in a benchmark's image, the project is installed in place, into an environment that is on the `PATH`.
const INSTALL_AT_TESTBED: &str = r#"mkdir /testbed; tar -xzf /opt/testbed.tar.gz -C /testbed --strip-components=1
python3 -m venv --without-pip /opt/venv
/opt/venv/bin/python -m zipfile -e /opt/wheels/pip-*.whl /opt/venv/lib/python3*/site-packages
/opt/venv/bin/python -m pip install --no-index --find-links /opt/wheels --editable /testbed"#;

/// Lays the crates out as a sparse registry. None of them has a dependency of its own.
const MAKE_REGISTRY: &str = r#"cd /opt/registry
echo '{"dl": "http://127.0.0.1:8000/{crate}-{version}.crate"}' > config.json
for file in *.crate; do
    name=${file%-*} version=${file##*-}
    folder=$(echo "$name" | sed -E 's|(..)(..).*|\1/\2|'); mkdir -p "$folder"
    printf '{"name": "%s", "vers": "%s", "cksum": "%s", "deps": [], "features": {}}\n' \
        "$name" "${version%.crate}" "$(sha256sum "$file" | cut -c1-64)" > "$folder/$name"
done"#;
const USE_REGISTRY: &str = r#"[source.crates-io]
replace-with = "mirror"
[source.mirror]
registry = "sparse+http://127.0.0.1:8000/"
"#;

/// What `cc` needs to link a Rust program. No version of glibc has them all.
const LINKED: &str = "collect2 lto-wrapper liblto_plugin.so Scrt1.o crti.o crtn.o crtbeginS.o crtendS.o libgcc.a \
                      libgcc_s.so libgcc_s.so.1 libc.so libm.so libdl.a libpthread.a librt.a libutil.a libdl.so \
                      libpthread.so librt.so libutil.so";

/// The name of an image whose `python` has pip, which installs from wheels in the image. It also has blinker, installed
/// from `/testbed`.
pub fn python_projects_image() -> String {
    static NAME: LazyLock<String> = LazyLock::new(|| {
        let mut image = Image::default();
        add_files(&mut image, &programs::projects().join("wheels"), "opt/wheels", |_| true);
        image.add("opt/testbed.tar.gz", Entry::Copy(programs::projects().join("blinker-1.9.0.tar.gz")));
        image.changes = vec!["ENV PATH=/opt/venv/bin:/usr/bin PIP_NO_INDEX=1 PIP_FIND_LINKS=/opt/wheels".into()];
        image.layer_on(&agents_image(), INSTALL_AT_TESTBED, &[])
    });
    NAME.clone()
}

/// The name of an image with this machine's cargo, rustc and linker, and nextest. Cargo takes `127.0.0.1:8000` for
/// crates.io, and finds heck's dependency there while `httpd` serves `/opt/registry`.
pub fn rust_projects_image() -> String {
    static NAME: LazyLock<String> = LazyLock::new(|| {
        let (sysroot, nextest) = (printed("rustc", "--print=sysroot"), programs::cache().join("nextest"));
        let own = Path::new("lib/rustlib").join(printed("rustc", "--print=host-tuple"));
        let mut image = Image::default();
        let mut add = |folder: &Path, is_wanted: fn(&str) -> bool| {
            add_files(&mut image, &sysroot.join(folder), &format!("opt/rust/{}", folder.display()), is_wanted);
        };
        add(Path::new("bin"), |name| matches!(name, "cargo" | "rustc"));
        add(Path::new("lib"), |_| true);
        add(&own.join("lib"), |name| name.ends_with(".rlib") || name.ends_with(".rmeta"));
        add(&own.join("bin"), |name| name == "rust-lld");
        add(&own.join("bin/gcc-ld"), |name| name == "ld.lld");
        image.add("usr/bin/cargo-nextest", Entry::Copy(nextest.join("bin/cargo-nextest")));
        add_linker(&mut image);
        add_files(&mut image, &programs::projects(), "opt/registry", |name| name.starts_with("unicode-segmentation"));
        image.add(".cargo/config.toml", Entry::Text(USE_REGISTRY));
        image.changes = vec!["ENV PATH=/opt/rust/bin:/usr/bin".into()];
        image.layer_on(&agents_image(), MAKE_REGISTRY, &[&sysroot, &nextest])
    });
    NAME.clone()
}

fn add_files(image: &mut Image, folder: &Path, place: &str, is_wanted: fn(&str) -> bool) {
    for file in fs::read_dir(folder).unwrap_or_else(|error| panic!("cannot list {folder:?}: {error}")).flatten() {
        let name = file.file_name().display().to_string();
        if file.path().is_file() && is_wanted(&name) {
            image.add(&format!("{place}/{name}"), Entry::Copy(file.path()));
        }
    }
}

fn add_linker(image: &mut Image) {
    for name in ["cc", "ld"] {
        let program = programs::find(name).unwrap_or_else(|| programs::missing("projects", "gcc"));
        image.add(&format!("usr/bin/{name}"), Entry::Copy(program));
    }
    for file in LINKED.split(' ').map(|name| printed("cc", &format!("-print-file-name={name}"))) {
        // Some are linker scripts, which name further files.
        let script = fs::read_to_string(&file).unwrap_or_default();
        let files = script.split_whitespace().map(PathBuf::from).chain([file]);
        for file in files.filter(|file| file.is_absolute() && file.is_file()) {
            image.add(&file.display().to_string()[1..], Entry::Copy(file.clone()));
        }
    }
}

fn printed(program: &str, argument: &str) -> PathBuf {
    run(Command::new(program).arg(argument)).trim().into()
}
