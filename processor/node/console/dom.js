// Builds elements, and updates them in place. A string only ever becomes a text node or an attribute's value.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} [attributes] @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Gives `parent` these children, changing only what differs, so that focus, selection and scrolling stay.
 * An element with a `data-key` is matched by that, and any other by its place.
 * @param {Element} parent @param {Child[]} children
 */
export function render(parent, ...children) {
  const wanted = byIdentity(nodes(children));
  const present = byIdentity([...parent.childNodes]);
  // Removing first spares the others a move, which would take the focus from them.
  for (const [identity, node] of present) if (!wanted.has(identity)) parent.removeChild(node);
  /** @type {Node | null} */
  let next = parent.firstChild;
  for (const [identity, model] of wanted) {
    const node = present.get(identity) ?? model;
    if (node !== model) update(node, model);
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @type {WeakMap<Element, Attributes>} */
const handlers = new WeakMap();

/** @template {Element} E @param {E} element @param {Attributes} attributes @param {Child[]} children */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") handlers.set(element, { ...handlers.get(element), [name]: value });
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const node of nodes(children)) element.append(node);
  return Object.assign(element, handlers.get(element));
}

/** @param {Child} child @returns {Node[]} */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (child == null || child === false || child === "") return [];
  return [child instanceof Node ? child : document.createTextNode(String(child))];
}

/** @param {Node[]} siblings */
function byIdentity(siblings) {
  /** @type {Map<string, number>} */
  const counts = new Map();
  return new Map(siblings.map((node) => {
    const kind = `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : ""}`;
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    return [`${counts.get(kind)} ${kind}`, node];
  }));
}

/** @param {Node} node @param {Node} model */
function update(node, model) {
  if (!(node instanceof Element && model instanceof Element)) {
    if (node.nodeValue !== model.nodeValue) node.nodeValue = model.nodeValue;
    return;
  }
  // Whether a <details> is open is the user's to say.
  for (const name of node.getAttributeNames()) {
    if (name !== "open" && !model.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  Object.assign(node, handlers.get(model));
  render(node, [...model.childNodes]);
}
