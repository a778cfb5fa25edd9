//! Decides whether a test runs, fails for want of a service, or is left out on the record.

use std::io::Write;

use crate::programs;

/// Opens a test that needs any of `agents`, `browser`, `cosign`, `deploy`, `docker`, `gitea`, `java`, `lfs`,
/// `minio`, `namespaces`, `nats`, `postgres`, `projects`, `prometheus`, `python`, `registry` and `runners`.
///
/// It returns from the test only if `BATON_TEST_SKIP` names one of them. A service that is merely missing fails it.
#[macro_export]
macro_rules! require {
    ($($service:ident),+ $(,)?) => {{
        fn here() {}
        if !$crate::admits(::std::any::type_name_of_val(&here), &[$(stringify!($service)),+]) {
            return;
        }
    }};
}

pub fn admits(place: &str, services: &[&str]) -> bool {
    let skip = std::env::var("BATON_TEST_SKIP").unwrap_or_default();
    if let Some(service) = skip.split([',', ' ']).find(|skipped| services.contains(skipped)) {
        let test = place.trim_end_matches("::here").trim_end_matches("::{{closure}}");
        record(&format!("{test} (needs {service})\n"));
        return false;
    }
    for service in services {
        match *service {
            "agents" => drop(programs::agents()),
            "browser" => drop(programs::browser()),
            "cosign" => drop(programs::cosign_folder()),
            "deploy" => drop(programs::deploy_tool("mc")),
            "docker" => programs::check_docker(),
            "faketime" => drop(programs::libfaketime()),
            "gitea" => drop(programs::gitea()),
            "java" => drop(programs::java()),
            "lfs" => drop(programs::git_lfs()),
            "minio" => drop(programs::minio()),
            "namespaces" => programs::check_namespaces(),
            "nats" => drop(programs::nats_server()),
            "pgbouncer" => drop(programs::pgbouncer()),
            "postgres" => drop(programs::postgres_folder()),
            "projects" => drop(programs::projects()),
            "prometheus" => drop(programs::prometheus("prometheus")),
            "python" => drop(programs::python()),
            "registry" => drop(programs::registry()),
            "runners" => drop(programs::runners()),
            other => panic!("require! knows no service called {other}"),
        }
    }
    true
}

fn record(line: &str) {
    // Written directly, because the harness hides what a passing test prints.
    write!(std::io::stderr(), "LEFT OUT: {line}").expect("write to stderr");
    if let Some(path) = std::env::var_os("BATON_TEST_LEFT_OUT") {
        let file = std::fs::File::options().create(true).append(true).open(path);
        file.and_then(|mut file| file.write_all(line.as_bytes())).expect("record a test that was left out");
    }
}
