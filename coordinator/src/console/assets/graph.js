// Draws a page of a run's nodes as a graph, from left to right.

import { place } from "./api.js";
import { nodeState } from "./caveats.js";
import { h, svg, visible } from "./dom.js";
import { count, gateInWords, itemCounts, work } from "./format.js";
import { here } from "./page.js";
import { tone } from "./parts.js";

const [WIDTH, HEIGHT, ACROSS, DOWN, MARGIN] = [176, 66, 44, 16, 16];

/**
 * Puts each node one column after its last dependency, and near the rows of those that it depends on.
 * @param {any[]} nodes
 * @returns {Map<string, {x: number, y: number}>}
 */
function layOut(nodes) {
  const byId = new Map(nodes.map((node) => [node.id, node]));
  const depths = new Map();
  const depth = (id) => {
    if (!depths.has(id)) depths.set(id, Math.max(-1, ...byId.get(id).after.map(depth)) + 1);
    return depths.get(id);
  };
  const columns = [];
  for (const node of nodes) {
    columns[depth(node.id)] ??= [];
    columns[depth(node.id)].push(node);
  }
  const places = new Map();
  const pull = ({ after }) => after.reduce((sum, id) => sum + places.get(id).y, 0) / after.length || MARGIN;
  for (const [index, column] of columns.entries()) {
    let free = MARGIN;
    for (const node of column.sort((one, other) => pull(one) - pull(other))) {
      const y = Math.max(free, pull(node) - ((pull(node) - MARGIN) % (HEIGHT + DOWN)));
      places.set(node.id, { x: MARGIN + index * (WIDTH + ACROSS), y });
      free = y + HEIGHT + DOWN;
    }
  }
  return places;
}

/**
 * @param {any} run
 * @param {any} node
 * @param {{x: number, y: number}} at
 * @param {boolean} isOpen
 * @returns {HTMLElement}
 */
function box(run, { id, kind, role, for_each, after_elsewhere, view }, at, isOpen) {
  const href = for_each ? here({ open: isOpen ? null : id, items: null }) : `/console${place(run.id, id)}`;
  const style = { left: `${at.x}px`, top: `${at.y}px`, width: `${WIDTH}px`, height: `${HEIGHT}px` };
  const state = nodeState(id, view, run.caveats);
  const gate = gateInWords(view);
  const skipped = view.status === "skipped" && work(view)[0];
  const flag =
    { weak: "with caveats", allowed_failure: "allowed" }[state] ??
    view.waiting?.reason ??
    gate ??
    view.error?.code ??
    skipped;
  const status = flag && flag !== view.status ? `${view.status} · ${flag}` : view.status;
  const reuse = view.reused_from && (view.cached ? "cached" : "reused");
  const about = view.items
    ? itemCounts(view) || "no items"
    : [kind, role, view.fetch?.repo, view.fetch?.commit?.slice(0, 10), view.fixture && "FIXTURE", reuse]
        .filter(Boolean)
        .join(" · ");
  const line = after_elsewhere ? `${about} · ${count(after_elsewhere, "edge")} not drawn` : about;
  return h(
    `a.box.${tone(state)}${for_each ? ".stack" : ""}`,
    {
      href,
      style,
      title: visible(`${id}\n${status}\n${line}`),
      "data-node": id,
      "data-status": view.status,
      "aria-expanded": for_each && String(isOpen),
    },
    h("strong", for_each && (isOpen ? "▾ " : "▸ "), id),
    h("span.state", status),
    h("span.muted", line),
  );
}

/**
 * @param {any} run
 * @param {any[]} nodes
 * @param {string | null} open the fan-out that is expanded
 * @returns {HTMLElement}
 */
export function graph(run, nodes, open) {
  const places = layOut(nodes);
  const width = Math.max(...[...places.values()].map(({ x }) => x)) + WIDTH + MARGIN;
  const height = Math.max(...[...places.values()].map(({ y }) => y)) + HEIGHT + MARGIN;
  const edge = (from, to) => {
    const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x, to.y + HEIGHT / 2];
    const turn = x2 - ACROSS;
    // An edge that skips columns dips below the boxes of its row, so that it does not seem to end in one.
    const lane = turn > x1 ? from.y + HEIGHT + DOWN / 2 : y1;
    const out = turn > x1 ? `C${x1 + ACROSS / 2} ${y1} ${x1 + ACROSS / 2} ${lane} ${x1 + ACROSS} ${lane}H${turn}` : "";
    const d = `M${x1} ${y1}${out}C${turn + ACROSS / 2} ${lane} ${turn + ACROSS / 3} ${y2} ${x2 - 1} ${y2}m-6 -4l6 4l-6 4`;
    return svg("path", { d });
  };
  const edges = nodes.flatMap(({ id, after }) => after.map((from) => edge(places.get(from), places.get(id))));
  const boxes = nodes.map((node) => box(run, node, places.get(node.id), node.id === open));
  const style = { width: `${width}px`, height: `${height}px` };
  return h("div.graph.scroll", h("div", { style }, svg("svg", { width, height, "aria-hidden": "true" }, edges), boxes));
}
