// What a node's agent claims, and what Baton found: its check, its handoff, and a merge's conflicts and blame.

import { h, oneLine } from "./dom.js";
import { command, testCounts } from "./format.js";
import { badge, block, facts, link, section, table } from "./parts.js";

/** @typedef {import("./dom.js").Child} Child */

/**
 * The agent's word beside what Baton ran itself.
 * @param {any} detail
 * @param {boolean} isAgent
 * @returns {Child}
 */
export function claimAndCheck({ handoff, check, baseline }, isAgent) {
  const claim = handoff?.verify;
  const exit = (code) => (code === undefined ? "it was stopped" : `exit ${code}`);
  const claimed = claim
    ? [
        h("p", badge("claim", `claims ${exit(claim.exit_code)}`)),
        block(claim.command),
        claim.summary && h("p.prose", claim.summary),
      ]
    : h("p.muted", "The agent reported no check.");
  // With a report the tests decide: a command may exit with 0 and fail, or the plan may excuse its failures.
  const passed = check?.judgement ? !check.judgement.faults : check?.exit === 0;
  const result = () => {
    if (baseline) return badge("baseline", `before the change: ${exit(check.exit)}`);
    if (!passed)
      return badge("failed", check.exit === 0 ? "failed on its tests, despite exit 0" : `failed: ${exit(check.exit)}`);
    return check.exit === 0 ? badge("passed") : badge("weak", "passed, with failures that the plan excuses");
  };
  const checked = check
    ? [
        h("p", result(), check.tests && ` ${testCounts(check.tests.counts)}`),
        block(command(check.command)),
        h(
          "p.muted",
          `Chosen by the ${check.chosen_by}, and run ${check.sandbox.isolation === "none" ? "on the host, with no isolation" : "in a fresh container"}.`,
          check.repeats && ` It was repeated: this is run ${check.repeats + 1}.`,
        ),
      ]
    : h("p.muted", "Baton ran no check.");
  return section(
    "Check",
    claim &&
      check &&
      (claim.exit_code === 0) !== passed &&
      h("p.notice.bad", "The agent's claim and Baton's check disagree. Only the check counts."),
    h(
      "div.pair",
      isAgent && h("div.card.claim", h("h3", "The agent's claim"), claimed),
      h("div.card.check", h("h3", "Baton's own check"), checked),
    ),
  );
}

/**
 * @param {any} handoff
 * @returns {Child}
 */
export function handedOff({ summary, verdict, artifacts, proposal, question }) {
  const artifact = ({ path, rev, note }) => h("li", h("code", rev ? `${path} @ ${rev}` : path), note && ` ${note}`);
  return section(
    "Handoff",
    h(
      "div.card",
      h("p.muted", "In the agent's own words."),
      h("p.prose.summary", summary),
      facts({
        Verdict: verdict,
        Question: question,
        Proposal: proposal && h("span.prose", proposal.text),
        Cites: proposal?.cites.join(", "),
      }),
      artifacts && h("ul", artifacts.map(artifact)),
    ),
  );
}

/**
 * @param {string} run
 * @param {any} report
 * @returns {Child}
 */
export function merged(run, { conflicts, blame, left_out, dropped }) {
  const links = (nodes) => nodes.map((node, index) => [index > 0 && ", ", link(run, node)]);
  const row = ({ path, node, against }) => [h("code", oneLine(path)), link(run, node), links(against)];
  const culprits = () => [
    blame.culprits.length === 1 ? "This change fails the check: " : "Together these fail the check: ",
    links(blame.culprits),
    blame.minimal ? "." : ". The search met its limit, so some may be innocent.",
    (blame.others ?? []).map((set) => [" It also fails with ", links(set.culprits), "."]),
    blame.rest_fails && " The other changes fail it too.",
  ];
  const blamed = () => {
    if (blame.flaky) return "The check both passed and failed on one tree, so it is flaky and nobody is blamed.";
    if (blame.source_fails) return "The source fails the check by itself.";
    return blame.culprits.length > 0 ? culprits() : "No change broke the check, so nobody is blamed.";
  };
  const side = ({ path, both }) =>
    h("p.notice.warn", `${both ? "Both sides" : "One side"} of the conflict in `, h("code", oneLine(path)));
  return [
    conflicts && section("Conflicts", table(["Path", "Change of", "Against"], conflicts.map(row))),
    blame && section("Blame", h("p", blamed())),
    left_out && section("Left out", h("p.notice.warn", "The merge went on without ", links(left_out), ".")),
    dropped && section("Dropped by the fixer", dropped.map(side)),
  ];
}
