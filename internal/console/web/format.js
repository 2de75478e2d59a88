// Numbers, times and other people's text, for people.

const whole = new Intl.NumberFormat('en');
const brief = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });

/** @param {number} n */
export const count = (n) => whole.format(n);

/** @param {number} n */
export const short = (n) => brief.format(n < 10 ? Math.round(n * 10) / 10 : Math.round(n));

/** @param {number} n */
export const rate = (n) => (n > 0 && n < 0.05 ? '<0.1/s' : `${short(n)}/s`);

/** @param {number} n @param {string} noun */
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? '' : 's'}`;

/** @param {number} n */
export function bytes(n) {
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), 4);
  const value = n / 1024 ** power;
  return `${value.toFixed(power && value < 100 ? 1 : 0)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1000) return `${ms.toFixed(ms < 10 ? 2 : 0)} ms`;
  /** @type {[number, string][]} */
  const units = [[86400e3, 'd'], [3600e3, 'h'], [60e3, 'min']];
  const [size, unit] = units.find(([least]) => ms >= least) ?? [1000, 's'];
  return `${Math.floor(ms / size)} ${unit}`;
}

/** @param {string} time */
export const since = (time) => duration(Math.max(Date.now() - Date.parse(time), 1000));

/** @param {string} time */
export const ago = (time) => (Date.now() - Date.parse(time) < 2000 ? 'just now' : `${since(time)} ago`);

/** @param {string} time */
export const clock = (time) => new Date(time).toLocaleTimeString('en-GB');

/** Spells out the characters that would hide, or reorder the text around them. @param {string} text */
export const visible = (text) =>
  text.replace(/[^\P{Cc}\t\n\r]|[\u200b\u2028\u2029\ufeff\p{Bidi_Control}]/gu, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, '0')}`);

/** @template T @param {T[]} items @param {(item: T) => number} value */
export const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
