import { ask, orError } from '../broker.js';
import { h } from '../dom.js';
import { count, duration } from '../format.js';
import { settings } from '../message.js';
import { badge, button, card, code, confirmThen, empty, facts, failure, heading, link, notice, table, trail } from '../ui.js';
import { deadLetters } from './dead.js';

/** @param {Diagnosis} d */
const tone = (d) => (['flowing', 'working', 'caught_up'].includes(d.cause) ? 'good' : 'warning');

/** @param {Diagnosis | Error} d */
export const status = (d) => (d instanceof Error ? '–' : h('span', { title: d.summary }, badge(tone(d), d.cause.replaceAll('_', ' '))));

/** @param {ConsumerInfo} c */
export const filters = ({ config }) => h('span.list', {}, (config.filter_subjects ?? [config.filter_subject ?? '>']).map(code));

/** @param {string} stream @param {Diagnosis} d */
const unacknowledged = (stream, d) => card('Oldest unacknowledged', '', !d.oldest_unacked?.length
  ? empty('None', 'Messages that a worker has been given, and has not settled, are listed here.')
  : table(d.oldest_unacked, [
    { title: 'Message', cell: (m) => h('a', { href: link(['streams', stream], { seq: m.seq }) }, `#${m.seq}`) },
    { title: 'Subject', cell: (m) => code(m.subject) },
    { title: 'State', class: 'wide', cell: (m) => m.state },
    { title: 'Held by', class: 'wide', cell: ({ holder }) => (holder ? (holder.name ?? holder.subject ?? `connection ${holder.cid}`) : '–') },
    { title: 'Deliveries', class: 'num wide', cell: (m) => count(m.deliveries) },
    { title: 'Age', class: 'num', cell: (m) => duration(m.age / 1e6) },
  ]));

/** @param {Page} page @returns {View} */
export default function consumer(page) {
  const [, stream, name] = page.path;
  /** @type {ConsumerInfo} */
  let info;
  /** @type {Diagnosis | Error} */
  let diagnosis;
  const dead = deadLetters(page, `${stream}.${name}`);
  const remove = () => confirmThen(`Delete ${name}?`, `Its place in ${stream} is lost, and its workers get no more messages.`, 'Delete',
    () => ask(`$JS.API.CONSUMER.DELETE.${stream}.${name}`).then(() => location.assign(link(['streams', stream]))));
  const total = (/** @type {'missed_total' | 'dead_lettered_total'} */ key) => (diagnosis instanceof Error ? '–' : count(diagnosis[key]));

  return {
    title: `${stream} / ${name}`,
    every: 2000,
    async load() {
      [info, diagnosis] = await Promise.all([
        ask(`$JS.API.CONSUMER.INFO.${stream}.${name}`), orError(ask(`$DOTBUS.API.CONSUMER.DIAGNOSE.${stream}.${name}`)), dead.load(),
      ]);
    },
    render: () => [
      heading(trail(page.path), info.config.deliver_subject ? ['Pushes to ', code(info.config.deliver_subject)] : 'Workers pull from it', button('Delete', remove, { class: 'danger' })),
      diagnosis instanceof Error ? failure(diagnosis) : notice(tone(diagnosis), diagnosis.summary),
      facts([
        ['Filter', filters(info)], ['Lag', count(info.num_pending)], ['Unacknowledged', count(info.num_ack_pending)],
        ['Waiting pulls', count(info.num_waiting)], ['Lost to limits', total('missed_total')], ['Dead-lettered', total('dead_lettered_total')],
      ]),
      dead.render(),
      !(diagnosis instanceof Error) && unacknowledged(stream, diagnosis),
      settings(info.config),
    ],
  };
}
