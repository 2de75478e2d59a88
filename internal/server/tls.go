package server

import (
	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/transport"
	"github.com/dotbus/dotbus/internal/wire"
)

// portTLS turns a tls block, which may be nil, into a client port's policy.
func portTLS(tls *config.TLS, optional bool) *transport.TLS {
	if tls == nil {
		return nil
	}
	return &transport.TLS{
		Config:   tls.Config,
		Timeout:  tls.Timeout,
		First:    tls.HandshakeFirst,
		Fallback: tls.HandshakeFallback,
		Optional: optional,
		Refusal:  []byte(wire.TLSRequired.Line()),
	}
}

// reloadPorts gives later connections the new certificates and origins.
func (s *Server) reloadPorts(opts *config.Options) {
	if s.clientPort != nil {
		s.clientPort.SetTLS(portTLS(opts.TLS, opts.AllowNonTLS))
	}
	if s.webPort != nil {
		s.webPort.SetTLS(portTLS(opts.WebSocket.TLS, false))
		s.webPort.SetWebSocket(webSocketOptions(opts))
	}
}
