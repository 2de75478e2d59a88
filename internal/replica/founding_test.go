package replica

import (
	"slices"
	"testing"
	"time"
)

func TestStreamOutlivesAFounderThatNeverRan(t *testing.T) {
	scenario(t, 3, func(w *world) {
		w.threeReplicas()
		l, create := w.plan("B", "n3", "n1", "n2")
		w.server("n3").crash(true)
		w.leader(CatalogID).propose(create)
		w.confirmOne(l, 3*time.Second)
		w.load(l, 200*time.Millisecond)
		w.startAll()
		w.verify(l)
	})
}

// A node is lost at each moment of the founding, and comes back believing what it did then.
func TestFoundingLosesANodeAtAnyMoment(t *testing.T) {
	step := 4 * time.Millisecond
	if raceEnabled {
		step *= 8 // one goroutine has no races to find
	}
	for name, lose := range map[string]func(*world){
		"founder killed":   func(w *world) { w.server("n3").crash(false) },
		"founder isolated": func(w *world) { w.isolate(w.server("n3")) },
		"founder half cut": func(w *world) { w.server("n3").linkTo(w.server("n2")).cut = true },
		"other killed":     func(w *world) { w.server("n2").crash(false) },
	} {
		t.Run(name, func(t *testing.T) {
			for delay := time.Duration(0); delay < 250*time.Millisecond; delay += step {
				tell(t, uint64(delay), 3, func(w *world) {
					w.startAll()
					w.await(5*time.Second, "it forms", func() error { return w.agreed(CatalogID) })
					l, create := w.plan("B", "n3", "n2", "n1")
					w.leader(CatalogID).propose(create)
					w.run(delay)
					lose(w)
					w.confirmOne(l, 15*time.Second)
					w.load(l, 50*time.Millisecond)
					w.heal()
					w.verify(l)
				})
			}
		})
	}
}

// Nothing else would stir a group of one whose request to start was lost.
func TestALoneReplicaAsksAgainToStart(t *testing.T) {
	scenario(t, 3, func(w *world) {
		w.startAll()
		w.await(5*time.Second, "it forms", func() error { return w.agreed(CatalogID) })
		leader := w.leader(CatalogID)
		founder := w.servers[(slices.Index(w.servers, leader)+1)%3]
		l, create := w.plan("B", founder.name)
		founder.linkTo(leader).cut = true
		leader.propose(create)
		w.run(300 * time.Millisecond)
		founder.linkTo(leader).cut = false
		w.confirmOne(l, 5*time.Second)
	})
}

func TestStartedStreamIsNotFoundedAgain(t *testing.T) {
	scenario(t, 3, func(w *world) {
		w.threeReplicas()
		l := w.create("B", "n3")
		w.load(l, 200*time.Millisecond)
		w.server("n3").crash(false)
		w.place(l, "n1", "n2", "n3")
		if w.run(30 * time.Second); w.leader(l.id) != nil {
			w.failf("the stream began again without its only copy")
		}
		w.startAll()
		w.verify(l)
	})
}
