// One run: its graph, its nodes and its attempts.

import { get, place, query, send } from "./api.js";
import { caveatList, nodeBadge, runBadge } from "./caveats.js";
import { childrenView } from "./children.js";
import { fill, h, Region } from "./dom.js";
import { awaited, cost, count, counts, digits, itemCounts, moment, whyLeftOut, work } from "./format.js";
import { graph } from "./graph.js";
import { go, here } from "./page.js";
import {
  action,
  ancestors,
  badge,
  crumbs,
  elapsed,
  empty,
  facts,
  fixture,
  fixtureNotice,
  gateBadge,
  link,
  outsideLink,
  pager,
  reason,
  section,
  table,
} from "./parts.js";
import { labels } from "./runs.js";
import { timeline } from "./timeline.js";
import { startedBy } from "./triggers.js";

/** @typedef {import("./dom.js").Child} Child */

/**
 * @param {import("./page.js").Page} page
 * @param {any} outline
 * @param {HTMLElement} outcome
 * @param {string} once makes a repeated click start one rerun only
 * @returns {Child}
 */
function heading(page, { run, cancelled }, outcome, once) {
  const path = place(run.id);
  const cancel = async () => {
    if (!confirm("Cancel this run? Its running nodes are stopped.")) return;
    await send(`${path}/cancel`);
    page.refresh();
  };
  const rerun = async () => go(`/console${place((await send(`${path}/rerun`, { idempotency_key: once })).id)}`);
  return h(
    "div.heading",
    h(
      "h1",
      run.name,
      runBadge(run),
      cancelled && !run.ended_at && badge("waiting", "cancelling"),
      fixture(run.fixture),
    ),
    h(
      "div.actions",
      h("a.button", { href: `/console${path}/proof` }, "Proof"),
      h(
        "a.button",
        { href: `/v1${path}/bundle`, download: `${run.id}.tar` },
        run.ended_at ? "Download bundle" : "Download bundle so far",
      ),
      // A family is rerun from its root.
      run.ended_at
        ? !run.parent && action({ label: "Rerun", scope: "submit", outcome }, rerun)
        : action({ label: "Cancel run", scope: "submit", look: "danger", outcome }, cancel),
    ),
  );
}

/**
 * @param {any} outline
 * @returns {Child}
 */
function summary({ run, submitted_by, has_children }) {
  const waiting = run.counts.waiting;
  return [
    facts({
      Submitted: `${moment(run.submitted_at)} by ${submitted_by}`,
      Trigger: run.trigger && startedBy(run.trigger),
      Duration: elapsed(run.submitted_at, run.ended_at),
      Nodes: counts(run.counts),
      Cost: cost(run.usage),
      "Child of": run.parent && [link(run.parent), ", as ", link(run.parent, run.parent_node)],
      "Rerun of": run.rerun_of && link(run.rerun_of),
      Labels: Object.keys(run.labels).length > 0 && labels(run.labels),
      Anchor: run.anchor && (run.anchor.status === "anchored" ? "anchored" : badge("waiting", "not anchored yet")),
    }),
    fixtureNotice(run.fixture),
    caveatList(run.id, run.caveats),
    waiting &&
      h(
        "p.notice.warn",
        `${count(waiting, "node")} ${waiting === 1 ? "waits" : "wait"} for a person. `,
        has_children && [h("a", { href: `/console${place(run.id)}/approve` }, "Review the contracts together"), " · "],
        h("a", { href: "/console/" }, "Open the inbox"),
      ),
  ];
}

/**
 * @param {any} run
 * @param {any[]} nodes
 * @returns {HTMLElement}
 */
