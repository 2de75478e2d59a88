// The message browser of a stream's page. It reads by sequence, so it makes no consumer and takes nothing from a queue.

import { ask, ifMissing, orError } from '../broker.js';
import { h } from '../dom.js';
import { bytes, clock } from '../format.js';
import { contents, row, sizeOf, storedHeader } from '../message.js';
import { button, card, confirmThen, empty, failure, link, search } from '../ui.js';

const length = 15;

/** @param {Page} page @param {string} stream */
export function browser(page, stream) {
  /** @type {StoredMsg[] | Error} */
  let shown = [];
  /** @type {StreamInfo['state']} */
  let state;
  /** What was last fetched. The list then holds still, to be read, until it is asked to move. */
  let fetched = '';
  let opened = Number(page.query.get('seq'));

  /** The first message at or after seq. @param {number} seq @returns {Promise<StoredMsg | undefined>} */
  const next = (seq) =>
    ask(`$JS.API.STREAM.MSG.GET.${stream}`, { seq, next_by_subj: page.query.get('subject') || '>' }).then((reply) => reply.message, ifMissing);

  /** @param {number} seq */
  async function forward(seq) {
    const list = [];
    for (let m; list.length < length && (m = await next(seq)); seq = m.seq + 1) list.push(m);
    return list;
  }

  /**
   * The last messages below end. The API only looks forwards, so this looks in ever wider
   * stretches below what it has, the newer half of each first; a gap costs one request.
   * @param {number} end
   */
  async function backward(end) {
    /** @type {StoredMsg[]} */
    const list = [];
    /** @param {number} from @param {number} to */
    async function gather(from, to) {
      const first = from < to && list.length < length && (await next(from));
      if (!first || first.seq >= to) return;
      const middle = Math.ceil((first.seq + to) / 2);
      await gather(middle, to);
      await gather(first.seq + 1, middle);
      if (list.length < length) list.unshift(first);
    }
    const floor = Math.max(state.first_seq, 1);
    for (let width = length; end > floor && list.length < length; end -= width, width *= 4) await gather(Math.max(end - width, floor), end);
    return list;
  }

  /** @param {{seq?: number, before?: number}} place */
  function move({ seq, before }) {
    fetched = '';
    page.set({ seq: seq ?? '', before: before ?? '' });
  }

  /** @param {StoredMsg} m */
  function line(m) {
    const remove = () => confirmThen(`Delete message ${m.seq}?`, `It is removed from ${stream} for good.`, 'Delete',
      () => ask(`$JS.API.STREAM.MSG.DELETE.${stream}`, { seq: m.seq }).then(() => {
        fetched = '';
        page.load();
      }));
    const toggle = () => {
      opened = opened === m.seq ? 0 : m.seq;
      page.draw();
    };
    return row({ ...m, key: m.seq, lead: `#${m.seq}`, note: clock(m.time) }, opened === m.seq, toggle, () => [
      contents(m.data, storedHeader(m.hdrs)),
      h('div.tools', {}, h('a.muted', { href: link(page.path, { seq: m.seq }) }, `${bytes(sizeOf(m.data))}, stored ${m.time}`), button('Delete', remove, { class: 'danger' })),
    ]);
  }

  return {
    /** @param {StreamInfo} info */
    async load(info) {
      state = info.state;
      const [seq, before] = ['seq', 'before'].map((key) => Number(page.query.get(key)));
      const wanted = JSON.stringify([seq, before, page.query.get('subject')]);
      if (wanted === fetched && Array.isArray(shown) && shown.length && state.messages) return;
      fetched = wanted;
      shown = await orError(seq ? forward(seq) : backward(before || state.last_seq + 1));
    },
    render() {
      const list = shown instanceof Error ? [] : shown;
      const [first, last] = [list[0]?.seq ?? 0, list.at(-1)?.seq ?? Infinity];
      return card('Messages', [
        search(page, 'subject', 'Filter by pattern'),
        button('Oldest', () => move({ seq: 1 })),
        button('Older', () => move({ before: first }), { disabled: first <= state.first_seq }),
        button('Newer', () => move({ seq: last + 1 }), { disabled: last >= state.last_seq }),
        button('Newest', () => move({})),
      ], shown instanceof Error ? failure(shown)
        : list.length ? h('ul.messages', {}, list.map(line).reverse())
          : state.messages ? empty('No message here', 'Change the filter, or go to the newest.')
            : empty('The stream is empty', h('a', { href: link(['try']) }, 'Publish a message'), ' to one of its subjects.'));
    },
  };
}
