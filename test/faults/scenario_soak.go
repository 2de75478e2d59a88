package main

import (
	"context"
	"fmt"
	"syscall"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	soakRound = 20 * time.Second
	soakRate  = 60 // a second, for each kind of traffic
)

// soak repeats one round of faults under a steady load. Every round leaves the
// cluster holding as much as the one before, so whatever keeps growing is a
// leak. The first node is never killed, since a restart would hide one.
func soak(t *trial) {
	t.addNodes(3)
	for _, n := range t.nodes {
		n.extra = soakConfig(n, 0)
	}
	t.boot()
	spared := t.nodes[0]
	kept := t.newStreamWith(jetstream.StreamConfig{Name: "LOAD", Replicas: 3, Duplicates: time.Minute}, 2048)
	jobs := t.newStreamWith(jetstream.StreamConfig{Name: "JOBS", Replicas: 3, Duplicates: time.Minute, Retention: jetstream.WorkQueuePolicy}, 2048)
	w := t.startWorker(jobs)
	w.relent()
	keptLoad, jobsLoad := t.startLoad(kept, soakRate), t.startLoad(jobs, soakRate)
	kv := t.startKV(kvClients * 4 * time.Second / soakRate) // a step is two operations, and the model check is slow
	talk := t.startChatter(spared, soakRate)
	resources := t.newGauges(spared)

	t.terse = true
	var divergent int
	for end := time.Now().Add(t.duration); time.Now().Before(end); {
		next := time.Now().Add(soakRound)
		t.roundsRun++
		visitors := t.openVisitors(t.roundsRun)
		for _, n := range t.nodes {
			t.reload(n, t.roundsRun)
			t.visit(n, kept, t.roundsRun)
		}
		t.drownSubscriber(spared, t.nodes[t.roundsRun%len(t.nodes)])
		t.sleepAbout(2 * time.Second)

		victim := spared.peers()[t.rng.IntN(2)]
		if t.roundsRun%2 == 0 { // in the other rounds, it leads whatever it happens to
			t.mustLead(victim, kept.stream, jobs.stream, kvStream)
		}
		victim.kill()
		t.sleepAbout(2 * time.Second)
		victim.start()
		t.rejoin(kept, victim)
		keptLoad.requireProgress()
		jobsLoad.requireProgress()

		t.closeVisitors(visitors)
		divergent += t.verifyAndPurge(keptLoad)
		t.mustLead(spared, kept.stream, jobs.stream, kvStream)
		t.sleep(max(time.Until(next), time.Second))
		t.logf("round %d: killed %s; %s", t.roundsRun, victim.name, resources.take())
	}

	w.endFaults()
	divergent += t.verifyAndPurge(keptLoad)
	keptLoad.stop()
	jobsLoad.stop()
	t.mustBeZero("divergent", divergent)
	t.finishChatter(talk)
	promised := jobs.promised()
	t.assess(jobs, promised, "", "as promised") // finds a sequence that was given out twice
	t.finishWorker(w, promised, true)
	t.finishKV(kv)
	t.judgeGauges(resources)
}

// soakConfig differs in every round. Clients can see max_payload change.
func soakConfig(n *node, round int) string {
	return fmt.Sprintf("http: %q\nmax_pending: 4MB\nmax_payload: %d\nmappings { \"old.%d.*\": \"new.{{wildcard(1)}}\" }\n",
		n.httpAddr(), soakMaxPayload(round), round)
}

func soakMaxPayload(round int) int64 { return int64(mib - round) }

func (t *trial) reload(n *node, round int) {
	n.extra = soakConfig(n, round)
	n.writeConfig()
	n.signal(syscall.SIGHUP)
	t.require("reload "+n.name, func(context.Context) error {
		conn := t.connect(n).Conn()
		defer conn.Close()
		if got := conn.MaxPayload(); got != soakMaxPayload(round) {
			return fmt.Errorf("max_payload is still %d", got)
		}
		return nil
	})
}

// drownSubscriber sends a subscriber that never reads far more than its socket
// and max_pending can hold, and expects it to be cut off.
func (t *trial) drownSubscriber(from, at *node) {
	const counter = "dotbus_slow_consumers_total"
	before := at.metric(counter)
	deaf := t.subscribeDeaf(at, "flood")
	defer deaf.Close()
	conn := t.connect(from).Conn()
	defer conn.Close()
	payload := make([]byte, 64<<10)
	t.require("get a slow subscriber cut off", func(context.Context) error {
		for range 4 * mib / len(payload) {
			if err := conn.Publish("flood", payload); err != nil {
				return err
			}
		}
		if err := conn.FlushTimeout(patience); err != nil || at.metric(counter) > before {
			return err
		}
		return fmt.Errorf("%s has not risen on %s", counter, at.name)
	})
}

func (t *trial) mustLead(n *node, streams ...string) {
	for _, stream := range streams {
		if err := t.makeLeader(stream, n, patience); err != nil {
			t.fatalf("%s would not lead %s: %v", n.name, stream, err)
		}
	}
}

// verifyAndPurge pauses the load, judges every replica, and empties the stream
// and its ledger. It returns the number of sequences on which replicas differ.
func (t *trial) verifyAndPurge(ld *load) int {
	l := ld.ledger
	ld.stop()
	stored, divergent := t.verify(l)
	t.require("purge "+l.stream, func(ctx context.Context) error {
		// Up to a sequence, so that an attempt which arrives late takes nothing newer.
		return api(ctx, t.admin(), "STREAM.PURGE."+l.stream, jetstream.StreamPurgeRequest{Sequence: stored.last() + 1}, &struct{}{})
	})
	clear(l.acked)
	for p := range l.next {
		l.next[p]++ // repeating an unanswered publish could be confirmed with a purged sequence
	}
	ld.resume()
	return len(divergent)
}
