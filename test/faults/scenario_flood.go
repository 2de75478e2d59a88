package main

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	floodWindow  = 4096      // publishes in flight
	floodMaxSize = 4096      // payloads average three quarters of this
	floodBytes   = 300 << 20 // acknowledged before each cut, so that a server has reused its log's files
)

// powercutFlood cuts the power while the server takes all the publishes it can.
func powercutFlood(t *trial) {
	t.addNodes(1)
	t.useDisks(int64(t.rounds+1) * 3 * floodBytes)
	t.boot()
	n := t.nodes[0]
	l := t.newStream("FLOOD", floodMaxSize)
	n.disk.settle()
	const perRound = floodBytes / (floodMaxSize * 3 / 4)
	for round := range t.eachRound(time.Minute) {
		target := l.count() + perRound + t.rng.IntN(perRound/4)
		stop := t.startFlood(l)
		for seen, progressed := 0, time.Now(); seen < target; t.sleep(5 * time.Millisecond) {
			if count := l.count(); count > seen {
				seen, progressed = count, time.Now()
			} else if time.Since(progressed) > patience {
				t.fatalf("nothing acknowledged for %v: %v", patience, stop())
			}
		}
		t.cutAll()
		_ = stop() // the cut broke it
		t.logf("round %d: power cut after %d acknowledged", round, l.count())
		n.start()
		if err := n.awaitClients(patience); err != nil {
			t.fatalf("%s did not come back: %v", n.name, err)
		}
		t.require("publish after the restart", func(ctx context.Context) error {
			return l.publish(ctx, n.js, msgID{1, uint32(round)})
		})
	}
	var last uint64
	for _, seq := range l.acked {
		last = max(last, seq)
	}
	t.figure("acknowledged_mib", l.count()*(floodMaxSize*3/4)>>20)
	t.assess(l, t.replay(l, last), "", "replayed")
}

// startFlood keeps floodWindow publishes in flight. None is ever repeated. The
// returned function ends the flood, once every acknowledgement that came is in
// the ledger, and returns the last error that a publish met.
func (t *trial) startFlood(l *ledger) (stop func() error) {
	conn := t.connect(t.nodes[0]).Conn()
	t.require("connect the flood", conn.FlushWithContext)
	js, err := jetstream.New(conn, jetstream.WithPublishAsyncMaxPending(2*floodWindow))
	t.must(err)

	type attempt struct {
		id msgID
		jetstream.PubAckFuture
	}
	var (
		wg               sync.WaitGroup
		unsent, unstored error
	)
	ctx, cancel := context.WithCancel(t.ctx)
	inFlight := make(chan attempt, floodWindow-2) // and one in the hands of each goroutine
	wg.Go(func() {
		defer close(inFlight)
		for ; ctx.Err() == nil; l.next[0]++ {
			id := msgID{0, l.next[0]}
			future, err := js.PublishMsgAsync(l.message(id), jetstream.WithRetryAttempts(0))
			if err != nil {
				unsent = err
				pause(ctx, 10*time.Millisecond)
				continue
			}
			inFlight <- attempt{id, future}
		}
	})
	wg.Go(func() {
		for a := range inFlight {
			acked := a.Ok()
			select {
			case ack := <-acked:
				l.record(a.id, ack.Sequence)
			case unstored = <-a.Err():
			case <-ctx.Done():
				if len(acked) > 0 {
					l.record(a.id, (<-acked).Sequence)
				}
			}
		}
	})
	return func() error {
		cancel()
		wg.Wait()
		conn.Close()
		return cmp.Or(unstored, unsent)
	}
}
