// Shows a patch in colour, and any long blob a part at a time.

import { blobText } from "./api.js";
import { fill, h } from "./dom.js";
import { bytes } from "./format.js";
import { download, empty, later } from "./parts.js";

/** @typedef {import("./dom.js").Child} Child */

const FIRST_PART = 256 << 10;
const LARGEST_PART = 4 << 20;

/**
 * Draws the start of a blob, and says above and below it if that is not the whole.
 * @param {{digest: string, size: number}} blob
 * @param {string} name
 * @param {(text: string) => Child} draw
 * @param {number} [limit]
 * @param {{offset: number, size: number}} [part] of the blob, if only that is wanted
 * @returns {HTMLElement}
 */
export function excerpt(blob, name, draw, limit = FIRST_PART, part = { offset: 0, size: blob.size }) {
  const more = () => fill(box, excerpt(blob, name, draw, 4 * limit, part));
  const mark = () =>
    part.size > limit &&
    h(
      "p.notice.warn.spread",
      `Cut: only the first ${bytes(limit)} of ${bytes(part.size)} are shown.`,
      limit < LARGEST_PART && h("button", { type: "button", onclick: more }, "Show more"),
      download(blob, name, "Download all of it"),
    );
  const box = later(async () => [mark(), draw(await blobText(blob, Math.min(limit, part.size), part.offset)), mark()]);
  return box;
}

/**
 * @param {string} patch
 * @returns {HTMLElement}
 */
export function coloured(patch) {
  const runs = [];
  let inHunk = false;
  for (const line of patch.replace(/\n$/, "").split("\n")) {
    const startsFile = line.startsWith("diff --git ");
    inHunk = !startsFile && (inHunk || line.startsWith("@@"));
    const look = startsFile
      ? "file"
      : inHunk
        ? ({ "+": "added", "-": "removed", "@": "hunk" }[line[0]] ?? "kept")
        : "meta";
    // A change of line endings must show.
    const shown = line.replace(/\r$/, "␍");
    if (runs.at(-1)?.look === look) runs.at(-1).lines.push(shown);
    else runs.push({ look, lines: [shown] });
  }
  return h(
    "pre.diff.scroll",
    { tabindex: 0, "aria-label": "Diff" },
    runs.map(({ look, lines }) => h(`span.${look}`, `${lines.join("\n")}\n`)),
  );
}

/**
 * @param {{digest: string, size: number}} patch
 * @returns {HTMLElement}
 */
export function diffView(patch) {
  return patch.size === 0 ? empty("No file changed") : excerpt(patch, "change.patch", coloured);
}
