package stream_test

import (
	"bytes"
	"maps"
	"time"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream"
	"github.com/dotbus/dotbus/internal/wire"
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC).UnixNano()

// failer is the part of testing.TB that rapid.T has too.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// header builds a header from names and values, or nil from none.
func header(fields ...string) []byte {
	if len(fields) == 0 {
		return nil
	}
	h := []byte(wire.HeaderStart)
	for i := 0; i < len(fields); i += 2 {
		h = wire.AppendField(h, fields[i], fields[i+1])
	}
	return append(h, wire.HeaderEnd...)
}

// rig is a State with a clock, an open batch and a store for its checkpoints.
type rig struct {
	*stream.State
	stream.Batch
	t       failer
	now     int64
	fx      stream.Effects
	parts   map[uint64][]byte
	entry   []byte
	version uint64
}

func newRig(t failer, config jsapi.StreamConfig) *rig {
	r := &rig{State: stream.New(), t: t, now: epoch, parts: map[uint64][]byte{}}
	r.configure(config)
	return r
}

func (r *rig) configure(config jsapi.StreamConfig) {
	config.Name = "S"
	r.version++
	r.SetConfig(&config, r.version)
	r.commit()
}

// commit applies the open batch and returns its last outcome.
func (r *rig) commit() stream.Outcome {
	r.t.Helper()
	spare := r.entry
	r.ChooseRules(&r.Batch)
	r.entry = r.Seal(r.now, 0)
	r.Reset(spare)
	if err := r.Apply(r.entry, &r.fx); err != nil {
		r.t.Fatalf("%v", err)
	}
	return r.fx.Outcomes[len(r.fx.Outcomes)-1]
}

func (r *rig) consumer(config jsapi.ConsumerConfig) stream.ConsumerID {
	r.t.Helper()
	r.PutConsumer(&config, jsapi.CreateOrUpdate, 0)
	out := r.commit()
	if out.Err != nil {
		r.t.Fatalf("%v", out.Err)
	}
	return out.Consumer
}

func save(s *stream.State, all bool, parts map[uint64][]byte) map[uint64][]byte {
	s.Checkpoint(all, func(key uint64, part []byte) {
		if parts[key] = bytes.Clone(part); part == nil {
			delete(parts, key)
		}
	})
	return parts
}

// restart takes a checkpoint and goes on from it alone.
func (r *rig) restart() {
	r.t.Helper()
	restored, err := stream.Restore(maps.All(save(r.State, false, r.parts)))
	if err != nil {
		r.t.Fatalf("%v", err)
	}
	r.State = restored
}
