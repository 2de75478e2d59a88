import { call, isProblem, orError } from '../broker.js';
import { h } from '../dom.js';
import { bytes, clock, duration, plural } from '../format.js';
import { contents, parseHeader, row } from '../message.js';
import { badge, button, card, code, empty, failure, field, form, heading, link, notice } from '../ui.js';

const kept = 100;
/** How long after the last skip a tail still says that it samples. */
const sampledFor = 5000;

/** @param {Page} page */
function tail(page) {
  /** Newest first. @type {(LiveMsg & {n: number})[]} */
  let messages = [];
  /** The list as it was when a message was opened, which holds still to be read. @type {{n: number, messages: typeof messages} | undefined} */
  let held;
  /** @type {{pattern: string, listening: boolean} | undefined} */
  let running;
  /** @type {Error | undefined} */
  let error;
  /** The pattern to tail. A URL only fills in the form, or another site's link could subscribe. */
  let wanted = '';
  let seen = 0;
  let sampledAt = 0;
  let drawing = 0;

  /** @param {string} pattern */
  async function start(pattern) {
    const mine = { pattern, listening: false };
    running = mine;
    [messages, held, error, seen, sampledAt] = [[], undefined, undefined, 0, 0];
    const ended = await orError(call({ op: 'tail', subject: pattern }, (/** @type {{messages: LiveMsg[], sampled?: boolean}} */ sample) => {
      if (running !== mine) return;
      mine.listening = true;
      messages = [...sample.messages.map((m) => ({ ...m, n: ++seen })).reverse(), ...messages].slice(0, kept);
      if (sample.sampled) sampledAt = Date.now();
      // A slow browser would fall ever further behind if it drew each sample of a backlog.
      drawing ||= setTimeout(() => {
        drawing = 0;
        page.draw();
      });
    }));
    if (running !== mine) return;
    running = undefined;
    if (ended instanceof Error && !isProblem(ended, 'away')) error = ended;
    page.draw();
  }

  function stop() {
    if (running) orError(call({ op: 'untail' })); // it fails only if the connection has gone, and the tail with it
    running = undefined;
  }
  page.signal.addEventListener('abort', stop);

  /** @param {string} pattern */
  function want(pattern) {
    wanted = pattern;
    page.set({ tail: pattern });
  }

  /** @param {typeof messages[0]} m */
  const line = (m) => row({ ...m, key: m.n, lead: clock(m.time), note: bytes(m.size) }, held?.n === m.n, () => {
    held = held?.n === m.n ? undefined : { n: m.n, messages: held?.messages ?? messages };
    page.draw();
  }, () => [m.reply && h('p.muted', {}, 'Reply to ', code(m.reply)), contents(m.data, m.header, m.size)]);

  return {
    /** Starts or stops the tail as was asked, also after the server was away. */
    follow() {
      if (!wanted) stop();
      else if (wanted !== running?.pattern) start(wanted);
    },
    render: () => card('Tail', running?.listening && badge('good', `${held ? 'held' : 'live'} · ${plural(seen, 'message')}`),
      form(({ pattern }) => want(pattern.trim() || '>'), h('div.inline', {},
        field('Pattern', { name: 'pattern', placeholder: '>', value: page.query.get('tail') ?? '' }),
        h('button.solid', {}, 'Tail'), button('Stop', () => want(''), { disabled: !running }))),
      error && failure(error),
      sampledAt > 0 && notice('warning', Date.now() - sampledAt < sampledFor
        ? 'Sampling: messages come faster than a page can show them, so some are skipped. Narrow the pattern to see them all.'
        : 'Some earlier messages were skipped.'),
      messages.length ? h('ul.messages', {}, (held?.messages ?? messages).map(line))
        : running ? empty('Listening', 'Nothing has been published to ', code(running.pattern), ' yet.')
          : empty('Watch messages go by', 'In a pattern, ', code('*'), ' stands for one token, and a final ', code('>'), ' for the rest.')),
  };
}

/** @param {Page} page */
function sender(page) {
  /** @type {Content} */
  let outcome;

  /** @param {Record<string, string>} values @returns {Promise<Content>} */
  async function send({ op, subject, body, header }) {
    const explain = h('a', { href: link(['topology'], { explain: subject }) }, 'Who gets this subject?');
    const began = performance.now();
    try {
      /** @type {LiveMsg | undefined} */
      const reply = await call({ op, subject, body, header: parseHeader(header.split('\n')) });
      if (!reply) return notice('good', 'Published to ', code(subject), ` at ${clock(new Date().toISOString())}. `, explain);
      return [notice('good', `A reply came in ${duration(performance.now() - began)}.`), contents(reply.data, reply.header, reply.size)];
    } catch (error) {
      if (isProblem(error, 'no_responders')) return notice('warning', 'Nobody listens to ', code(subject), '. ', explain);
      return failure(/** @type {Error} */ (error));
    }
  }

  /** @param {Record<string, string>} values */
  async function submit(values) {
    outcome = notice('note', 'Sending…');
    page.draw();
    outcome = await send({ ...values, subject: values.subject.trim() });
    page.draw();
  }

  return () => card('Send', '', form(submit,
    field('Subject', { name: 'subject', required: true, placeholder: 'orders.eu.created', value: page.query.get('subject') ?? '' }),
    field('Payload', { name: 'body', rows: 5, placeholder: '{"id": 1}' }, 'textarea'),
    field('Headers, one a line', { name: 'header', rows: 2, placeholder: 'Name: value' }, 'textarea'),
    h('div.tools', {}, h('button.solid', { name: 'op', value: 'publish' }, 'Publish'), h('button', { name: 'op', value: 'request' }, 'Request'))), outcome);
}

/** @param {Page} page @returns {View} */
export default function tryIt(page) {
  const [watch, send] = [tail(page), sender(page)];
  return {
    title: 'Try it',
    load: async () => watch.follow(),
    render: () => [heading('Try it', 'Real messages, sent and received with your permissions'), h('div.split', {}, send(), watch.render())],
  };
}
