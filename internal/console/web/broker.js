// The page's one WebSocket, and the requests that go through it.

/** A refusal by the console or the broker. */
export class Problem extends Error {
  /** @param {string} message @param {string} kind */
  constructor(message, kind = '') {
    super(message);
    this.kind = kind;
  }
}

/** @param {unknown} error @param {string[]} kinds */
export const isProblem = (error, ...kinds) => error instanceof Problem && kinds.includes(error.kind);

/** @typedef {{id: number, result?: any, error?: {kind?: string, message: string}}} Frame */

/** @type {WebSocket | undefined} */
let socket;
/** @type {Map<number, (frame: Frame) => void>} */
const calls = new Map();
let lastID = 0;
const away = { kind: 'away', message: 'The server is away.' };

/**
 * @param {number} id
 * @param {(result: any) => void} [onPart] takes results until one is empty
 * @returns {Promise<any>}
 */
function expect(id, onPart) {
  return new Promise((resolve, reject) => {
    calls.set(id, ({ result, error }) => {
      if (onPart && result) return onPart(result);
      calls.delete(id);
      if (error) reject(new Problem(error.message, error.kind));
      else resolve(result);
    });
  });
}

/**
 * Logs in with what is given, or else with this tab's ticket.
 * @param {Login} login
 * @param {() => void} onLost
 * @returns {Promise<Welcome>}
 */
export async function connect(login, onLost) {
  const url = new URL('socket', location.href);
  url.protocol = url.protocol.replace('http', 'ws');
  const opened = new WebSocket(url);
  socket?.close();
  socket = opened;
  let welcomed = false;
  opened.onopen = () => opened.send(JSON.stringify({ ...login, ticket: sessionStorage.getItem('ticket') }));
  opened.onmessage = ({ data }) => {
    const frame = JSON.parse(data);
    calls.get(frame.id)?.(frame);
  };
  opened.onclose = () => {
    if (socket !== opened) return;
    for (const [id, settle] of calls) settle({ id, error: away });
    if (welcomed) onLost();
  };
  const welcome = await expect(0);
  welcomed = true;
  if (welcome.ticket) sessionStorage.setItem('ticket', welcome.ticket);
  return welcome;
}

/** Whether this tab has given a login. */
export const loggedIn = () => sessionStorage.getItem('ticket') !== null;

/** Forgets the login, and all that was seen with it. */
export function logOut() {
  sessionStorage.removeItem('ticket');
  location.reload();
}

/**
 * @param {{op: string, subject?: string, body?: string, header?: Header}} message
 * @param {(result: any) => void} [onPart]
 */
export function call(message, onPart) {
  if (socket?.readyState !== WebSocket.OPEN) return Promise.reject(new Problem(away.message, away.kind));
  socket.send(JSON.stringify({ id: ++lastID, ...message }));
  return expect(lastID, onPart);
}

/** @param {{code: number, err_code?: number}} error */
function kindOf({ code, err_code: jetStreamCode }) {
  if (jetStreamCode === 10039 || jetStreamCode === 10076) return 'streams_off';
  return code === 404 ? 'not_found' : '';
}

/** @param {string} op @param {string} subject @param {object} [body] @returns {Promise<{replies: any[], own: OwnTraffic}>} */
async function service(op, subject, body) {
  const answers = await call({ op, subject, body: body && JSON.stringify(body) });
  for (const { error } of answers.replies) {
    if (error) throw new Problem(error.description, kindOf(error));
  }
  return answers;
}

/**
 * Makes a request of one of the broker's own services. The caller states the reply's type.
 * @param {string} subject @param {object} [body] @returns {Promise<any>}
 */
export const ask = async (subject, body) => (await service('ask', subject, body)).replies[0];

/** Asks every server of the cluster. @param {string} subject @param {object} [body] */
export const askAll = (subject, body) => service('ask_all', subject, body);

/**
 * Fetches every page of a stream or consumer list.
 * @param {string} subject @param {string} field @returns {Promise<{items: any[], missing: string[]}>}
 */
export async function askPages(subject, field) {
  const first = await ask(subject);
  const rest = [];
  for (let offset = first.limit; offset < first.total; offset += first.limit) rest.push(ask(subject, { offset }));
  const pages = [first, ...(await Promise.all(rest))];
  return { items: pages.flatMap((page) => page[field] ?? []), missing: pages.flatMap((page) => page.missing ?? []) };
}

/** For catch(): makes nothing of a message that is not there. @param {unknown} error */
export function ifMissing(error) {
  if (!isProblem(error, 'not_found')) throw error;
  return undefined;
}

/** For a part of a view that may fail alone. @template T @param {Promise<T>} promise @returns {Promise<T | Error>} */
export const orError = (promise) => promise.catch((error) => error);
