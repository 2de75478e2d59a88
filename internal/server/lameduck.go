package server

import (
	"math/rand/v2"
	"time"

	"github.com/dotbus/dotbus/internal/wire"
)

// LameDuck begins a gradual shutdown and returns at once. The server takes no new
// clients and tells those it has to move. After the grace period it closes them one by
// one, so that the other servers are not met by all of them together, and then stops.
func (s *Server) LameDuck() {
	s.lifecycle.Lock()
	defer s.lifecycle.Unlock()
	if s.stopped() || s.lameDuck.Swap(true) {
		return
	}
	s.log.Info("entering lame duck mode")
	s.closeListeners()
	s.advertiseToNodes()
	for _, p := range s.parts {
		if d, ok := p.(drainer); ok {
			d.LameDuck()
		}
	}
	s.broker.UpdateInfo(func(info *wire.Info) { info.LameDuck = true })
	s.draining.Add(1)
	go func() {
		s.drain()
		s.draining.Done()
		s.shutdown(nil)
	}()
}

// InLameDuck reports whether LameDuck has been called.
func (s *Server) InLameDuck() bool { return s.lameDuck.Load() }

// longestGap keeps a few clients from being spread over the whole duration.
const longestGap = time.Second

func (s *Server) drain() {
	pace := s.Options().LameDuck
	if s.broker.Stats().Connections == 0 || !s.sleepUntil(time.Now().Add(pace.GracePeriod)) {
		return
	}
	conns := s.broker.Connections(false)
	rand.Shuffle(len(conns), func(i, j int) { conns[i], conns[j] = conns[j], conns[i] })
	gap := min((pace.Duration-pace.GracePeriod)/time.Duration(max(len(conns), 1)), longestGap)
	due := time.Now()
	for _, c := range conns {
		if !s.sleepUntil(due) {
			return
		}
		if s.broker.Kick(c.ID, ErrStopped) {
			due = due.Add(gap)
		}
	}
}

// sleepUntil returns false if the server is stopped first.
func (s *Server) sleepUntil(t time.Time) bool {
	select {
	case <-time.After(time.Until(t)):
		return true
	case <-s.stopping:
		return false
	}
}
