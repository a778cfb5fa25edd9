// Triggers: what each waits for, its next and last run, and what it passed over.

import { get, query } from "./api.js";
import { caveatCodes, runBadge } from "./caveats.js";
import { fill, h, oneLine, Region } from "./dom.js";
import { count, moment } from "./format.js";
import { badge, empty, link, PAGE, pager, section, table } from "./parts.js";

/** @typedef {import("./dom.js").Child} Child */

/** The list is of every trigger, so it is loaded less often than other pages. */
const EVERY_MS = 3000;
const CAUSES = {
  schedule: "its schedule",
  comment: "a comment",
  label: "a label",
  checks_failed: "failed checks",
  manual: "a request",
};

/**
 * @param {string} name
 * @returns {HTMLElement}
 */
function triggerLink(name) {
  return h("a", { href: `/console/triggers${query({ name })}` }, oneLine(name));
}

/**
 * @param {{name: string, event: string, actor?: string, round?: number}} trigger a run's
 * @returns {Child}
 */
export function startedBy({ name, event, actor, round }) {
  const more = `${actor ? ` by ${oneLine(actor)}` : ""}${round ? `, round ${round}` : ""}`;
  return [triggerLink(name), `, on ${CAUSES[event] ?? event}${more}`];
}

/**
 * @param {any} on
 * @returns {Child}
 */
function events({ schedule, comment, label, checks_failed: checks }) {
  const scope = ({ connector, repos, actors }) =>
    h("span.muted", oneLine(` in ${repos.join(", ")} of ${connector}${actors ? `, by ${actors.join(", ")}` : ""}`));
  return [
    schedule && h("div", h("code", schedule.cron), " ", schedule.timezone),
    comment && h("div", "Comment ", h("code", comment.command), scope(comment)),
    label && h("div", "Label ", h("code", label.name), scope(label)),
    checks && h("div", `Failed checks, for ${count(checks.max_rounds, "round")}`, scope(checks)),
  ];
}

/**
 * @param {any} trigger
 * @returns {Child}
 */
function nextRun({ paused, next_run: next, on }) {
  // With no person behind the pause, the trigger has stopped by itself.
  if (paused) return [paused.by ? badge("waiting", "paused") : badge("failed", "stopped"), h("div.muted", paused.why)];
  if (next) return moment(next);
  return on.schedule ? "No tick is left" : "At its next event";
}

/**
 * @param {any} trigger
 * @returns {Child}
 */
function lastRun({ last_run: last, failures }) {
  if (!last) return "None yet";
  const { run, summary, error, at } = last;
  // The caveats of a removed run are gone with it, so it must not look like a clean success.
  const state = summary ? runBadge(summary) : run ? badge("removed", "removed by gc") : badge("failed", "not started");
  return [
    state,
    failures > 1 && badge("failed", `${count(failures, "failure")} in a row`),
    h("div", caveatCodes((summary?.caveats ?? []).map(({ code }) => code))),
    h("div", summary ? link(run, undefined, moment(at)) : moment(at)),
    error && h("div.muted", error),
  ];
}

/**
 * @param {any[]} triggers
 * @param {number} offset
 * @returns {Child}
 */
function triggerTable(triggers, offset) {
  const row = (trigger) => [
    [h("strong", triggerLink(trigger.name)), h("div.muted", `Owned by ${oneLine(trigger.owner)}`)],
    events(trigger.on),
    nextRun(trigger),
    lastRun(trigger),
  ];
  return [
    table(["Trigger", "Runs on", "Next run", "Last run"], triggers.slice(offset, offset + PAGE).map(row)),
    pager("offset", offset, triggers.length, "triggers"),
  ];
}

/**
 * @param {any[]} notes
 * @param {number} offset
 * @returns {Child}
 */
function passedOver(notes, offset) {
  if (notes.length === 0)
    return empty("Nothing was passed over", "A delivery or a tick that starts no run appears here.");
  const row = ({ at, trigger, delivery, what, reason, why }) => [
    [oneLine(what), delivery && h("div.muted.mono", oneLine(delivery))],
    moment(at),
    trigger && triggerLink(trigger),
    [h("code", reason), " ", oneLine(why)],
  ];
  return [
    table(["Event", "When", "Trigger", "Why"], notes.slice(offset, offset + PAGE).map(row)),
    pager("passed", offset, notes.length, "events"),
    h("p.muted", "Deliveries and ticks that started no run: the latest few for each trigger and reason."),
  ];
}

/**
 * @param {import("./page.js").Page} page
 * @returns {Promise<void>}
 */
export function triggersPage(page) {
  const name = page.query.get("name");
  const list = new Region();
  const passed = new Region();
  const title = name ? `Trigger ${oneLine(name)}` : "Triggers";
  const none = () =>
    name
      ? empty("No trigger has this name", "It may have been removed.")
      : empty("No triggers yet", h("code", "baton trigger add PLAN"), " adds a plan that has ", h("code", "on"), ".");
  page.title(title);
  fill(
    page.root,
    h("h1", title),
    name &&
      h(
        "p",
        h("a", { href: `/console/runs${query({ label: `trigger=${name}` })}` }, "Its runs"),
        " · ",
        h("a", { href: "/console/triggers" }, "All triggers"),
      ),
    list.element,
    section("Passed over", passed.element),
  );
  return page.follow(async () => {
    const [all, allNotes] = await Promise.all([get("/triggers"), get("/passed-over")]);
    const triggers = all.filter((trigger) => !name || trigger.name === name);
    const notes = name ? (triggers[0]?.passed_over ?? []) : allNotes;
    list.show(triggers, () => (triggers.length === 0 ? none() : triggerTable(triggers, page.offset())));
    passed.show(notes, () => passedOver(notes, page.offset("passed")));
  }, EVERY_MS);
}
