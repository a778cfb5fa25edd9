// Draws a page of a run's attempts against time, with a row for each worker.

import { place } from "./api.js";
import { h, visible } from "./dom.js";
import { duration, moment } from "./format.js";
import { empty, tone } from "./parts.js";

const LANE = 26;
/** A bar with less of the width has no room for a name. */
const NAMED = 0.03;

/**
 * @param {string} run
 * @param {any[]} attempts in the order in which they started
 * @returns {HTMLElement}
 */
export function timeline(run, attempts) {
  if (attempts.length === 0) return empty("No attempt has started");
  const end = (attempt) => attempt.ended_at ?? Math.max(Date.now(), attempt.started_at);
  const first = attempts[0].started_at;
  const span = Math.max(1, Math.max(...attempts.map(end)) - first);
  const row = (worker) => {
    const busyUntil = [];
    const bar = (attempt) => {
      const { node, number, started_at, ended_at, error, gate } = attempt;
      const free = busyUntil.findIndex((until) => until <= started_at);
      const lane = free < 0 ? busyUntil.length : free;
      busyUntil[lane] = end(attempt);
      const how = ended_at ? (error ?? gate ?? "ended") : "running";
      // An attempt that ended well says nothing of its node's caveats, so it is not green.
      const look = error ? "bad" : how === "closed" ? "idle" : tone(how);
      const title = visible(`${node}, attempt ${number}: ${how}, ${duration(end(attempt) - started_at)}`);
      const percent = (ms) => `${(100 * ms) / span}%`;
      const style = {
        left: percent(started_at - first),
        width: percent(end(attempt) - started_at),
        top: `${lane * LANE}px`,
      };
      return h(
        `a.bar.${look}`,
        { href: `/console${place(run, node)}?attempt=${number}`, title, "aria-label": title, style },
        (attempts.length <= 1 / NAMED || end(attempt) - started_at >= NAMED * span) && node,
      );
    };
    const bars = attempts.filter((attempt) => attempt.worker === worker).map(bar);
    return [h("strong", worker), h("div.track", { style: { height: `${busyUntil.length * LANE}px` } }, bars)];
  };
  const workers = [...new Set(attempts.map((attempt) => attempt.worker))].sort();
  return h(
    "div.timeline.card",
    workers.map(row),
    h("span"),
    h("div.axis.muted", h("span", moment(first)), h("span", `+${duration(span)}`)),
  );
}
