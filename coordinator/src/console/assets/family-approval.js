// Every contract that waits in a family, and one approval for them all.

import { get, may, place, send } from "./api.js";
import { checkList, diffList, fileList, warningsOf } from "./approval.js";
import { caveatCodes, caveatList } from "./caveats.js";
import { childTotals } from "./children.js";
import { fill, h, Region } from "./dom.js";
import { cited, contractTarget, contractTerms, loadChange } from "./effect.js";
import { change, count, digits, moment } from "./format.js";
import { go } from "./page.js";
import { action, ancestors, badge, crumbs, empty, fixture, link, problem, section, table } from "./parts.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {{wait: any, contract: any, summary: any, detail: any}} Shown */

/** The most contracts that one page shows, and so approves. */
const MOST = 100;
const LOADED_AT_ONCE = 4;

/**
 * @param {any} wait
 * @returns {string}
 */
function nameOf({ through, node }) {
  return [...through, node].join(" > ");
}

/**
 * The contract is fetched by its digest, so what is shown and what is approved cannot differ.
 * @param {any} wait
 * @returns {Promise<Shown>}
 */
async function load(wait) {
  const path = place(wait.run, wait.node);
  const [contract, summary, detail] = await Promise.all([get(`/blobs/${wait.digest}`), loadChange(path), get(path)]);
  return { wait, contract, summary, detail };
}

/**
 * @param {Shown} shown
 * @param {number} index
 * @returns {HTMLElement}
 */
function card({ wait, contract, summary, detail }, index) {
  const { run, node, digest, expires_at } = wait;
  const { push } = summary;
  const body = () => [
    caveatList(run, summary.caveats),
    contractTarget(contract, detail),
    push
      ? [
          fileList(run, push),
          h("h3", "Checks"),
          checkList(run, push),
          h("h3", "Diff"),
          diffList(run, push),
          contractTerms(contract, digest),
        ]
      : [
          contractTerms(contract, digest),
          h("h3", "Evidence"),
          h(
            "ul.evidence",
            contract.evidence.map((citation) => cited(run, citation)),
          ),
        ],
  ];
  return h(
    "li.card",
    { id: `contract-${index + 1}` },
    h("h2", `${index + 1}. ${nameOf(wait)}`, fixture(contract.fixture)),
    h(
      "p.muted",
      "In run ",
      link(run),
      `. It expires ${moment(expires_at)}. `,
      link(run, node, "Decide on this one alone"),
    ),
    summary.error ? problem(summary.error) : body(),
  );
}

/**
 * @param {Shown} shown
 * @param {number} index
 * @returns {Child[]}
 */
function row({ wait, contract, summary }, index) {
  const { push, caveats = [], error } = summary;
  const reveal = () => document.getElementById(`contract-${index + 1}`).scrollIntoView();
  const warnings = [
    ...(error ? ["it cannot be shown"] : warningsOf(summary, push?.change)),
    ...(contract.left_out?.length > 0 ? [`${count(contract.left_out.length, "item")} left out`] : []),
  ];
  return [
    h("button.jump", { type: "button", onclick: reveal }, `${index + 1}. ${nameOf(wait)}`),
    contract.repo ?? contract.connector,
    h("code", contract.target),
    push ? change(push.change.total) : !error && "an append",
    push && (push.checked ? badge("passed") : badge("failed", "none")),
    [
      fixture(contract.fixture),
      caveatCodes(caveats.map(({ code }) => code)),
      warnings.map((warning) => h("div.warning", warning)),
    ],
  ];
}

/**
 * @param {string} run
 * @param {string} digest of the very contracts that the page shows
 * @param {number} number of them
 * @returns {HTMLElement}
 */
