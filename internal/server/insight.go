package server

import "github.com/dotbus/dotbus/internal/insight"

// startInsight comes after the parts that it looks at.
func (s *Server) startInsight() (part, error) {
	return insight.Start(s.broker, s.JetStream(), s.mesh, s.Options()), nil
}
