// One visit to one page: its address, its lifetime, and keeping it up to date.

import { query } from "./api.js";
import { fill, h } from "./dom.js";
import { moment } from "./format.js";

const POLL_MS = 1000;

/**
 * @param {string} address
 * @returns {void}
 */
export function go(address) {
  history.pushState(null, "", address);
  dispatchEvent(new Event("popstate"));
}

/**
 * This page's address, with some of its query changed.
 * @param {Record<string, any>} changes
 * @returns {string}
 */
export function here(changes) {
  const now = new URLSearchParams(location.search);
  const kept = Object.fromEntries([...now.keys()].map((key) => [key, now.getAll(key)]));
  return location.pathname + query({ ...kept, ...changes });
}

/**
 * @param {number} [ms]
 * @returns {Promise<void>}
 */
export function pause(ms = POLL_MS) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

export class Page {
  root = h("div.page");
  query = new URLSearchParams(location.search);
  #life = new AbortController();
  signal = this.#life.signal;
  #wake = () => {};

  /** @returns {void} */
  close() {
    this.#life.abort();
    fill(document.getElementById("outage"));
  }

  /**
   * @param {string} text
   * @returns {void}
   */
  title(text) {
    if (!this.signal.aborted) document.title = `${text} · Baton`;
  }

  /**
   * @param {string} key
   * @returns {number}
   */
  offset(key = "offset") {
    return Math.max(0, Number.parseInt(this.query.get(key), 10) || 0);
  }

  /**
   * Loads again at once.
   * @returns {void}
   */
  refresh() {
    this.#wake();
  }

  /**
   * Loads again and again while the page is in view. Each load reads the whole state that it shows, so the first one
   * after an outage catches up. During an outage the page says how old it is.
   * @param {() => Promise<boolean | void>} load gives true once nothing more can change
   * @param {number} [everyMs]
   * @returns {Promise<void>}
   */
  async follow(load, everyMs = POLL_MS) {
    let loadedAt = null;
    const say = (text) => {
      const outage = document.getElementById("outage");
      if (!this.signal.aborted && outage.textContent !== text) fill(outage, text || null);
    };
    while (!this.signal.aborted) {
      const woken = new Promise((resolve) => {
        this.#wake = () => resolve();
      });
      try {
        if (!loadedAt || !document.hidden) {
          const isFinal = await load();
          loadedAt = Date.now();
          say("");
          if (isFinal) return;
        }
      } catch (error) {
        if (!error.passing) throw error;
        say(`Reconnecting: ${error.message}.${loadedAt ? ` This page shows the state at ${moment(loadedAt)}.` : ""}`);
      }
      await Promise.race([woken, pause(everyMs)]);
    }
  }
}
