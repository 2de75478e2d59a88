import { ask, orError } from '../broker.js';
import { h } from '../dom.js';
import { ago, bytes, count, plural } from '../format.js';
import { settings } from '../message.js';
import { button, card, code, confirmThen, empty, facts, failure, firstRow, heading, link, pager, pageSize, table, trail } from '../ui.js';
import { browser } from './browser.js';
import { filters, status } from './consumer.js';
import { deadLetters } from './dead.js';
import { intake, replicas } from './streams.js';

/** @param {Page} page @returns {View} */
export default function stream(page) {
  const [, name] = page.path;
  /** @type {StreamInfo} */
  let info;
  /** @type {(ConsumerInfo & {diagnosis: Diagnosis | Error})[] | Error} */
  let consumers = [];
  const messages = browser(page, name);
  const dead = deadLetters(page, name);

  async function loadConsumers() {
    /** @type {{consumers?: ConsumerInfo[]}} */
    const list = await ask(`$JS.API.CONSUMER.LIST.${name}`, { offset: firstRow(page) });
    return Promise.all((list.consumers ?? []).slice(0, pageSize).map(async (c) =>
      ({ ...c, diagnosis: await orError(ask(`$DOTBUS.API.CONSUMER.DIAGNOSE.${name}.${c.name}`)) })));
  }

  function consumerTable() {
    if (consumers instanceof Error) return failure(consumers);
    if (!info.state.consumer_count) return empty('No consumers', 'A consumer works through the stream and remembers its place. Add one with ', code('dotbus consumer add'), '.');
    const most = Math.max(...consumers.map((c) => c.num_pending), 10);
    return [table(consumers, [
      { title: 'Name', cell: (c) => h('a.name', { href: link(['streams', name, c.name]) }, c.name) },
      { title: 'Filter', class: 'wide', cell: filters },
      { title: 'State', cell: (c) => status(c.diagnosis) },
      { title: 'Lag', class: 'num', cell: (c) => [h('span.meter.wide', {}, h('i', { style: { width: `${(100 * c.num_pending) / most}%` } })), count(c.num_pending)] },
      { title: 'Unacknowledged', class: 'num wide', cell: (c) => count(c.num_ack_pending) },
      { title: 'Redelivered', class: 'num wide', cell: (c) => count(c.num_redelivered) },
    ]), pager(page, info.state.consumer_count)];
  }

  const purge = () => confirmThen(`Purge ${name}?`, `All its messages, now ${count(info.state.messages)}, are deleted for good. Its consumers stay.`, 'Purge',
    () => ask(`$JS.API.STREAM.PURGE.${name}`).then(page.load));
  const remove = () => confirmThen(`Delete ${name}?`,
    `The stream is deleted for good, with its ${plural(info.state.messages, 'message')} and ${plural(info.state.consumer_count, 'consumer')}.`, 'Delete',
    () => ask(`$JS.API.STREAM.DELETE.${name}`).then(() => location.assign(link(['streams']))));

  return {
    title: name,
    every: 2000,
    async load() {
      info = await ask(`$JS.API.STREAM.INFO.${name}`);
      [consumers] = await Promise.all([orError(loadConsumers()), messages.load(info), dead.load()]);
    },
    render: () => [
      heading(trail(page.path), info.config.description, button('Purge', purge, { class: 'danger' }), button('Delete', remove, { class: 'danger' })),
      facts([
        ['Subjects', intake(info)], ['Messages', count(info.state.messages)], ['Size', `${bytes(info.state.bytes)} in ${info.config.storage === 'file' ? 'files' : 'memory'}`],
        ['Retention', info.config.retention], ['Replicas', replicas(info)], ['Last message', info.state.last_seq ? ago(info.state.last_ts) : 'never'],
      ]),
      dead.render(),
      card('Consumers', '', consumerTable()),
      messages.render(),
      settings(info.config),
    ],
  };
}
