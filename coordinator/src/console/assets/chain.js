// The chain from an artifact back to the source.

import { ApiError, get, place, query } from "./api.js";
import { fill, h } from "./dom.js";
import { bytes, digits } from "./format.js";
import { badge, crumbs, download, facts, fixture, gateBadge, link, pager } from "./parts.js";

/**
 * @param {string} run
 * @param {any} step
 * @returns {HTMLElement}
 */
function stepOf(
  run,
  {
    node,
    kind,
    status,
    gate,
    checked,
    worker,
    sandbox,
    tree,
    fixture: isFixture,
    from_source,
    origins,
    more_origins,
    plan_files,
  },
) {
  const origin = ({ node: from, product, digest, tree: its, for_check }) =>
    h(
      "li",
      { instance: "Its item ", baseline: "For its check, the baseline " }[product] ??
        `${for_check ? "For its check, the" : "The"} ${product} of `,
      link(run, from),
      " ",
      (digest ?? its) && h("code.muted", digest ?? its),
    );
  return h(
    "li",
    h("h2", link(run, node), badge(status), gateBadge({ gate, checked }), fixture(isFixture)),
    facts({
      Kind: kind,
      "Sealed by": worker,
      Sandbox: sandbox && (sandbox.image_id ? h("code", sandbox.image_id) : "no isolation"),
      Runtime: sandbox?.runtime,
      "No limit on": sandbox?.unenforced?.join(", "),
      Services:
        sandbox?.services &&
        Object.keys(sandbox.services)
          .map((name) => `${name} in ${sandbox.services[name].image_id}`)
          .join(", "),
      "Left the tree": tree && h("code", tree),
    }),
    (from_source || origins.length > 0 || plan_files.length > 0) && h("h3", "Made from"),
    h(
      "ul",
      from_source && h("li", "The source's tree"),
      origins.map(origin),
      plan_files.map((path) => h("li", "The plan's file ", h("code", path))),
      more_origins > 0 && h("li", `and ${digits(more_origins)} more, which follow`),
    ),
  );
}

/**
 * @param {import("./page.js").Page} page
 * @param {string} run
 * @param {string} node
 * @returns {Promise<void>}
 */
export function chainPage(page, run, node) {
  const [product, offset] = [page.query.get("product"), page.offset()];
  page.title(`Chain of ${node}`);
  return page.follow(async () => {
    const [{ source, total, links }, { products }] = await Promise.all([
      get(`${place(run, node)}/chain${query({ offset })}`),
      get(place(run, node)),
    ]);
    if (product && !Object.hasOwn(products, product)) throw new ApiError(404, `node ${node} has no product ${product}`);
    const blob = products[product];
    const commit = source.commit && [
      h("code", source.commit),
      " ",
      source.dirty && badge("waiting", "with uncommitted changes"),
    ];
    fill(
      page.root,
      crumbs(link(run), link(run, node), "Chain"),
      h("h1", "Chain to the source"),
      h(
        "p.muted",
        "Each node is listed with what it took in, as the log has it. The ",
        h("a", { href: `/console${place(run)}/proof` }, "proof"),
        " checks every link against its seal.",
      ),
      pager("offset", offset, total, "nodes"),
      h(
        "ol.sequence.chain",
        blob &&
          h("li", h("h2", download(blob, product)), facts({ Digest: h("code", blob.digest), Size: bytes(blob.size) })),
        links.map((step) => stepOf(run, step)),
        h(
          "li",
          h("h2", "The source"),
          facts({ Tree: [h("code", source.tree), !source.pack && " (empty)"], Commit: commit }),
        ),
      ),
    );
    return true;
  });
}
