//! Images of servers, among them one of PostgreSQL that starts as the official one does.

use std::{process::Command, sync::LazyLock};

use crate::{
    images::{ENTRYPOINT, Entry, Image},
    programs,
};

/// As root it gives the folders away and becomes `postgres`. It then sets the database up with a server that listens
/// on a socket alone, and at last starts the real one.
const START: &str = r#"#!/bin/sh
set -e
[ "$1" = postgres ] || exec "$@"
if [ "$(id -u)" = 0 ]; then
    mkdir -p "$PGDATA" /var/run/postgresql
    chown -R postgres:postgres "$PGDATA" /var/run/postgresql
    chmod 700 "$PGDATA"
    exec su postgres -c 'PATH=$0 exec /entrypoint "$@"' -- "$PATH" "$@"
fi
if [ -z "$POSTGRES_PASSWORD" ]; then
    echo "Error: Database is uninitialized and superuser password is not specified." >&2
    exit 1
fi
echo "$POSTGRES_PASSWORD" > /tmp/password
initdb --pwfile=/tmp/password --auth-host=scram-sha-256 --auth-local=trust --no-locale --no-sync --wal-segsize=1
echo "listen_addresses = '*'" >> "$PGDATA/postgresql.conf"
pg_ctl --wait --options="-c listen_addresses='' -c fsync=off" start
sleep "${INIT_SECONDS:-0}"
pg_ctl --wait --mode=fast stop
exec "$@"
"#;

/// The name of an image with BusyBox, `psql`, `pg_isready` and a server that needs `POSTGRES_PASSWORD`.
pub fn postgres_image() -> String {
    static NAME: LazyLock<String> = LazyLock::new(|| {
        let bin = programs::postgres_folder();
        let own = bin.parent().expect("PostgreSQL's folder");
        let version = own.file_name().expect("PostgreSQL's version").display();
        let root = own.ancestors().nth(4).expect("PostgreSQL lies as Debian lays it out");
        let mut image = Image::busybox();
        let files = "bin/initdb bin/postgres bin/pg_ctl bin/pg_isready bin/psql lib/plpgsql.so lib/dict_snowball.so";
        for file in files.split(' ') {
            image.add(&format!("usr/lib/postgresql/{version}/{file}"), Entry::Copy(own.join(file)));
        }
        // Libraries that were unpacked with it go where their package would have put them.
        let environment = programs::clean_command(&bin.join("psql"));
        let mut ldd = Command::new("ldd");
        ldd.envs(environment.get_envs().filter_map(|(name, value)| Some((name, value?))));
        for library in programs::run(ldd.arg(bin.join("postgres")).arg(bin.join("psql"))).split_whitespace() {
            if let Some(path) = library.strip_prefix(&*root.to_string_lossy()).filter(|it| it.contains(".so")) {
                image.add(path.trim_start_matches('/'), Entry::Copy(library.into()));
            }
        }
        let share = format!("usr/share/postgresql/{version}");
        image.add(&share, Entry::Tree(root.join(&share)));
        image.add("etc/passwd", Entry::Text("root:x:0:0::/root:/bin/sh\npostgres:x:999:999::/tmp:/bin/sh\n"));
        image.add("etc/group", Entry::Text("root:x:0:\npostgres:x:999:\n"));
        image.add(ENTRYPOINT, Entry::Script(START));
        image.changes = vec![
            format!("ENV PATH=/usr/lib/postgresql/{version}/bin:/usr/bin PGDATA=/var/lib/postgresql/data"),
            "VOLUME /var/lib/postgresql/data".into(),
            "EXPOSE 5432".into(),
            r#"CMD ["postgres"]"#.into(),
        ];
        image.import("postgres")
    });
    NAME.clone()
}

/// The name of a BusyBox image with a user, a working folder, a variable for JVMs and a command of its own.
pub fn server_image() -> String {
    static NAME: LazyLock<String> = LazyLock::new(|| {
        let mut image = Image::busybox();
        image.add("srv", Entry::Folder(0o777));
        image.add("srv/index.html", Entry::Text("served\n"));
        let changes = ["USER nobody", "WORKDIR /srv", "ENV JAVA_TOOL_OPTIONS=-Xss2m", r#"CMD ["httpd", "-fvp80"]"#];
        image.changes = changes.into_iter().chain(["EXPOSE 80"]).map(String::from).collect();
        image.import("server")
    });
    NAME.clone()
}
