// Builds and updates the page. A string always becomes a text node, never markup.

/** @typedef {Node | string | number | null | undefined | false | Child[]} Child */

/** Each element's event handlers and key, so that `patch` can carry them over. */
const extras = new WeakMap();

function dispatch(event) {
  return extras.get(this).handlers[event.type]?.call(this, event);
}

function remember(element, extra) {
  extras.set(element, extra);
  for (const type of Object.keys(extra.handlers)) element.addEventListener(type, dispatch);
}

/** @param {Child[]} children */
function nodes(children) {
  return children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (child instanceof Node ? child : document.createTextNode(child)));
}

function build(element, attributes, children) {
  const extra = { handlers: {}, key: undefined };
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value == null) continue;
    if (name === "key") extra.key = value;
    else if (name.startsWith("on")) extra.handlers[name.slice(2)] = value;
    else if (name === "style") for (const entry of Object.entries(value)) element.style.setProperty(...entry);
    else if (name === "class") element.setAttribute(name, [value].flat().filter(Boolean).join(" "));
    else if (name.startsWith("aria-") || typeof value !== "boolean") element.setAttribute(name, value);
    else element.toggleAttribute(name, value);
  }
  remember(element, extra);
  for (const node of nodes(children)) element.append(node);
  return element;
}

/**
 * An HTML element. Among the attributes, `onclick` and the like are handlers, `class` may be a list with gaps,
 * `style` is an object of CSS properties, and `key` names the element among its siblings for `patch`.
 * @param {string} tag
 * @param {Record<string, any> | null} [attributes]
 * @param {...Child} children
 * @returns {HTMLElement}
 */
export function h(tag, attributes, ...children) {
  return build(document.createElement(tag), attributes, children);
}

/** As `h`, for SVG. */
export function svg(tag, attributes, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Replaces all that `parent` holds. @param {...Child} children */
export function fill(parent, ...children) {
  parent.replaceChildren();
  for (const node of nodes(children)) parent.append(node);
}

/**
 * Makes `parent` look as if it held `children`, by changing only what differs, so that focus, scroll, selection and
 * open `<details>` survive. Since `children` may be thrown away, handlers use `event.currentTarget`, and an element
 * that is kept in a variable belongs outside `parent`.
 * @param {Element} parent
 * @param {...Child} children
 */
export function patch(parent, ...children) {
  reconcile(parent, nodes(children));
}

function reconcile(parent, wanted) {
  const identity = (node) => `${node.nodeName} ${extras.get(node)?.key ?? ""}`;
  const unused = Map.groupBy([...parent.childNodes].reverse(), identity);
  const placed = wanted.map((node) => {
    const old = unused.get(identity(node))?.pop();
    return old ? update(old, node) : node;
  });
  for (const stale of unused.values()) stale.forEach((node) => node.remove());
  let next = parent.firstChild;
  for (const node of placed) {
    // Moving a node takes its focus away, so the others move around it.
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function update(old, fresh) {
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (name === "open" || old.getAttribute(name) === value) continue;
    // The content security policy allows styles only through the object model.
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  remember(old, extras.get(fresh));
  reconcile(old, [...fresh.childNodes]);
  return old;
}

let ids = 0;

/** An id that no other element has. */
export function uniqueId() {
  return `id-${++ids}`;
}