function nodeTable(run, nodes) {
  const notes = (view) =>
    [
      view.waiting && `waits for ${awaited(view.waiting.reason)}`,
      view.items && itemCounts(view),
      ...work(view),
      view.reused_from && (view.cached ? "cached" : "reused"),
      view.left_out && !view.skipped && `${count(view.left_out.length, `${whyLeftOut(view)} item`)} left out`,
      view.attempts > 1 && count(view.attempts, "attempt"),
    ]
      .filter(Boolean)
      .join(", ");
  const row = ({ id, view }) => [
    [link(run.id, id), view.url && h("div", outsideLink(view.url))],
    [nodeBadge(id, view, run.caveats), gateBadge(view), fixture(view.fixture)],
    [notes(view) || null, reason(view.error?.message)],
    view.worker,
    view.status === "running" || view.ended_at ? elapsed(view.started_at, view.ended_at) : null,
    cost(view.usage),
  ];
  return table(["Node", "Status", "Notes", "Worker", "Duration", "Cost"], nodes.map(row));
}

/**
 * @param {Record<string, number>} byStatus
 * @param {string | null} chosen
 * @returns {HTMLElement}
 */
function statusFilter(byStatus, chosen) {
  const choice = (status, text) =>
    h("a", { href: here({ status, offset: null, items: null }), "aria-current": status === chosen && "true" }, text);
  const present = Object.entries(byStatus).map(([status, number]) => choice(status, `${status} ${digits(number)}`));
  return h("nav.choices", { "aria-label": "Status" }, choice(null, "all"), present);
}

/**
 * @param {import("./page.js").Page} page
 * @param {string} id
 * @returns {Promise<void>}
 */
export function runPage(page, id) {
  const [status, open] = [page.query.get("status"), page.query.get("open")];
  const [offset, itemOffset, attemptOffset] = [page.offset(), page.offset("items"), page.offset("attempts")];
  const [path, top, about, family, drawing, expanded, bars, list] = Array.from({ length: 8 }, () => new Region());
  const children = childrenView(page, id);
  const outcome = h("div");
  const once = `console-${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;
  fill(
    page.root,
    path.element,
    top.element,
    outcome,
    [about, family, drawing, expanded, bars, list].map((region) => region.element),
  );
  let [size, attempts, items] = [null, null, null];
  return page.follow(async () => {
    const outline = await get(`${place(id)}/outline${query({ offset, status })}`);
    const { run, nodes, total } = outline;
    if (outline.size !== size) {
      [attempts, items] = await Promise.all([
        get(`${place(id)}/attempts${query({ offset: attemptOffset })}`),
        open && get(`${place(id)}/outline${query({ of: open, offset: itemOffset, status })}`),
        outline.has_children && children.load(),
      ]);
      size = outline.size;
    }
    page.title(`${run.name}: ${runBadge(run).textContent}`);
    path.show(null, () => crumbs(...ancestors(run), id));
    family.show(null, () => outline.has_children && children.element);
    top.show([run.status, outline.cancelled, run.fixture], () => heading(page, outline, outcome, once));
    about.show(run, () => summary(outline));
    drawing.show(size, () =>
      section(
        "Graph",
        statusFilter(run.counts, status),
        pager("offset", offset, total, "nodes"),
        nodes.length > 0 ? graph(run, nodes, open) : empty("No node matches"),
      ),
    );
    expanded.show([items, run.caveats], () =>
      items
        ? section(
            `Items of ${open}`,
            pager("items", itemOffset, items.total, "items"),
            items.nodes.length > 0 ? nodeTable(run, items.nodes) : empty("No items to show", link(id, open, "See why")),
          )
        : null,
    );
    const isMoving = attempts.attempts.some((attempt) => !attempt.ended_at);
    // The attempts of a family are mostly its children's.
    const hasTimeline = attempts.total > 0 || !outline.has_children;
    bars.show(
      [attempts, isMoving && Date.now()],
      () =>
        hasTimeline &&
        section(
          "Timeline",
          pager("attempts", attemptOffset, attempts.total, "attempts"),
          timeline(id, attempts.attempts),
        ),
    );
    list.show(
      [nodes, run.caveats],
      () => nodes.length > 0 && section("Nodes", nodeTable(run, nodes), pager("offset", offset, total, "nodes")),
    );
    return Boolean(run.ended_at) && run.anchor?.status !== "pending";
  });
}
