import { isProblem } from '../broker.js';
import { h } from '../dom.js';
import { code, failure, field, form } from '../ui.js';

/** @param {Error} refusal @param {(login: Login) => void} submit */
export default function login(refusal, submit) {
  return h('section.card.login', {},
    h('h1', {}, 'Log in'),
    h('p.muted', {}, 'Use the login of a client of this server. You will see and do what that client may.'),
    form(({ user, secret, inbox }) => submit(user.trim() ? { user: user.trim(), password: secret, inbox } : { token: secret, inbox }),
      field('User (leave empty for a token)', { name: 'user', autocomplete: 'username' }),
      field('Password or token', { name: 'secret', type: 'password', autocomplete: 'current-password', required: true }),
      h('details', {}, h('summary', {}, 'If this user may not subscribe to ', code('_INBOX.>')), field('Inbox prefix', { name: 'inbox', placeholder: '_INBOX' })),
      isProblem(refusal, 'wrong_login') && failure(refusal),
      h('button.solid', {}, 'Log in')));
}
