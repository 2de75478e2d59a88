package server

import (
	"fmt"

	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/transport"
)

// listenWebSocket opens the WebSocket port, if there is one.
func (s *Server) listenWebSocket(opts *config.Options) error {
	ws := &opts.WebSocket
	if !ws.Enabled {
		return nil
	}
	l, err := s.hub.Listen(ws.Listen.String())
	if err != nil {
		return fmt.Errorf("cannot listen for WebSocket clients: %w", err)
	}
	s.listeners, s.webPort = append(s.listeners, l), l
	l.Spare(transport.SpareForClients)
	l.SetTLS(portTLS(ws.TLS, false))
	l.ServeWebSocket(webSocketOptions(opts), s.broker.Accept)

	s.log.Info("listening for WebSocket clients", "url", s.WebSocketURL())
	if ws.Listen.LoopbackByDefault {
		s.log.Info("only this machine can open a WebSocket; to open up, configure a login or set websocket.host")
	}
	return nil
}

func webSocketOptions(opts *config.Options) transport.WebSocketOptions {
	ws := &opts.WebSocket
	// A browser lends every page its place on this machine and its client certificate.
	// Where those are all that guards the port, other sites' pages must be listed.
	needsNoSecret := !opts.HasLogins() || ws.NoAuthUser != ""
	byPlace := needsNoSecret && config.IsLoopback(ws.Listen.Host)
	byCertificate := ws.TLS != nil && (ws.TLS.VerifyAndMap || ws.TLS.Verify && needsNoSecret)
	return transport.WebSocketOptions{
		Compression:      ws.Compression,
		HandshakeTimeout: ws.HandshakeTimeout,
		Origins: transport.Origins{
			Same:    ws.SameOrigin,
			Allowed: ws.AllowedOrigins,
			Local:   len(ws.AllowedOrigins) == 0 && (ws.Listen.LoopbackByDefault || !ws.SameOrigin && (byPlace || byCertificate)),
		},
	}
}

// WebSocketURL returns where a WebSocket client on this machine connects, or "".
func (s *Server) WebSocketURL() string {
	switch {
	case s.webPort == nil:
		return ""
	case s.Options().WebSocket.TLS != nil:
		return "wss://" + reachable(s.webPort.Addr()).String()
	}
	return "ws://" + reachable(s.webPort.Addr()).String()
}
