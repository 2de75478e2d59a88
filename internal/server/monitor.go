package server

import (
	"errors"
	"sync/atomic"

	"github.com/dotbus/dotbus/internal/monitor"
)

// monitoring is the server's hold on its monitor.
type monitoring struct {
	monitor *monitor.Monitor
	httpURL string
	ready   atomic.Bool // the client ports are open
}

// startMonitor comes after the parts that it reports on.
func (s *Server) startMonitor() (part, error) {
	opts := s.Options()
	m, err := monitor.New(monitor.Server{
		Broker: s.broker, Log: s.log, Streams: s.JetStream(), Routes: s.routes, Ready: s.ready.Load, Reload: s.Reload,
	}, opts)
	if err != nil {
		return nil, err
	}
	s.monitor = m
	if !opts.HTTP.Enabled {
		return m, nil
	}
	addr, err := m.ListenHTTP()
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	s.httpURL = "http://" + reachable(addr).String()
	if opts.HTTP.TLS != nil {
		s.httpURL = "https://" + reachable(addr).String()
	}
	s.log.Info("listening for monitoring", "url", s.MonitorURL())
	if opts.HTTP.Listen.LoopbackByDefault {
		s.log.Info("only this machine can reach monitoring; to open up, give it a login or an address, as in http: 0.0.0.0:8222")
	}
	return m, nil
}

// MonitorURL returns where this machine reaches the monitoring pages, or "" if they are off.
func (s *Server) MonitorURL() string {
	if s.httpURL == "" {
		return ""
	}
	return s.httpURL + s.Options().HTTP.BasePath
}
