// Shows an effect as one sequence, from its task to reading its record back.

import { get, place, send } from "./api.js";
import { checkList, diffList, fileList, recap } from "./approval.js";
import { caveatList } from "./caveats.js";
import { decisionForm } from "./decide.js";
import { excerpt } from "./diff.js";
import { h, Region } from "./dom.js";
import { approverName, moment, whyLeftOut } from "./format.js";
import { badge, block, facts, failure, fixture, fold, later, link, problem } from "./parts.js";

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
export function cited(run, { id, node, blob, connector, tool, args, gaps, fixture: isFixture }) {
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
 * Reads the files once, as they never change and a patch may be large.
 * @param {string} path the node's
 * @returns {Promise<{push?: any, error?: Error}>}
 */
export function loadChange(path) {
  return get(`${path}/approval`).catch((error) => (error.passing ? Promise.reject(error) : { error }));
}

/** @type {Record<string, string>} */
const REMARKS = {
  converted: "A clone has other line ends, encoding or $Id$ than the check saw",
  ignored: "Checked but not committed, as a .gitignore above the source ignores them",
  filtered: "Unchanged, and checked as the submitter's filter gave them",
  unfiltered: "Committed without their filter, which the submitter's git does not have",
  lfs: "Uploaded to Git LFS",
};

/**
 * @param {{kind: string, count: number, paths: string[]}} remark
 * @returns {Child}
 */
function remarkView({ kind, count, paths }) {
  const shown = paths.slice(0, 20);
  const more = count > shown.length ? ` and ${count - shown.length} more` : "";
  return h(kind === "lfs" ? "p.muted" : "p.notice.warn", `${REMARKS[kind] ?? kind}: ${shown.join(", ")}${more}`);
}

/**
 * Where a contract writes, and what is odd about it.
 * @param {any} contract
 * @param {any} view its node's
 * @returns {Child}
 */
export function contractTarget(contract, view) {
  const { change, record } = contract;
  const isPush = change.kind === "push";
  return [
    contract.left_out?.length > 0 &&
      h("p.notice.warn", `This goes ahead without these ${whyLeftOut(view)} items: ${contract.left_out.join(", ")}`),
    facts({
      Repository: contract.repo && h("code", contract.repo),
      Target: h("code", contract.target),
      Connector: [`${contract.connector}, at `, h("code", contract.endpoint), " ", fixture(contract.fixture)],
      Tool: h("code", contract.tool),
      "Checked tree": isPush && h("code", change.tree),
      "Committed tree": isPush && h("code", (change.committed ?? change).tree),
      Drops: change.drops?.length > 0 && [h("code", change.drops.join(" ")), ", which Baton pushed"],
      Joins: change.onto && `The open pull request ${change.onto}`,
      Proof: change.proof && "Pushed with the branch. It shows the plan to whoever can clone.",
      Push: change.kind === "earlier_push" && "None, as an earlier run pushed this commit",
      "Commit status": contract.status && [contract.status.state, ...contract.status.caveats].join("; "),
      Record: change.kind === "comment" ? "The comment's last line" : RECORD_PLACES[record.place],
    }),
    change.committed?.remarks?.map(remarkView),
  ];
}

/**
 * The text is shown as it is sent, and never as Markdown.
 * @param {any} write
 * @returns {Child}
 */
function pullRequest({ base, title, body, draft, replaces }) {
  const opens = ["Opens a pull request into ", h("code", base), draft && ", as a draft", "."];
  return [
    h("h3", "Pull request"),
    h("p", replaces ? `Replaces the title and the text of pull request ${replaces.number}.` : opens),
    h("p", h("strong", title)),
    block(body),
    replaces && fold("The text that it replaces", () => block(`${replaces.title}\n\n${replaces.body}`)),
  ];
}

/**
 * @param {any} contract
 * @param {string} digest
 * @returns {Child}
 */
export function contractTerms(contract, digest) {
  const { before, expected, change, record } = contract;
  const isPush = change.kind === "push";
  const added = !isPush && expected.startsWith(before);
  return [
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
    contract.pull_request && pullRequest(contract.pull_request),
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
async function recovered({ run, connector, repo, target }) {
  const found = await send("/recover", { run, connector, repo, target });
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
function decision({ approver, mandate, offer, status, error }) {
  if (approver) return h("p", badge("approved"), ` by ${approverName(approver)}, ${moment(mandate.approved_at)}`);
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
  if (!mandate) return h("p.muted", status === "skipped" ? why.message : "Nothing has been written.");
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
  const path = place(run, node);
  const isPush = brief.link.origins.some((origin) => origin.product === "tree");
  const basis = isPush ? ["Files", "Checks", "Diff"] : ["Evidence"];
  const names = ["Task", ...basis, "Gate", "Contract", "Decision", "Verification", "Recovery"];
  const caveats = new Region();
  // It is drawn by itself, so that news of a check does not clear a comment that is being typed.
  const inShort = new Region();
  const sections = Object.fromEntries(names.map((name) => [name, new Region()]));
  const steps = h(
    "ol.sequence",
    names.map((name) => h("li", { "data-step": name }, h("h2", name), sections[name].element)),
  );
  let shown = {};
  const update = async (detail) => {
    const { offer, waiting, status, error, mandate, reused_from } = detail;
    // The contract is fetched by its digest, so what is shown and what is approved cannot differ.
    if (offer && offer.contract.digest !== shown.digest) {
      const [contract, files] = await Promise.all([get(`/blobs/${offer.contract.digest}`), isPush && loadChange(path)]);
      shown = { digest: offer.contract.digest, contract, files };
    }
    const { contract, digest, files } = shown;
    const summary = offer && (await get(`${path}/approval?change=false`));
    const options = { onlyRefusal: Boolean(files?.error) && waiting?.reason === "approval" };
    const form = (reason) => waiting?.reason === reason && decisionForm(page, path, waiting, digest, options);
    const allCaveats = (summary ?? detail).caveats;
    caveats.show(allCaveats, () => caveatList(run, allCaveats));
    inShort.show([digest, summary], () => summary && recap(summary, files?.push?.change));
    const earlier =
      reused_from &&
      h("p", "This was done in run ", link(reused_from, node, reused_from), ", and is not written again.");
    sections.Task.show(null, () => [
      brief.task && h("p.prose", brief.task),
      h("p.muted", "A write to ", h("code", brief.target), ` through ${brief.connector}.`),
    ]);
    const origins = () =>
      h(
        "ul",
        brief.link.origins.map((origin) => h("li", `The ${origin.product} of `, link(run, origin.node))),
      );
    const none = () => h("p.muted", "There is no contract.");
    const ofFiles = (draw) => (files.error ? problem(files.error) : draw(run, files.push));
    const citations = () => contract.evidence.map((citation) => cited(run, citation));
    sections.Evidence?.show(digest, () => (contract?.evidence.length ? h("ul.evidence", citations()) : origins()));
    sections.Files?.show(digest, () => (contract ? ofFiles(fileList) : origins()));
    sections.Checks?.show(summary?.push, () => (contract ? checkList(run, summary.push) : none()));
    sections.Diff?.show(digest, () => (contract ? ofFiles(diffList) : none()));
    sections.Gate.show([digest, status, error], () => {
      if (offer)
        return h(
          "p",
          badge("allowed"),
          " The connector's policy allows this contract.",
          contract.evidence.length > 0 && " So does its evidence.",
        );
      return earlier || (status === "failed" ? failure(error) : h("p.muted", "Not reached."));
    });
    sections.Contract.show(digest, () =>
      contract
        ? [contractTarget(contract, detail), contractTerms(contract, digest)]
        : h("p.muted", "This run has made none."),
    );
    sections.Decision.show([digest, waiting, mandate, status], () =>
      waiting?.reason === "approval"
        ? [
            h("p", badge("waiting"), ` The contract expires ${moment(waiting.expires_at)}.`),
            inShort.element,
            form("approval"),
          ]
        : decision(detail),
    );
    sections.Verification.show(
      [status, waiting, error, detail.why],
      () => earlier || [verification(detail), form("unknown")],
    );
    sections.Recovery.show(Boolean(mandate), () =>
      mandate && ["append", "push"].includes(contract.change.kind)
        ? fold("Read this run's record back from the target", () => later(() => recovered(contract)))
        : h("p.muted", "An append or a push leaves a record in its target, which can be read back here."),
    );
  };
  return { element: h("div", caveats.element, steps), update };
}
