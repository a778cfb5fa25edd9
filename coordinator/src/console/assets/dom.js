// Builds elements. This is the only way in which text reaches a page, and it always arrives as text.

/** @typedef {Node | string | number | false | null | undefined | Children} Child */
/** @typedef {{length: number, [index: number]: Child}} Children */
/**
 * @template {string} T
 * @typedef {HTMLElement & (T extends keyof HTMLElementTagNameMap ? HTMLElementTagNameMap[T] : unknown)} Tagged
 */

const HIDDEN = /[^\P{Cc}\n\t]|[\p{Bidi_Control}\u200b\u2060\ufeff\u{e0000}-\u{e007f}]/gu;

/**
 * Spells out the characters that would be invisible, or would reorder what a person reads.
 * @param {string} text
 * @returns {string}
 */
export function visible(text) {
  return text.replaceAll("\r\n", "\n").replace(HIDDEN, (found) => `\\u{${found.codePointAt(0).toString(16)}}`);
}

/**
 * For a name, which must not pass for two lines or for two cells.
 * @param {string} text
 * @returns {string}
 */
export function oneLine(text) {
  return text.replace(/[\r\n\t\u2028\u2029]/g, (found) => `\\u{${found.codePointAt(0).toString(16)}}`);
}

/**
 * @template {Element | DocumentFragment} P
 * @param {P} parent
 * @param {Child} child
 * @returns {P}
 */
function add(parent, child) {
  if (Array.isArray(child)) for (const each of child) add(parent, each);
  else if (child instanceof Node) parent.append(child);
  else if (child !== false && child !== null && child !== undefined) parent.append(visible(String(child)));
  return parent;
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {...Child} children
 * @returns {E}
 */
export function fill(element, ...children) {
  element.replaceChildren(add(document.createDocumentFragment(), children));
  return element;
}

/**
 * @template {HTMLElement | SVGElement} E
 * @param {E} element
 * @param {Record<string, any>} attributes `onX` is a listener, and `style` an object
 * @returns {E}
 */
function decorate(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value !== null && value !== undefined) element.setAttribute(name, value);
  }
  return element;
}

/**
 * @param {Record<string, any> | Child} value
 * @returns {value is Record<string, any>}
 */
function areAttributes(value) {
  return value?.constructor === Object;
}

/**
 * @template {string} T
 * @param {T} tag with any classes, as in `p.muted`
 * @param {Record<string, any> | Child} [first] the attributes, or the first child
 * @param {...Child} rest
 * @returns {Tagged<T>}
 */
export function h(tag, first, ...rest) {
  const [name, ...classes] = tag.split(".");
  const element = /** @type {Tagged<T>} */ (document.createElement(name));
  if (classes.length > 0) element.className = classes.join(" ");
  return areAttributes(first) ? add(decorate(element, first), rest) : add(element, [first, rest]);
}

/**
 * @param {string} name
 * @param {Record<string, any>} attributes
 * @param {...Child} children
 * @returns {SVGElement}
 */
export function svg(name, attributes, ...children) {
  return add(decorate(document.createElementNS("http://www.w3.org/2000/svg", name), attributes), children);
}

const FOCUSABLE = "a, button, summary, textarea, input, select, [tabindex]";

/** A part of a page that is drawn again only when its data changes, and then keeps its focus and scrolling. */
export class Region {
  element = h("div.region");
  #drawn;

  /**
   * @param {any} data all that `draw` depends on
   * @param {() => Child} draw
   * @returns {void}
   */
  show(data, draw) {
    const key = JSON.stringify([data]);
    if (key === this.#drawn) return;
    const all = (selector) => [...this.element.querySelectorAll(selector)];
    const identity = (element) => `${element.tagName} ${element.getAttribute("href") ?? element.textContent}`;
    const focused = this.element.contains(document.activeElement) && identity(document.activeElement);
    const scrolled = all(".scroll").map((box) => [box.scrollLeft, box.scrollTop]);
    fill(this.element, draw());
    this.#drawn = key;
    // Scrolling lays the whole page out, so only a box that had been scrolled is touched.
    for (const [index, box] of all(".scroll").entries())
      if (scrolled[index]?.some(Boolean)) box.scrollTo(...scrolled[index]);
    if (focused)
      all(FOCUSABLE)
        .find((element) => identity(element) === focused)
        ?.focus({ preventScroll: true });
  }
}