function approvalForm(run, digest, number) {
  const message = h("textarea", { id: "message", rows: 2, disabled: !may("approve") });
  const outcome = h("div");
  const approve = async () => {
    await send(`${place(run)}/approve`, { message: message.value.trim() || undefined, digest });
    go(`/console${place(run)}`);
  };
  return h(
    "div.decide",
    h("p.muted", "Digest ", h("code.digest", digest)),
    h("label", { for: "message" }, "Comment (optional)"),
    message,
    h(
      "div.actions",
      action({ label: `Approve ${count(number, "write")}`, scope: "approve", look: "primary", outcome }, approve),
      h(
        "span.muted",
        may("approve") ? "Each run logs it with your name." : "This needs a token with the scope approve.",
      ),
    ),
    outcome,
  );
}

/**
 * @param {any} now what waits now
 * @param {Shown[]} shown
 * @param {any[]} gone those of them that no longer wait
 * @returns {Child}
 */
function news(now, shown, gone) {
  const again = h("a", { href: location.pathname }, "Show what waits now");
  const unshown = now.contracts.length + now.later - (shown.length - gone.length);
  return [
    gone.length > 0 &&
      h(
        "p.notice.bad",
        { role: "alert" },
        `This page can approve nothing, as these no longer wait: ${gone.map(nameOf).join(", ")}. `,
        again,
      ),
    unshown > 0 &&
      h(
        "p.notice.warn",
        `Not on this page, and so not approved: ${count(unshown, "later contract")}. `,
        shown.length < MOST ? again : `A page shows ${MOST} at a time.`,
      ),
    now.others.length > 0 &&
      h(
        "p.notice",
        `Not part of this: ${count(now.others.length, "node")} waiting for another decision. `,
        h("a", { href: "/console/" }, "Open the inbox"),
      ),
  ];
}

/**
 * The contracts are read once. What begins or ceases to wait after that is only reported.
 * @param {import("./page.js").Page} page
 * @param {string} id
 * @returns {Promise<void>}
 */
export function familyApprovalPage(page, id) {
  const [notices, decision] = [new Region(), new Region()];
  /** @type {Shown[]} */
  const shown = [];
  let first = null;
  let isDrawn = false;
  const toSummary = () => page.root.querySelector("section[aria-label='In short']").scrollIntoView();
  const draw = async () => {
    const { contracts } = first;
    while (shown.length < contracts.length && !page.signal.aborted) {
      fill(page.root, h("p.muted", `Reading contract ${digits(shown.length + 1)} of ${digits(contracts.length)}…`));
      shown.push(...(await Promise.all(contracts.slice(shown.length, shown.length + LOADED_AT_ONCE).map(load))));
    }
    const [{ run }, { totals }] = await Promise.all([get(`${place(id)}/outline`), get(`${place(id)}/children`)]);
    page.title(`Approve ${run.name}`);
    fill(
      page.root,
      crumbs(...ancestors(run), link(id, undefined, run.name), "Approve"),
      h("h1", `Approve ${count(shown.length, "write")}`),
      childTotals(totals),
      caveatList(id, run.caveats),
      shown.length === 0
        ? [empty("No contract waits for approval", link(id, undefined, "Back to the run")), notices.element]
        : [
            h("p", h("button.jump", { type: "button", onclick: toSummary }, "Go to the summary, with a line for each")),
            h("ol.contracts", shown.map(card)),
            section(
              "In short",
              table(["Node", "To", "Target", "Change", "Check", "To note"], shown.map(row)),
              notices.element,
              decision.element,
            ),
          ],
    );
  };
  return page.follow(async () => {
    const now = await get(`${place(id)}/waits?limit=${MOST}`);
    first ??= now;
    if (!isDrawn) await draw();
    isDrawn = true;
    const waiting = new Set(now.contracts.map(({ digest }) => digest));
    const gone = first.contracts.filter(({ digest }) => !waiting.has(digest));
    notices.show([now, gone], () => news(now, shown, gone));
    decision.show(gone.length > 0, () => {
      if (gone.length > 0) return null;
      return shown.some(({ summary }) => summary.error)
        ? h("p.notice.bad", "A contract cannot be shown, so none can be approved here. Reject that one first.")
        : approvalForm(id, first.digest, shown.length);
    });
  });
}
