// Turns a topology into columns of boxes and the lines between them. It draws nothing.

import { count, rate, sum } from './format.js';

/**
 * @typedef {object} Box
 * @property {string} id
 * @property {number} column 0 publishers, 1 subjects, 2 receivers, 3 consumers and copies, 4 workers
 * @property {string} kind
 * @property {string} name
 * @property {string} note
 * @property {number} rate
 * @property {Set<Subject>} subjects those whose messages pass through it
 * @property {number} row
 * @property {string} [stream] of a consumer
 */
/** @typedef {{from: Box, to: Box, rate: number, subjects: Set<Subject>}} Line */

/** The most boxes in a column beside the subjects. The busiest are kept. */
const maxBoxes = 80;
const sweeps = 8;

/** @template T @param {T[]} items @param {(item: T) => number} value */
const mean = (items, value) => sum(items, value) / items.length;

/** Whether the latest message on a subject reached nobody. @param {Subject} s */
export const isUnheard = (s) => s.unheard > 0 && !(Date.parse(s.last_heard ?? '') > Date.parse(s.last_unheard ?? ''));

/** @param {{name: string, user?: string}} client */
export const nameOf = (client) => client.name || client.user || 'unnamed';

/** @param {Receiver} r */
export function roleOf(r) {
  const times = (r.count ?? 1) > 1 ? ` ×${count(r.count ?? 1)}` : '';
  return (r.kind === 'queue' ? `queue ${r.queue}` : r.kind) + times;
}

/** Every name on a subject's way. @param {Subject} s */
export const namesOn = (s) => [...s.publishers, ...s.receivers, ...s.receivers.flatMap((r) => r.consumers ?? []).flatMap((c) => [c, ...c.workers])].map(nameOf);

/** How a consumer's messages get to its services. @param {Consumer} c */
export const deliveryOf = (c) => (c.workers.length ? `${c.push ? 'pushed to' : 'pulled by'} ${c.workers.map(nameOf).join(', ')}` : 'no worker');

/**
 * Puts each box level with the mean of its subjects. Boxes that would overlap
 * form a block, which is centred on what its members want.
 * @param {Box[]} boxes @param {(box: Box) => number} wanted @param {number} rows
 */
function arrange(boxes, wanted, rows) {
  /** @type {{members: Box[], top: number}[]} */
  const blocks = [];
  for (const box of boxes.sort((a, b) => wanted(a) - wanted(b) || a.id.localeCompare(b.id))) {
    let members = [box];
    for (;;) {
      const centred = mean(members, wanted) - (members.length - 1) / 2;
      const top = Math.max(Math.min(centred, rows - members.length), 0);
      const above = blocks.at(-1);
      if (!above || above.top + above.members.length <= top) {
        blocks.push({ members, top });
        break;
      }
      members = [...above.members, ...members];
      blocks.pop();
    }
  }
  for (const { members, top } of blocks) members.forEach((box, i) => (box.row = top + i));
}

/**
 * Draws subjects towards those that share their publishers and receivers, so that fewer lines
 * cross. It reads no rates, so the order holds still for as long as the wiring does.
 * @param {Subject[]} subjects @param {Box[]} ends
 */
function untangle(subjects, ends) {
  const endsOf = new Map(subjects.map((s) => [s, ends.filter((end) => end.subjects.has(s))]));
  for (let sweep = 0; sweep < sweeps; sweep++) {
    const rank = new Map(subjects.map((s, i) => [s, i]));
    const centres = new Map(ends.map((end) => [end, mean([...end.subjects], (s) => rank.get(s) ?? 0)]));
    // An end with one subject follows it anywhere, and so does not pull.
    const pull = new Map(subjects.map((s, i) => {
      const shared = endsOf.get(s)?.filter((end) => end.subjects.size > 1) ?? [];
      return [s, shared.length ? mean(shared, (end) => centres.get(end) ?? 0) : i];
    }));
    subjects = subjects.toSorted((a, b) => (pull.get(a) ?? 0) - (pull.get(b) ?? 0));
  }
  return subjects;
}

/** @param {Receiver} r */
const unlisted = (r) => (r.more_consumers ?? 0) + sum(r.consumers ?? [], (c) => c.more_workers ?? 0);

