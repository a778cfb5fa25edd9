// The list of runs, paged and filtered.

import { get, query } from "./api.js";
import { caveatCodes, runBadge } from "./caveats.js";
import { fill, h, Region } from "./dom.js";
import { cost, counts, moment } from "./format.js";
import { go, here } from "./page.js";
import { badge, elapsed, empty, fixture, link, problem, table } from "./parts.js";

const SHOWN = 50;
const STATUSES = ["running", "waiting", "succeeded", "failed", "cancelled"];

/**
 * @param {Record<string, string>} given
 * @returns {HTMLElement[]} each a link to the runs that have it
 */
export function labels(given) {
  const pairs = Object.entries(given).map(([key, value]) => `${key}=${value}`);
  return pairs.map((label) => h("a.label", { href: `/console/runs${query({ label })}` }, label));
}

/**
 * @param {string | null} status
 * @param {string[]} chosen labels
 * @returns {HTMLElement}
 */
function filters(status, chosen) {
  const input = h("input", {
    placeholder: "key=value",
    "aria-label": "Label",
    pattern: ".+=.*",
    title: "key=value",
    required: true,
  });
  const onsubmit = (event) => {
    event.preventDefault();
    go(here({ label: [...new Set([...chosen, input.value])], before: null }));
  };
  const choice = (name) =>
    h("a", { href: here({ status: name, before: null }), "aria-current": name === status && "true" }, name ?? "all");
  const without = (label) => here({ label: chosen.filter((other) => other !== label), before: null });
  return h(
    "form.filters",
    { onsubmit },
    h("nav.choices", { "aria-label": "Status" }, [null, ...STATUSES].map(choice)),
    input,
    h("button", "Filter by label"),
    chosen.map((label) => h("a.label", { href: without(label), title: "Remove this filter" }, `${label} ×`)),
  );
}

/**
 * @param {any} run
 * @returns {import("./dom.js").Child[]}
 */
function row(run) {
  return [
    [link(run.id, undefined, h("strong", run.name)), " ", labels(run.labels), h("div.muted.mono", run.id)],
    [
      runBadge(run),
      fixture(run.fixture),
      run.anchor?.status === "pending" && badge("waiting", "not anchored yet"),
      h("div", caveatCodes((run.caveats ?? []).map(({ code }) => code))),
    ],
    counts(run.counts),
    moment(run.submitted_at),
    elapsed(run.submitted_at, run.ended_at),
    cost(run.usage),
  ];
}

/**
 * @param {import("./page.js").Page} page
 * @returns {Promise<void>}
 */
export async function runsPage(page) {
  const [status, label, before] = [page.query.get("status"), page.query.getAll("label"), page.query.get("before")];
  const list = new Region();
  const none = () =>
    status || label.length > 0 || before
      ? empty("No run matches", h("a", { href: "/console/runs" }, "Show all runs"))
      : empty(
          "No runs yet",
          h("code", "baton init"),
          " writes a first plan, and ",
          h("code", "baton run"),
          " starts it.",
        );
  page.title("Runs");
  fill(page.root, h("h1", "Runs"), filters(status, label), list.element);
  const following = page.follow(async () => {
    const runs = await get(`/runs${query({ limit: SHOWN + 1, status, label, before })}`);
    list.show(runs, () => [
      runs.length === 0
        ? none()
        : table(["Run", "Status", "Nodes", "Submitted", "Duration", "Cost"], runs.slice(0, SHOWN).map(row)),
      h(
        "nav.pager",
        { "aria-label": "Pages of runs" },
        before && h("a.button", { href: here({ before: null }) }, "Newest"),
        runs.length > SHOWN && h("a.button", { href: here({ before: runs[SHOWN - 1].id }) }, "Older"),
      ),
    ]);
  });
  // A bad filter leaves the form in place, so that it can be taken off.
  await following.catch((error) => (error.status === 400 ? fill(list.element, problem(error)) : Promise.reject(error)));
}
