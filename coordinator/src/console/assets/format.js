// Numbers, times and amounts as a person reads them.

// Making a format takes far longer than using one.
const DIGITS = new Intl.NumberFormat("en");
const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

/**
 * @param {number} number
 * @returns {string}
 */
export function digits(number) {
  return DIGITS.format(number);
}

/**
 * @param {number} number
 * @param {string} noun
 * @returns {string}
 */
export function count(number, noun) {
  return `${digits(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/**
 * @param {number} ms
 * @returns {string}
 */
export function duration(ms) {
  const seconds = Math.floor(Math.max(0, ms) / 1000);
  if (seconds < 10) return `${(Math.max(0, ms) / 1000).toFixed(1)}s`;
  if (seconds < 60) return `${seconds}s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m ${seconds % 60}s`;
  if (seconds < 172_800) return `${Math.floor(seconds / 3600)}h ${Math.floor(seconds / 60) % 60}m`;
  return `${Math.floor(seconds / 86_400)} days`;
}

/**
 * @param {number} time milliseconds since the epoch
 * @returns {string}
 */
export function moment(time) {
  return MOMENT.format(time);
}

/**
 * @param {number} size
 * @returns {string}
 */
export function bytes(size) {
  if (size < 1024) return count(size, "byte");
  return size < 1 << 20 ? `${(size / 1024).toFixed(1)} KiB` : `${(size / (1 << 20)).toFixed(1)} MiB`;
}

/**
 * @param {number} micro millionths of a dollar
 * @returns {string}
 */
export function dollars(micro) {
  return micro > 0 && micro < 100 ? "under $0.0001" : `$${(micro / 1e6).toFixed(micro < 1e6 ? 4 : 2)}`;
}

/**
 * A request with no price is never shown as free.
 * @param {Record<string, number> | null} usage
 * @returns {string}
 */
export function cost(usage) {
  if (!usage?.requests) return "";
  const { micro_usd: micro, unpriced_requests: unpriced } = usage;
  const tokens = usage.input_tokens + usage.output_tokens + usage.cache_read_tokens + usage.cache_write_tokens;
  let price = dollars(micro);
  if (unpriced) price = micro ? `${price} plus ${count(unpriced, "unpriced request")}` : "unpriced";
  return `${price}, ${count(tokens, "token")}`;
}

/**
 * @param {Record<string, number>} byStatus
 * @returns {string} such as "2 done, 1 failed"
 */
export function counts(byStatus) {
  const present = Object.entries(byStatus).filter(([, number]) => number > 0);
  return present.map(([status, number]) => `${digits(number)} ${status}`).join(", ");
}

/**
 * @param {string | string[]} given a script, or an argument vector
 * @returns {string}
 */
export function command(given) {
  return Array.isArray(given) ? JSON.stringify(given) : given;
}

/**
 * @param {{files: number, added: number, removed: number}} size of a patch
 * @returns {string} such as "7 files +91 −91"
 */
export function change({ files, added, removed }) {
  return files === 0 ? "no change" : `${count(files, "file")} +${digits(added)} −${digits(removed)}`;
}

/**
 * @param {Record<string, number>} tests
 * @returns {string} such as "1 failed, 12 passed"
 */
export function testCounts({ passed, failed, errors, skipped }) {
  return counts({ failed: failed + errors, passed, skipped }) || "no tests";
}

/**
 * @param {{connector: string, repo: string | null, rev: string | null, commit: string | null}} source
 * @returns {string}
 */
export function fetched({ connector, repo, rev, commit }) {
  return `${rev ?? "HEAD"}${repo ? ` of ${repo}` : ""} through ${connector}${commit ? `, at ${commit}` : ""}`;
}

/**
 * @param {any} view of a node that went on without some items
 * @returns {string} such as "failed" or "failed or rejected"
 */
export function whyLeftOut({ left_out, rejected }) {
  if (!rejected) return "failed";
  return rejected.length === left_out.length ? "rejected" : "failed or rejected";
}

/**
 * A node that is done has skipped only the items that were rejected.
 * @param {any} view of a node with a `for_each`
 * @returns {string}
 */
export function itemCounts({ status, items, rejected }) {
  const said = counts(items);
  return status === "done" && rejected ? said.replace("skipped", "rejected") : said;
}

/**
 * What a node changed, and how its tests ended.
 * @param {any} view
 * @returns {string[]}
 */
export function work({ status, skipped, fetch: source, baseline, change: size, tests, result_ref }) {
  if (baseline) return [`before the change${tests ? `: ${testCounts(tests)}` : ""}`];
  if (skipped) return [skipped];
  if (source) return [fetched(source)];
  const isKept = ["done", "waiting"].includes(status);
  const changed = size && (isKept ? change(size) : size.files > 0 && `failed work: ${change(size)}`);
  const unrecorded = !size && result_ref && "a change of unrecorded size";
  return [changed, unrecorded, tests && `tests: ${testCounts(tests)}`].filter(Boolean);
}

const AWAITED = { approval: "approval", fix: "a fix", question: "an answer", unknown: "its write to be resolved" };

/**
 * @param {string} reason why a node waits for a person
 * @returns {string} the words after "waits for"
 */
export function awaited(reason) {
  return AWAITED[reason];
}

const GATES = {
  closed: "check passed",
  conflict: "conflict",
  outside_writes: "changed forbidden files",
  no_change: "changed nothing",
  verify_failed: "check failed",
  bad_list: "invalid list",
  unverified: "unverified",
  review_failed: "review failed",
  no_handoff: "no handoff",
};

/**
 * @param {{gate: string | null, checked?: boolean}} node
 * @returns {string | null} the gate's verdict, for a reader who does not know its values
 */
export function gateInWords({ gate, checked }) {
  return gate === "closed" && !checked ? "no check" : (GATES[gate] ?? gate);
}

const NAME_PROOFS = {
  named_token: "a named token",
  admin_token: "the administrator's shared token",
  local_user: "only a local user name",
};

/**
 * @param {{by: string, proof: string | null}} approver
 * @returns {string} the name, and what stood behind it
 */
export function approverName({ by, proof }) {
  return `${by} (${NAME_PROOFS[proof] ?? "the log cannot tell whether a token stood behind the name"})`;
}
