package transport

import (
	"log/slog"
	"net"
	"time"
)

// How many of the process's file descriptors a port leaves free. Streams cannot
// write without some, and a server that is full of clients must still answer its probes.
const (
	SpareForClients    = 512
	SpareForMonitoring = 448
)

// Sparing returns a listener that closes each new connection which would leave fewer than spare descriptors.
func Sparing(l net.Listener, spare int, log *slog.Logger) net.Listener {
	return &sparing{Listener: l, spare: spare, log: log}
}

type sparing struct {
	net.Listener
	spare  int
	log    *slog.Logger
	warned time.Time
}

func (s *sparing) Accept() (net.Conn, error) {
	for {
		conn, err := s.Listener.Accept()
		if err != nil {
			return nil, err
		}
		next, limit := descriptors(conn)
		// Under a very low limit, half is left for connections.
		if limit == 0 || next < limit-s.spare*min(limit, 2*SpareForClients)/(2*SpareForClients) {
			return conn, nil
		}
		_ = conn.Close()
		if time.Since(s.warned) > 10*time.Second {
			s.warned = time.Now()
			s.log.Error("refusing connections, to keep file descriptors for the streams; raise the limit on open files", "address", s.Addr(), "limit", limit)
		}
	}
}

// Spare makes the listener a Sparing one. Call it before it is served.
func (l *Listener) Spare(spare int) { l.socket = Sparing(l.socket, spare, l.hub.options().Logger) }
