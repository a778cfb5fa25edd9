// What a push holds and what has checked it, from the coordinator's summary of its contract.

import { coloured, excerpt } from "./diff.js";
import { fill, h, oneLine } from "./dom.js";
import { command, count, digits, change as sizeOf } from "./format.js";
import { block, download, empty, link } from "./parts.js";

/** @typedef {import("./dom.js").Child} Child */

const DIFFS_AT_ONCE = 200;
const KINDS = { check: "Check of ", review: "Review of ", verdict: "Verdict of ", node: "Node " };

/**
 * @param {any} file
 * @returns {Child}
 */
function marksOf({ marks, old_mode, new_mode }) {
  const look = (mark) => ({ new: "idle", deleted: "bad" })[mark] ?? "warn";
  return marks.map((mark) =>
    h(`span.badge.${look(mark)}`, mark === "mode_changed" ? `mode ${old_mode} to ${new_mode}` : mark),
  );
}

/**
 * @param {any} file
 * @returns {Child}
 */
function fileLine(file) {
  return [
    h("span.added", `+${digits(file.added)}`),
    h("span.removed", `−${digits(file.removed)}`),
    h("span", marksOf(file), h("code", oneLine(file.path))),
  ];
}

/**
 * @param {string} run
 * @param {any} push
 * @returns {Child}
 */
function partial(run, { from, patch }) {
  return (
    !patch.from_source &&
    h(
      "p.notice.warn",
      h("strong", "This is not the whole change. "),
      "It is only the patch of ",
      link(run, from),
      ", and the push also holds the work before that. No worker sealed the whole, but this command shows it: ",
      h("code", `baton diff ${run} ${from}`),
    )
  );
}

/**
 * Every file, however many there are.
 * @param {string} run
 * @param {any} push
 * @returns {Child}
 */
export function fileList(run, push) {
  const { total, files } = push.change;
  return [
    partial(run, push),
    h(
      "p",
      h("strong", sizeOf(total)),
      push.patch.from_source ? " from the source to the tree that " : " in the patch that ",
      link(run, push.from),
      " left.",
    ),
    files.length > 0 &&
      h(
        "ul.files.card",
        files.map((file) => h("li.file-line", fileLine(file))),
      ),
  ];
}

/**
 * @param {string} run
 * @param {{count: number, first: string[]}} group
 * @returns {Child}
 */
function names(run, { count: all, first }) {
  const links = first.map((node, index) => [index > 0 && ", ", link(run, node)]);
  return [links, all > first.length && ` and ${digits(all - first.length)} more`];
}

/**
 * @param {string} run
 * @param {any} push
 * @returns {Child}
 */
export function checkList(run, { checked, checks }) {
  const item = ({ kind, by, tone, result, message, command: given, tests, said }) =>
    h(
      "li.card",
      h(
        "p",
        h(`span.badge.${tone}`, result),
        " ",
        h("strong", KINDS[result === "no check" ? "node" : kind], names(run, by)),
      ),
      h("p.muted", message),
      given && block(command(given)),
      said && h("blockquote.prose", said),
      tests.map(({ of, message: line }) =>
        h("p.tests-line", "Tests", of.count !== by.count && [" of ", names(run, of)], `: ${line}`),
      ),
    );
  return [
    !checked && h("p.notice.bad", h("strong", "No check passed on this tree.")),
    h("ul.checks", checks.map(item)),
  ];
}

/**
 * A file that is cut begins folded, so that it pushes no other out of view.
 * @param {string} run
 * @param {any} push
 * @param {any} file
 * @returns {HTMLElement}
 */
function fileDiff(run, { from, patch }, file) {
  const isBinary = file.marks.includes("binary");
  const body = h("div");
  const showAll = () => fill(body, excerpt(patch.blob, "change.patch", coloured, undefined, file));
  fill(
    body,
    file.cut &&
      h(
        "p.notice.warn.spread",
        "Cut: this is only the start of the file's diff.",
        h("button", { type: "button", onclick: showAll }, "Show this file"),
        download(patch.blob, "change.patch", "Download the whole patch"),
      ),
    file.diff && coloured(file.diff),
    isBinary &&
      h(
        "p.notice.warn",
        "Binary: its content is not shown.",
        !file.marks.includes("deleted") && [" Get it with ", h("code", `baton checkout ${run} ${from} FOLDER`)],
      ),
    !isBinary && !file.diff && !file.cut && h("p.muted", "No line changes."),
  );
  const folded = file.cut && h("span.badge.warn", "long, so folded");
  return h("details.file-diff", { open: !file.cut }, h("summary", h("span.file-line", fileLine(file)), folded), body);
}

/**
 * @param {string} run
 * @param {any} push
 * @param {number} [start] the index of the first file
 * @returns {Child}
 */
export function diffList(run, push, start = 0) {
  const { files } = push.change;
  if (files.length === 0) return empty("No file changed");
  const end = start + DIFFS_AT_ONCE;
  const rest = h("div");
  const more = h("button", { type: "button", onclick: () => fill(rest, diffList(run, push, end)) }, "Show the next");
  return [
    files.slice(start, end).map((file) => fileDiff(run, push, file)),
    end < files.length &&
      fill(rest, h("p.notice.warn.spread", `Not shown yet: ${count(files.length - end, "file")}.`, more)),
  ];
}

/**
 * @param {any} summary
 * @param {any} [change] the files of a push
 * @returns {string[]} what must not be missed, but for the caveats
 */
export function warningsOf({ push }, change) {
  const marked = (mark) => change?.files.filter((file) => file.marks.includes(mark)).length;
  /** @type {[number, string, string][]} */
  const counted = [
    [push?.checks.filter((found) => found.tone === "bad").length, "failure", " under Checks"],
    [marked("deleted"), "file", " deleted"],
    [marked("harness"), "harness file", " changed"],
    [change?.files.filter((file) => file.cut || file.marks.includes("binary")).length, "file", " not shown in full"],
  ];
  return [
    ...counted.map(([number, noun, how]) => number > 0 && count(number, noun) + how),
    push && !push.patch.from_source && "only part of the change is shown",
    push && !push.checked && "no check passed on this tree",
  ].filter(Boolean);
}

/**
 * What must not be missed, for beside the button, as a long diff has scrolled the top away.
 * @param {any} summary
 * @param {any} [change] the files of a push
 * @returns {Child}
 */
export function recap(summary, change) {
  const { caveats } = summary;
  const warnings = [...(caveats.length > 0 ? [count(caveats.length, "caveat")] : []), ...warningsOf(summary, change)];
  const all = [change && sizeOf(change.total), ...warnings].filter(Boolean);
  return all.length > 0 && h(`p.notice.recap.${warnings.length > 0 ? "warn" : "idle"}`, `In short: ${all.join("; ")}.`);
}
