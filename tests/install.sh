# shellcheck shell=bash
# Finds the programs that the tests need, and installs missing ones into a cache folder. Nothing is started, and
# nothing needs root. tests/services/src/programs.rs looks in the same places.

if [[ -n ${BATON_TEST_CACHE:-} ]]; then
    cache=$(realpath -m "$BATON_TEST_CACHE")
elif ((EUID == 0)); then
    # PostgreSQL will not run as root, and no other user can enter root's home.
    cache=/var/cache/baton-tests
else
    cache=${XDG_CACHE_HOME:-$HOME/.cache}/baton-tests
fi
export BATON_TEST_CACHE=$cache
mkdir -p "$cache"

say() { printf '%s\n' "$*" >&2; }

have() {
    PATH=$cache/minio/bin:$cache/debian/usr/sbin:$cache/debian/usr/bin:$cache/debian/bin:$PATH:/usr/sbin \
        command -v "$1" >/dev/null
}

# Unpacks a package and what it lacks. A real install would need root and start system services.
from_debian() {
    local apt=$cache/apt package
    local options=(-qq -o Debug::NoLocking=1 -o "Dir::State::Lists=$apt/lists" -o "Dir::Cache=$apt")
    have apt-get || return 1
    say "Installing $1 from Debian into $cache"
    mkdir -p "$apt/lists/partial" "$apt/archives/partial" "$cache/debian" || return 1
    if [[ -z ${apt_updated:-} ]]; then
        apt-get "${options[@]}" update >&2 || return 1
        apt_updated=yes
    fi
    apt-get "${options[@]}" install -y --download-only --reinstall --no-install-recommends "$1" >&2 || return 1
    for package in "$apt"/archives/*.deb; do
        dpkg-deb -x "$package" "$cache/debian" && rm "$package" || return 1
    done
}

# Keeps the virtual environment $cache/NAME in step with a requirements file. Further arguments go to pip.
python_environment() {
    local folder=$cache/$1 requirements=$2 pip=(-m pip)
    cmp -s "$requirements" "$folder/requirements.txt" && "$folder/bin/python" -c '' && return
    have python3 || return 1
    say "Installing $requirements into $folder"
    if ! python3 -m venv "$folder" >/dev/null 2>&1; then
        # Debian's Python comes without pip, which can run from its own wheel.
        python3 -m venv --without-pip "$folder" && from_debian python3-pip-whl || return 1
        pip=("$cache"/debian/usr/share/python-wheels/pip-*.whl)
        pip=("${pip[-1]}/pip")
    fi
    "$folder/bin/python" "${pip[@]}" install -q --disable-pip-version-check -r "$requirements" "${@:3}" >&2 &&
        cp "$requirements" "$folder/requirements.txt"
}

# Keeps the conda environment $cache/NAME in step with the packages that the further arguments pin.
conda_environment() {
    local folder=$cache/$1 installer packages=("${@:2}")
    [[ $(cat "$folder/pins" 2>/dev/null) == "${packages[*]}" ]] && return
    for installer in micromamba mamba conda; do
        have "$installer" || continue
        say "Installing ${packages[*]} from conda-forge into $folder"
        "$installer" create -q -y -p "$folder" --override-channels -c conda-forge "${packages[@]}" >&2 &&
            echo "${packages[*]}" >"$folder/pins" && return
    done
    return 1
}

# Each of these succeeds if its service can be used, and otherwise says what to do.

provide_nats() {
    have nats-server || from_debian nats-server || ! say "nats: put nats-server on the PATH"
}

provide_postgres() {
    compgen -G "$cache/debian/usr/lib/postgresql/*/bin/initdb" >/dev/null ||
        compgen -G "/usr/lib/postgresql/*/bin/initdb" >/dev/null || have initdb ||
        from_debian postgresql || ! say "postgres: put PostgreSQL's initdb, postgres and psql on the PATH"
}

provide_pgbouncer() {
    have pgbouncer || from_debian pgbouncer || ! say "pgbouncer: put pgbouncer on the PATH"
}

provide_lfs() {
    have git-lfs || from_debian git-lfs || ! say "lfs: put git-lfs on the PATH"
}

provide_faketime() {
    local file='usr/lib/*/faketime/libfaketimeMT.so.1'
    compgen -G "$cache/debian/$file" >/dev/null || compgen -G "/$file" >/dev/null || from_debian libfaketime ||
        ! say "faketime: install Debian's libfaketime"
}

provide_minio() {
    local installer
    have curl || { say "minio: install curl" && return 1; }
    have minio && return
    for installer in micromamba mamba conda; do
        have "$installer" || continue
        say "Installing minio-server from conda-forge into $cache"
        "$installer" create -q -y -p "$cache/minio" --override-channels -c conda-forge minio-server >&2 && return
    done
    ! say "minio: install micromamba, or put minio on the PATH"
}

