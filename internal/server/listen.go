package server

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"

	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/wire"
)

// listen opens the client port.
func (s *Server) listen(opts *config.Options) error {
	l, err := s.hub.Listen(opts.Listen.String())
	if err != nil {
		return fmt.Errorf("cannot listen for clients: %w", err)
	}
	s.listeners = append(s.listeners, l)
	s.addr = l.Addr()
	s.advertise(opts)
	l.Serve(s.broker.Accept)

	s.log.Info("listening for clients", "url", s.URL())
	if opts.Listen.LoopbackByDefault {
		s.log.Info("only this machine can connect; to open up, configure a login or give an address, as in --addr 0.0.0.0")
	}
	return nil
}

func (s *Server) closeListeners() {
	for _, l := range s.listeners {
		l.Close()
	}
	s.listeners = nil
}

// advertise sets the address that clients are told.
func (s *Server) advertise(opts *config.Options) {
	host, port := opts.Listen.Host, int(s.addr.Port())
	if opts.ClientAdvertise != "" {
		host = opts.ClientAdvertise
		if h, p, err := net.SplitHostPort(host); err == nil {
			host = h
			port, _ = strconv.Atoi(p) // loading the options has checked it
		}
	}
	s.broker.UpdateInfo(func(info *wire.Info) { info.Host, info.Port = host, port })
}

// Addr returns the address of the client port, which is not valid if there is none.
func (s *Server) Addr() netip.AddrPort { return s.addr }

// URL returns where a client on this machine connects, or "" without a client port.
func (s *Server) URL() string {
	if !s.addr.IsValid() {
		return ""
	}
	addr := s.addr
	if addr.Addr().IsUnspecified() {
		addr = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), addr.Port())
	}
	if s.Options().TLS != nil {
		return "tls://" + addr.String()
	}
	return "nats://" + addr.String()
}
