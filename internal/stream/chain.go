package stream

import (
	"maps"
	"slices"
	"time"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream/flat"
)

// A chain is publishes of which none may be stored once one was refused, such as
// the chunks of a file. The leader cannot see to that alone: by the time it hears
// of a refusal, later messages are in the log. So the state remembers the chains
// that broke, until the leader says that it adds no more to them.

// orphanAfter is when a broken chain whose leader never ended it may be forgotten.
const orphanAfter = time.Hour

// PublishInChain is Publish for a message of the chain with that number.
func (b *Batch) PublishInChain(chain uint64, subject, header, payload []byte) {
	b.add(OpPublishInChain, chain)
	b.message(subject, header, payload)
}

// EndChain says that a broken chain will get no more messages.
func (b *Batch) EndChain(chain uint64) { b.add(OpEndChain, chain) }

// brokenChains holds when each chain broke.
type brokenChains map[uint64]int64

func (s *State) publishInChain(chain uint64, m *incoming, out *Outcome) {
	if _, broken := s.broken[chain]; broken {
		out.Err = jsapi.ErrBatchUnknown
		return
	}
	if s.publish(m, out); out.Err == nil {
		return
	}
	if s.broken == nil {
		s.broken = brokenChains{}
	}
	maps.DeleteFunc(s.broken, func(_ uint64, at int64) bool { return after(at, orphanAfter) <= s.now })
	s.broken[chain], s.unsaved.chains = s.now, true
}

func (s *State) endChain(chain uint64) {
	delete(s.broken, chain)
	s.unsaved.chains = true
}

// encode returns nil if there are none.
func (c brokenChains) encode() (part []byte) {
	for _, chain := range slices.Sorted(maps.Keys(c)) {
		part = flat.AppendNumbers(part, chain, uint64(c[chain]))
	}
	return part
}

func (s *State) decodeChains(part []byte) error {
	r := flat.NewReader(part)
	for s.broken = (brokenChains{}); r.Len() > 0; {
		chain := r.Number()
		s.broken[chain] = int64(r.Number())
	}
	return r.Err()
}
