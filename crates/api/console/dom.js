// Builds elements, and brings a page up to date in place. Text only ever becomes a text node.

const SVG_TAGS = new Set(["svg", "path", "rect", "line", "text"]);

/** Characters that would hide text, or turn it around. Tabs and line ends are left alone. */
const ACTIVE = /[^\P{Cc}\t\n\r]|\r(?!\n)|[\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]/gu;

/** @type {WeakMap<Node, Record<string, unknown>>} The handlers and the other properties of each element. */
const properties = new WeakMap();

/**
 * @param {string} tag Its name, and then its classes, each after a dot.
 * @param {Record<string, unknown> | null} [attributes] Handlers start with `on`, `style` is an object, and `key` tells rows apart.
 * @param {...Child} children
 * @returns {Element}
 */
export function h(tag, attributes, ...children) {
  const [name = "div", ...classes] = tag.split(".");
  const element = SVG_TAGS.has(name) ? document.createElementNS("http://www.w3.org/2000/svg", name) : document.createElement(name);
  /** @type {Record<string, unknown>} */
  const own = {};
  element.classList.add(...classes.filter(Boolean));
  element.append(...nodes(children));
  for (const [attribute, value] of Object.entries(attributes ?? {})) {
    if (
      attribute.startsWith("on") ||
      attribute === "checked" ||
      attribute === "defaultValue" ||
      (attribute === "value" && name !== "option")
    )
      own[attribute] = value;
    else if (attribute === "style") Object.assign(element.style, value);
    else if (attribute === "key") element.dataset.key = String(value);
    else if (value !== false && value != null) element.setAttribute(attribute, value === true ? "" : String(value));
  }
  properties.set(element, own);
  return Object.assign(element, own);
}

/** @param {Child} child @returns {Node[]} */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (child instanceof Node) return [child];
  if (child == null || child === false || child === "") return [];
  return [document.createTextNode(String(child).replace(ACTIVE, (active) => `\\u{${active.charCodeAt(0).toString(16)}}`))];
}

/** @param {Node} node */
const keyOf = (node) => (node instanceof HTMLElement || node instanceof SVGElement ? node.dataset.key : undefined);

/**
 * Makes these the element's children. What stays the same keeps its node, and so its focus, selection and scroll position.
 * @param {Element} parent
 * @param {Child} children
 */
export function update(parent, children) {
  const before = [...parent.childNodes];
  const keyed = new Map(before.filter(keyOf).map((node) => [keyOf(node), node]));
  const unkeyed = before.filter((node) => !keyOf(node));
  const after = nodes(children).map((wanted) => {
    const place = keyOf(wanted) ? -1 : unkeyed.findIndex((node) => node.nodeName === wanted.nodeName);
    const old = place < 0 ? keyed.get(keyOf(wanted)) : unkeyed.splice(place, 1)[0];
    keyed.delete(keyOf(wanted));
    return old?.nodeName === wanted.nodeName ? adopt(old, wanted) : wanted;
  });
  const kept = new Set(after);
  for (const node of before) if (!kept.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of after) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @param {Node} old @param {Node} wanted */
function adopt(old, wanted) {
  if (!(old instanceof HTMLElement || old instanceof SVGElement) || !(wanted instanceof HTMLElement || wanted instanceof SVGElement)) {
    if (old.nodeValue !== wanted.nodeValue) old.nodeValue = wanted.nodeValue;
    return old;
  }
  // The reader decides what is unfolded, and the content security policy forbids setting a style as an attribute.
  for (const name of new Set([...old.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (name === "style") old.style.cssText = wanted.style.cssText;
    else if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  update(old, [...wanted.childNodes]);
  const own = properties.get(wanted) ?? {};
  for (const name of Object.keys({ ...properties.get(old), ...own })) {
    const isBeingTyped = name === "value" && old === document.activeElement && old instanceof HTMLInputElement;
    if (!isBeingTyped && Reflect.get(old, name) !== own[name]) Reflect.set(old, name, own[name] ?? null);
  }
  properties.set(old, own);
  return old;
}

let draw = () => {};
let isDue = false;

/** Has the page drawn again, once for all that ask before then. */
export function redraw() {
  if (isDue) return;
  isDue = true;
  queueMicrotask(() => {
    isDue = false;
    draw();
  });
}

/** @param {() => void} painter */
export function drawWith(painter) {
  draw = painter;
  redraw();
}

/** What the field of this event holds. @param {Event} event */
export const typed = (event) => /** @type {HTMLInputElement} */ (event.target).value;

/** The fields of a form that is being sent. @param {Event} event @returns {Record<string, string>} */
export function submitted(event) {
  event.preventDefault();
  const data = new FormData(/** @type {HTMLFormElement} */ (event.currentTarget));
  return Object.fromEntries([...data].map(([name, value]) => [name, String(value)]));
}
