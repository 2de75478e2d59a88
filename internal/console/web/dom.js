// Views describe what they want with h(), and patch() makes the page match, keeping the
// elements that are there, so that focus, selection and typing survive a refresh.
// A string only ever becomes a text node or an attribute's value.

import { visible } from './format.js';

/**
 * @param {string} selector a tag and its classes, as in "a.button.quiet"
 * @param {Props} props attributes, on… handlers, a style object, and a key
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

/** @param {Node | null} node */
const keyOf = (node) => (node ? drawn.get(node)?.props.key : undefined);

/** A child with a key keeps its element wherever it goes; the others are matched by place. @param {Element} parent @param {Content} content */
export function patch(parent, content) {
  const wanted = flatten(content);
  const keys = new Set(wanted.map((want) => (typeof want === 'string' ? undefined : want.props.key)));
  const keyed = new Map([...parent.childNodes].filter((child) => keyOf(child) !== undefined).map((child) => [keyOf(child), child]));
  for (const [key, child] of keyed) if (!keys.has(key)) child.remove();
  let node = parent.firstChild;
  for (const want of wanted) {
    const key = typeof want === 'string' ? undefined : want.props.key;
    const old = key !== undefined ? (keyed.get(key) ?? null) : keyOf(node) === undefined ? node : null;
    const inPlace = old && old === node;
    if (inPlace) node = old.nextSibling;
    const made = typeof want === 'string' ? text(old, want) : element(parent, old, want);
    if (made !== old) old?.remove();
    if (made !== old || !inPlace) parent.insertBefore(made, node);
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
  const same = before && before.tag === want.tag;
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
