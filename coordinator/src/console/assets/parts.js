// The pieces that several pages are made of.

import { may, place } from "./api.js";
import { fill, h, oneLine } from "./dom.js";
import { digits, duration, gateInWords, moment } from "./format.js";
import { here } from "./page.js";

/** @typedef {import("./dom.js").Child} Child */

/** The most entries that the coordinator gives in a page. */
export const PAGE = 200;
const EXCERPT = 120;

const TONES = {
  good: ["done", "succeeded", "closed", "passed", "verified", "approved"],
  bad: [
    "failed",
    "verify_failed",
    "unverified",
    "review_failed",
    "conflict",
    "unknown",
    "rejected",
    "refused",
    "no_change",
    "bad_list",
    "outside_writes",
  ],
  warn: ["weak", "allowed_failure", "waiting", "no_handoff", "approval", "fix", "question"],
  busy: ["running"],
};

/**
 * @param {string} state
 * @returns {string}
 */
export function tone(state) {
  return Object.keys(TONES).find((name) => TONES[name].includes(state)) ?? "idle";
}

/**
 * @param {string} state
 * @param {string} [text]
 * @returns {HTMLElement}
 */
export function badge(state, text = state) {
  return h(`span.badge.${tone(state)}`, text);
}

/**
 * The gate of an agent with no role can close with no check, and that is not green.
 * @param {{gate: string | null, checked?: boolean}} node
 * @returns {Child}
 */
export function gateBadge({ gate, checked }) {
  const look = gate === "closed" && !checked ? "idle" : tone(gate);
  return gate && h(`span.badge.${look}`, { title: `Gate: ${gate}` }, gateInWords({ gate, checked }));
}

/**
 * @param {boolean} isFixture
 * @returns {Child}
 */
export function fixture(isFixture) {
  return isFixture && h("span.badge.fixture", { title: "A connector or a worker that only pretends" }, "FIXTURE");
}

/**
 * @param {boolean} isFixture
 * @returns {Child}
 */
export function fixtureNotice(isFixture) {
  return (
    isFixture &&
    h(
      "p.notice.fixture",
      "FIXTURE: a connector or a worker here only pretends. Its data is made up, and it reaches no real system.",
    )
  );
}

/**
 * @param {string} run
 * @param {string} [node]
 * @param {Child} [text]
 * @returns {HTMLElement}
 */
export function link(run, node, text = node ?? run) {
  return h("a", { href: `/console${place(run, node)}` }, text);
}

/**
 * A forge gave the address, so it is a link only if it leads to a web page. The link shows where.
 * @param {string} [url]
 * @returns {Child}
 */
export function outsideLink(url) {
  if (!url) return null;
  const isPage = /^https?:\/\//i.test(url) && URL.canParse(url);
  return isPage ? h("a", { href: url, rel: "noopener noreferrer" }, oneLine(url)) : oneLine(url);
}

/**
 * @param {{digest: string}} blob
 * @param {string} name
 * @param {string} [text]
 * @returns {HTMLElement}
 */
export function download(blob, name, text = name) {
  return h("a", { href: `/v1/blobs/${blob.digest}`, download: name }, text);
}

/**
 * @param {...Child} steps
 * @returns {HTMLElement}
 */
export function crumbs(...steps) {
  const all = [h("a", { href: "/console/runs" }, "Runs"), ...steps];
  return h(
    "nav.crumbs",
    { "aria-label": "Breadcrumbs" },
    all.map((step) => h("span", step)),
  );
}

/**
 * @param {{id: string, parent?: string, parent_node?: string}} run
 * @returns {Child[]} the steps above a child, for `crumbs`
 */
export function ancestors({ parent, parent_node }) {
  return parent ? [link(parent), link(parent, parent_node)] : [];
}

/**
 * @param {string} title
 * @param {...Child} children
 * @returns {HTMLElement}
 */
export function section(title, ...children) {
  return h("section", { "aria-label": title }, h("h2", title), children);
}

/**
 * @param {string} title
 * @param {...Child} advice
 * @returns {HTMLElement}
 */
export function empty(title, ...advice) {
  return h("div.empty", h("strong", title), advice.length > 0 && h("p", advice));
}

/**
 * @param {Error} error
 * @returns {HTMLElement}
 */
export function problem(error) {
  return h("p.notice.bad", { role: "alert" }, error.message);
}

/**
 * @param {{code: string, message: string} | null} error
 * @returns {Child}
 */
export function failure(error) {
  if (!error) return null;
  return h("p.notice.bad.prose", !error.message.startsWith(error.code) && [h("code", error.code), " "], error.message);
}

/**
 * @param {string} text
 * @returns {HTMLElement}
 */
