// Shows what makes a run or a node weaker than its status looks.

import { h, oneLine } from "./dom.js";
import { badge, link } from "./parts.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {{code: string, node: string | null, message: string}} Caveat */

/**
 * Only a success that is known to have no caveat is green. A list lacks those of a run that an earlier release ended.
 * @param {{status: string, caveats?: Caveat[] | null}} run
 * @returns {HTMLElement}
 */
export function runBadge({ status, caveats }) {
  if (status !== "succeeded" || caveats?.length === 0) return badge(status);
  return badge("weak", caveats ? "succeeded with caveats" : "succeeded, caveats unknown");
}

/**
 * The state whose colour a node has. Green is for one that is done with nothing against it.
 * @param {string} id
 * @param {any} view
 * @param {Caveat[] | null} caveats the run's, or the node's own
 * @returns {string}
 */
export function nodeState(id, view, caveats) {
  if (view.failure_allowed) return "allowed_failure";
  if (view.status !== "done") return view.status;
  const lacksItems = view.left_out || (view.items && (view.items.failed || !view.items.done));
  const namesIt = ({ node }) => node === id || (view.plan && node?.startsWith(`${id}[`));
  if (lacksItems || view.caveat_codes || caveats?.some(namesIt)) return "weak";
  return view.baseline ? "baseline" : "done";
}

/**
 * @param {string} id
 * @param {any} view
 * @param {Caveat[] | null} caveats the run's, or the node's own
 * @returns {HTMLElement}
 */
export function nodeBadge(id, view, caveats) {
  if (view.plan && view.status === "skipped" && view.error?.code === "rejected") return badge("weak", "rejected");
  return badge(nodeState(id, view, caveats), view.failure_allowed ? "failed, allowed" : view.status);
}

/**
 * @param {string[]} codes
 * @returns {Child} each once
 */
export function caveatCodes(codes) {
  return [...new Set(codes)].map((code) => h("span.label.warn", code));
}

/**
 * @param {string} run
 * @param {Caveat[] | null} caveats
 * @returns {Child}
 */
export function caveatList(run, caveats) {
  const item = ({ code, node, message }) =>
    h("li", caveatCodes([code]), " ", node && [link(run, node), ": "], oneLine(message));
  return (
    caveats?.length > 0 &&
    h("section.notice.warn.caveats", { "aria-label": "Caveats" }, h("h2", "Caveats"), h("ul", caveats.map(item)))
  );
}
