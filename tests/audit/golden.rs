//! The bundles that releases wrote are true to themselves.

use std::fs;

use super::*;

#[test]
fn no_released_bundle_has_a_problem_but_its_status() {
    let local = Local::new();
    let path = |name: &str| repository(name).display().to_string();
    let folders = ["tests/golden/v1", "tests/golden/v1-webhook", "tests/effects/golden"].map(path);
    let mut folders = Vec::from(folders.map(|folder| (format!("{folder}/key.pub"), folder)));
    for release in fs::read_dir(repository("tests/golden/releases")).unwrap() {
        let release = release.unwrap().path();
        for store in ["sqlite", "postgres"].map(|store| release.join(store)) {
            let folder = local.outside(&format!("bundles-{}", folders.len()));
            local.sh(&format!("mkdir {folder}; tar -C {folder} -xf '{}/bundles.tar.xz'", store.display()));
            let index: Value = serde_json::from_slice(&fs::read(store.join("index.json")).unwrap()).unwrap();
            folders.push((text(&index["key"]).to_owned(), folder));
        }
    }
    for (key, folder) in folders {
        let files = fs::read_dir(&folder).unwrap().map(|file| file.unwrap().path().display().to_string());
        let bundles: Vec<String> = files.filter(|file| file.ends_with(".tar")).collect();
        assert!(!bundles.is_empty(), "{folder}");
        for bundle in bundles {
            let audit = audit(&local, &bundle, &["--key", &key]);
            let expected: &[&str] = match audit["summary"]["status"].as_str() {
                Some("succeeded") => &[],
                Some("failed" | "cancelled") => &["not_succeeded"],
                _ => &["incomplete"],
            };
            assert_eq!(problem_codes(&audit), expected, "{bundle}: {:#}", audit["problems"]);
        }
    }
}
