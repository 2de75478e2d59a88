// Shows a message's headers and payload, whatever they hold.

import { h } from './dom.js';
import { bytes } from './format.js';

const maxText = 64 << 10;
const maxHex = 1 << 10;
const maxIndent = 32;

/** @param {string} base64 @param {number} limit */
const decode = (base64, limit) => Uint8Array.from(atob(base64.slice(0, Math.ceil(limit / 3) * 4)), (c) => c.charCodeAt(0));

/** @param {string} base64 */
export const sizeOf = (base64 = '') => Math.floor((base64.replace(/=?=$/, '').length * 3) / 4);

/** Returns undefined for bytes that are not UTF-8. The last character may be cut short. @param {Uint8Array} data @param {boolean} cut */
function asText(data, cut) {
  try {
    return new TextDecoder('utf-8', { fatal: true, ignoreBOM: true }).decode(data, { stream: cut });
  } catch {
    return undefined;
  }
}

/**
 * Indents JSON token by token: parsing and printing it would round large numbers and drop repeated keys.
 * @param {string} text @returns {Content}
 */
function indented(text) {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  const tokens = text.match(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g) ?? [];
  let depth = 0;
  const line = () => `\n${'  '.repeat(Math.min(depth, maxIndent))}`;
  return tokens.map((token, i) => {
    if (token === '{' || token === '[') return depth++, token + line();
    if (token === '}' || token === ']') return depth--, line() + token;
    if (token === ',') return token + line();
    if (token === ':') return ': ';
    return h('span', { class: tokens[i + 1] === ':' ? 'key' : token[0] === '"' ? 'string' : 'literal' }, token);
  });
}

/** @param {Uint8Array} data */
const hex = (data) => Array.from(data, (b, i) => b.toString(16).padStart(2, '0') + (i % 16 === 15 ? '\n' : ' ')).join('');

/** @param {string | undefined} base64 @param {Header} header @param {number} size of the whole payload */
export function contents(base64 = '', header = {}, size = sizeOf(base64)) {
  const data = decode(base64, maxText);
  const text = asText(data, data.length < size);
  const shown = text === undefined ? Math.min(data.length, maxHex) : data.length;
  const lines = Object.entries(header).flatMap(([name, values]) => values.map((v) => h('div', {}, h('span.key', {}, name), ': ', v)));
  return h('div.contents', {},
    lines.length > 0 && h('pre.headers', {}, lines),
    size ? h('pre', { tabindex: 0 }, text === undefined ? hex(data.subarray(0, shown)) : indented(text)) : h('p.muted', {}, 'No payload.'),
    shown < size && h('p.muted', {}, `The first ${bytes(shown)} of ${bytes(size)}.`));
}

/** Reads "Name: value" lines, and throws at any other. @param {string[]} lines */
export function parseHeader(lines) {
  /** @type {Header} */
  const header = Object.create(null);
  for (const line of lines.filter((l) => l.trim())) {
    const [, name, value] = /^\s*([^\s:]+)\s*:(.*)$/s.exec(line) ?? [];
    if (!name) throw new Error(`A header is written as "Name: value", unlike "${line}".`);
    (header[name] ??= []).push(value.trim());
  }
  return header;
}

/** The header of a stored message. @param {string} base64 */
export const storedHeader = (base64 = '') =>
  parseHeader(new TextDecoder().decode(decode(base64, maxText)).split('\r\n').slice(1).filter((line) => /^[^\s:]+:/.test(line)));

/**
 * One line of a list of messages. Its body is built only while it is open.
 * @param {{key: string | number, lead: string, subject: string, data?: string, note: Content}} m
 * @param {boolean} open @param {() => void} toggle @param {() => Content} body
 */
export function row({ key, lead, subject, data = '', note }, open, toggle, body) {
  return h('li', { key },
    h('button.line', { type: 'button', 'aria-expanded': String(open), onclick: toggle },
      h('span.muted', {}, lead), h('span.subject', {}, subject),
      h('span.preview', {}, asText(decode(data, 180), true) ?? 'binary'), h('span.muted.note', {}, note)),
    open && h('div.opened', {}, body()));
}

/** A stream's or a consumer's settings, folded away. @param {object} config */
export const settings = (config) => h('details.card', {}, h('summary', {}, 'Settings'), h('div.contents', {}, h('pre', {}, indented(JSON.stringify(config)))));
