//! `workdir`, `services`, `cache`, `links` and the sandbox's defaults.

use baton_proto::Version;
use serde_json::json;

use super::*;

#[test]
fn the_defaults_of_a_container_reach_its_nodes_and_their_baselines() {
    let plan = plan(
        "version: 2\nparams: {dir: /testbed/}\n\
         defaults: {image: i, workdir: '{{ params.dir }}', services: {db: {image: pg, env: {A: b}, ready: [up]}}}\n\
         nodes:\n  a: {run: x, verify: {run: y, report: r.xml}}\n  host: {run: x, image: null}\n  \
         deps: {run: x, services: null, keep: [n], cache: {paths: [./p.json], for: 7d}}",
    );
    let baseline = node(&plan, "a").baseline().unwrap();
    for node in [node(&plan, "a"), &baseline] {
        assert_eq!(node.workdir.as_deref(), Some("/testbed"));
        assert_eq!(json!(node.services), json!({"db": {"image": "pg", "env": {"A": "b"}, "ready": ["up"]}}));
    }
    assert_eq!((&node(&plan, "host").workdir, node(&plan, "host").services.len()), (&None, 0));
    assert_eq!(resolved(&plan, "deps")["cache"], json!({"paths": ["p.json"], "for_ms": 604_800_000}));
}

#[test]
fn the_version_selects_the_defaults_of_a_sandbox() {
    let flags = |head: &str, keys: &str| {
        let plan = plan(&format!("{head}\nnodes: {{a: {{run: x, setup: y, {keys}}}}}"));
        let node = node(&plan, "a");
        ([node.no_links, node.image_home, node.setup_lives, node.refuse_image_copy], node.least_version())
    };
    assert_eq!(flags("version: 1", ""), ([false; 4], Version::V1));
    assert_eq!(flags("version: 1", "links: false"), ([true, false, false, false], Version::V2));
    assert_eq!(flags("version: 2", ""), ([true; 4], Version::V2));
    assert_eq!(flags("version: 2", "links: true").0, [false, true, true, true]);
}

#[test]
fn an_overlay_is_the_default_of_version_2_and_can_be_chosen_in_both() {
    let overlay = |head: &str, keys: &str| {
        let plan = plan(&format!("{head}\nnodes: {{a: {{run: x, {keys}}}}}"));
        (node(&plan, "a").overlay, node(&plan, "a").least_version())
    };
    assert_eq!(overlay("version: 1", ""), (false, Version::V1));
    assert_eq!(overlay("version: 1\ndefaults: {overlay: true}", ""), (true, Version::V2));
    assert_eq!(overlay("version: 2", ""), (true, Version::V2));
    assert_eq!(overlay("version: 2", "overlay: false"), (false, Version::V2));
}

#[test]
fn a_script_that_names_a_missing_link_gets_a_warning() {
    let warned = |keys: &str| warnings(&format!("version: 2\nnodes: {{a: {{{keys}}}}}"));
    assert_eq!(mismatch(&warned("run: 'echo >./outputs/a'"), 2, "$BATON_OUTPUTS"), None);
    assert_eq!(mismatch(&warned("run: x, verify: [cat, inputs/a]"), 2, "$BATON_INPUTS"), None);
    for keys in
        ["run: cat tests/inputs/a $outputs/b", "run: cat inputs/a, links: true", "run: cat inputs/a, links: false"]
    {
        assert_eq!(warned(keys), [], "{keys}");
    }
}

#[test]
fn keys_that_cannot_hold_are_refused() {
    let cases = [
        ("run: x, workdir: /a", "`workdir` applies to a container"),
        ("run: x, services: {db: {image: pg}}", "`services` applies to a container"),
        ("run: x, image: i, workdir: a", "cannot be the `workdir`"),
        ("run: x, image: i, workdir: /", "cannot be the `workdir`"),
        ("run: x, image: i, workdir: /a/../b", "cannot be the `workdir`"),
        ("run: x, image: i, workdir: /proc/a", "cannot be the `workdir`"),
        ("run: x, image: i, services: {db: {image: Pg}}", "is not an image"),
        ("run: x, cache: {paths: [a]}", "has no image"),
        ("run: x, image: i, secrets: [S], cache: {paths: [a]}", "has secrets"),
        ("run: x, image: i, cache: {paths: ['*.json']}", "not globs"),
        ("run: x, image: i, cache: {paths: [a]}, verify: {run: y, report: r.xml}", "against the whole start tree"),
    ];
    assert_all_refused(cases.map(|(keys, words)| (format!("version: 2\nnodes: {{a: {{{keys}}}}}"), 2, words)));
}
