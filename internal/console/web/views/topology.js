import { ask, orError } from '../broker.js';
import { h } from '../dom.js';
import { count, plural, rate } from '../format.js';
import { deliveryOf, isUnheard, layOut, nameOf, namesOn, rateOf, roleOf } from '../graph.js';
import { badge, button, card, code, empty, failure, heading, link, notice, search, table } from '../ui.js';
import { explanation } from './explain.js';

/** @typedef {import('../graph.js').Box} Box */

const subjectsShown = 60;
const idleShown = 50;
const rowHeight = 54;
/** Past this many lines, they stop moving, to spare the browser. */
const maxMoving = 150;
const titles = ['Publishers', 'Subjects', 'Subscribers and streams', 'Consumers', 'Workers'];
/** Each column's left edge and width in percent, for three, four and five columns. */
const grids = [
  [[0, 22], [35, 30], [78, 22]],
  [[0, 14], [25, 25], [60, 19], [86, 14]],
  [[0, 13], [19.5, 24.5], [50.5, 17], [71.5, 13.5], [88, 12]],
];

/** @param {Page} page @returns {View} */
export default function topology(page) {
  /** @type {Topology | Error} */
  let map;
  /** @type {Explanation | Error | undefined} */
  let explained;
  /** The id of the box under the pointer, or with the focus. */
  let pointed = '';

  const exampleOf = (/** @type {Subject} */ s) => s.example ?? s.subject;
  const explain = (/** @type {Subject} */ s) => page.set({ explain: exampleOf(s) });

  /** @param {Box} box @param {Props} place */
  function drawBox(box, place) {
    // Drawing can itself take the focus from a box, so the next drawing waits its turn.
    const point = (/** @type {string} */ id) => () => {
      pointed = id;
      queueMicrotask(page.draw);
    };
    const props = { ...place, key: box.id, title: box.name, onpointerenter: point(box.id), onpointerleave: point(''), onfocus: point(box.id), onblur: point('') };
    const content = box.column === 0 ? [h('span.label', {}, box.name), h('small', {}, `${rateOf(box)} ${box.note}`)]
      : [h('span.label', {}, box.name), h('span.rate', {}, rateOf(box)), h('small', {}, box.note)];
    const [subject] = box.subjects;
    if (box.column === 1) return h('button.box', { ...props, type: 'button', onclick: () => explain(subject) }, content);
    const href = box.kind === 'service' ? link(['topology'], { service: box.name, account: page.query.get('account') ?? '' }) : link(box.stream ? ['streams', box.stream, box.name] : ['streams', box.name]);
    return h('a.box', { ...props, href }, content);
  }

  /** @param {Subject[]} subjects */
  function diagram(subjects) {
    const { columns, rows, lines, leftOut } = layOut(subjects);
    const across = grids[columns.slice(3).filter((boxes) => boxes.length).length];
    const lit = columns.flat().find((b) => b.id === pointed)?.subjects ?? new Set(subjects.filter((s) => exampleOf(s) === page.query.get('explain')));
    const dim = (/** @type {Set<Subject>} */ of) => (lit.size && ![...of].some((s) => lit.has(s)) ? 'dim' : '');
    const y = (/** @type {Box} */ box) => (box.row + 0.5) * rowHeight;
    const paths = lines.map(({ from, to, rate: flow, subjects: of }) => {
      const [start, end] = [across[from.column][0] + across[from.column][1], across[to.column][0]];
      const d = `M${start} ${y(from)}C${(start + end) / 2} ${y(from)} ${(start + end) / 2} ${y(to)} ${end} ${y(to)}`;
      const width = Math.min(1.5 + 2 * Math.log10(1 + flow), 9).toFixed(1);
      return h('g', { class: `${to.kind} ${dim(of)}` },
        h('path.pipe', { d, 'stroke-width': width }), flow > 0 && to.column < 3 && lines.length <= maxMoving && h('path.beads', { d }));
    });
    const place = (/** @type {number} */ column) => ({ left: `${across[column][0]}%`, width: `${across[column][1]}%` });
    return [
      h('div.flow', { class: lines.length > maxMoving && 'dense' },
        h('div.titles', {}, across.map((_, column) => h('span', { style: place(column) }, titles[column]))),
        h('div.canvas', { style: { height: `${rows * rowHeight}px` } },
          h('svg', { viewBox: `0 0 100 ${rows * rowHeight}`, preserveAspectRatio: 'none', 'aria-hidden': 'true' }, paths),
          columns.slice(0, across.length).map((boxes, column) => h('div', { role: 'group', 'aria-label': titles[column] }, boxes.map((box) =>
            drawBox(box, { class: `${box.kind} ${dim(box.subjects)}`, style: { ...place(column), top: `${y(box)}px` } })))))),
      leftOut > 0 && notice('note', `${count(leftOut)} quieter services and consumers are left out. Filter to see them.`),
    ];
  }

  /** The same, for a screen too narrow for columns. @param {Subject[]} subjects */
  const stack = (subjects) => h('ul.stack', {}, subjects.map((s) => h('li', {},
    h('button.box', { type: 'button', class: isUnheard(s) || s.denied ? 'trouble' : 'subject', onclick: () => explain(s) }, h('span.label', {}, s.subject), h('span.rate', {}, rate(s.rate))),
    h('p', {}, s.publishers.map(nameOf).join(', '), h('span.muted', {}, ' → '), s.receivers.length
      ? s.receivers.map(nameOf).join(', ') : badge('error', 'nobody')),
    s.receivers.flatMap((r) => (r.consumers ?? []).map((c) => h('p.muted', {}, `${r.name} → ${c.name}, ${deliveryOf(c)}`))))));

  /** @param {Topology} t */
  function body(t) {
    const service = (page.query.get('service') ?? '').toLowerCase();
    const named = (/** @type {string} */ name) => name.toLowerCase().includes(service);
    const troubled = (/** @type {Subject} */ s) => Number(isUnheard(s) || s.denied > 0);
    const found = t.subjects.filter((s) => (!service || namesOn(s).some(named)) && (!page.query.has('trouble') || troubled(s)));
    // Totals change their order less often than rates, so the picture holds still.
    const kept = new Set(found.toSorted((a, b) => troubled(b) - troubled(a) || b.msgs - a.msgs).slice(0, subjectsShown));
    const subjects = found.filter((s) => kept.has(s));
    const more = found.length - kept.size + (t.more_subjects ?? 0);
    const idle = t.idle.filter((r) => named(nameOf(r)));
    const moreIdle = Math.max(idle.length - idleShown, 0) + (t.more_idle ?? 0);
    return [
      t.missing_nodes && notice('warning', `The traffic of ${t.missing_nodes.join(', ')} is missing: no answer came.`),
      more > 0 && notice('note', `These are the ${subjects.length} subjects with trouble or the most messages. Filter to see the other ${count(more)}.`),
      h('section.card', { 'aria-label': 'Flow of messages' },
        subjects.length ? (innerWidth < 760 ? stack : diagram)(subjects)
          : page.query.size ? empty('No subject matches', h('a', { href: link(['topology']) }, 'Clear the filters'))
            : empty('Nothing has been published in the last hour', h('a', { href: link(['try']) }, 'Publish a message'), ', or run ', code('dotbus demo'), ' to see a busy broker.')),
      idle.length > 0 && card('Listening, with nothing to hear', moreIdle > 0 && h('span.muted', {}, `and ${count(moreIdle)} more`), table(idle.slice(0, idleShown), [
        { title: 'Name', cell: (r) => h('span.name', {}, nameOf(r)) }, { title: 'Pattern', cell: (r) => code(r.pattern) }, { title: 'As', class: 'wide', cell: roleOf },
      ])),
    ];
  }

  addEventListener('keydown', (event) => event.key === 'Escape' && page.query.has('explain') && page.set({ explain: '' }), { signal: page.signal });

  return {
    title: 'Topology',
    every: 2000,
    async load() {
      const [subject, account] = [page.query.get('explain'), page.query.get('account') ?? ''];
      [map, explained] = await Promise.all([
        orError(ask('$DOTBUS.INSIGHT.TOPOLOGY', { account, pattern: (page.query.get('pattern') ?? '').replace(/\.$/, '.>') })),
        subject ? orError(ask('$DOTBUS.INSIGHT.EXPLAIN', { account, subject })) : undefined,
      ]);
    },
    render: () => [
      heading('Topology', map instanceof Error ? '' : `${plural(map.subjects.length + (map.more_subjects ?? 0), 'subject')} in the last hour. Pick one to see where it goes, and why.`,
        search(page, 'pattern', 'Pattern, such as orders.>'), search(page, 'service', 'Service or stream'),
        (page.query.has('account') || (!(map instanceof Error) && map.account === '$SYS')) && search(page, 'account', 'Account'),
        button('Trouble only', () => page.set({ trouble: page.query.has('trouble') ? '' : 1 }), { 'aria-pressed': String(page.query.has('trouble')) })),
      page.query.has('explain') && explained && explanation(page, explained),
      map instanceof Error ? failure(map) : body(map),
    ],
  };
}
