package server

import (
	"errors"

	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/jetstream"
	"github.com/dotbus/dotbus/internal/storage"
)

// streamsPart runs JetStream.
type streamsPart struct{ *jetstream.Service }

func (p streamsPart) PrepareReload(opts *config.Options) (func(), error) {
	return func() { p.Reload(opts) }, nil
}

// LameDuck has other nodes lead while this one's clients move.
func (p streamsPart) LameDuck() { p.BeginHandOver() }

func (s *Server) startJetStream() (part, error) {
	opts := s.Options()
	if !opts.JetStream.Enabled {
		return nil, nil //nolint:nilnil // the part is left out
	}
	if s.mesh != nil && opts.ServerName == "" {
		return nil, errors.New("a node of a cluster with streams needs a name that outlasts a restart; set server_name")
	}
	service, err := jetstream.Open(s.broker, s.mesh, s.name, opts, s.disk, s.log)
	if err != nil {
		return nil, err
	}
	s.streams.Store(service)
	s.log.Info("streams are on", "store_dir", opts.JetStream.StoreDir)
	return streamsPart{service}, nil
}

// UseDisk has the streams kept on disk instead of in the store directory, for
// tests that make it fail. Call it before Start.
func (s *Server) UseDisk(disk storage.FS) { s.disk = disk }

// JetStream returns the server's streams, or nil if they are off or not started yet.
func (s *Server) JetStream() *jetstream.Service { return s.streams.Load() }
