package broker

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dotbus/dotbus/internal/auth"
	"github.com/dotbus/dotbus/internal/traffic"
	"github.com/dotbus/dotbus/internal/transport"
	"github.com/dotbus/dotbus/internal/wire"
)

// Session is the protocol state of one client. The transport feeds it bytes, one call
// at a time; publishers on any goroutine append to its connection.
type Session struct {
	conn  *transport.Conn
	login atomic.Pointer[login] // nil until the client is let in

	// The connection's lock guards these.
	touchedIn    uint64 // the epoch of the batch that last wrote to it
	out          Count
	takesHeaders bool

	broker    *Broker
	id        uint64
	started   time.Time
	nonce     string
	timer     *time.Timer // for the login, then for pings
	failed    atomic.Bool
	loggingIn atomic.Bool

	// Only Receive writes these.
	inMsgs, inBytes             atomic.Int64
	lastHeard                   atomic.Int64 // on the broker's clock
	verbose, echo, noResponders bool
	complainedAt                int64 // in seconds
	meter                       *traffic.Meter

	mu       sync.Mutex
	client   client
	subs     map[string]*Subscription // by sid
	closed   bool
	greeted  bool // its first PING is answered, so INFO may be sent at any time
	pingsOut int
	pingSent time.Duration
	rtt      time.Duration
}

// client is what a client says about itself.
type client struct {
	name, lang, version string
	takesInfo           bool
}

// Accept starts a session on a new connection, or refuses it and returns nil.
func (br *Broker) Accept(conn *transport.Conn) transport.Handler {
	s := &Session{broker: br, conn: conn, started: time.Now(), verbose: true, echo: true}
	s.lastHeard.Store(int64(clock()))

	br.mu.Lock()
	set := br.settings.Load()
	logins := set.authenticator(conn.Kind())
	if logins.NeedsNonce() {
		s.nonce = auth.NewNonce()
	}
	br.lastID++
	s.id = br.lastID
	full := over(len(br.sessions)+1, set.Limits.MaxConnections)
	if !full {
		br.sessions[s.id] = s
	}
	br.mu.Unlock()

	info := s.info()
	s.conn.Send([]byte(info.Line()))
	if full {
		s.fail(wire.TooManyConnections)
		s.log(slog.LevelWarn, "connection refused", "reason", wire.TooManyConnections)
		return nil
	}
	wait := set.Limits.PingInterval
	if logins.Required() {
		wait = set.loginTime(conn)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timer = time.AfterFunc(wait, s.tick) // only now, so that nothing it sends precedes the INFO
	return s
}

// Closed takes the session out of the broker.
func (s *Session) Closed(reason error) {
	br := s.broker
	var last ConnInfo
	listeners := *br.listeners.Load()
	if len(listeners) > 0 {
		last = s.snapshot(false)
	}
	s.dropSubscriptions()
	s.timer.Stop()

	br.mu.Lock()
	delete(br.sessions, s.id)
	in := s.login.Load()
	if in != nil {
		in.Account.connections--
		in.Account.departed.add(s.traffic())
	}
	br.mu.Unlock()

	level := slog.LevelDebug
	var violation wire.Violation
	switch {
	case errors.Is(reason, transport.ErrSlowConsumer):
		br.counters.slowConsumers.Add(1)
		if level = slog.LevelWarn; in != nil {
			in.Account.slowConsumers.Add(1)
		}
	case errors.As(reason, &violation):
		level = slog.LevelWarn
	}
	if errors.Is(reason, io.EOF) {
		reason = ErrClientClosed
	}
	s.log(level, "connection closed", "reason", reason)
	if in != nil {
		for _, listener := range listeners {
			listener(Event{Kind: Disconnected, Conn: last, Reason: reason})
		}
	}
}

// ErrClientClosed is the reason given for a connection that the client ended.
var ErrClientClosed = errors.New("client closed")

// tick gives up on a client that has not logged in or has stopped answering, and
// pings any other.
func (s *Session) tick() {
	set := s.broker.settings.Load()
	if s.login.Load() == nil && set.authenticator(s.conn.Kind()).Required() && !s.loggingIn.Load() {
		s.fail(wire.AuthenticationTimeout)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	// A client that keeps sending is alive, even if its PONG waits behind what it sends.
	now := clock()
	if s.conn.Held() || time.Duration(s.lastHeard.Load()) > s.pingSent {
		s.pingsOut = 0
	}
	if s.pingsOut++; s.pingsOut > set.Limits.PingMax {
		s.broker.counters.stale.Add(1)
		s.fail(wire.StaleConnection)
		return
	}
	s.pingSent = now
	s.sendNow(wire.PingLine)
	s.timer.Reset(set.Limits.PingInterval)
}

// schedulePing comes a little early, by chance, to spread out clients that connected together.
func (s *Session) schedulePing(interval time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.timer.Reset(interval - rand.N(interval/8+1))
	}
}

func (s *Session) pong() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pingsOut > 0 {
		s.pingsOut, s.rtt = 0, clock()-s.pingSent
	}
}

// fail tells the client why it is being closed, and closes it.
func (s *Session) fail(why wire.Violation) {
	if !s.failed.Swap(true) {
		s.conn.Send([]byte(why.Line()))
		s.conn.Close(why)
	}
}

// failQuietly closes the client for a fault that has no -ERR text that clients know.
func (s *Session) failQuietly(why error) {
	if !s.failed.Swap(true) {
		s.log(slog.LevelWarn, "protocol error", "reason", why)
		s.conn.Close(why)
	}
}

func (s *Session) log(level slog.Level, text string, attrs ...any) {
	log := s.broker.log
	if !log.Enabled(context.Background(), level) {
		return
	}
	who := []any{"cid", s.id, "addr", s.conn.RemoteAddr()}
	if in := s.login.Load(); in != nil {
		who = append(who, "account", in.Account.name)
		if in.User != "" {
			who = append(who, "user", in.User)
		}
	}
	log.Log(context.Background(), level, text, append(who, attrs...)...)
}
