// Shows an effect as one sequence, from its task to reading its record back.

import { get, place, send } from "./api.js";
import { decisionForm } from "./decide.js";
import { diffView, excerpt } from "./diff.js";
import { h, Region } from "./dom.js";
import { moment } from "./format.js";
import { badge, block, facts, failure, fixture, fold, gateBadge, later, link } from "./parts.js";

/** @typedef {import("./dom.js").Child} Child */

const RECORD_PLACES = {
  document: "A document of its own, in a second write",
  append: "The end of the append",
  trailer: "The commit's trailer",
};

/**
 * @param {any} value
 * @returns {HTMLElement}
 */
function json(value) {
  return block(JSON.stringify(value, null, 2));
}

/**
 * @param {string} run
 * @param {any} citation
 * @returns {HTMLElement}
 */
function cited(run, { id, node, blob, connector, tool, args, gaps, fixture: isFixture }) {
  const reply = () => later(async () => json((await get(`/blobs/${blob.digest}`)).items[id]));
  return h(
    "li",
    h("strong", id),
    ` from ${connector}, sealed by `,
    link(run, node),
    " ",
    fixture(isFixture),
    gaps.map((gap) => h("p.notice.warn", `Not whole: ${gap}`)),
    fold(h("code", `${tool} ${JSON.stringify(args)}`), reply),
  );
}

/**
 * @param {string} run
 * @param {string} node whose tree is pushed
 * @returns {Promise<Child>}
 */
async function pushedWork(run, node) {
  const [detail, { link: about }] = await Promise.all([get(place(run, node)), get(`${place(run, node)}/brief`)]);
  const isWhole = about.from_source || about.kind === "merge";
  return [
    h(
      "p",
      "The tree that ",
      link(run, node),
      " left. ",
      gateBadge(detail.gate) ?? badge("waiting", "no check ran on it"),
    ),
    !isWhole &&
      h(
        "p.notice.warn",
        "This is only the last node's patch. The push also holds the work ",
        h("a", { href: `/console${place(run, node)}/chain` }, "before it"),
        ". For the whole change: ",
        h("code", `baton diff ${run} ${node}`),
      ),
    diffView(detail.products.patch),
  ];
}

/**
 * @param {any} contract
 * @param {string} digest
 * @returns {Child}
 */
function contractView(contract, digest) {
  const { before, expected, change, record } = contract;
  const isPush = change.kind === "push";
  const added = !isPush && expected.startsWith(before);
  return [
    contract.left_out?.length > 0 &&
      h("p.notice.warn", `This goes ahead without these failed items: ${contract.left_out.join(", ")}`),
    facts({
      Target: h("code", contract.target),
      Connector: [`${contract.connector}, at `, h("code", contract.endpoint), " ", fixture(contract.fixture)],
      Tool: h("code", contract.tool),
      Record: RECORD_PLACES[record.place],
    }),
    h(
      "div.pair",
      h(
        "div",
        h("h3", "Before"),
        before ? h("pre.before", before) : h("p.muted", isPush ? "There is no such branch." : "Empty."),
      ),
      h(
        "div",
        h("h3", "After"),
        h("pre.after", added ? [before, h("ins", expected.slice(before.length))] : h("ins", expected)),
      ),
    ),
    record.place === "append" && h("p.muted", "The {{slots}} at the end of the record are filled from the approval."),
    isPush && [h("h3", "Commit"), block(change.commit)],
    h("h3", "Stop conditions"),
    h(
      "ul",
      contract.stop_conditions.map((condition) => h("li", condition)),
    ),
    fold("The whole contract, with its exact arguments", () => json(contract)),
    h("p.muted", "Digest ", h("code.digest", digest)),
  ];
}

/**
 * @param {any} contract
 * @returns {Promise<Child>}
 */
async function recovered({ run, connector, target }) {
  const found = await send("/recover", { run, connector, target });
  const note = ({ location, text, in_target, record }) => [
    facts({
      "Found in": h("code", location),
      "Approved by": record.approved_by ?? "nobody",
      Contract: h("code", record.contract),
      Note: in_target ? badge("done", "still in the target") : badge("failed", "no longer in the target"),
    }),
    text === null ? h("p.notice.bad", "The note has been changed since.") : block(text),
  ];
  return [
    fixture(found.fixture),
    found.records.map(note),
    found.commits.map(({ commit, tree, message }) => [
      facts({ Commit: h("code", commit), Tree: h("code", tree) }),
      block(message),
    ]),
    h("p.muted", "Anyone who can write to the target could have written this. The bundle is the proof."),
  ];
}

