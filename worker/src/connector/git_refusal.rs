//! Tells a push that the remote turned down from one whose fate is open.

use baton_proto::text;

/// Git says these only before it has sent the update.
const BEFORE_SENDING: [&str; 6] = [
    "fatal: Authentication failed",
    "fatal: could not read Username",
    "fatal: could not read Password",
    "fatal: unable to access",
    "fatal: Could not read from remote repository",
    "fatal: repository '",
];
/// The statuses with which a server turns a request down unread or undone.
const REFUSING_STATUSES: [&str; 5] = ["401", "403", "404", "405", "413"];

/// The remote's words, if the push was certainly not made. `report` is the output of `git push --porcelain`, and
/// `errors` its stderr, in which each line of a hook starts with `remote:`.
pub(super) fn refusal(report: &str, errors: &str) -> Option<String> {
    let mut summaries = report.lines().filter_map(|line| line.strip_prefix("!\t")?.split_once('\t'));
    // With `[remote failure]`, the remote's answer was lost.
    let is_rejection = |summary: &str| summary.starts_with("[remote rejected]") || summary.starts_with("[rejected]");
    let is_refusal = |line: &str| {
        let status = line.strip_prefix("error: RPC failed; HTTP ").and_then(|rest| rest.get(..3));
        status.is_some_and(|status| REFUSING_STATUSES.contains(&status))
            || BEFORE_SENDING.iter().any(|start| line.starts_with(start))
    };
    let said = errors.lines().map(str::trim_end).filter(|line| !line.starts_with("error: failed to push some refs"));
    let said: Vec<_> = said.filter(|line| !matches!(*line, "" | "remote:")).collect();
    match summaries.find(|(_, summary)| is_rejection(summary)) {
        Some((_, summary)) => Some(format!("{}\n{}", text::line(summary), said.join("\n")).trim_end().to_owned()),
        None => errors.lines().any(is_refusal).then(|| said.join("\n")),
    }
}

#[cfg(test)]
mod tests {
    use super::refusal;

    #[test]
    fn only_a_plain_no_is_a_refusal() {
        let report = |summary: &str| format!("To origin\n!\t1a2b:refs/heads/x\t{summary}\nDone\n");
        let hook = "remote: No pushes on Friday.   \nerror: failed to push some refs to 'origin'";
        assert_eq!(
            refusal(&report("[remote rejected] (pre-receive hook declined)"), hook).unwrap(),
            "[remote rejected] (pre-receive hook declined)\nremote: No pushes on Friday."
        );
        for errors in [
            "ERROR: Permission to a/b denied to c.\nfatal: Could not read from remote repository.",
            "error: RPC failed; HTTP 413 curl 22\nfatal: the remote end hung up unexpectedly",
        ] {
            assert_eq!(refusal("", errors).unwrap(), errors);
        }
        assert_eq!(refusal(&report("[remote failure] (remote failed to report status)"), ""), None);
        for errors in [
            "fatal: the remote end hung up unexpectedly",
            "error: RPC failed; HTTP 504 curl 22",
            "remote: fatal: Authentication failed for 'mirror'",
            "signal: 9 (SIGKILL)",
        ] {
            assert_eq!(refusal("", errors), None, "{errors}");
        }
    }
}
