// An agent's transcript as a conversation. It is only laid out: no state is taken from it.

import { excerpt } from "./diff.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { block, empty, fold } from "./parts.js";

/** @typedef {[kind: "said" | "called" | "got" | "event" | "printed", title: string, text: string]} Entry */

/**
 * @param {any} value
 * @returns {string}
 */
function textOf(value) {
  if (typeof value === "string") return value;
  if (Array.isArray(value)) return value.map((part) => textOf(part?.text ?? part)).join("\n");
  return JSON.stringify(value, null, 2) ?? "";
}

/**
 * A block of a message of Claude Code's.
 * @param {any} part
 * @param {string} speaker
 * @returns {Entry}
 */
function fromBlock(part, speaker) {
  if (part?.type === "text") return ["said", speaker, textOf(part.text)];
  if (part?.type === "tool_use") return ["called", `Calls ${textOf(part.name)}`, textOf(part.input)];
  if (part?.type === "tool_result") return ["got", part.is_error ? "Error" : "Result", textOf(part.content)];
  return ["event", textOf(part?.type), textOf(part)];
}

/**
 * An item of Codex's that has completed.
 * @param {any} item
 * @returns {Entry[] | undefined}
 */
function fromItem(item) {
  /** @type {(title: string, given: any, result: any) => Entry[]} */
  const call = (title, given, result) => [
    ["called", title, textOf(given)],
    ["got", "Result", textOf(result)],
  ];
  if (item?.type === "agent_message") return [["said", "Agent", textOf(item.text)]];
  if (item?.type === "command_execution") return call("Runs", item.command, item.aggregated_output);
  if (item?.type === "mcp_tool_call")
    return call(`Calls ${textOf(item.tool)}`, item.arguments, item.error ?? item.result?.content);
  if (item?.type === "file_change") return [["called", "Changes files", textOf(item.changes)]];
}

/**
 * A line that is not understood is shown as it is.
 * @param {string} line
 * @returns {Entry[]}
 */
function read(line) {
  let event;
  try {
    event = JSON.parse(line);
  } catch {
    event = null;
  }
  if (typeof event?.type !== "string") return [["printed", "Output", line]];
  const speaker = event.type === "assistant" ? "Agent" : "To the agent";
  if (Array.isArray(event.message?.content)) return event.message.content.map((part) => fromBlock(part, speaker));
  const known = event.type === "item.completed" && fromItem(event.item);
  return known || [["event", `${event.type} ${textOf(event.subtype)}`.trim(), textOf(event)]];
}

/**
 * @param {string} text
 * @returns {HTMLElement}
 */
function conversation(text) {
  const entries = [];
  for (const entry of text.replace(/\n$/, "").split("\n").flatMap(read)) {
    const [[kind, title, said], last] = [entry, entries.at(-1)];
    // A program's bookkeeping between two of its steps is one fold.
    if (kind === last?.[0] && ["printed", "event"].includes(kind)) {
      if (!last[1].includes(title)) last[1] += `, ${title}`;
      last[2] += `\n${said}`;
    } else entries.push(entry);
  }
  const draw = ([kind, title, said]) => {
    if (kind === "said") return [h("strong", title), h("p.prose", said)];
    const isFolded = kind === "event" || (kind === "got" && said.length > 600);
    return isFolded
      ? fold(`${title} (${count(said.length, "character")})`, () => block(said))
      : [h("strong", title), block(said)];
  };
  return h(
    "ol.transcript",
    entries.map((entry) => h(`li.${entry[0]}`, draw(entry))),
  );
}

/**
 * @param {{digest: string, size: number}} blob
 * @returns {HTMLElement}
 */
export function transcriptView(blob) {
  return blob.size === 0 ? empty("The agent printed nothing") : excerpt(blob, "transcript.txt", conversation);
}
