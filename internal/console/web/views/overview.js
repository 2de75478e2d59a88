import { ask, askAll, isProblem, orError } from '../broker.js';
import { chart, span } from '../chart.js';
import { h } from '../dom.js';
import { bytes, count, duration, plural, rate, since, sum } from '../format.js';
import { badge, card, empty, failure, heading, link, notice, table } from '../ui.js';

const checkupEvery = 5000;
const faultsShown = 8;

/** @typedef {{name: string, time: number, connections: number, subscriptions: number, stats: Stats, whole?: ServerStats}} Reading */

/** Reads every server's counters or, for a user who may not, those of their account. */
async function read(/** @type {boolean} */ wholeServer) {
  const { replies, own } = await askAll(wholeServer ? '$SYS.REQ.SERVER.PING' : '$SYS.REQ.ACCOUNT.PING.STATZ', wholeServer ? undefined : { include_unused: true });
  /** @type {Reading[]} */
  const servers = replies.map((/** @type {Envelope<{account_statz: AccountStats[]}>} */ { server, statsz, data }) => {
    const head = { name: server.name, time: Date.parse(server.time) };
    if (wholeServer) return { ...head, ...statsz, stats: statsz, whole: statsz };
    const [stats] = data.account_statz;
    return { ...head, stats, connections: stats.conns, subscriptions: stats.num_subscriptions };
  });
  return { own, servers: servers.sort((a, b) => a.name.localeCompare(b.name)) };
}

/** @typedef {Awaited<ReturnType<typeof read>>} Readings */

/** The rates between two readings, less this page's own traffic. @param {Readings} before @param {Readings} now */
function ratesBetween(before, now) {
  const pairs = now.servers.flatMap((to) => before.servers.filter((from) => from.name === to.name).map((from) => ({ from, to })));
  const seconds = sum(pairs, ({ from, to }) => to.time - from.time) / pairs.length / 1000;
  const growth = (/** @type {(r: Reading) => number | undefined} */ of) => sum(pairs, ({ from, to }) => Math.max((of(to) ?? 0) - (of(from) ?? 0), 0));
  const perSecond = (/** @type {(r: Reading) => number} */ of, /** @type {keyof OwnTraffic} */ own) =>
    Math.max(growth(of) - Math.max(now.own[own] - before.own[own], 0), 0) / seconds;
  return {
    msgsIn: perSecond((r) => r.stats.received.msgs, 'OutMsgs'), msgsOut: perSecond((r) => r.stats.sent.msgs, 'InMsgs'),
    bytesIn: perSecond((r) => r.stats.received.bytes, 'OutBytes'), bytesOut: perSecond((r) => r.stats.sent.bytes, 'InBytes'),
    sync: growth((r) => r.whole?.sync_time) / growth((r) => r.whole?.syncs) / 1e6,
  };
}

/** Where to look into a finding. @param {Finding} f */
function placeOf(f) {
  if (f.stream) return link(f.consumer ? ['streams', f.stream, f.consumer] : ['streams', f.stream]);
  if (f.subject) return link(['topology'], { explain: f.example ?? f.subject });
  return f.client && link(['connections'], { q: f.client });
}

/** @param {Checkup | Error | undefined} checkup */
function findings(checkup) {
  if (!checkup) return empty('Looking…');
  if (checkup instanceof Error) return failure(checkup);
  const [notes, faults] = [true, false].map((note) => checkup.findings.filter((f) => (f.level === 'note') === note));
  const list = (/** @type {Finding[]} */ some) => h('ul.findings', {}, some.map((f) => {
    const href = placeOf(f);
    return h('li', {}, badge(f.level, f.level), h('div', {}, href ? h('a', { href }, f.summary) : h('span', {}, f.summary), h('p.muted', {}, f.fix)));
  }));
  const fold = (/** @type {Finding[]} */ some, /** @type {string} */ noun) =>
    some.length > 0 && h('details.fold', {}, h('summary', {}, plural(some.length, noun)), list(some));
  return [
    faults.length ? list(faults.slice(0, faultsShown))
      : empty('Nothing is wrong', 'Unheard subjects, stuck consumers, dead letters and slow subscribers would be listed here.'),
    fold(faults.slice(faultsShown), 'more finding'),
    fold(notes, 'note'),
    !!checkup.more_findings && h('footer.pager.muted', {}, `And ${count(checkup.more_findings)} more.`),
  ];
}

