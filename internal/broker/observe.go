package broker

import (
	"slices"
	"time"

	"github.com/dotbus/dotbus/internal/subject"
	"github.com/dotbus/dotbus/internal/traffic"
)

// startMeter comes before each run of a client's messages.
func (s *Session) startMeter(b *Batch, who *login) {
	if s.meter == nil { // so a client that only listens has none
		s.meter = who.Account.traffic.NewMeter(traffic.Publisher{Name: s.clientName(), User: who.User})
	}
	b.looks++
	s.meter.Begin(time.Duration(s.lastHeard.Load()))
}

// observe counts a message that publish has put in a lane.
func (s *Session) observe(b *Batch, lane traffic.Lane, m *Message) {
	if !s.meter.Count(lane, len(m.Header)+len(m.Payload)) {
		s.look(b, lane, m)
	}
}

// look shows the meter a subject, and marks its route. While the mark holds, whatever
// takes that route is known to have the same subject.
func (s *Session) look(b *Batch, lane traffic.Lane, m *Message) {
	s.meter.Look(lane, m.Subject, len(m.Header)+len(m.Payload), len(m.Reply) > 0)
	b.looks++
	if r := b.routes.last; r != nil && string(r.subject) == string(m.Subject) {
		r.look = b.looks
	}
}

// Flows returns what the account's clients on this node have published lately.
func (a *Account) Flows() []traffic.Flow { return a.traffic.Flows(clock()) }

// Pulls returns those of the flows that ask a consumer for messages.
func (a *Account) Pulls() []traffic.Flow { return a.traffic.Pulls(clock()) }

// AgeFlows is to be called once every traffic.Period.
func (br *Broker) AgeFlows() {
	for _, a := range br.settings.Load().accounts {
		a.traffic.Age(clock())
	}
}

// Listener is a subscription of a client on this node.
type Listener struct {
	Pattern, Queue string
	Name, User     string
	Conn           uint64
}

func (s *Subscription) listener() Listener {
	return Listener{Pattern: s.pattern, Queue: s.queue, Name: s.session.clientName(), User: s.session.login.Load().User, Conn: s.session.id}
}

// Listeners returns the subscriptions of the account's clients, connection by connection.
// It goes through the sessions, as walking the index would hold up those who subscribe.
func (a *Account) Listeners() (all []Listener) {
	for _, s := range a.broker.liveSessions() {
		in := s.login.Load()
		if in == nil || in.Account != a {
			continue
		}
		s.mu.Lock()
		all = slices.Grow(all, len(s.subs))
		for _, sub := range s.subs {
			all = append(all, Listener{Pattern: sub.pattern, Queue: sub.queue, Name: s.client.name, User: in.User, Conn: s.id})
		}
		s.mu.Unlock()
	}
	return all
}

// Generation returns a number that changes whenever the account's subscriptions do.
func (a *Account) Generation() uint64 { return a.generation.Load() }

// Border is a place where messages go from one account to another.
type Border struct {
	From, To  *Account
	Pattern   string             // in From
	Transform *subject.Transform // nil if subjects stay as they are
}

// Borders returns the imports that lead into or out of the account.
func (a *Account) Borders() (all []Border) {
	a.broker.reloading.Lock()
	defer a.broker.reloading.Unlock()
	for _, s := range a.broker.crossings {
		if s.kind == kindCrossing && (s.crossing.from == a || s.crossing.to == a) {
			all = append(all, Border{s.crossing.from, s.crossing.to, s.pattern, s.crossing.Transform})
		}
	}
	return all
}

// Mapped returns every transform that the account's mappings may apply to subj, with a
// nil among them if it may stay as it is. It returns none if no mapping matches.
func (a *Account) Mapped(subj string) []*subject.Transform {
	r := route{account: a, subject: []byte(subj)}
	a.mu.RLock()
	r.findMapping()
	a.mu.RUnlock()
	if r.mapping == nil {
		return nil
	}
	return slices.Collect(r.mapping.outcomes())
}
