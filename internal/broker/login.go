package broker

import (
	"cmp"
	"errors"
	"log/slog"
	"time"

	"github.com/dotbus/dotbus/internal/auth"
	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/transport"
	"github.com/dotbus/dotbus/internal/wire"
)

// login is who a client is and what it may do. It never changes: a reload replaces it.
type login struct {
	Origin
	identity     *auth.Identity
	replies      *auth.Replies // nil without allow_responses
	parser       wire.Parser
	maxSubs      int
	pingInterval time.Duration
}

func (set *settings) accountOf(id *auth.Identity) *Account {
	return set.accounts[cmp.Or(id.Account, config.GlobalAccount)]
}

// PolicyOf returns the rights that the config in force gives one of the account's users.
func (a *Account) PolicyOf(user string) (policy *auth.Policy, found bool) {
	account, policy, found := a.broker.settings.Load().logins.User(user)
	return policy, found && cmp.Or(account, config.GlobalAccount) == a.name
}

func (s *Session) newLogin(set *settings, id *auth.Identity) *login {
	a := set.accountOf(id)
	limits := set.limits[a.name]
	return &login{
		Origin:       Origin{Account: a, ConnID: s.id, User: id.Name, Policy: id.Policy},
		identity:     id,
		replies:      id.Policy.NewReplies(),
		parser:       wire.Parser{MaxControlLine: set.Limits.MaxControlLine, MaxPayload: tighter(set.Limits.MaxPayload, limits.MaxPayload)},
		maxSubs:      tighter(set.Limits.MaxSubscriptions, limits.MaxSubscriptions),
		pingInterval: set.Limits.PingInterval,
	}
}

// tighter returns the lower of two limits, where zero is none.
func tighter(a, b int) int {
	if a <= 0 || b > 0 && b < a {
		return b
	}
	return a
}

func (in *login) filterFor(sub *Subscription) *auth.Policy {
	if in.Policy.Filters(sub.pattern, sub.queue) {
		return in.Policy
	}
	return nil
}

func (s *Session) connect(b *Batch, body []byte) {
	hello, err := wire.ParseHello(body)
	headers := hello.Headers && !s.broker.settings.Load().NoHeaderSupport
	switch {
	case err != nil:
		s.failQuietly(err)
		return
	case hello.Protocol < 0 || hello.Protocol > 1:
		s.fail(wire.InvalidProtocol)
		return
	case hello.NoResponders && !headers:
		s.fail(wire.NoRespondersNeedHeader)
		return
	}
	s.mu.Lock()
	s.client = client{name: hello.Name, lang: hello.Lang, version: hello.Version, takesInfo: hello.Protocol == 1}
	s.mu.Unlock()
	if s.logIn(&hello) == nil {
		return
	}
	s.meter = nil // it holds the name
	s.verbose, s.echo, s.noResponders = hello.Verbose, hello.Echo, hello.NoResponders
	s.conn.Locked(func() { s.takesHeaders = headers })
	s.confirm(b)
}

// logIn lets the client in, or closes it and returns nil.
func (s *Session) logIn(hello *wire.Hello) *login {
	br := s.broker
	set := br.settings.Load()
	s.loggingIn.Store(true) // waiting for a turn to check a password is not the client's delay
	logins := set.authenticator(s.conn.Kind())
	if logins.MayBlock() {
		s.conn.WillBlock()
	}
	id, err := logins.Login(s.credentials(hello))
	var in *login
	first := s.login.Load() == nil
	if err == nil {
		in, err = s.admit(set, id)
	}
	s.loggingIn.Store(false)

	switch {
	case errors.Is(err, wire.TooManyInAccount):
		s.fail(wire.TooManyInAccount)
	case errors.Is(err, auth.ErrBusy): // clients give up after being told that their login is wrong
		s.log(slog.LevelWarn, "login put off", "reason", err)
		s.failed.Store(true)
		s.conn.Close(err)
	case err != nil:
		br.counters.authFailures.Add(1)
		s.log(slog.LevelWarn, "login refused", "reason", err)
		s.emit(AuthFailed, err)
		s.fail(wire.AuthorizationViolation)
	case first:
		s.schedulePing(in.pingInterval)
		s.log(slog.LevelDebug, "client connected", "name", hello.Name)
		s.emit(Connected, nil)
	}
	return in
}

var errSecondLogin = errors.New("a connection cannot change its user")

// admit gives the session its place in an account. The identity was checked against
// the settings checked, without a lock; a reload since then is caught here, and a later
// one finds the session logged in.
func (s *Session) admit(checked *settings, id *auth.Identity) (*login, error) {
	br := s.broker
	br.mu.Lock()
	defer br.mu.Unlock()
	set := br.settings.Load()
	if !set.secureEnough(s.conn) {
		return nil, wire.TLSRequired
	}
	if set != checked {
		var err error
		if id, err = set.authenticator(s.conn.Kind()).Recheck(id); err != nil {
			return nil, err
		}
	}
	in := s.newLogin(set, id)
	if old := s.login.Load(); old != nil {
		if old.Account != in.Account || old.User != in.User {
			return nil, errSecondLogin
		}
		return old, nil
	}
	if over(in.Account.connections+1, set.limits[in.Account.name].MaxConnections) {
		return nil, wire.TooManyInAccount
	}
	in.Account.connections++
	s.login.Store(in)
	return in, nil
}

func (s *Session) credentials(h *wire.Hello) auth.Credentials {
	c := auth.Credentials{
		User: h.User, Password: auth.Secret(h.Password), Token: auth.Secret(h.Token),
		NKey: h.NKey, Signature: h.Signature, Nonce: s.nonce,
		Connection: connectionType(s.conn.Kind()),
	}
	if state := s.conn.TLS(); state != nil && len(state.VerifiedChains) > 0 {
		c.Certificate = state.VerifiedChains[0][0]
	}
	return c
}

func connectionType(kind transport.Kind) auth.ConnectionType {
	switch kind {
	case transport.WebSocket:
		return auth.WebSocket
	case transport.InProcess:
		return auth.InProcess
	}
	return auth.Standard
}
