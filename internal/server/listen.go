package server

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"strconv"

	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/transport"
	"github.com/dotbus/dotbus/internal/wire"
)

// listen opens the client ports, the main one last: once that answers, all do.
func (s *Server) listen(opts *config.Options) error {
	if err := s.listenWebSocket(opts); err != nil {
		return err
	}
	l, err := s.hub.Listen(opts.Listen.String())
	if err != nil {
		return fmt.Errorf("cannot listen for clients: %w", err)
	}
	s.listeners, s.clientPort = append(s.listeners, l), l
	s.addr = l.Addr()
	s.advertise(opts)
	s.advertiseToNodes()
	l.Spare(transport.SpareForClients)
	l.SetTLS(portTLS(opts.TLS, opts.AllowNonTLS))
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
	host, port := advertised(opts.ClientAdvertise, opts.Listen.Host, s.addr)
	s.broker.UpdateInfo(func(info *wire.Info) { info.Host, info.Port = host, port })
}

// advertised splits an advertise setting, and fills in what it leaves out.
func advertised(setting, boundHost string, bound netip.AddrPort) (host string, port int) {
	if h, p, err := net.SplitHostPort(setting); err == nil {
		port, _ = strconv.Atoi(p) // loading the options has checked it
		return h, port
	}
	return cmp.Or(setting, boundHost), int(bound.Port())
}

// reachable returns where this machine reaches a port that it has bound.
func reachable(bound netip.AddrPort) netip.AddrPort {
	if bound.Addr().IsUnspecified() {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), bound.Port())
	}
	return bound
}

// Addr returns the address of the client port, which is not valid if there is none.
func (s *Server) Addr() netip.AddrPort { return s.addr }

// URL returns where a client on this machine connects, or "" without a client port.
func (s *Server) URL() string {
	if !s.addr.IsValid() {
		return ""
	}
	addr := reachable(s.addr)
	if s.Options().TLS != nil {
		return "tls://" + addr.String()
	}
	return "nats://" + addr.String()
}
