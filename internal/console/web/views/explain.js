// The panel that says what would become of a message.

import { h } from '../dom.js';
import { count } from '../format.js';
import { deliveryOf, nameOf, roleOf } from '../graph.js';
import { badge, button, code, failure, link } from '../ui.js';

/** @param {Receiver} r @param {Content} [why] */
const receiver = (r, why) => h('li', {},
  r.kind === 'stream' ? h('a.name', { href: link(['streams', r.name]) }, r.name) : h('span.name', {}, nameOf(r)),
  h('span.muted', {}, ` ${roleOf(r)}, on `), code(r.pattern),
  r.consumers?.map((c) => h('p', {}, 'then to consumer ', h('a', { href: link(['streams', r.name, c.name]) }, c.name), h('span.muted', {}, `, ${deliveryOf(c)}`))),
  why && h('p', {}, why));

/** @param {Explanation['steps'][0]} s */
const step = (s) => h('li', {},
  h('p', {}, s.via ? `By ${s.via}${s.percent < 100 ? ` (${s.percent}%)` : ''}, to ` : 'Published to ', s.subject ? code(s.subject) : `account ${s.account}`, s.rule && [' under ', code(s.rule)]),
  s.permission && h('p.muted', {}, s.permission.reason),
  s.refusal && h('p', {}, badge('error', 'stopped'), ' ', s.refusal),
  s.hidden && h('p.muted', {}, s.heard ? 'It is heard there.' : 'Nobody hears it there.'),
  s.receivers && h('ul.receivers', {}, s.receivers.map((r) => receiver(r))),
  !!s.more_receivers && h('p.muted', {}, `And ${count(s.more_receivers)} more.`));

/** @param {Page} page @param {Explanation | Error} e */
export function explanation(page, e) {
  const subject = page.query.get('explain') ?? '';
  return h('aside.panel', { 'aria-label': 'Explanation', 'aria-live': 'polite' },
    h('header', {}, h('h2', {}, subject), button('Close', () => page.set({ explain: '' }))),
    e instanceof Error ? failure(e) : e.subject === subject && [
      h('p', {}, badge(e.outcome === 'delivered' ? 'good' : 'error', e.outcome), ' ', e.summary),
      h('h3', {}, 'Its way'), h('ol.steps', {}, e.steps.map(step)),
      e.near_misses.length > 0 && [
        h('h3', {}, 'Near misses'),
        h('ul.receivers', {}, e.near_misses.map((miss) => receiver({ ...miss, consumers: undefined }, [miss.consumer && `Consumer ${miss.consumer}: `, miss.reason]))),
      ],
      h('div.tools', {}, h('a.button', { href: link(['try'], { tail: subject, subject }) }, 'Tail or publish')),
    ]);
}
