package server

import "github.com/dotbus/dotbus/internal/config"

// Reload reads the config file again and puts it into force, for connected clients
// too. It is all or nothing: after an error, the old options still hold.
func (s *Server) Reload() error { return s.ReloadWith((*config.Options).Reload) }

// ReloadWith is Reload with the new options made by next from those in force.
func (s *Server) ReloadWith(next func(current *config.Options) (*config.Options, error)) error {
	s.lifecycle.Lock()
	defer s.lifecycle.Unlock()
	if s.stopped() {
		return ErrStopped
	}
	opts, err := next(s.Options())
	if err == nil {
		err = s.reload(opts)
	}
	if err != nil {
		s.log.Error("reload failed; the old config stays in force", "error", err)
		return err
	}
	s.logWarnings(opts)
	s.log.Info("config reloaded")
	return nil
}

// FollowReloads lets the program around the server take part in every reload, whoever
// asks for it. Prepare runs once all parts have accepted the
// options, so what it returns is always called.
func (s *Server) FollowReloads(prepare func(*config.Options) (apply func(), err error)) {
	s.lifecycle.Lock()
	defer s.lifecycle.Unlock()
	s.follower = reloaderFunc(prepare)
}

type reloaderFunc func(*config.Options) (apply func(), err error)

func (f reloaderFunc) PrepareReload(opts *config.Options) (func(), error) { return f(opts) }

func (s *Server) reload(opts *config.Options) error {
	reloaders := []reloader{s.broker}
	for _, p := range s.parts {
		if r, ok := p.(reloader); ok {
			reloaders = append(reloaders, r)
		}
	}
	if s.follower != nil {
		reloaders = append(reloaders, s.follower)
	}
	var steps []func()
	for _, r := range reloaders {
		apply, err := r.PrepareReload(opts)
		if err != nil {
			return err
		}
		steps = append(steps, apply)
	}
	old := s.opts.Swap(opts)
	s.hub.SetOptions(s.transportOptions(opts))
	s.reloadPorts(opts)
	for _, apply := range steps {
		apply()
	}
	if s.addr.IsValid() && opts.ClientAdvertise != old.ClientAdvertise {
		s.advertise(opts)
	}
	s.advertiseToNodes()
	return nil
}
