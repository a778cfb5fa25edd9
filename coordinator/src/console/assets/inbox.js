// The first page: all that waits for a person, oldest first.

import { get, place, query } from "./api.js";
import { caveatCodes } from "./caveats.js";
import { fill, h, Region } from "./dom.js";
import { digits, moment } from "./format.js";
import { badge, elapsed, empty, fixture, gateBadge, link, pager } from "./parts.js";

const REASONS = {
  approval: ["Approval", "Review"],
  fix: ["Needs a fix", "Look and fix"],
  question: ["Question", "Answer"],
  unknown: ["Unknown outcome", "Resolve"],
};
const EXCERPT = 300;

/**
 * @param {any} item
 * @returns {HTMLElement}
 */
function entry({ run, run_name, root, parent_node, node, waiting, gate, target, fixture: isFixture, caveats }) {
  const [title, verb] = REASONS[waiting.reason];
  const said = waiting.message ?? "";
  return h(
    "li.card",
    h(
      "div",
      h(
        "h2",
        badge(waiting.reason, title),
        link(run, node, parent_node ? `${parent_node} > ${node}` : node),
        waiting.reason === "fix" && gateBadge({ gate }),
        fixture(isFixture),
      ),
      target && h("p", "A write to ", h("code", target)),
      caveats.length > 0 && h("p", "Caveats of the run: ", caveatCodes(caveats)),
      said && h("p.prose", said.slice(0, EXCERPT), said.length > EXCERPT && h("em", " … the rest is on its page")),
      h(
        "p.muted",
        link(run, undefined, run_name),
        root && [" in the family of ", link(root)],
        " · waiting for ",
        elapsed(waiting.since),
        waiting.expires_at && ` · expires ${moment(waiting.expires_at)}`,
      ),
    ),
    h("a.button", { href: `/console${place(run, node)}` }, verb),
  );
}

/**
 * @param {any[]} items
 * @returns {HTMLElement[]} a way to one approval for each family with a contract among them
 */
function families(items) {
  const roots = items.filter(({ root, waiting }) => root && waiting.reason === "approval").map(({ root }) => root);
  return [...new Set(roots)].map((root) =>
    h(
      "div.notice.warn.spread",
      h("span", "Children of run ", link(root), " wait for approval."),
      h("a.button", { href: `/console${place(root)}/approve` }, "Review them together"),
    ),
  );
}

/**
 * @param {import("./page.js").Page} page
 * @returns {Promise<void>}
 */
export function inboxPage(page) {
  const list = new Region();
  const offset = page.offset();
  fill(page.root, h("h1", "Inbox"), list.element);
  return page.follow(async () => {
    const { total, items } = await get(`/inbox${query({ offset })}`);
    page.title(total ? `(${total}) Inbox` : "Inbox");
    list.show([total, items], () =>
      total === 0
        ? empty(
            "Nothing waits for you",
            "Approvals, work that needs a fix, questions and unknown outcomes appear here. Runs that have ended do not: see the ",
            h("a", { href: "/console/runs?status=failed" }, "failed runs"),
            ".",
          )
        : [
            h(
              "p.muted",
              `${digits(total)} waiting for a person, oldest first. `,
              h("a", { href: "/console/runs?status=failed" }, "Failed runs"),
            ),
            families(items),
            h("ol.inbox", items.map(entry)),
            pager("offset", offset, total, "items"),
          ],
    );
  });
}
