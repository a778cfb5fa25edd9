// Pools and workers.

import { get } from "./api.js";
import { fill, h, Region } from "./dom.js";
import { digits } from "./format.js";
import { badge, elapsed, empty, facts, section, table } from "./parts.js";

/**
 * @param {number} used
 * @param {number} slots
 * @returns {import("./dom.js").Child}
 */
function load(used, slots) {
  return [
    h("progress", { value: used, max: Math.max(slots, 1), "aria-hidden": "true" }),
    `${digits(used)} of ${digits(slots)}`,
  ];
}

/**
 * @param {any} worker
 * @returns {import("./dom.js").Child}
 */
function state({ draining, resting }) {
  if (draining) return badge("waiting", "draining");
  if (!resting) return "ready";
  const { seconds, faults, error } = resting;
  return [badge("failed", "resting"), h("div.muted", `For ${seconds} s, after ${faults} faults in a row: ${error}`)];
}

/**
 * @param {any} declared
 * @returns {import("./dom.js").Child}
 */
function abilityList(declared) {
  if (!declared) return "Level 1: declares nothing";
  const { level, engine, host_commands, host_agents, secrets, hosts, connectors, writes, models, faults } = declared;
  const runs = [engine && "containers", host_commands && "host commands", host_agents && "host agents"].filter(Boolean);
  const lists = {
    Runs: runs,
    Secrets: secrets,
    Hosts: hosts,
    Connectors: connectors,
    "Writes through": Object.keys(writes),
    Models: models,
  };
  return [
    h("div", `Level ${level}`),
    ...Object.entries(lists)
      .filter(([, names]) => names.length > 0)
      .map(([label, names]) => h("div", `${label}: ${names.join(", ")}`)),
    ...Object.entries(faults).map(([what, why]) => h("div.muted", `No ${what}: ${why}`)),
  ];
}

/**
 * @param {import("./page.js").Page} page
 * @returns {Promise<void>}
 */
export function fleetPage(page) {
  const poolList = new Region();
  const workerList = new Region();
  const about = new Region();
  const poolRow = ({ pool, workers, running, slots, backlog, held }) => [
    h("strong", pool),
    workers || badge("failed", "no worker"),
    load(running, slots),
    digits(backlog),
    digits(held),
  ];
  const workerRow = ({ name, pools, running, slots, version, last_contact, abilities, draining, resting }) => [
    h("strong", name),
    pools.join(", "),
    load(running, slots),
    version,
    [elapsed(last_contact), " ago"],
    state({ draining, resting }),
    abilityList(abilities),
  ];
  page.title("Fleet");
  fill(
    page.root,
    h("h1", "Fleet"),
    section("Pools", poolList.element),
    section("Workers", workerList.element),
    section("Coordinator", about.element),
  );
  return page.follow(async () => {
    const [pools, { workers, version, key }] = await Promise.all([get("/pools"), get("/info")]);
    workers.sort((one, other) => one.name.localeCompare(other.name));
    poolList.show(pools, () =>
      pools.length === 0
        ? empty("No pool has a worker or work")
        : [
            table(["Pool", "Workers", "Slots in use", "Backlog", "Held back"], pools.map(poolRow)),
            h(
              "p.muted",
              "Nodes in the backlog wait for a free slot on a worker that can run them. Those held back wait for a lock, the budget or a retry. A worker's slots count in each of its pools.",
            ),
          ],
    );
    workerList.show(workers, () =>
      workers.length === 0
        ? empty("No worker has been heard from", "Start one with ", h("code", "baton worker"), ".")
        : table(
            ["Worker", "Pools", "Slots in use", "Version", "Last heard", "State", "Abilities"],
            workers.map(workerRow),
          ),
    );
    about.show([version, key], () => facts({ Version: version, "Public key": h("code", key) }));
  });
}
