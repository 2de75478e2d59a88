package broker

import (
	"fmt"
	"slices"

	"github.com/dotbus/dotbus/internal/auth"
	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/transport"
	"github.com/dotbus/dotbus/internal/wire"
)

// settings is one version of the configuration, ready for use. It never changes.
type settings struct {
	*config.Options
	accounts         map[string]*Account
	limits           map[string]config.AccountLimits
	logins, wsLogins *auth.Authenticator
}

func (set *settings) authenticator(kind transport.Kind) *auth.Authenticator {
	if kind == transport.WebSocket {
		return set.wsLogins
	}
	return set.logins
}

func newAuthenticator(opts *config.Options, noAuthUser string, tls *config.TLS) (*auth.Authenticator, error) {
	return auth.New(auth.Config{
		Users: opts.Users, Token: opts.Token, NoAuthUser: noAuthUser,
		MapCertificates: tls != nil && tls.VerifyAndMap, MappedElsewhere: opts.MapsCertificates(),
	})
}

// PrepareReload checks opts and changes nothing. The function it returns cannot fail:
// it puts opts into force, for the clients that are connected too.
func (br *Broker) PrepareReload(opts *config.Options) (apply func(), err error) {
	set := &settings{Options: opts, accounts: map[string]*Account{}, limits: map[string]config.AccountLimits{}}
	if set.logins, err = newAuthenticator(opts, opts.NoAuthUser, opts.TLS); err != nil {
		return nil, fmt.Errorf("logins: %w", err)
	}
	if set.wsLogins = set.logins; opts.WebSocket.Enabled {
		if set.wsLogins, err = newAuthenticator(opts, opts.WebSocket.NoAuthUser, opts.WebSocket.TLS); err != nil {
			return nil, fmt.Errorf("WebSocket logins: %w", err)
		}
	}
	return func() { br.apply(set) }, nil
}

// apply takes away before it grants: old imports go, then permissions change, then new
// imports come. So no client sees a message by half of one configuration and half of
// the other, while imports that both have carry on without a gap.
func (br *Broker) apply(set *settings) {
	br.reloading.Lock()
	defer br.reloading.Unlock()

	br.mu.Lock()
	for _, c := range set.Accounts {
		if br.accounts[c.Name] == nil {
			br.accounts[c.Name] = newAccount(br, c.Name, uint64(len(br.accounts)))
		}
		set.accounts[c.Name], set.limits[c.Name] = br.accounts[c.Name], c.Limits
	}
	br.mu.Unlock()

	wanted := br.wantedCrossings(set)
	for key, s := range br.crossings {
		if wanted[key] == nil {
			s.Unsubscribe()
		}
	}

	br.mu.Lock()
	br.settings.Store(set)
	br.mu.Unlock()
	br.reviewSessions(set)

	for _, c := range set.Accounts {
		a := set.accounts[c.Name]
		a.mu.Lock()
		a.mappings, a.schema = newMappings(c.Mappings), c.Schema
		a.sharesEvents = c.Name == config.GlobalAccount && set.sharesEvents()
		a.generation.Add(1)
		a.mu.Unlock()
	}
	for key, s := range wanted {
		if have := br.crossings[key]; have != nil {
			wanted[key] = have
		} else {
			s.account.add(s)
		}
	}
	br.crossings = wanted

	for _, a := range set.accounts {
		for _, w := range a.watches.matching(">") {
			w.recheck(true)
		}
	}
}

// sharesEvents reports whether the global account may listen to system events, which
// with no logins nobody else could.
func (set *settings) sharesEvents() bool {
	return !set.HasLogins() && set.SystemAccount != config.GlobalAccount
}

// crossingKey tells whether an import is the same in two configurations.
type crossingKey struct {
	config.Import        // without its Transform
	renaming      string // which this stands for
	from, to      *Account
}

