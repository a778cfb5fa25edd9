// Chooses the page for an address, and draws the frame around it.

import { signIn, signOut, whoami } from "./api.js";
import { chainPage } from "./chain.js";
import { fill, h } from "./dom.js";
import { familyApprovalPage } from "./family-approval.js";
import { fleetPage } from "./fleet.js";
import { inboxPage } from "./inbox.js";
import { nodePage } from "./node.js";
import { go, Page } from "./page.js";
import { problem, tick } from "./parts.js";
import { proofPage } from "./proof.js";
import { runPage } from "./run.js";
import { runsPage } from "./runs.js";
import { signInPage } from "./sign-in.js";
import { triggersPage } from "./triggers.js";
import { usagePage } from "./usage.js";

/** @type {[RegExp, (page: Page, ...names: string[]) => Promise<void>][]} */
const ROUTES = [
  [/^$/, inboxPage],
  [/^\/runs$/, runsPage],
  [/^\/runs\/([^/]+)$/, runPage],
  [/^\/runs\/([^/]+)\/proof$/, proofPage],
  [/^\/runs\/([^/]+)\/approve$/, familyApprovalPage],
  [/^\/runs\/([^/]+)\/nodes\/([^/]+)$/, nodePage],
  [/^\/runs\/([^/]+)\/nodes\/([^/]+)\/chain$/, chainPage],
  [/^\/triggers$/, triggersPage],
  [/^\/usage$/, usagePage],
  [/^\/fleet$/, fleetPage],
];

const main = document.querySelector("main");
let current = null;
let shownPath = null;

/**
 * @param {{name: string, scopes: string[]} | null} caller
 * @param {string} path
 * @returns {void}
 */
function drawTop(caller, path) {
  const tab = (name, to) => {
    const isCurrent = (path.split("/")[1] ?? "") === to;
    return h("a", { href: `/console/${to}`, "aria-current": isCurrent && "page" }, name);
  };
  const leave = () =>
    signOut().then(
      () => show(),
      (error) => main.prepend(problem(error)),
    );
  fill(
    document.getElementById("top"),
    h("a.brand", { href: "/console/" }, h("img", { src: "/console/assets/icon.svg", alt: "" }), "Baton"),
    caller && [
      h(
        "nav",
        { "aria-label": "Main" },
        tab("Inbox", ""),
        tab("Runs", "runs"),
        tab("Triggers", "triggers"),
        tab("Usage", "usage"),
        tab("Fleet", "fleet"),
      ),
      h("span.who", `${caller.name} (${caller.scopes.join(", ")})`),
      h("button", { type: "button", onclick: leave }, "Sign out"),
    ],
  );
}

/**
 * Spends the code of a sign-in link, if the address has one.
 * @returns {Promise<string | undefined>} why it did not work
 */
async function useLink() {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  if (!code) return;
  history.replaceState(null, "", location.pathname);
  const spent = "This link has been used, or is over an hour old. Sign in with a token.";
  return signIn(code).catch((error) => (error.status === 401 ? spent : error.message));
}

/**
 * @param {string} [notice] for the sign-in page
 * @returns {Promise<void>}
 */
async function show(notice) {
  current?.close();
  const page = new Page();
  current = page;
  const path = location.pathname.replace(/^\/console|\/$/g, "");
  try {
    const refusal = await useLink();
    let caller = null;
    await page.follow(async () => {
      caller = await whoami();
      return true;
    });
    if (page.signal.aborted) return;
    drawTop(caller, path);
    // A change of filter or page keeps the reader's place.
    const staysPut = path === shownPath;
    main.style.minHeight = staysPut ? `${Math.min(main.offsetHeight, scrollY + innerHeight - main.offsetTop)}px` : "";
    fill(main, page.root);
    if (!staysPut) scrollTo(0, 0);
    if (shownPath !== null) main.focus({ preventScroll: true });
    shownPath = path;
    if (!caller) return signInPage(page, refusal ?? notice, show);
    const [pattern, draw] = ROUTES.find(([known]) => known.test(path)) ?? [];
    if (!draw) throw Object.assign(new Error("the console has no page at this address"), { status: 404 });
    await draw(page, ...pattern.exec(path).slice(1).map(decodeURIComponent));
  } catch (error) {
    if (page.signal.aborted) return;
    page.close();
    const title = error.status === 404 ? "Not found" : "This page cannot be shown";
    document.title = `${title} · Baton`;
    fill(
      main,
      h("h1", title),
      problem(error),
      h("p", "Check the address, or look in the ", h("a", { href: "/console/runs" }, "list of runs"), "."),
    );
  }
}

document.addEventListener("click", (event) => {
  const anchor = event.target instanceof Element && event.target.closest("a[href^='/console/']");
  if (!anchor || event.defaultPrevented || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(anchor.getAttribute("href"));
});
addEventListener("popstate", () => show());
addEventListener("session-ended", (/** @type {CustomEvent} */ event) =>
  show(`Your session has ended: ${event.detail ?? "sign in again"}.`),
);
setInterval(tick, 1000);
show();
