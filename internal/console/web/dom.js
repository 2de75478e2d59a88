// Views describe what they want with h(), and patch() makes the page match, keeping the
// elements that are there, so that focus, selection and typing survive a refresh.
// A string only ever becomes a text node or an attribute's value.

import { visible } from './format.js';

/**
 * @param {string} selector a tag and its classes, as in "a.button.quiet"
 * @param {Props} props attributes, on… handlers, a style object, and a key that tells an element from its predecessor
 * @param {Content[]} content
 * @returns {Tag}
 */
export function h(selector, props = {}, ...content) {
  const [tag, ...classes] = selector.split('.');
  if (classes.length) props = { ...props, class: [...classes, props.class || ''].join(' ').trim() };
  return { tag, props, children: flatten(content) };
}

/**
 * What is left out still takes a place, so that its siblings stay where they are.
 * @param {Content} content
 * @returns {(Tag | string)[]}
 */
function flatten(content) {
  if (Array.isArray(content)) return content.flatMap(flatten);
  return [typeof content === 'number' ? String(content) : content || ''];
}

/** @type {WeakMap<Node, Tag>} */
const drawn = new WeakMap();

/** @param {Element} parent @param {Content} content */
export function patch(parent, content) {
  let node = parent.firstChild;
  for (const want of flatten(content)) {
    const next = node?.nextSibling ?? null;
    const made = typeof want === 'string' ? text(node, want) : element(parent, node, want);
    if (!node) parent.append(made);
    else if (made !== node) node.replaceWith(made);
    node = next;
  }
  while (node) {
    const next = node.nextSibling;
    node.remove();
    node = next;
  }
}

/** @param {ChildNode | null} node @param {string} want */
function text(node, want) {
  want = visible(want);
  if (!(node instanceof Text)) return new Text(want);
  if (node.data !== want) node.data = want;
  return node;
}

/** @param {Element} parent @param {ChildNode | null} node @param {Tag} want */
function element(parent, node, want) {
  const before = node && drawn.get(node);
  const same = before?.tag === want.tag && before.props.key === want.props.key;
  const space = want.tag === 'svg' ? 'http://www.w3.org/2000/svg' : parent.namespaceURI;
  const el = /** @type {HTMLElement} */ (same ? node : document.createElementNS(space, want.tag));
  const old = same ? before.props : {};
  for (const name of Object.keys({ ...old, ...want.props })) {
    const value = want.props[name];
    if (value === old[name] || name === 'key') continue;
    if (name.startsWith('on')) Reflect.set(el, name, value ?? null);
    else if (typeof value === 'object') Object.assign(el.style, value);
    else if (value === undefined || value === false) el.removeAttribute(name);
    else el.setAttribute(name, value === true ? '' : String(value));
  }
  drawn.set(el, want);
  patch(el, want.children);
  return el;
}