export function block(text) {
  return h("pre.scroll", { tabindex: 0 }, text);
}

/**
 * @param {Record<string, Child>} values those that are empty are left out
 * @returns {HTMLElement}
 */
export function facts(values) {
  const present = Object.entries(values).filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    present.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}

/**
 * The start of a reason, for a table's cell. Its node's page has all of it.
 * @param {string} [text]
 * @returns {Child}
 */
export function reason(text) {
  if (!text) return null;
  const start = text.split("\n")[0].slice(0, EXCERPT);
  return h("div.muted", oneLine(start), start.length < text.length && " …");
}

/**
 * A column with nothing in it is left out. On a narrow screen each row becomes a card, and each cell carries its heading.
 * @param {string[]} headings
 * @param {Child[][]} rows
 * @returns {HTMLElement}
 */
export function table(headings, rows) {
  const drawn = rows.map((row) =>
    row.map((cell, index) => h("td", { "data-heading": headings[index] }, cell === "" ? null : cell)),
  );
  const isUsed = headings.map((_, index) => drawn.some((cells) => cells[index].textContent));
  const line = (cells) =>
    h(
      "tr",
      cells.filter((_, index) => isUsed[index]),
    );
  const head = line(headings.map((heading) => h("th", { scope: "col" }, heading)));
  return h("table", h("thead", head), h("tbody", drawn.map(line)));
}

/**
 * Says which part of a list is shown, unless that is all of it.
 * @param {string} key of the offset in the page's address
 * @param {number} offset
 * @param {number} total
 * @param {string} noun in the plural
 * @returns {Child}
 */
export function pager(key, offset, total, noun) {
  if (offset === 0 && total <= PAGE) return null;
  const shown = offset < total ? `${digits(offset + 1)} to ${digits(Math.min(total, offset + PAGE))}` : "none";
  const last = Math.max(0, Math.ceil(total / PAGE) - 1) * PAGE;
  const turn = (to, text) => h("a.button", { href: here({ [key]: to }) }, text);
  return h(
    "nav.pager",
    { "aria-label": `Pages of ${noun}` },
    h("span", `Showing ${shown} of ${digits(total)} ${noun}`),
    offset > PAGE && turn(0, "First"),
    offset > 0 && turn(Math.max(0, offset - PAGE), "Previous"),
    offset + PAGE < total && turn(offset + PAGE, "Next"),
    offset + PAGE < last && turn(last, "Last"),
  );
}

/**
 * @param {number | null} from
 * @param {number | null} [to] without it, the time goes on counting
 * @returns {Child}
 */
export function elapsed(from, to) {
  if (!from) return null;
  return to ? duration(to - from) : h("span", { "data-since": from, title: moment(from) }, duration(Date.now() - from));
}

/** @returns {void} */
export function tick() {
  for (const clock of document.querySelectorAll("[data-since]"))
    fill(clock, duration(Date.now() - Number(clock.getAttribute("data-since"))));
}

/**
 * A button that needs a scope. It is off while its request is under way, and puts a refusal into `outcome`.
 * @param {{label: string, scope: string, look?: string, outcome: HTMLElement}} about
 * @param {() => Promise<void>} act
 * @returns {HTMLElement}
 */
export function action({ label, scope, look = "plain", outcome }, act) {
  const onclick = async () => {
    button.disabled = true;
    fill(outcome);
    try {
      await act();
    } catch (error) {
      const unsure = error.passing ? " It may or may not have been done." : " Nothing was changed.";
      fill(outcome, problem(new Error(`${label}: ${error.message}.${unsure}`)));
    }
    button.disabled = false;
  };
  const title = !may(scope) && `Needs a token with the scope ${scope}`;
  const button = h("button", { class: look, type: "button", disabled: !may(scope), title, onclick }, label);
  return button;
}

/**
 * Shows what `load` gives, or why it could not, with a way to try again.
 * @param {() => Promise<Child>} load
 * @returns {HTMLElement}
 */
export function later(load) {
  const box = h("div");
  const start = () => {
    fill(box, h("p.muted", "Loading…"));
    const retry = h("button", { type: "button", onclick: start }, "Try again");
    load().then(
      (loaded) => fill(box, loaded),
      (error) => fill(box, problem(error), retry),
    );
  };
  start();
  return box;
}

/**
 * Closed at first, and drawn each time that it is opened.
 * @param {Child} summary
 * @param {() => Child} draw
 * @returns {HTMLElement}
 */
export function fold(summary, draw) {
  const inside = h("div");
  return h(
    "details",
    { ontoggle: (event) => event.target.open && fill(inside, draw()) },
    h("summary", summary),
    inside,
  );
}