/**
 * @param {any} detail
 * @returns {Child}
 */
function decision({ mandate, offer, status, error }) {
  if (mandate?.approved_by)
    return h("p", badge("approved"), ` by ${mandate.approved_by}, ${moment(mandate.approved_at)}`);
  if (mandate) return h("p.notice.warn", "No person approved: this connector does not require it.");
  return offer && status === "failed"
    ? failure(error)
    : h("p.muted", status === "cancelled" ? "The run was cancelled." : "There is nothing to decide.");
}

/**
 * @param {any} detail
 * @returns {Child}
 */
function verification({ status, mandate, waiting, error, products, why }) {
  const observed =
    products.observed && fold("What the re-read gave", () => excerpt(products.observed, "observed.txt", block));
  if (status === "done")
    return [h("p", badge("verified"), " A fresh re-read gave the whole expected value."), observed];
  if (waiting?.reason === "unknown") {
    return [
      h("p", badge("unknown"), " The write may or may not have happened. Baton will not write again."),
      failure(error),
      observed,
    ];
  }
  if (!mandate) return h("p.muted", "Nothing has been written.");
  return [error ? failure(error) : h("p.muted", why.message), observed];
}

/**
 * @param {import("./page.js").Page} page
 * @param {string} run
 * @param {string} node
 * @param {any} brief
 * @returns {{element: HTMLElement, update: (detail: any) => Promise<void>}}
 */
export function effectView(page, run, node, brief) {
  const names = ["Task", "Evidence", "Gate", "Contract", "Decision", "Verification", "Recovery"];
  const sections = Object.fromEntries(names.map((name) => [name, new Region()]));
  const element = h(
    "ol.sequence",
    names.map((name) => h("li", { "data-step": name }, h("h2", name), sections[name].element)),
  );
  let shown = {};
  const update = async (detail) => {
    const { offer, waiting, status, error, mandate, reused_from } = detail;
    // The contract is fetched by its digest, so what is shown and what is approved cannot differ.
    if (offer && offer.contract.digest !== shown.digest) {
      shown = { digest: offer.contract.digest, contract: await get(`/blobs/${offer.contract.digest}`) };
    }
    const { contract, digest } = shown;
    const form = (reason) => waiting?.reason === reason && decisionForm(page, place(run, node), waiting, digest);
    const earlier =
      reused_from &&
      h("p", "This was done in run ", link(reused_from, node, reused_from), ", and is not written again.");
    sections.Task.show(null, () => [
      brief.task && h("p.prose", brief.task),
      h("p.muted", "A write to ", h("code", brief.target), ` through ${brief.connector}.`),
    ]);
    sections.Evidence.show(digest, () => {
      if (!contract)
        return h(
          "ul",
          brief.link.origins.map((origin) => h("li", `The ${origin.product} of `, link(run, origin.node))),
        );
      if (contract.change.kind === "push") return later(() => pushedWork(run, contract.change.from));
      return h(
        "ul.evidence",
        contract.evidence.map((citation) => cited(run, citation)),
      );
    });
    sections.Gate.show([digest, status, error], () => {
      if (offer) return h("p", badge("passed"), " Policy and evidence allow this contract.");
      return earlier || (status === "failed" ? failure(error) : h("p.muted", "Not reached."));
    });
    sections.Contract.show(digest, () =>
      contract ? contractView(contract, digest) : h("p.muted", "This run has made none."),
    );
    sections.Decision.show([digest, waiting, mandate, status], () =>
      waiting?.reason === "approval"
        ? [h("p", badge("waiting"), ` The contract expires ${moment(waiting.expires_at)}.`), form("approval")]
        : decision(detail),
    );
    sections.Verification.show(
      [status, waiting, error, detail.why],
      () => earlier || [verification(detail), form("unknown")],
    );
    sections.Recovery.show(Boolean(mandate), () =>
      mandate
        ? fold("Read this run's record back from the target", () => later(() => recovered(contract)))
        : h("p.muted", "A write leaves a record in the target, which can be read back here."),
    );
  };
  return { element, update };
}
