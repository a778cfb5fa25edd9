// A node's tests, failures first, with what has changed since the baseline.

import { get, place, query } from "./api.js";
import { h, oneLine } from "./dom.js";
import { digits } from "./format.js";
import { later, link, pager, table } from "./parts.js";

/** @typedef {import("./dom.js").Child} Child */

/**
 * @param {any} test
 * @returns {Child[]}
 */
function row({ id, status, before, remark, fault, note, message }) {
  const isFine = status === "passed" && [null, "fixed", "new"].includes(remark);
  const look = fault ? "bad" : isFine ? "good" : status === "skipped" && !remark ? "idle" : "warn";
  return [
    h(`span.badge.${look}`, status ?? (before ? "gone" : "absent")),
    [h("code", oneLine(id)), message && h("div.muted.prose.mono", message)],
    note,
  ];
}

/**
 * @param {string} run
 * @param {string} node
 * @param {number} offset
 * @returns {HTMLElement}
 */
export function testsView(run, node, offset) {
  return later(async () => {
    const page = await get(`${place(run, node)}/tests${query({ offset })}`);
    const { summary, baseline_node, problems, total, notable, tests } = page;
    return h(
      "div.tests",
      problems.map((problem) => h("p.notice.bad", `The check fails: ${problem}`)),
      summary && h("p", h("strong", summary.message)),
      total > 0 &&
        h(
          "p.muted",
          `Tests that failed or changed come first: ${digits(notable)} of ${digits(total)}.`,
          baseline_node && [" The baseline is ", link(run, baseline_node), "."],
        ),
      pager("tests", offset, total, "tests"),
      tests.length > 0 && table(["Result", "Test", "Change"], tests.map(row)),
    );
  });
}
