// A run's children: their totals, the filters, and a row for each.

import { get, place, query } from "./api.js";
import { caveatCodes } from "./caveats.js";
import { h, Region } from "./dom.js";
import { awaited, change, cost, digits, testCounts, work } from "./format.js";
import { go, here } from "./page.js";
import { badge, empty, facts, link, outsideLink, pager, problem, reason, section, table } from "./parts.js";

/** @typedef {import("./dom.js").Child} Child */

/**
 * Green is for a child that is done with no caveat.
 * @param {any} child
 * @returns {Child}
 */
function stateOf({ state, caveats, waits_for, failure_allowed, error, skipped }) {
  const look = { done: caveats.length > 0 ? "weak" : "done", rejected: "weak" }[state] ?? state;
  return [
    failure_allowed ? badge("allowed_failure", "failed, allowed") : badge(look, state),
    reason(waits_for ? `for ${awaited(waits_for)}` : (skipped ?? error?.message)),
  ];
}

/**
 * @param {string} run
 * @param {any} child
 * @returns {Child[]}
 */
function row(run, child) {
  const status = child.state === "rejected" ? "done" : child.state;
  return [
    [link(run, child.node), child.url && h("div", outsideLink(child.url))],
    stateOf(child),
    work({ status, change: child.change })[0],
    child.tests && testCounts(child.tests),
    cost(child.usage),
    caveatCodes(child.caveats),
    child.run && link(child.run, undefined, h("span.mono", `…${child.run.slice(run.length)}`)),
  ];
}

/**
 * @param {any} totals
 * @returns {Child}
 */
export function childTotals({ count: all, states, done_with_caveats, changed, change: size, tests, usage }) {
  const part = ([state, number]) =>
    `${digits(number)} ${state}${state === "done" && done_with_caveats ? ` (${digits(done_with_caveats)} with caveats)` : ""}`;
  return facts({
    [`${digits(all)} ${all === 1 ? "child" : "children"}`]: Object.entries(states).map(part).join(", ") || "none",
    [`${digits(changed)} with a change`]: changed > 0 && change(size),
    Tests: tests && testCounts(tests),
    "Their cost": cost(usage),
  });
}

/**
 * @param {string} key of the filter in the page's address
 * @param {string} label
 * @param {Record<string, number>} counted
 * @param {string | null} chosen
 * @returns {Child}
 */
function choices(key, label, counted, chosen) {
  const choice = (value, text) =>
    h("a", { href: here({ [key]: value, children: null }), "aria-current": value === chosen && "true" }, text);
  const present = Object.entries({ ...(chosen && { [chosen]: 0 }), ...counted });
  return (
    present.length > 0 &&
    h(
      "nav.choices",
      { "aria-label": `${label} of a child` },
      h("span.muted", label),
      choice(null, "any"),
      present.map(([value, number]) => choice(value, `${value} ${digits(number)}`)),
    )
  );
}

/**
 * @param {string | null} item
 * @returns {HTMLElement}
 */
function keyFilter(item) {
  const input = h("input", {
    type: "search",
    "aria-label": "Part of an item's key",
    placeholder: "Part of a key",
    value: item,
  });
  const onsubmit = (event) => {
    event.preventDefault();
    go(here({ item: input.value, children: null }));
  };
  return h("form.filters", { onsubmit }, input, h("button", "Filter by key"));
}

/**
 * @param {import("./page.js").Page} page
 * @param {string} run
 * @returns {{element: HTMLElement, load: () => Promise<void>}}
 */
export function childrenView(page, run) {
  const [state, caveat, item] = ["state", "caveat", "item"].map((key) => page.query.get(key));
  const offset = page.offset("children");
  const [top, list] = [new Region(), new Region()];
  const all = h("a", { href: location.pathname }, "Show all children");
  const load = async () => {
    const found = await get(`${place(run)}/children${query({ offset, state, caveat, item })}`).catch((error) =>
      error.status === 400 ? { error } : Promise.reject(error),
    );
    if (found.error) return list.show(null, () => [problem(found.error), all]);
    const { totals, total, children } = found;
    top.show(totals, () => [
      childTotals(totals),
      choices("state", "State", totals.states, state),
      choices("caveat", "Caveat", totals.caveats, caveat),
    ]);
    list.show([total, children], () => [
      total < totals.count && h("p.muted", `${digits(total)} of ${digits(totals.count)} fit the filters. `, all),
      children.length > 0
        ? table(
            ["Child", "State", "Change", "Tests", "Cost", "Caveats", "Run"],
            children.map((child) => row(run, child)),
          )
        : empty("No child to show"),
      pager("children", offset, total, "children"),
    ]);
  };
  // The field is drawn once, so that news does not clear what is being typed.
  const element = section("Children", top.element, keyFilter(item), list.element);
  element.classList.add("children");
  return { element, load };
}

/**
 * What a `plan` node's page says of its child.
 * @param {any} detail
 * @param {any} [waits] those of the child
 * @returns {Child}
 */
export function childCard({ run, caveat_codes }, waits) {
  const item = (wait) =>
    h("li", link(wait.run, wait.node, [...wait.through, wait.node].join(" > ")), ` waits for ${awaited(wait.reason)}`);
  const all = waits ? [...waits.contracts, ...waits.others] : [];
  return h(
    all.length > 0 ? "div.card.asking" : "div.card",
    h("p", "This node stands for the run ", link(run), ", which has its logs, its tests and its attempts."),
    caveat_codes && h("p", "Caveats of that run: ", caveatCodes(caveat_codes)),
    all.length > 0 && h("ul", all.slice(0, 200).map(item)),
    all.length > 200 && h("p", `and ${digits(all.length - 200)} more`),
  );
}
