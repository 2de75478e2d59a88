// The pieces that views are made of.

import { isProblem } from './broker.js';
import { h, patch } from './dom.js';
import { count } from './format.js';

/** A view's URL. @param {string[]} path @param {Record<string, string | number>} query */
export function link(path, query = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, v]) => v !== '').map(([k, v]) => [k, String(v)]));
  return `#/${path.map(encodeURIComponent).join('/')}${search.size ? `?${search}` : ''}`;
}

/** @param {Content} title @param {Content} about @param {Content[]} tools */
export const heading = (title, about, ...tools) =>
  h('header.heading', {}, h('div', {}, h('h1', { tabindex: -1 }, title), h('p.muted', {}, about)), h('div.tools', {}, tools));

/** A title below others. @param {string[]} path */
export const trail = (path) =>
  path.map((name, i) => (i === path.length - 1 ? name : [h('a', { href: link(path.slice(0, i + 1)) }, i ? name : 'Streams'), h('span.slash', {}, '/')]));

/** @param {string} title @param {Content} tools @param {Content[]} content */
export const card = (title, tools, ...content) =>
  h('section.card', { 'aria-label': title }, h('header', {}, h('h2', {}, title), h('div.tools', {}, tools)), content);

/** @param {string} tone good, warning, error, note, or none @param {Content} text */
export const badge = (tone, text) => h('span.badge', { class: tone }, text);

/** @param {string} text */
export const code = (text) => h('code', {}, text);

/** @param {string} title @param {Content[]} advice */
export const empty = (title, ...advice) => h('div.empty', {}, h('strong', {}, title), h('p', {}, advice));

/** @param {string} tone @param {Content[]} content */
export const notice = (tone, ...content) => h('p.notice', { class: tone, role: tone === 'error' ? 'alert' : 'status' }, content);

/** @param {Error} error */
export const failure = (error) =>
  isProblem(error, 'denied')
    ? notice('warning', 'Your permissions do not allow this. ', code(error.message.replace(/^nats: [^:]*: /, '')))
    : notice('error', error.message.replace(/^(?:nats: )?(.)/, (_, first) => first.toUpperCase()));

/** @param {[string, Content][]} pairs */
export const facts = (pairs) => h('dl.facts', {}, pairs.map(([name, value]) => h('div', {}, h('dt', {}, name), h('dd', {}, value))));

/** @param {string} label @param {() => unknown} onclick @param {Props} props */
export const button = (label, onclick, props = {}) => h('button', { type: 'button', onclick, ...props }, label);

/** @param {string} label @param {Props} props */
export const field = (label, props, tag = 'input') =>
  h('label.field', {}, h('span', {}, label), h(tag, { spellcheck: 'false', autocapitalize: 'off', autocomplete: 'off', ...props }));

/** @param {(values: Record<string, string>) => unknown} submit @param {Content[]} content */
export const form = (submit, ...content) =>
  h('form', {
    onsubmit: (/** @type {SubmitEvent} */ event) => {
      event.preventDefault();
      const data = new FormData(/** @type {HTMLFormElement} */ (event.target), event.submitter);
      submit(Object.fromEntries([...data].map(([name, value]) => [name, String(value)])));
    },
  }, content);

/** A box that keeps one key of the URL's query. @param {Page} page @param {string} key @param {string} label */
export const search = (page, key, label) =>
  h('input.search', {
    type: 'search', name: key, placeholder: label, 'aria-label': label, spellcheck: 'false', autocapitalize: 'off', value: page.query.get(key) ?? '',
    oninput: (/** @type {InputEvent} */ event) => page.set({ [key]: /** @type {HTMLInputElement} */ (event.target).value.trim(), from: '' }),
  });

/**
 * @template T
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: T) => Content} cell
 * @property {string} [class] num aligns it right; wide hides it on a phone
 * @property {string} [sort] its value of the query's sort
 * @property {boolean} [rising]
 */

/** @template T @param {T[]} rows @param {Column<T>[]} columns @param {Page} [page] @param {string} [order] the sort in force */
export function table(rows, columns, page, order) {
  const head = (/** @type {Column<T>} */ { title, sort, rising, class: name }) =>
    h('th', { scope: 'col', class: name, 'aria-sort': !!sort && sort === order && (rising ? 'ascending' : 'descending') },
      sort ? button(title, () => page?.set({ sort, from: '' })) : title);
  return h('div.scroll', {}, h('table', {},
    h('thead', {}, h('tr', {}, columns.map(head))),
    h('tbody', {}, rows.map((row) => h('tr', {}, columns.map((c) => h('td', { class: c.class }, c.cell(row))))))));
}

export const pageSize = 50;

/** The first row of the page in the URL. @param {Page} page */
export const firstRow = (page) => Math.max(Math.floor(Number(page.query.get('from'))) || 0, 0);

/** @param {Page} page @param {number} total */
export function pager(page, total) {
  const from = firstRow(page);
  return (total > pageSize || from > 0) && h('footer.pager', {},
    h('span.muted', {}, `${count(Math.min(from + 1, total))}–${count(Math.min(from + pageSize, total))} of ${count(total)}`),
    button('Previous', () => page.set({ from: Math.max(from - pageSize, 0) || '' }), { disabled: from === 0 }),
    button('Next', () => page.set({ from: from + pageSize }), { disabled: from + pageSize >= total }));
}

/**
 * Asks before it acts. The dialog stays, with the reason, if the action fails.
 * @param {string} question @param {string} effect @param {string} verb @param {() => Promise<unknown>} act
 */
export function confirmThen(question, effect, verb, act) {
  const dialog = document.body.appendChild(document.createElement('dialog'));
  const run = () => {
    draw(true);
    act().then(() => dialog.close(), (error) => draw(false, error));
  };
  /** @param {boolean} busy @param {Error} [error] */
  const draw = (busy, error) => patch(dialog, [
    h('h2', { id: 'question' }, question), h('p', {}, effect), error && failure(error),
    h('div.tools', {}, button('Cancel', () => dialog.close(), { autofocus: true }), button(verb, run, { class: 'danger solid', disabled: busy })),
  ]);
  draw(false);
  dialog.setAttribute('aria-labelledby', 'question');
  dialog.onclose = () => dialog.remove();
  dialog.showModal();
}
