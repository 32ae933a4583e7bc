// Elements are built, never parsed, so whatever a cloud or a user wrote stays text.

const SVG = new Set(["svg", "path"]);

/** `h("a.chip", {href}, "text", [more])`. Attributes and children that are null or false are left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes).filter(([, value]) => isShown(value))) {
    setAttribute(element, name, value);
  }
  if (classes.length) element.classList.add(...classes);
  element.append(...rest.flat(Infinity).filter(isShown));
  return element;
}

const isShown = (value) => value != null && value !== false;

function setAttribute(element, name, value) {
  // The page's policy refuses the attribute `style`, and allows the property.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

/** Gives `parent` these children by changing what differs, so that focus and selections last. */
export function show(parent, ...children) {
  patchChildren(parent, h("div", children));
}

const keyOf = (node) => node.dataset?.key;

function patchChildren(old, fresh) {
  const nodes = [...fresh.childNodes];
  const keys = new Set(nodes.map(keyOf));
  [...old.children].filter((one) => keyOf(one) && !keys.has(keyOf(one))).forEach((one) => one.remove());
  nodes.forEach((node, index) => {
    const was = old.childNodes[index];
    if (was?.nodeName === node.nodeName && keyOf(was) === keyOf(node)) patch(was, node);
    else old.insertBefore(node, was ?? null);
  });
  while (old.childNodes.length > nodes.length) old.lastChild.remove();
}

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType === Node.TEXT_NODE) {
    old.data = fresh.data;
    return;
  }
  old.getAttributeNames().filter((name) => !fresh.hasAttribute(name)).forEach((name) => old.removeAttribute(name));
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) setAttribute(old, name, value);
  }
  patchChildren(old, fresh);
}
