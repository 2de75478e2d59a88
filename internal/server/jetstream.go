package server

import (
	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/jetstream"
)

// streamsPart runs JetStream.
type streamsPart struct{ *jetstream.Service }

func (p streamsPart) PrepareReload(opts *config.Options) (func(), error) {
	return func() { p.Reload(opts) }, nil
}

func (s *Server) startJetStream() (part, error) {
	opts := s.Options()
	if !opts.JetStream.Enabled {
		return nil, nil //nolint:nilnil // the part is left out
	}
	service, err := jetstream.Open(s.broker, s.name, opts, s.log)
	if err != nil {
		return nil, err
	}
	s.streams.Store(service)
	s.log.Info("streams are on", "store_dir", opts.JetStream.StoreDir)
	return streamsPart{service}, nil
}

// JetStream returns the server's streams, or nil if they are off or not started yet.
func (s *Server) JetStream() *jetstream.Service { return s.streams.Load() }
