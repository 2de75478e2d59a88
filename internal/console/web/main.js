// The shell: the connection, the navigation, and the loop that keeps a view fresh.

import { ask, connect, isProblem, loggedIn, logOut, Problem } from './broker.js';
import { h, patch } from './dom.js';
import { button, empty, failure, link, notice } from './ui.js';
import connections from './views/connections.js';
import consumer from './views/consumer.js';
import login from './views/login.js';
import overview from './views/overview.js';
import stream from './views/stream.js';
import streams from './views/streams.js';
import topology from './views/topology.js';
import tryIt from './views/try.js';

/** Each section's views, by the depth of their paths. @type {{path: string, name: string, views: ((page: Page) => View)[]}[]} */
const sections = [
  { path: '', name: 'Overview', views: [overview] },
  { path: 'topology', name: 'Topology', views: [topology] },
  { path: 'streams', name: 'Streams', views: [streams, stream, consumer] },
  { path: 'connections', name: 'Connections', views: [connections] },
  { path: 'try', name: 'Try it', views: [tryIt] },
];

/** A view rests at least this many times as long as its loads take, so a large server is asked less often. */
const restFactor = 20;
const longestRest = 15e3;
const retryEvery = 1000;

/** @type {Welcome | undefined} */
let welcome;
/** Why there is no connection. @type {Error | undefined} */
let trouble;
let who = '';
/** @type {{page: Page, view: View, leave: AbortController, key: number, loaded: boolean, error?: Error} | undefined} */
let current;

/** @returns {View} */
const notFound = () => ({
  title: 'Not found', load: async () => {},
  render: () => empty('There is no such page', h('a', { href: link([]) }, 'Go to the overview')),
});

function parseLocation() {
  const [, path = '', query = ''] = /^#\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  try {
    return { path: path.replace(/\/$/, '').split('/').map(decodeURIComponent), query: new URLSearchParams(query) };
  } catch {
    return { path: [path], query: new URLSearchParams() };
  }
}

function open() {
  current?.leave.abort();
  const leave = new AbortController();
  const { path, query } = parseLocation();
  let timer = 0;
  let loading = false;
  let again = false;
  let tookBefore = 0;
  /** @type {Page} */
  const page = {
    path, query, signal: leave.signal, draw,
    set(changes) {
      history.replaceState(null, '', link(path, { ...Object.fromEntries(page.query), ...changes }));
      page.query = parseLocation().query;
      draw();
      page.load();
    },
    async load() {
      clearTimeout(timer);
      again = loading;
      if (loading || leave.signal.aborted || trouble) return;
      loading = true;
      const began = performance.now();
      try {
        await view.load();
        Object.assign(shown, { loaded: true, error: undefined });
      } catch (error) {
        if (!isProblem(error, 'away')) shown.error = /** @type {Error} */ (error);
      }
      const took = performance.now() - began;
      const rest = Math.min(Math.min(took, tookBefore) * restFactor, longestRest); // one slow load may be chance
      [loading, tookBefore] = [false, took];
      draw();
      if (again) page.load();
      else if (view.every && !document.hidden && !isProblem(shown.error, 'denied')) {
        timer = setTimeout(page.load, Math.max(view.every, rest));
      }
    },
  };
  // A name in a path goes into the subject of a request, where it must stay one token.
  const named = path.every((name) => !/[\s.*>]/.test(name));
  const view = ((named && sections.find((s) => s.path === path[0])?.views[path.length - 1]) || notFound)(page);
  /** @type {NonNullable<typeof current>} */
  const shown = { page, view, leave, key: (current?.key ?? 0) + 1, loaded: false };
  current = shown;
  document.title = `${view.title} · dotbus`;
  draw();
  page.load();
}

function body() {
  if (isProblem(trouble, 'login_needed', 'wrong_login')) return h('main', {}, login(/** @type {Error} */ (trouble), start));
  if (trouble && !isProblem(trouble, 'away')) return h('main', {}, empty('The console cannot be used from here', trouble.message));
  return h('main', { key: current?.key, tabindex: -1, class: trouble && 'stale', 'aria-busy': String(!current?.loaded && !current?.error) },
    trouble && notice('error', 'The server is away. Check that dotbus is running; this page reconnects by itself.'),
    current?.error && failure(current.error),
    current?.loaded && current.view.render());
}

function draw() {
  const inside = welcome && !isProblem(trouble, 'login_needed', 'wrong_login');
  patch(/** @type {Element} */ (document.getElementById('app')), [
    h('header.bar', {},
      h('a.brand', { href: link([]) }, h('img', { src: 'icon.svg', alt: '', width: 24, height: 24 }), 'dotbus'),
      inside && h('nav', { 'aria-label': 'Views' }, sections.map(({ path, name }) =>
        h('a', { href: link([path]), 'aria-current': current?.page.path[0] === path && 'page' }, name))),
      inside && h('div.who', {},
        h('span.dot', { class: trouble ? 'error' : 'good' }), h('span.server', {}, welcome?.server), who && h('span.muted', {}, who),
        welcome?.has_login && (loggedIn() ? button('Log out', logOut) : button('Log in', () => {
          trouble = new Problem('', 'login_needed');
          draw();
        })))),
    body(),
  ]);
}

/** @param {Login} credentials */
async function start(credentials = {}) {
  const returning = isProblem(trouble, 'away') && current;
  try {
    welcome = await connect(credentials, () => lost(new Problem('', 'away')));
  } catch (error) {
    return lost(/** @type {Error} */ (error));
  }
  trouble = undefined;
  if (returning) returning.page.load();
  else open();
  if (!welcome.has_login) return;
  const me = await ask('$SYS.REQ.USER.INFO').catch(() => undefined); // permissions may forbid it
  who = me ? [me.data.user, me.data.account !== '$G' && me.data.account].filter(Boolean).join(' · ') : '';
  draw();
}

/** @param {Error} error */
function lost(error) {
  trouble = error;
  if (isProblem(error, 'away')) setTimeout(start, retryEvery);
  draw();
  if (isProblem(error, 'login_needed')) document.querySelector('input')?.focus();
}

addEventListener('hashchange', () => {
  open();
  scrollTo(0, 0);
  document.querySelector('main')?.focus({ preventScroll: true });
});
addEventListener('resize', draw);
addEventListener('visibilitychange', () => document.hidden || current?.page.load());
addEventListener('keydown', (event) => {
  const box = document.querySelector('input');
  if (event.key !== '/' || !box || document.activeElement?.matches('input, textarea')) return;
  event.preventDefault();
  box.focus();
});
start();
