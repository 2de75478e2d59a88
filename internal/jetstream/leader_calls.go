package jetstream

import "github.com/dotbus/dotbus/internal/jsapi"

// leaderCalls is what the server itself asks of a stream's leader. No client can reach them.
type leaderCalls struct {
	storeLetters leaderCall[storeLettersCall, storeLettersReply]
	onward       leaderCall[[]byte, map[string]string]
	revive       leaderCall[reviveCall, success]

	clientNames procedure[clientsOf, map[uint64]string] // asked of any node
}

func (s *Service) declareLeaderCalls() {
	s.leaders = leaderCalls{
		storeLetters: declareAtLeader(s, "store_letters", storeLetters),
		onward:       declareAtLeader(s, "onward_letters", onwardLetters),
		revive:       declareAtLeader(s, "revive_letter", reviveLetter),
		clientNames:  declare(&s.calls, "client_names", s.clientNames),
	}
}

// leaderCall runs a handler of the API where a stream is led, with no limit on its rights.
type leaderCall[In, Out any] func(a *account, stream, consumer string, in In) (Out, *jsapi.Error)

type addressed[In any] struct {
	Stream   uint64
	Consumer string
	In       In
}

func declareAtLeader[In, Out any](s *Service, name string, f func(*request, *In) (Out, *jsapi.Error)) leaderCall[In, Out] {
	p := declareAs(&s.calls, name, asGob, func(call addressed[In]) (out Out, err *jsapi.Error) {
		h := s.byID(call.Stream)
		if h == nil {
			return out, errNotLeader
		}
		r := &request{service: s, account: h.account, endpoint: &endpoint{}, stream: h.name, consumer: call.Consumer}
		if err = r.reachLeader(); err == nil {
			out, err = f(r, &call.In)
		}
		if r.moved(err) {
			err = errNotLeader
		}
		return out, err
	})
	return func(a *account, stream, consumer string, in In) (out Out, err *jsapi.Error) {
		h := a.stream([]byte(stream))
		if h == nil {
			return out, jsapi.ErrStreamNotFound
		}
		if out, err = p.atLeader(h.group, addressed[In]{h.group.ID(), consumer, in}); err == errNotLeader {
			err = h.noLeader()
		}
		return out, err
	}
}
