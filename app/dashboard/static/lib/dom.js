// Building elements. A string always becomes a text node, so nothing is ever parsed as markup.

/** h("a.button", {href, onclick}, "text", [more]): attributes are optional, and lists are flattened. */
export function h(selector, ...rest) {
  return build((tag) => document.createElement(tag), selector, rest);
}

export function svg(selector, ...rest) {
  return build(
    (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag),
    selector,
    rest,
  );
}

function build(create, selector, children) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  if (classes.length) element.classList.add(...classes);
  const hasAttributes = children[0] && Object.getPrototypeOf(children[0]) === Object.prototype;
  for (const [name, value] of Object.entries(hasAttributes ? children.shift() : {})) {
    if (isAbsent(value)) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

const isAbsent = (value) => value === undefined || value === null || value === false;

export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (!isAbsent(child)) element.append(child);
  return element;
}

/**
 * Like `fill`, but elements that have not changed stay, and with them the focus and the selection.
 * They also keep their listeners, so what a listener acts on must show in an attribute.
 */
export function patch(element, ...children) {
  patchChildren(element, h("div", children));
}

function patchChildren(parent, wanted) {
  const [olds, news] = [[...parent.childNodes], [...wanted.childNodes]];
  const keyed = new Map(olds.filter(keyOf).map((node) => [keyOf(node), node]));
  const kept = news.map((node, at) => {
    const old = keyOf(node) ? keyed.get(keyOf(node)) : olds[at];
    if (!old?.cloneNode().isEqualNode(node.cloneNode())) return node;
    patchChildren(old, node);
    return old;
  });
  for (const old of olds) if (!kept.includes(old)) old.remove();
  kept.forEach((node, at) => {
    if (parent.childNodes[at] !== node) parent.insertBefore(node, parent.childNodes[at] ?? null);
  });
}

const keyOf = (node) => node.dataset?.key;
