// The dead letters stored in a stream, or the messages that a consumer gave up on.

import { ask, isProblem, orError } from '../broker.js';
import { h } from '../dom.js';
import { ago, count } from '../format.js';
import { contents, row, storedHeader } from '../message.js';
import { badge, button, card, confirmThen, failure, link } from '../ui.js';

/** Listing may read many messages, so it is done less often than the rest of a page. */
const listEvery = 15e3;

/** @param {Page} page @param {string} place a stream, or a stream and a consumer with a dot between */
export function deadLetters(page, place) {
  /** @type {{messages: DeadMsg[], next_seq?: number} | Error} */
  let list = { messages: [] };
  let from = 0;
  let due = 0;
  /** @type {{seq: number, content?: DeadMsg | Error} | undefined} */
  let opened;

  const request = (/** @type {string} */ verb, /** @type {number} */ seq) => ask(`$DOTBUS.API.DEAD.${verb}.${place}`, { seq });

  function show(seq = from) {
    [from, due] = [seq, 0];
    page.load();
  }

  /** @param {DeadMsg} m */
  function line(m) {
    const toggle = async () => {
      const mine = (opened = opened?.seq === m.seq ? undefined : { seq: m.seq, content: undefined });
      if (mine) mine.content = await orError(request('GET', m.seq));
      page.draw();
    };
    const retry = () => confirmThen(`Retry message ${m.seq}?`, `It leaves this list, and goes again to consumer ${m.consumer} of ${m.stream} alone.`, 'Retry',
      () => request('RETRY', m.seq).then(() => show()));
    const drop = () => confirmThen(`Drop message ${m.seq}?`, 'It leaves this list, and can no longer be retried.', 'Drop', () => request('DROP', m.seq).then(() => show()));
    const why = m.reason === 'max_deliver' ? `failed ${count(m.deliveries)} times` : 'terminated';
    const content = opened?.content;
    return row({ key: m.seq, lead: `#${m.seq}`, subject: m.subject, note: [badge('error', why), ' ', ago(m.given_up)] }, opened?.seq === m.seq, toggle, () => [
      m.detail && h('p', {}, `The worker said: ${m.detail}`),
      content instanceof Error ? failure(content) : content && contents(content.data, storedHeader(content.hdrs)),
      h('div.tools', {},
        h('a', { href: link(['streams', m.stream, m.consumer]) }, `From ${m.stream} / ${m.consumer}`),
        button('Retry', retry, { class: 'solid', disabled: m.gone }), button('Drop', drop, { class: 'danger' })),
    ]);
  }

  return {
    async load() {
      if (Date.now() < due) return;
      const began = (due = Date.now());
      list = await orError(request('LIST', from));
      if (due === began) due += Math.min((Date.now() - began) * 200, listEvery);
    },
    render() {
      if (list instanceof Error) return !isProblem(list, 'denied') && card('Dead letters', '', failure(list));
      const { messages, next_seq: next } = list;
      return (messages.length > 0 || from > 0 || !!next) && card('Dead letters',
        [from > 0 && button('First', () => show(0)), !!next && button('More', () => show(next))], h('ul.messages', {}, messages.map(line)));
    },
  };
}