provide_prometheus() {
    have curl || { say "prometheus: install curl" && return 1; }
    { have prometheus && have promtool; } || from_debian prometheus ||
        ! say "prometheus: put prometheus and promtool on the PATH"
}

provide_python() {
    python_environment python tests/requirements.txt && python_environment datahub tests/effects/requirements.txt &&
        python_environment clients tests/clients/requirements.txt ||
        ! say "python: install python3, and let pip reach its index"
}

provide_agents() {
    python_environment agents tests/agents/requirements.txt --no-deps ||
        ! say "agents: install python3, and let pip reach its index"
}

provide_runners() {
    python_environment pytest tests/checks/requirements.txt --no-deps ||
        { say "runners: install python3, and let pip reach its index" && return 1; }
    conda_environment node nodejs=24.16.0 make=4.4.1 || ! say "runners: install micromamba"
}

# Fetches the source packages of real projects, and all that they depend on. pip and cargo check each checksum.
provide_projects() {
    local folder=$cache/projects pins=(tests/projects/{wheels.txt,sources.txt,crates/Cargo.lock}) crate found
    local download=("$cache/builders/bin/python" -m pip download -q --disable-pip-version-check --no-deps)
    conda_environment nextest cargo-nextest=0.9.132 || { say "projects: install micromamba" && return 1; }
    cat "${pins[@]}" | cmp -s - "$folder/pins" && return
    say "Fetching source packages from PyPI and crates.io into $folder"
    rm -rf "$folder"
    # pip builds a source package's metadata, for which it gets the pinned tools.
    if ! { python_environment builders tests/projects/wheels.txt --no-deps &&
        "${download[@]}" -d "$folder/wheels" --only-binary :all: -r tests/projects/wheels.txt >&2 &&
        "${download[@]}" -d "$folder" --no-binary :all: --no-build-isolation -r tests/projects/sources.txt >&2 &&
        cargo fetch -q --locked --manifest-path tests/projects/crates/Cargo.toml; }; then
        say "projects: install python3, and let pip and cargo reach their indexes"
        return 1
    fi
    while read -r crate; do
        found=("${CARGO_HOME:-$HOME/.cargo}"/registry/cache/*/"$crate.crate")
        cp "${found[0]}" "$folder" || { say "projects: let cargo download $crate from a registry" && return 1; }
    done < <(awk -F'"' '/^name/ { name = $2 } /^version/ { version = $2 } /^checksum/ { print name "-" version }' "${pins[2]}")
    cat "${pins[@]}" >"$folder/pins"
}

provide_deploy() {
    local installer tool
    for tool in sqlite3:sqlite3 systemd-analyze:systemd dpkg-deb:dpkg objdump:binutils; do
        have "${tool%:*}" || from_debian "${tool#*:}" || { say "deploy: put ${tool%:*} on the PATH" && return 1; }
    done
    # Debian's Compose is version 1, and its `mc` is another program.
    [[ -x $cache/compose/bin/docker-compose && -x $cache/compose/bin/mc ]] && return
    for installer in micromamba mamba conda; do
        have "$installer" || continue
        say "Installing docker-compose and minio-client from conda-forge into $cache"
        "$installer" create -q -y -p "$cache/compose" --override-channels -c conda-forge \
            'docker-compose>=5' minio-client >&2 && return
    done
    ! say "deploy: install micromamba"
}

provide_cosign() {
    conda_environment cosign cosign=3.0.4 jq || ! say "cosign: install micromamba"
}

provide_gitea() {
    conda_environment gitea gitea=1.25.5 || ! say "gitea: install micromamba"
}

provide_java() {
    { have java && have javac; } || conda_environment java openjdk=17 || ! say "java: put a JDK's java and javac on the PATH"
}

provide_browser() {
    { [[ -x /usr/lib/chromium/chromium && -x /usr/bin/chromedriver || -x $cache/debian/usr/bin/chromedriver ]] ||
        { from_debian chromium && from_debian fonts-dejavu-core && from_debian chromium-driver; }; } &&
        python_environment browser tests/console/requirements.txt --no-deps ||
        ! say "browser: install Debian's chromium and chromium-driver, and let pip reach its index"
}

provide_docker() {
    timeout 60 docker version >/dev/null 2>&1 || { say "docker: start a Docker engine that you may use" && return 1; }
    have busybox || from_debian busybox-static || ! say "docker: put busybox on the PATH, for the test images"
}

provide_registry() {
    have docker-registry || from_debian docker-registry || ! say "registry: put Debian's docker-registry on the PATH"
}

provide_namespaces() {
    unshare --net --mount true 2>/dev/null || { say "namespaces: run as root, with util-linux's unshare" && return 1; }
    { have ip && have tc; } || from_debian iproute2 || ! say "namespaces: put iproute2's ip and tc on the PATH"
}
