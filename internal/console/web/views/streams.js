import { askPages, isProblem } from '../broker.js';
import { h } from '../dom.js';
import { ago, bytes, count, plural, sum } from '../format.js';
import { badge, code, empty, firstRow, heading, link, notice, pager, pageSize, search, table } from '../ui.js';

/** @type {Map<string, (s: StreamInfo) => number>} */
const orders = new Map(Object.entries({
  messages: (/** @type {StreamInfo} */ s) => s.state.messages,
  bytes: (/** @type {StreamInfo} */ s) => s.state.bytes,
  consumers: (/** @type {StreamInfo} */ s) => s.state.consumer_count,
  last: (/** @type {StreamInfo} */ s) => Date.parse(s.state.last_ts),
}));

/** Where a stream's messages come from. @param {StreamInfo} s */
export const intake = ({ config }) => h('span.list', {},
  config.subjects?.map(code), config.mirror && `mirror of ${config.mirror.name}`, config.sources?.map(({ name }) => h('span', {}, `from ${name}`)));

/** @param {StreamInfo} s */
export function replicas({ config, cluster }) {
  const behind = cluster?.replicas?.filter((r) => r.offline || !r.current).length;
  if (config.num_replicas > 1 && !cluster?.leader) return badge('error', 'no leader');
  return behind ? badge('warning', `${behind} of ${config.num_replicas} behind`) : count(config.num_replicas);
}

/** @param {Page} page @returns {View} */
export default function streams(page) {
  /** @type {StreamInfo[] | undefined} */
  let all;
  /** The streams that did not answer. @type {string[]} */
  let missing = [];
  /** The greatest lag among the consumers of each stream on the page. @type {Map<string, number>} */
  const lags = new Map();

  function chosen() {
    const text = (page.query.get('q') ?? '').toLowerCase();
    const key = orders.get(page.query.get('sort') ?? '') ?? (() => 0);
    const found = (all ?? []).filter(({ config }) => [config.name, ...(config.subjects ?? [])].some((s) => s.toLowerCase().includes(text)));
    return { total: found.length, rows: found.sort((a, b) => key(b) - key(a)).slice(firstRow(page), firstRow(page) + pageSize) };
  }

  /** @param {string} name */
  async function measure(name) {
    /** @type {{items: ConsumerInfo[]} | undefined} */
    const consumers = await askPages(`$JS.API.CONSUMER.LIST.${name}`, 'consumers').catch(() => undefined); // the stream's own page says why
    if (consumers) lags.set(name, consumers.items.reduce((most, c) => Math.max(most, c.num_pending), 0));
  }

  function list() {
    if (!all) return empty('Streams are off for this account', 'Turn them on with ', code('jetstream: true'), ' in the config, and in the account if there are several.');
    if (!all.length) return empty('No streams yet', 'A stream stores what is published to its subjects: ', code("dotbus stream add ORDERS --subjects 'orders.>'"));
    const { total, rows } = chosen();
    if (!total) return empty('No stream matches', 'Search for part of a name or of a subject.');
    return [table(rows, [
      { title: 'Name', sort: 'name', rising: true, cell: (s) => h('a.name', { href: link(['streams', s.config.name]) }, s.config.name) },
      { title: 'Subjects', class: 'wide', cell: intake },
      { title: 'Retention', class: 'wide', cell: (s) => s.config.retention },
      { title: 'Messages', sort: 'messages', class: 'num', cell: (s) => count(s.state.messages) },
      { title: 'Size', sort: 'bytes', class: 'num wide', cell: (s) => bytes(s.state.bytes) },
      { title: 'Consumers', sort: 'consumers', class: 'num wide', cell: (s) => count(s.state.consumer_count) },
      { title: 'Worst lag', class: 'num', cell: (s) => (s.state.consumer_count && lags.has(s.config.name) ? count(lags.get(s.config.name) ?? 0) : '–') },
      { title: 'Replicas', class: 'num wide', cell: replicas },
      { title: 'Last message', sort: 'last', class: 'num wide', cell: (s) => (s.state.last_seq ? ago(s.state.last_ts) : 'never') },
    ], page, page.query.get('sort') ?? 'name'), pager(page, total)];
  }

  return {
    title: 'Streams',
    every: 2000,
    async load() {
      const listed = await askPages('$JS.API.STREAM.LIST', 'streams').catch((error) => {
        if (!isProblem(error, 'no_responders', 'streams_off')) throw error;
        return undefined;
      });
      [all, missing] = [listed?.items, listed?.missing ?? []];
      await Promise.all(chosen().rows.filter((s) => s.state.consumer_count).map((s) => measure(s.config.name)));
    },
    render: () => [
      heading('Streams', all && `${plural(all.length, 'stream')} holding ${bytes(sum(all, (s) => s.state.bytes))}`, search(page, 'q', 'Name or subject')),
      missing.length > 0 && notice('error', `${plural(missing.length, 'stream')} did not answer, and may have no leader: ${missing.slice(0, pageSize).join(', ')}`),
      (!missing.length || !!all?.length) && h('section.card', {}, list()),
    ],
  };
}
