// What the verifier finds in a run's bundle, and what that does and does not prove.

import { ApiError, get, lines, place } from "./api.js";
import { caveatList, runBadge } from "./caveats.js";
import { fill, h, Region } from "./dom.js";
import { approverName, bytes, count, digits, moment } from "./format.js";
import { badge, block, crumbs, fixtureNotice, link, section, table } from "./parts.js";

/** @typedef {import("./dom.js").Child} Child */

const PROVES = [
  "The events are those that this coordinator's key signed, in that order.",
  "Each result was sealed by the worker that had the attempt, from the very inputs that the plan binds.",
  "No node started early, no gate passed red, and no write came without its approval.",
];
const DOES_NOT = [
  "That the coordinator and the workers were honest while the run went on.",
  "That the holder of the key has not replaced the whole log since. Only an anchor shows that.",
  "That the work is right. A check proves only what it checks, and an agent's words prove nothing.",
  "Anything to someone who distrusts this server, which has checked itself here.",
];

/**
 * @param {any} report
 * @param {Child} when
 * @returns {Child}
 */
function findings(report, when) {
  const result = (ok) => (ok === null ? badge("none", "not checked") : badge(ok ? "passed" : "failed"));
  const row = ([name, { ok, checked, detail }]) => [h("strong", name), result(ok), digits(checked), detail];
  const approvals = Object.entries(report.approvals).map(([node, approver]) => [node, approverName(approver)]);
  const list = (items) =>
    h(
      "ul",
      items.map((item) => h("li", item)),
    );
  return [
    report.intact
      ? h(
          `p.notice.verdict.${report.caveats.length > 0 ? "warn" : "good"}`,
          h("strong", "Intact. "),
          `The record of ${count(report.size, "event")} is unchanged. The run itself: `,
          runBadge(report),
        )
      : h(
          "p.notice.verdict.bad",
          h("strong", "NOT INTACT. "),
          "A check failed, so nothing that this run shows can be relied on.",
        ),
    when,
    report.intact &&
      !report.complete &&
      h("p.notice.warn", h("strong", "Incomplete. "), "The run has not ended, and this covers it only so far."),
    fixtureNotice(report.fixture),
    report.intact && caveatList(report.run, report.caveats),
    approvals.length > 0 && section("Approvals", table(["Write", "Approved by"], approvals)),
    section("Checks", table(["Check", "Result", "Checked", "Detail"], Object.entries(report.checks).map(row))),
    report.intact &&
      section(
        `Tier: ${report.tier}`,
        h(
          "div.pair",
          h("div.card", h("h3", "It proves"), list(PROVES)),
          h("div.card", h("h3", "It does not prove"), list(DOES_NOT)),
        ),
      ),
  ];
}

/**
 * @param {any} run
 * @returns {Child}
 */
function byYourself({ id, anchor, ended_at }) {
  const quoted = (word) => `'${word.replaceAll("'", "'\\''")}'`;
  const isAnchored = anchor?.status === "anchored";
  const none = ended_at
    ? "The run has no anchor, so it cannot reach the tier tamper-evident."
    : "A run is anchored only once it has ended. Until then it cannot reach the tier tamper-evident.";
  const pending = anchor ? `The run is not anchored yet: ${anchor.error ?? "it is in the queue"}.` : none;
  return section(
    "Verify it yourself",
    h(
      "p",
      h("a", { href: `/v1${place(id)}/bundle`, download: `${id}.tar` }, "Download the bundle"),
      ", and check it offline with a public key from a source that you trust.",
    ),
    block(`baton verify ${id}.tar --key KEY${isAnchored ? ` --anchor ${quoted(anchor.url)}` : ""}`),
    h(
      "p.muted",
      isAnchored
        ? `The coordinator says that the root is locked until ${moment(anchor.locked_until)}. Reading it yourself gives the tier tamper-evident.`
        : pending,
    ),
    h(
      "p.muted",
      "To trace a product back to the source, open a node of ",
      link(id, undefined, "the run"),
      ", then Products.",
    ),
  );
}

/**
 * @param {any} progress
 * @returns {Child}
 */
function underWay({ stage, read, size }) {
  const doing = {
    asking: () => "Asking the coordinator to verify every event, seal and artifact…",
    waiting: () => "Waiting for other proofs to end…",
    gathering: () => "Listing the seals and artifacts that the log names…",
    checking: () => `Verifying: ${bytes(read)} of ${bytes(size)} read…`,
  };
  return h(
    "p.notice.checking",
    h("strong", "No verdict yet. "),
    doing[stage](),
    h("progress", { value: read, max: size, "aria-label": "Verified so far" }),
  );
}

/**
 * @param {import("./page.js").Page} page
 * @param {string} id
 * @returns {Promise<void>}
 */
export async function proofPage(page, id) {
  const result = new Region();
  const advice = h("div");
  const show = (progress, draw) => result.show(progress, () => draw(progress));
  const when = (at) =>
    h("p.muted.checked", `Checked ${moment(at)}. `, h("a", { href: `/console${place(id)}/proof` }, "Check again"));
  const broken = ({ error, at }) => [h("p.notice.verdict.bad", h("strong", "NOT INTACT: "), error), when(at)];
  const unsupported = ({ error }) => h("p.notice.warn", h("strong", "No verdict: this Baton is too old. "), error);
  const verify = async () => {
    for await (const progress of lines(`${place(id)}/proof/watch`, page.signal)) {
      if (progress.stage === "done") return show(progress, ({ report, at }) => findings(report, when(at)));
      if (progress.stage === "failed" && progress.status === 500) return show(progress, broken);
      if (progress.stage === "failed" && progress.status === 422) return show(progress, unsupported);
      if (progress.stage === "failed") throw new ApiError(progress.status, progress.error);
      show(progress, underWay);
    }
  };
  // A run that does not replay has no outline, and is just the one whose checks matter.
  const advise = () =>
    get(`${place(id)}/outline`).then(
      ({ run }) => fill(advice, byYourself(run)),
      (error) => [422, 500].includes(error.status) || Promise.reject(error),
    );
  page.title("Proof");
  fill(page.root, crumbs(link(id), "Proof"), h("h1", "Proof"), result.element, advice);
  await page.follow(async () => {
    show({ stage: "asking" }, underWay);
    // Both must be over before another try, or two verifications would draw in one place.
    const tries = await Promise.allSettled([verify(), advise()]);
    for (const tried of tries) if (tried.status === "rejected") throw tried.reason;
    return true;
  });
}