/** @param {Reading[]} servers @param {string[]} missing */
function health(servers, missing) {
  const rows = [...servers, ...missing.map((name) => ({ name }))];
  /** @param {(r: Reading) => Content} cell */
  const known = (cell) => (/** @type {Reading | {name: string}} */ r) => ('stats' in r && cell(r)) || '–';
  return card('Servers', missing.length ? badge('error', `${missing.length} not answering`) : badge('good', 'all answering'), table(rows, [
    { title: 'Name', cell: (r) => [h('span.dot', { class: 'stats' in r ? 'good' : 'error' }), h('span.clip', { title: r.name }, r.name)] },
    { title: 'Up', class: 'num', cell: known((r) => r.whole && since(r.whole.start)) },
    { title: 'Connections', class: 'num', cell: known((r) => count(r.connections)) },
    { title: 'Subscriptions', class: 'num wide', cell: known((r) => count(r.subscriptions)) },
    { title: 'Cut off as slow', class: 'num wide', cell: known((r) => count(r.stats.slow_consumers)) },
    { title: 'CPU', class: 'num wide', cell: known((r) => r.whole && `${r.whole.cpu.toFixed(0)}%`) },
    { title: 'Memory', class: 'num wide', cell: known((r) => r.whole && bytes(r.whole.mem)) },
  ]));
}

/** @param {Page} page @returns {View} */
export default function overview(page) {
  /** @type {ReturnType<typeof ratesBetween>[]} */
  const history = [];
  let wholeServer = true;
  /** @type {Readings | Error | undefined} */
  let latest;
  /** @type {Checkup | Error | undefined} */
  let checkup;
  let checkupDue = 0;
  const seen = new Set();
  const series = (/** @type {string} */ name, /** @type {keyof typeof history[0]} */ key) => ({ name, values: history.map((point) => point[key]) });

  async function check() {
    const began = Date.now();
    checkupDue = Infinity;
    checkup = await orError(ask('$DOTBUS.INSIGHT.DOCTOR'));
    checkupDue = isProblem(checkup, 'denied') ? Infinity : Date.now() + Math.max(checkupEvery, (Date.now() - began) * 20);
    page.draw();
  }

  return {
    title: 'Overview',
    every: 1000,
    async load() {
      if (Date.now() >= checkupDue) check();
      if (isProblem(latest, 'denied')) return;
      let now = await orError(read(wholeServer));
      if (wholeServer && isProblem(now, 'denied', 'no_responders')) now = await orError(read((wholeServer = false)));
      if (isProblem(now, 'away')) throw now;
      if (!(now instanceof Error)) {
        if (latest && !(latest instanceof Error)) history.push(ratesBetween(latest, now));
        history.splice(0, history.length - span);
        for (const { name, whole } of now.servers) [name, ...(whole?.routes ?? []).map((r) => r.name)].forEach((n) => seen.add(n));
      }
      latest = now;
    },
    render() {
      const servers = latest instanceof Error || !latest ? [] : latest.servers;
      const expected = new Set([...seen, ...((!(checkup instanceof Error) && checkup?.missing_nodes) || [])]);
      const missing = [...expected].filter((name) => !servers.some((s) => s.name === name));
      return [
        heading('Overview', servers.length > 0 && `${plural(sum(servers, (s) => s.connections), 'connection')} on ${plural(servers.length, 'server')}`),
        latest instanceof Error ? failure(latest) : h('div.charts', {},
          chart('Messages', [series('in', 'msgsIn'), series('out', 'msgsOut')], rate),
          chart('Bytes', [series('in', 'bytesIn'), series('out', 'bytesOut')], (n) => `${bytes(n)}/s`),
          wholeServer && chart('Disk sync', [series('on average', 'sync')], duration)),
        !wholeServer && servers.length > 0 && notice('note', 'These figures are for your account. Log in to the system account for whole servers and their disks.'),
        card('Doctor', '', findings(checkup)),
        servers.length > 0 && health(servers, missing),
      ];
    },
  };
}
