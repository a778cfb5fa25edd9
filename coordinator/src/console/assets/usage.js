// Tokens and cost over a period, by model, plan or label.

import { get, query } from "./api.js";
import { fill, h, oneLine, Region, visible } from "./dom.js";
import { count, digits, dollars, moment } from "./format.js";
import { go, here } from "./page.js";
import { empty, facts, link, pager, problem, section, table } from "./parts.js";

const PERIODS = ["24h", "7d", "30d", "90d"];
/** The coordinator searches every log of the period for each load. */
const RELOAD_MS = 30_000;
const DAY_MS = 86_400_000;
/** A longer period has several days in each column. */
const MOST_COLUMNS = 92;
/** The groups after these share one colour. */
const COLOURS = 6;
const ROWS = 200;
const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeZone: "UTC" });

/**
 * @param {any} total
 * @returns {string}
 */
function price({ usage: { micro_usd: micro }, cost_known: isKnown }) {
  if (isKnown) return dollars(micro);
  return micro ? `${dollars(micro)} + unknown` : "unknown";
}

/**
 * @param {string} by
 * @param {string | null} key
 * @returns {string}
 */
function name(by, key) {
  return oneLine(key ?? (by.startsWith("label:") ? "(no such label)" : "(unknown)"));
}

/**
 * @param {string} since
 * @param {string} by
 * @returns {HTMLElement}
 */
function filters(since, by) {
  const input = h("input", { placeholder: "label key", "aria-label": "Label key", pattern: "[^=]+", required: true });
  const onsubmit = (event) => {
    event.preventDefault();
    go(here({ by: `label:${input.value}`, offset: null }));
  };
  const choices = (title, key, chosen, usual) =>
    h(
      "nav.choices",
      { "aria-label": title },
      h("span.muted", title),
      [...new Set([...usual, chosen])].map((value) =>
        h("a", { href: here({ [key]: value, offset: null }), "aria-current": value === chosen && "true" }, value),
      ),
    );
  return h(
    "form.filters",
    { onsubmit },
    choices("Period", "since", since, PERIODS),
    choices("Group by", "by", by, ["model", "plan"]),
    input,
    h("button", "Group by label"),
  );
}

/**
 * Draws a column for each day, with a part for each group.
 * @param {any} report
 * @param {"micro_usd" | "tokens"} measure
 * @param {(amount: number) => string} format
 * @returns {HTMLElement}
 */
function chart({ since, until, by, groups }, measure, format) {
  const first = since - (since % DAY_MS);
  const days = Math.max(1, Math.floor((until - first) / DAY_MS) + 1);
  const span = Math.ceil(days / MOST_COLUMNS) * DAY_MS;
  const columns = Array.from({ length: Math.ceil((days * DAY_MS) / span) }, () => new Array(COLOURS + 1).fill(0));
  for (const [index, group] of groups.entries())
    for (const day of group.days) {
      const column = columns[Math.floor((day.day - first) / span)] ?? columns.at(-1);
      column[Math.min(index, COLOURS)] += day[measure];
    }
  const highest = Math.max(...columns.map((parts) => parts.reduce((sum, part) => sum + part)));
  const column = (parts, place) =>
    h(
      "div.column",
      parts.map((amount, index) => {
        if (amount === 0) return null;
        const group = index < COLOURS ? name(by, groups[index].key) : "all others";
        const title = visible(`${DATE.format(first + place * span)}, ${group}: ${format(amount)}`);
        const style = { height: `${(100 * amount) / highest}%` };
        return h(`div.series-${index}`, { role: "img", title, "aria-label": title, style });
      }),
    );
  const unit = span === DAY_MS ? "day" : `${span / DAY_MS} days`;
  return h(
    "div.card.chart",
    h("h3", `${measure === "tokens" ? "Tokens" : "Known cost"} per ${unit} (UTC)`),
    h("div.scale.muted", format(highest)),
    h("div.columns", columns.map(column)),
    h("div.axis.muted", h("span", DATE.format(first)), h("span", DATE.format(until))),
  );
}

/**
 * What the totals leave out.
 * @param {any} report
 * @returns {import("./dom.js").Child}
 */
function gaps({ total, running_runs: running, unreadable_runs: unreadable }) {
  const unpriced = total.usage.unpriced_requests;
  const lost = total.lost_attempts;
  return [
    unpriced > 0 && h("p.notice.warn", `The cost of ${count(unpriced, "request")} is unknown, for lack of a price.`),
    lost > 0 && h("p.notice.warn", `The tokens and the cost of ${count(lost, "lost attempt")} are unknown.`),
    unreadable.length > 0 &&
      h(
        "p.notice.bad",
        "The totals may lack a part of these runs, which cannot be read:",
        unreadable.map((run) => [" ", link(run)]),
      ),
    running > 0 && h("p.muted", `${count(running, "run")} running. An attempt counts once it has ended.`),
  ];
}

/**
 * @param {any} report
 * @param {number} offset
 * @returns {import("./dom.js").Child}
 */
function totals(report, offset) {
  const { since, by, total, groups } = report;
  if (groups.length === 0) return [gaps(report), empty("No model was used", `Since ${moment(since)}.`)];
  const row = (group, index) => [
    [h(`span.swatch.series-${Math.min(offset + index, COLOURS)}`), h("strong", name(by, group.key))],
    price(group),
    digits(group.tokens),
    digits(group.usage.input_tokens),
    digits(group.usage.output_tokens),
    digits(group.usage.cache_read_tokens),
    digits(group.usage.cache_write_tokens),
    digits(group.runs),
  ];
  const title = { model: "Model", plan: "Plan" }[by] ?? by.replace("label:", "Label ");
  return [
    facts({
      Cost: h("strong", price(total)),
      Tokens: h("strong", digits(total.tokens)),
      Requests: digits(total.usage.requests),
      Runs: digits(total.runs),
      Since: moment(since),
    }),
    gaps(report),
    h("div.pair", chart(report, "micro_usd", dollars), chart(report, "tokens", digits)),
    section(
      "Totals",
      table(
        [title, "Cost", "Tokens", "Input", "Output", "Cache read", "Cache write", "Runs"],
        groups.slice(offset, offset + ROWS).map(row),
      ),
      pager("offset", offset, groups.length, "groups"),
      h("p.muted", "A reused result counts once, in the run that made it. Runs that gc has removed do not count."),
    ),
  ];
}

/**
 * @param {import("./page.js").Page} page
 * @returns {Promise<void>}
 */
export async function usagePage(page) {
  const since = page.query.get("since") ?? "7d";
  const by = page.query.get("by") ?? "model";
  const shown = new Region();
  page.title("Usage");
  fill(page.root, h("h1", "Usage"), filters(since, by), shown.element);
  const following = page.follow(async () => {
    const report = await get(`/usage${query({ since, by })}`);
    shown.show(report, () => totals(report, page.offset()));
  }, RELOAD_MS);
  // A bad choice leaves the form in place, so that it can be changed.
  await following.catch((error) =>
    error.status === 400 ? fill(shown.element, problem(error)) : Promise.reject(error),
  );
}
