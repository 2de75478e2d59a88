package server

import (
	"errors"
	"net"

	"github.com/dotbus/dotbus/internal/console"
)

// startConsole comes after the monitor, whose port it shares.
func (s *Server) startConsole() (part, error) {
	if s.httpURL == "" {
		return nil, nil //nolint:nilnil // the part is left out
	}
	c, err := console.New(console.Server{
		Options: s.Options,
		Nodes:   func() int { return 1 + len(s.routes()) },
		Connect: func() (net.Conn, error) {
			if !s.ready.Load() || !s.addr.IsValid() {
				return nil, errors.New("this server has no client port open")
			}
			return s.Connect()
		},
	})
	if err != nil {
		return nil, err
	}
	s.monitor.Handle("GET "+console.Path, c)
	s.monitor.SendBrowsersTo(console.Path)
	s.log.Info("the console is on", "url", s.ConsoleURL())
	return c, nil
}

// ConsoleURL returns where a browser on this machine opens the console, or "" if it is off.
func (s *Server) ConsoleURL() string {
	if s.httpURL == "" {
		return ""
	}
	return s.MonitorURL() + console.Path
}
