// One node: why it is where it is, what it claims, what Baton found, and what it left.

import { get, place, query } from "./api.js";
import { caveatList, nodeBadge, nodeState } from "./caveats.js";
import { childCard } from "./children.js";
import { decisionForm } from "./decide.js";
import { diffView, excerpt } from "./diff.js";
import { fill, h, Region } from "./dom.js";
import { effectView } from "./effect.js";
import { claimAndCheck, handedOff, merged } from "./findings.js";
import { bytes, change, cost, itemCounts, moment, testCounts, whyLeftOut } from "./format.js";
import { logView } from "./log.js";
import { here } from "./page.js";
import {
  ancestors,
  badge,
  block,
  crumbs,
  download,
  elapsed,
  empty,
  facts,
  fixture,
  fixtureNotice,
  fold,
  gateBadge,
  link,
  outsideLink,
  pager,
  section,
  table,
  tone,
} from "./parts.js";
import { testsView } from "./tests.js";
import { transcriptView } from "./transcript.js";

/** @typedef {import("./dom.js").Child} Child */

/**
 * @param {string} run
 * @param {any} detail
 * @param {any} brief
 * @returns {Child}
 */
function heading(run, detail, { link: about, role, run: summary }) {
  const { status, why, items, left_out } = detail;
  const isTimed = status === "running" || detail.ended_at;
  const blockers =
    why.cause === "lock" ? [link(why.run, why.node)] : (why.nodes ?? []).slice(0, 10).map((name) => link(run, name));
  return [
    crumbs(...ancestors(summary), link(run, undefined, summary.name), about.node),
    h("h1", about.node, nodeBadge(about.node, detail, detail.caveats), gateBadge(detail), fixture(detail.fixture)),
    facts({
      Kind: role ? `${about.kind}, ${role}` : about.kind,
      Items:
        items && h("a", { href: `/console${place(run)}${query({ open: about.node })}` }, itemCounts(detail) || "none"),
      Connector: detail.fetch?.connector,
      Repository: detail.fetch?.repo,
      Revision: detail.fetch && (detail.fetch.rev ?? "HEAD"),
      Commit: detail.fetch?.commit && h("code", detail.fetch.commit),
      Change: !detail.baseline && detail.change && change(detail.change),
      Tests: detail.tests && testCounts(detail.tests),
      "On the forge": outsideLink(detail.url),
      Worker: detail.worker,
      Duration: isTimed && elapsed(detail.started_at, detail.ended_at),
      Cost: cost(detail.usage),
      "Reused from": detail.reused_from && link(detail.reused_from, about.node, detail.reused_from),
    }),
    fixtureNotice(detail.fixture),
    status !== "done" &&
      h(
        `p.notice.why.prose.${tone(nodeState(about.node, detail, null))}`,
        why.message,
        blockers.map((blocker) => [" ", blocker]),
      ),
    left_out && h("p.notice.warn", `These ${whyLeftOut(detail)} items were left out: ${left_out.join(", ")}`),
    detail.baseline &&
      h(
        "p.notice",
        "This is a baseline: another node's check, run before the change. Tests that fail here fail nothing.",
      ),
    ["failed", "cancelled"].includes(status) &&
      detail.sealed_tree &&
      h(
        "p.notice.warn",
        "The diff and the products below are failed work. They are kept for you to read, and no node builds on them.",
      ),
    // An effect shows all of the run's.
    about.kind !== "effect" && caveatList(run, detail.caveats),
  ];
}

/**
 * @param {import("./page.js").Page} page
 * @param {string} path
 * @param {Record<string, any>} products
 * @returns {Child}
 */
function productTable(page, path, products) {
  const [all, offset] = [Object.entries(products), page.offset()];
  const row = ([name, blob]) => [
    download(blob, name),
    bytes(blob.size),
    h("code", blob.digest),
    h("a", { href: `/console${path}/chain${query({ product: name })}` }, "Trace to the source"),
  ];
  return [
    table(["Product", "Size", "Digest", "Chain"], all.slice(offset, offset + 200).map(row)),
    pager("offset", offset, all.length, "products"),
  ];
}

/**
 * The node's log, transcript and the rest, one at a time.
 * @param {import("./page.js").Page} page
 * @param {any} brief
 * @returns {{element: HTMLElement, update: (detail: any) => void}}
 */
