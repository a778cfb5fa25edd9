//! Plans at and past their limits.

use super::*;

fn repeat(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect()
}

/// Each node waits for the next, so that a walk from the first goes all the way down.
fn chain(length: usize, last_waits_for: &str) -> String {
    let links = repeat(length - 1, |n| format!("  n{n}: {{run: x, base: n{}}}\n", n + 1));
    format!("nodes:\n{links}  n{}: {{run: x, keep: [k], needs: [{last_waits_for}]}}\n", length - 1)
}

#[test]
fn the_longest_chain_is_valid_and_one_more_node_is_not() {
    let plan = plan(&format!("defaults: {{restore: [n99999]}}\n{}", chain(MAX_NODES, "")));
    assert_eq!(plan.nodes.values().filter(|node| node.restore.len() == 1).count(), MAX_NODES - 1);
    let too_many = format!("nodes:\n{}", repeat(MAX_NODES + 1, |n| format!("  n{n}:\n")));
    assert_refused(too_many, &Options::default(), MAX_NODES + 2, "the limit of 100000 entries");
}

#[test]
fn a_long_cycle_and_a_long_report_are_cut_and_say_so() {
    assert_refused(chain(1000, "n0"), &Options::default(), 1001, "n19 -> (961 more) -> n981");
    let text = format!("nodes:\n{}", repeat(1000, |n| format!("  n{n}: {{run: x, base: m{n}}}\n")));
    let found = errors(text, &Options::default());
    assert_eq!((found.len(), found[50].message.as_str()), (51, "there are more: only 50 are shown"));
}

#[test]
fn each_limit_names_itself_and_a_line() {
    let long = "x".repeat(100_000);
    let bomb = repeat(9, |n| format!("l{}: &l{} [{}]\n", n + 1, n + 1, format!("*l{n},").repeat(10)));
    let tower = repeat(40, |n| format!("l{}: &l{} [*l{n}]\n", n + 1, n + 1));
    let params = format!("params: {{p: {long}}}\nagents: {{b: {{kind: codex}}}}\nnodes:\n");
    let keepers = repeat(17, |n| format!("  k{n}: {{run: x, keep: [k]}}\n"));
    assert_all_refused([
        (format!("\n#{}", " ".repeat(MAX_FILE_BYTES)), 2, "the limit of 16 MiB"),
        (format!("\nnodes: {}{}", "[".repeat(40), "]".repeat(40)), 2, "the limit of 32 levels"),
        (format!("\nnodes: {}", "[".repeat(100_000)), 2, "the limit of 32 levels"),
        (format!("l0: &l0 x\n{tower}"), 33, "the limit of 32 levels"),
        (format!("l0: &l0 x\n{bomb}"), 8, "the limit of 3000000 values"),
        (format!("l0: &l0 {long}\n{bomb}"), 4, "aliases expanded, the plan passes the limit of 64 MiB"),
        (format!("nodes:\n  a: {{run: {long}x}}"), 2, "the limit of 100000 bytes"),
        (format!("nodes: {{a: {{run: x}}}}\nparams: {{p: {long}x}}"), 2, "the limit of 100000 bytes"),
        (format!("nodes: {{a: {{run: x}}}}\nparams: {{p: &v {long}, q: *v, r: *v}}"), 2, "the limit of 262144 bytes"),
        (format!("nodes:\n  a: {{run: [{}]}}", "x,".repeat(1001)), 2, "the limit of 1000 entries"),
        (format!("{params}  a: {{agent: b, consumes: [{}]}}", "{path: x},".repeat(33)), 4, "the limit of 32 entries"),
        (format!("{params}  a: {{agent: b, prompt: '{}'}}", "{{params.p}}".repeat(3)), 4, "the limit of 262144 bytes"),
        (format!("{params}  a: {{run: x, locks: ['{{{{params.p}}}}']}}"), 4, "the limit of 1024 bytes"),
        (
            format!("{params}  a: {{run: x, env: {{{}}}}}", repeat(90, |n| format!("V{n}: '{{{{params.p}}}}',"))),
            4,
            "once filled, the node passes the limit of 8 MiB",
        ),
        (format!("nodes:\n  a: {{run: [&v {long}, {}]}}", "*v,".repeat(90)), 2, "the limit of 8 MiB for a node"),
        (
            format!("defaults: {{setup: {long}}}\nnodes:\n{}", repeat(700, |n| format!("  n{n}: {{run: x}}\n"))),
            673,
            "defaults copied in, the plan passes the limit of 64 MiB",
        ),
        (format!("defaults: {{restore: [{}]}}\nnodes:\n{keepers}", repeat(17, |n| format!("k{n},"))), 1, "limit of 16"),
    ]);
}