/** @param {Subject[]} subjects */
export function layOut(subjects) {
  /** @type {Map<string, Box>} */
  const boxes = new Map();
  /** @type {Map<string, Line>} */
  const lines = new Map();
  for (const s of subjects) {
    /** @param {Pick<Box, 'column' | 'kind' | 'name' | 'note' | 'stream'>} about @param {string} [owner] */
    const box = (about, owner = '', flow = s.rate) => {
      const id = JSON.stringify([about.column, about.kind, about.name, owner]);
      const b = boxes.get(id) ?? { ...about, id, rate: 0, subjects: new Set(), row: 0 };
      if (!b.subjects.has(s)) b.rate += flow;
      b.subjects.add(s);
      boxes.set(id, b);
      return b;
    };
    /** @param {Box} from @param {Box} to */
    const join = (from, to, flow = s.rate) => {
      const line = lines.get(from.id + to.id) ?? { from, to, rate: 0, subjects: new Set() };
      if (!line.subjects.has(s)) line.rate += flow;
      line.subjects.add(s);
      lines.set(from.id + to.id, line);
    };
    const trouble = [isUnheard(s) && `${count(s.unheard)} heard by nobody`, s.denied > 0 && `${count(s.denied)} denied`].filter(Boolean).join(' · ');
    const note = trouble || (s.mapped_to ? `mapped to ${s.mapped_to.join(', ')}` : `${count(s.msgs)} so far`);
    const hub = box({ column: 1, kind: trouble ? 'trouble' : 'subject', name: s.subject, note });
    for (const p of s.publishers) join(box({ column: 0, kind: 'service', name: nameOf(p), note: p.name && p.user ? `as ${p.user}` : '' }, p.user, p.rate), hub, p.rate);
    for (const r of s.receivers) {
      const receiver = box({ column: 2, kind: r.kind === 'stream' ? 'stream' : 'service', name: nameOf(r), note: roleOf(r) }, `${r.kind} ${r.user} ${r.queue}`);
      join(hub, receiver);
      for (const c of r.consumers ?? []) {
        const kind = c.pending && !c.workers.length ? 'stalled' : 'consumer';
        const consumer = box({ column: 3, kind, name: c.name, stream: r.name, note: c.pending ? `${count(c.pending)} behind` : 'caught up' }, r.name);
        join(receiver, consumer);
        for (const w of c.workers) join(consumer, box({ column: 4, kind: 'service', name: nameOf(w), note: c.push ? 'is pushed to' : 'pulls' }, `${w.user} ${c.push}`));
      }
      for (const name of r.copied_to ?? []) join(receiver, box({ column: 3, kind: 'stream', name, note: 'copy' }));
    }
  }
  const total = (/** @type {Box} */ b) => sum([...b.subjects], (s) => s.msgs);
  const whole = [0, 1, 2, 3, 4].map((column) => [...boxes.values()].filter((b) => b.column === column));
  const columns = whole.map((all, column) => (column === 1 ? all : all.toSorted((a, b) => total(b) - total(a)).slice(0, maxBoxes)));
  const rows = Math.max(...columns.map((column) => column.length));
  const levels = new Map(untangle(subjects, [...columns[0], ...columns[2]]).map((s, i) => [s, ((i + 0.5) * rows) / subjects.length - 0.5]));
  const wanted = new Map(columns.flat().map((b) => [b, mean([...b.subjects], (s) => levels.get(s) ?? 0)]));
  for (const column of columns.slice(0, 4)) arrange(column, (b) => wanted.get(b) ?? 0, rows);
  const drawn = [...lines.values()].filter(({ from, to }) => wanted.has(from) && wanted.has(to));
  const feeds = new Map(columns[4].map((worker) => [worker, drawn.filter((line) => line.to === worker)]));
  columns[4] = columns[4].filter((worker) => feeds.get(worker)?.length);
  arrange(columns[4], (worker) => mean(feeds.get(worker) ?? [], (line) => line.from.row), rows);
  return {
    columns, rows, lines: drawn,
    leftOut: boxes.size - columns.flat().length + sum(subjects, (s) => (s.more_publishers ?? 0) + (s.more_receivers ?? 0) + sum(s.receivers, unlisted)),
  };
}

/** What a box shows of its rate. A consumer takes messages at its own pace, so it shows none. @param {Box} box */
export const rateOf = (box) => box.column < 3 && rate(box.rate);