function tabs(page, brief) {
  const [run, node] = [brief.run.id, brief.link.node];
  const path = place(run, node);
  const [bar, panel] = [new Region(), new Region()];
  let chosen = page.query.get("tab");
  let life = new AbortController();
  const update = (detail) => {
    const { products } = detail;
    const attempt = page.offset("attempt") || detail.attempts;
    const sealed = (name, draw) => products[name] && [products[name], () => draw(products[name])];
    const log = (signal) =>
      attempt || products.log
        ? [
            h("p.muted", attempt ? `Attempt ${attempt} of ${detail.attempts}` : "From the earlier run"),
            logView(path, attempt, signal),
          ]
        : empty("No log", "The node has made no attempt of its own.");
    const tests = [products["check/tests"], products["check/findings"]];
    const views = {
      Tests: !detail.plan && tests.some(Boolean) && [tests, () => testsView(run, node, page.offset("tests"))],
      Log: !detail.plan && [[attempt, detail.attempts, detail.reused_from], log],
      Diff: sealed("patch", diffView),
      Transcript: sealed("transcript", transcriptView),
      Review: sealed("review/transcript", transcriptView),
      Evidence: sealed("evidence", (blob) => excerpt(blob, "evidence.json", block)),
      Task:
        sealed("mission", (blob) => excerpt(blob, "mission.txt", block)) ??
        (brief.task && [null, () => block(brief.task)]),
      Products: products.log && [products, () => productTable(page, path, products)],
    };
    const names = Object.keys(views).filter((name) => views[name]);
    const usual = views.Tests && detail.status !== "running" && !page.query.has("attempt") ? "Tests" : "Log";
    const current = names.find((name) => name.toLowerCase() === chosen) ?? (views[usual] ? usual : names[0]);
    const tab = (name) => {
      const href = here({ tab: name.toLowerCase() });
      const onclick = (event) => {
        event.preventDefault();
        chosen = name.toLowerCase();
        history.replaceState(null, "", href);
        update(latest);
      };
      return h(
        "a",
        {
          href: location.pathname + query({ tab: name.toLowerCase() }),
          onclick,
          "aria-current": name === current && "true",
        },
        name,
      );
    };
    latest = detail;
    bar.show([names, current], () => h("nav.tabs", { "aria-label": "Views" }, names.map(tab)));
    panel.show([current, views[current][0]], () => {
      life.abort();
      life = new AbortController();
      return views[current][1](AbortSignal.any([page.signal, life.signal]));
    });
  };
  let latest = null;
  return { element: h("section", bar.element, panel.element), update };
}

/**
 * @param {any[]} attempts
 * @returns {Child}
 */
function attemptTable(attempts) {
  const row = ({ worker, started_at, ended_at, error, log }, index) => [
    h("a", { href: location.pathname + query({ attempt: index + 1 }) }, `Attempt ${index + 1}`),
    worker,
    moment(started_at),
    elapsed(started_at, ended_at),
    [
      error ? [badge("failed", error.code), h("div.prose", error.message)] : ended_at ? "sealed" : badge("running"),
      log?.cut && `; ${bytes(log.cut.dropped)} were cut from its log`,
    ],
  ];
  return (
    attempts.length > 0 &&
    section("Attempts", table(["Log", "Worker", "Started", "Duration", "Outcome"], attempts.map(row)))
  );
}

/**
 * @param {import("./page.js").Page} page
 * @param {string} run
 * @param {string} node
 * @returns {Promise<void>}
 */
export function nodePage(page, run, node) {
  const path = place(run, node);
  const [top, child, asking, findings, attempts] = Array.from({ length: 5 }, () => new Region());
  let [brief, effect, views] = [null, null, null];
  return page.follow(async () => {
    if (!brief) {
      brief = await get(`${path}/brief`);
      effect = brief.link.kind === "effect" ? effectView(page, run, node, brief) : null;
      views = tabs(page, brief);
    }
    const detail = await get(path);
    const { waiting, handoff, check, merge, status, products, fix_prompt } = detail;
    await effect?.update(detail);
    page.title(`${node}: ${status}`);
    top.show(detail, () => heading(run, detail, brief));
    const waits = detail.run && !detail.ended_at && (await get(`${place(detail.run)}/waits`));
    child.show([detail.run, detail.caveat_codes, waits], () => detail.run && childCard(detail, waits));
    asking.show(waiting, () =>
      waiting && !effect && !detail.plan
        ? h(
            "div.card.asking",
            waiting.reason === "question"
              ? [h("h2", "The agent asks"), h("p.prose", waiting.message)]
              : h("h2", "The work was not accepted"),
            waiting.reason === "fix" && fix_prompt && fold("What the agent will be told", () => block(fix_prompt)),
            decisionForm(page, path, waiting),
          )
        : null,
    );
    const isStale = ["ready", "running"].includes(status);
    findings.show([handoff, check, merge, isStale, products.mission], () => [
      isStale &&
        (check || handoff) &&
        h("p.notice", "The check, the handoff and the products below are those of an earlier attempt."),
      (check || products.mission) && claimAndCheck(detail, Boolean(products.mission)),
      merge && merged(run, merge),
      handoff && handedOff(handoff),
    ]);
    attempts.show(detail.history, () => attemptTable(detail.history));
    if (!page.root.firstChild)
      fill(
        page.root,
        top.element,
        child.element,
        asking.element,
        effect?.element,
        findings.element,
        views.element,
        attempts.element,
      );
    views.update(detail);
    return Boolean(detail.ended_at);
  });
}
