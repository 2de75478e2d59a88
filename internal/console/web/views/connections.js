import { askAll } from '../broker.js';
import { h } from '../dom.js';
import { ago, bytes, count, plural, since, sum } from '../format.js';
import { button, code, empty, firstRow, heading, pager, pageSize, search, table } from '../ui.js';

/** The servers' own orders, by which their lists are merged. @type {Map<string, (c: Connection) => number>} */
const orders = new Map(Object.entries(/** @type {Record<string, (c: Connection) => number>} */ ({
  start: (c) => Date.parse(c.start), stop: (c) => -Date.parse(c.stop ?? ''), subs: (c) => -c.subscriptions,
  pending: (c) => -c.pending_bytes, msgs_from: (c) => -c.in_msgs, msgs_to: (c) => -c.out_msgs,
})));

const subjectsShown = 3;

/** @param {Connection} c */
function subscriptions(c) {
  const named = (c.subscriptions_list ?? []).filter((s) => !s.startsWith('_INBOX')).sort().slice(0, subjectsShown);
  const rest = c.subscriptions - named.length;
  return h('span.list', {}, named.map(code), rest > 0 && h('span.muted', { title: c.subscriptions_list?.slice(0, 50).join('\n') }, named.length ? `+${count(rest)}` : `${count(rest)} for replies`));
}

/** @param {Page} page @returns {View} */
export default function connections(page) {
  /** @type {(Connection & {server: string})[]} */
  let rows = [];
  let total = 0;
  let servers = 1;
  const closed = () => page.query.get('state') === 'closed';
  const order = () => [...orders.keys()].find((key) => key === page.query.get('sort')) ?? (closed() ? 'stop' : 'start');

  /** @returns {import('../ui.js').Column<typeof rows[0]>[]} */
  const columns = () => [
    { title: 'Client', cell: (c) => [h('span.name', {}, c.name ?? 'unnamed'), h('small', {}, [`#${c.cid}`, servers > 1 && `on ${c.server}`, c.lang, c.version].filter(Boolean).join(' '))] },
    { title: 'From', class: 'wide', cell: (c) => [c.ip ? `${c.ip}:${c.port}` : 'in process', h('small', {}, [c.authorized_user, c.account !== '$G' && c.account, c.tls_version && `TLS ${c.tls_version}`].filter(Boolean).join(' · '))] },
    closed() ? { title: 'Reason', cell: (c) => c.reason } : { title: 'Subscriptions', sort: 'subs', class: 'wide', cell: subscriptions },
    { title: 'Published', sort: 'msgs_from', class: 'num', cell: (c) => [count(c.in_msgs), h('small', {}, bytes(c.in_bytes))] },
    { title: 'Received', sort: 'msgs_to', class: 'num', cell: (c) => [count(c.out_msgs), h('small', {}, bytes(c.out_bytes))] },
    { title: 'Backlog', sort: 'pending', class: 'num wide', cell: (c) => bytes(c.pending_bytes) },
    closed() ? { title: 'Closed', sort: 'stop', class: 'num wide', cell: (c) => c.stop && ago(c.stop) } : { title: 'Up', sort: 'start', class: 'num wide', cell: (c) => since(c.start) },
  ];

  return {
    title: 'Connections',
    every: 2000,
    async load() {
      // One server can skip to the page. Of several, each must send all that may come before its end.
      const from = firstRow(page);
      const offset = servers > 1 || !rows.length ? 0 : from;
      const { replies } = await askAll('$SYS.REQ.SERVER.PING.CONNZ', {
        state: closed() ? 'closed' : 'open', search: page.query.get('q') ?? '', sort: order(), offset, limit: from - offset + pageSize, auth: true, subscriptions: true,
      });
      /** @type {Envelope<{total: number, connections: Connection[]}>[]} */
      const lists = replies;
      const key = orders.get(order()) ?? (() => 0);
      [servers, total] = [lists.length, sum(lists, (list) => list.data.total)];
      rows = lists.flatMap(({ server, data }) => data.connections.map((c) => ({ ...c, server: server.name })))
        .sort((a, b) => key(a) - key(b) || a.server.localeCompare(b.server)).slice(from - offset, from - offset + pageSize);
    },
    render: () => [
      heading('Connections', plural(total, closed() ? 'closed connection' : 'open connection'),
        search(page, 'q', 'Name, user or address'),
        button('Lately closed', () => page.set({ state: closed() ? '' : 'closed', from: '', sort: '' }), { 'aria-pressed': String(closed()) })),
      h('section.card', {}, total ? [table(rows, columns(), page, order()), pager(page, total)]
        : empty('No connection matches', 'Search for part of a client’s name, user, account, language or address.')),
    ],
  };
}
