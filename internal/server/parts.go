package server

import "github.com/dotbus/dotbus/internal/config"

// part is a piece of the server that stands on the broker.
type part interface {
	// Close returns when all that the part started has stopped. Clients are still
	// connected, so it can send them its last replies.
	Close() error
}

// reloader is a part that follows changes to the options.
type reloader interface {
	// PrepareReload changes nothing. What it returns cannot fail, and is called, after
	// the broker has the new accounts, only if every part accepts opts.
	PrepareReload(opts *config.Options) (apply func(), err error)
}

// drainer is a part that has something to do when lame duck mode begins.
type drainer interface{ LameDuck() }

// starters lists the parts in the order in which they start. They stop in reverse.
// A starter returns nil for a part that the options leave out.
func (s *Server) starters() []func() (part, error) {
	return []func() (part, error){
		s.openMesh,
		s.startJetStream,
		s.startInsight,
		s.startMonitor,
		s.startConsole,
		s.joinMesh,
	}
}

func (s *Server) startParts() error {
	for _, start := range s.starters() {
		if s.stopped() {
			return ErrStopped
		}
		p, err := start()
		if err != nil {
			return err
		}
		if p != nil {
			s.parts = append(s.parts, p)
		}
	}
	return nil
}
