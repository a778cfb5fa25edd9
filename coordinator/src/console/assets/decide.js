// The form with which a person answers a waiting node.

import { ApiError, get, may, send } from "./api.js";
import { h } from "./dom.js";
import { action } from "./parts.js";

const FORMS = {
  approval: { field: "Comment (optional)", verb: "approve", label: "Approve", scope: "approve", refusal: "Reject" },
  fix: {
    field: "Advice for the agent (optional)",
    verb: "fix",
    label: "Start a fix",
    scope: "submit",
    refusal: "Give up",
  },
  question: { field: "Your answer", verb: "answer", label: "Send answer", scope: "submit", refusal: "Give up" },
  unknown: { field: "What you found (optional)", verb: "resolve", label: "Read it again", scope: "approve" },
};

/**
 * @param {import("./page.js").Page} page
 * @param {string} path the node's
 * @param {any} waiting as the page shows it
 * @param {string} [digest] of the very contract that the page shows
 * @param {{onlyRefusal?: boolean}} [options] nobody may approve what the page could not show
 * @returns {HTMLElement}
 */
export function decisionForm(page, path, waiting, digest, { onlyRefusal = false } = {}) {
  const { field, verb, label, scope, refusal } = FORMS[waiting.reason];
  const message = h("textarea", { id: "message", rows: 2, disabled: !may(scope) && !may("approve") });
  const outcome = h("div");
  const decide = async (chosen) => {
    // With no digest to name, this keeps an old page from answering a newer question.
    if (!digest && (await get(path)).waiting?.since !== waiting.since) {
      throw new ApiError(409, "the node has moved on since this page was drawn");
    }
    await send(`${path}/${chosen}`, { message: message.value.trim() || undefined, digest });
    page.refresh();
  };
  const reject = async () =>
    confirm("This fails the node, and skips all that depends on it. Go on?") && decide("reject");
  return h(
    "div.decide",
    h("label", { for: "message" }, field),
    message,
    h(
      "div.actions",
      !onlyRefusal && action({ label, scope, look: "primary", outcome }, () => decide(verb)),
      refusal && action({ label: refusal, scope: "approve", look: "danger", outcome }, reject),
      h("span.muted", may(scope) ? "It is logged with your name." : `This needs a token with the scope ${scope}.`),
    ),
    outcome,
  );
}
