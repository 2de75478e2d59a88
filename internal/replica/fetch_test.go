package replica

import (
	"testing"
	"time"

	"github.com/dotbus/dotbus/internal/storage"
	"github.com/dotbus/dotbus/internal/stream"
)

// leaveBehind writes to a stream until the logs no longer reach a server that is away.
func (w *world) leaveBehind(l *ledger) {
	for _, s := range w.servers {
		if s.node != nil {
			s.node.retainLimit, s.node.chunkLimit = 1<<10, 256
		}
	}
	for range 100 {
		w.leader(l.id).publish(l)
		w.run(5 * time.Millisecond)
	}
}

func TestSnapshotCarriesASecureDelete(t *testing.T) {
	const secret = "top secret"
	for name, meanwhile := range map[string]func(w *world, l *ledger, erase func()){
		"away": func(w *world, l *ledger, erase func()) {
			w.isolate(w.server("n3"))
			erase()
			w.leaveBehind(l)
			w.heal()
		},
		"fetching": func(w *world, l *ledger, erase func()) {
			s := w.server("n3")
			s.crash(false)
			s.fs = storage.NewMemFS()
			w.leaveBehind(l)
			s.start()
			for s.group(l.id) == nil || s.group(l.id).rep == nil || s.group(l.id).rep.messages.Last() == 0 {
				w.run(time.Millisecond)
			}
			erase()
		},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, 3, func(w *world) {
				w.startAll()
				l := w.create("A", "n1", "n2", "n3")
				w.leader(l.id).submit(l, publish(secret), ignore)
				if w.run(5 * time.Second); !onDisk(w.server("n3").fs, secret) {
					w.failf("the follower does not have the message")
				}
				meanwhile(w, l, func() { w.leader(l.id).submit(l, func(b *stream.Batch) { b.DeleteMsg(1, true) }, ignore) })
				w.verify(l)
				w.run(time.Second)
				for _, s := range w.servers {
					if onDisk(s.fs, secret) {
						w.failf("%s still has the message", s.name)
					}
				}
			})
		})
	}
}

// A checkpoint that has only a memory stream to tidy must not pass for the one that failed before it.
func TestSnapshotCountsOnlyOnceItIsDurable(t *testing.T) {
	scenario(t, 3, func(w *world) {
		l := w.threeReplicas()
		memory := w.create(memoryStream, "n1", "n2", "n3")
		s, failing := w.server("n3"), false
		s.stop()
		w.disk = func(fs *storage.MemFS) storage.FS {
			return hookSyncs(fs, "checkpoints/", func(sync func() error) error {
				if g := s.group(l.id); failing && g.rep.restoring {
					return storage.ErrSyncFailed
				}
				return sync()
			})
		}
		s.start()
		w.verify(memory)
		w.isolate(s)
		w.leaveBehind(l)
		failing = true
		w.heal()
		w.load(memory, 5*time.Second)
		if !s.group(l.id).rep.restoring {
			w.failf("the replica runs on a snapshot that is not on its disk")
		}
		failing = false
		w.verify(l)
	})
}
