package monitor

import (
	"crypto/tls"
	"errors"
	"slices"
	"sync"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/transport"
	"github.com/dotbus/dotbus/internal/wire"
)

// closeReason uses nats-server's words for the reasons that alerts commonly match.
func closeReason(err error) string {
	switch {
	case err == nil, errors.Is(err, broker.ErrClientClosed):
		return "Client Closed"
	case errors.Is(err, transport.ErrSlowConsumer):
		return "Slow Consumer"
	case errors.Is(err, wire.AuthorizationViolation):
		return authenticationFailure
	case errors.Is(err, ErrKicked):
		return "Kicked"
	}
	return err.Error()
}

// maxClosed is how many closed connections are remembered.
const maxClosed = 1000

// closedConns is a ring of the connections that closed last.
type closedConns struct {
	mu    sync.Mutex
	conns []connection
	next  int
}

func (r *closedConns) add(c connection) {
	if c.TLS != nil { // let go of the certificates
		c.TLS = &tls.ConnectionState{Version: c.TLS.Version, CipherSuite: c.TLS.CipherSuite}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.conns) < maxClosed {
		r.conns = append(r.conns, c)
		return
	}
	r.conns[r.next] = c
	r.next = (r.next + 1) % maxClosed
}

func (r *closedConns) all() []connection {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.conns)
}
