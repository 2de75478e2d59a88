// A small live line chart.

import { h } from './dom.js';

/** How many points a chart has room for. */
export const span = 60;

/**
 * @param {string} title
 * @param {{name: string, values: number[]}[]} series one or two, oldest value first; NaN is no value
 * @param {(value: number) => string} format
 */
export function chart(title, series, format) {
  const peak = Math.max(0, ...series.flatMap((s) => s.values).filter(Number.isFinite));
  // A young chart is stretched, so that there is something to see at once.
  const steps = Math.max(series[0].values.length - 1, 10);
  const lines = series.map(({ values }, n) => {
    const points = values.map((v, i) => [100 - ((values.length - 1 - i) * 100) / steps, 39.5 - (v / (peak || 1)) * 34]).filter(([, y]) => !Number.isNaN(y));
    const path = `M${points.join('L')}`;
    return points.length > 1 && h('g', { class: `series${n}` },
      h('path.area', { d: `${path}V40H${points[0][0]}Z` }), h('path.trace', { d: path }));
  });
  const latest = series.map(({ name, values }, n) => {
    const value = values.findLast(Number.isFinite);
    return h('div', { class: `series${n}` }, h('strong', {}, value === undefined ? '–' : format(value)), h('span', {}, name));
  });
  return h('section.card.chart', { 'aria-label': title },
    h('header', {}, h('h2', {}, title), h('span.muted', {}, peak > 0 && `peak ${format(peak)}`)),
    h('div.latest', {}, latest),
    h('svg', { viewBox: '0 0 100 40', preserveAspectRatio: 'none', 'aria-hidden': 'true' }, lines));
}