// wantedCrossings returns the subscriptions that set's imports call for, not yet added.
func (br *Broker) wantedCrossings(set *settings) map[crossingKey]*Subscription {
	wanted := map[crossingKey]*Subscription{}
	for _, c := range set.Accounts {
		imports := c.Imports
		if c.Name == config.GlobalAccount && set.sharesEvents() {
			for _, events := range systemEvents {
				imports = append(slices.Clip(imports), config.Import{Account: set.SystemAccount, Subject: events, Local: events})
			}
		}
		for _, imp := range imports {
			cross, pattern := &crossing{Import: imp, from: set.accounts[imp.Account], to: set.accounts[c.Name]}, imp.Subject
			if imp.Service {
				cross.from, cross.to, pattern = cross.to, cross.from, imp.Local
				for _, a := range []*Account{cross.from, cross.to} { // an answer may itself want one
					wanted[crossingKey{from: a}] = &Subscription{kind: kindReplies, account: a, pattern: br.replyPrefix + "*"}
				}
			}
			key := crossingKey{Import: imp, from: cross.from, to: cross.to}
			if key.Transform = nil; imp.Transform != nil {
				key.renaming = imp.Transform.Source() + " " + imp.Transform.Destination()
			}
			wanted[key] = &Subscription{kind: kindCrossing, local: true, account: cross.from, pattern: pattern, other: &other{crossing: cross}}
		}
	}
	return wanted
}

// reviewSessions holds every connection to set. Over a lowered limit, the newest go.
func (br *Broker) reviewSessions(set *settings) {
	total, inAccount := 0, map[*Account]int{}
	for _, s := range br.liveSessions() {
		if !s.review(set) {
			s.fail(wire.AuthorizationViolation)
			continue
		}
		if in := s.login.Load(); in != nil {
			if inAccount[in.Account]++; over(inAccount[in.Account], set.limits[in.Account.name].MaxConnections) {
				s.fail(wire.TooManyInAccount)
				continue
			}
		}
		if total++; over(total, set.Limits.MaxConnections) {
			s.fail(wire.TooManyConnections)
		}
	}
}

// over reports whether n exceeds a limit, where zero is none.
func over(n, limit int) bool { return limit > 0 && n > limit }

// review gives the session its rights under set, and reports whether it may stay.
func (s *Session) review(set *settings) bool {
	s.mu.Lock()
	old := s.login.Load()
	if old == nil {
		s.mu.Unlock()
		return true
	}
	id, err := set.authenticator(s.conn.Kind()).Recheck(old.identity)
	if err != nil || set.accountOf(id) != old.Account || !set.secureEnough(s.conn) {
		s.mu.Unlock()
		s.dropSubscriptions()
		return false
	}
	in := s.newLogin(set, id)
	in.replies = id.Policy.RenewReplies(old.replies)
	s.mu.Unlock()
	s.adopt(in)
	if in.pingInterval != old.pingInterval {
		s.schedulePing(in.pingInterval)
	}
	if in.parser.MaxPayload != old.parser.MaxPayload {
		s.announce()
	}
	return true
}

// adopt makes in the session's login, and holds its subscriptions to it.
func (s *Session) adopt(in *login) {
	var revoked, refiltered []*Subscription
	s.mu.Lock()
	s.login.Store(in)
	for _, sub := range s.subs {
		if !in.Policy.Subscribe(sub.pattern, sub.queue).Allowed {
			revoked = append(revoked, sub)
		} else if filter := in.filterFor(sub); filter != sub.filter {
			sub.account.setFilter(sub, filter)
			refiltered = append(refiltered, sub)
		}
	}
	s.mu.Unlock()
	for _, sub := range revoked {
		s.unsubscribe(sub)
		s.sendNow(wire.SubscriptionRevoked(sub.pattern, sub.queue, sub.sid).Line())
	}
	for _, sub := range refiltered {
		sub.account.watches.recheck(sub.pattern)
	}
}
