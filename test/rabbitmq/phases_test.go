//go:build rabbitmq

package rabbitmq_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/dotbus/dotbus/internal/migrate/bridge"
	"github.com/dotbus/dotbus/internal/migrate/compare"
	"github.com/dotbus/dotbus/internal/migrate/cutover"
	"github.com/dotbus/dotbus/internal/migrate/route"
)

func decoded[T any](c *command) (value T) {
	c.site.t.Helper()
	c.site.must(json.Unmarshal([]byte(c.stdout.String()), &value))
	return value
}

func TestCompareCatchesWhatIsPlanted(t *testing.T) {
	s := shop(t)
	s.apply()
	order := func(id int, total string) string {
		return fmt.Sprintf(`{"id":%d,"total":%s,"at":"%d"}`, id, total, time.Now().UnixNano())
	}
	orders := func(ids ...int) (texts []string) {
		for _, id := range ids {
			texts = append(texts, order(id, "5"))
		}
		return texts
	}
	cases := []struct {
		fault  compare.Fault
		canary []string
		run    *command
	}{
		{canary: append(orders(1, 2), order(3, "5.00"))},
		{fault: compare.Missing, canary: orders(1, 3)},
		{fault: compare.Extra, canary: orders(1, 2, 4, 3)},
		{fault: compare.Different, canary: append(orders(1, 2), order(3, "6"))},
		{fault: compare.Doubled, canary: orders(1, 2, 2, 3)},
		{fault: compare.Reordered, canary: orders(2, 1, 3)},
	}
	for i := range cases {
		cases[i].run = s.migrate("compare", "exchange:events", fmt.Sprint("subject:canary.", i),
			"--id", "json:id", "--ignore", "at", "--warm-up", "0", "--window", "15s", "--json")
	}
	for _, c := range cases {
		c.run.await("Comparing")
	}
	s.send("events", "order.new", bodies(orders(1, 2, 3)...)...)
	for i, c := range cases {
		for _, text := range c.canary {
			s.must(s.nc.Publish(fmt.Sprint("canary.", i), []byte(text)))
		}
	}
	for _, c := range cases {
		c.run.await(fmt.Sprintf("old 3, new %d", len(c.canary)))
		c.run.interrupt()
	}
	for _, c := range cases {
		report := decoded[compare.Report](c.run.exits(min(len(c.fault), 1)))
		for _, fault := range compare.Faults {
			if got := report.Count(fault); got > 1 || (got == 1) != (fault == c.fault) {
				t.Errorf("with %q planted, %d are %s", c.fault, got, fault)
			}
		}
	}
	if got := s.ready("billing"); got != 3 {
		t.Errorf("billing has %d of 3 messages", got)
	}
}

func TestCutoverMovesOnlyWhatWasNotCopied(t *testing.T) {
	s := shop(t)
	s.queue("tasks", amqp.Table{"x-queue-type": "quorum"}, "events/task")
	s.must(s.ch.ExchangeDeclare("fleeting", "fanout", true, true, false, false, nil))
	s.must(s.ch.QueueBind("audit", "", "fleeting", false, nil))
	s.apply()
	s.send("events", "order.new", bodies("before", "twin", "twin")...)
	s.send("events", "task", bodies("early")...)
	b := s.bridge("--direction", "both")
	s.send("events", "order.new", append(bodies("twin", "during"), richMessage())...)
	s.send("", "billing", bodies("by name")...)
	s.send("events", "task", richMessage())
	rich := string(richMessage().Body)
	s.onDotbus("billing", "twin", "during", rich) // the stream no longer has these for billing
	s.store("events.order.new", "native")
	s.until("billing has its backlog", func() bool { return s.ready("billing") == 8 })

	// A consumer has looked at the backlog, and put it back.
	worker := s.Channel()
	_, err := worker.Consume("tasks", "", false, false, false, false, nil)
	s.must(err)
	s.until("the worker has the tasks", func() bool { return s.ready("tasks") == 0 })
	s.cutover("--move", "tasks").exits(1).await("still has consumers")
	s.until("the status names the clients", func() bool {
		status := decoded[cutover.Status](s.cutover("--json").succeed())
		states := fmt.Sprintln(status.Queues[1].State(), status.Queues[1].Ready, status.Queues[2].State(), status.Queues[2].Clients, status.Bridge.Running)
		return states == "backlog 8 consumed [tester@127.0.0.1] true\n" && len(status.Publishers) == 1 && status.Publishers[0].Published == 9
	})
	s.must(worker.Close())
	s.until("the tasks are back", func() bool { return s.ready("tasks") == 2 })

	moved := s.cutover("--move", "billing", "--move", "tasks").succeed()
	moved.await("billing: moved 4 messages; dotbus already had 4")
	moved.await("tasks: moved 2 messages; dotbus already had 0\ntasks: it may also have had 2")
	s.cutover("--move", "billing").succeed().await("moved 0 messages")
	s.store("events.order.new", "last")
	s.onDotbus("billing", "native", "before", "twin", "twin", "by name", "last")
	s.onDotbus("audit", "twin", "during", rich, "native", "last")
	s.onRabbit("billing", "last")

	s.cutover("--remove").exits(1).await("the bridge is running")
	b.interrupt().succeed()
	s.until("the bridge is seen to be gone", func() bool { return !decoded[cutover.Status](s.cutover("--json").succeed()).Bridge.Running })
	s.must(s.ch.QueueUnbind("audit", "", "fleeting", nil))
	s.cutover("--remove").exits(1).await("(?s)queue audit has a backlog.*auto-delete exchange fleeting")
	s.must(s.ch.QueueBind("audit", "", "fleeting", false, nil))
	backlog := s.ready("audit")
	s.cutover("--remove", "--force").succeed().await("Removed queue " + bridge.TapQueue)
	if got := s.ready("audit"); got != backlog {
		t.Errorf("audit had %d messages, and has %d", backlog, got)
	}
	s.cutover("--remove", "--force").succeed().await("Nothing of the bridge is left")
}

func TestCutoverMovesALargeBacklogInOrder(t *testing.T) {
	s := shop(t)
	_, err := s.ch.QueueDeclare("brief", true, true, false, false, nil)
	s.must(err)
	s.apply()
	texts := numbered("", 1500)
	s.send("", "billing", bodies(texts...)...)
	s.send("", "billing", bodies(strings.Repeat("x", 2<<20))...)
	s.send("", "brief", bodies(texts[:520]...)...)

	s.cutover("--move", "brief", "--move", "billing").exits(1).await(`(?s)brief: moved 520.*billing: moved 1,500.*stays in the queue`)
	s.until("only the large message is left", func() bool { return s.ready("billing") == 1 })
	if got := s.ready("brief"); got != 0 { // which fails if the auto-delete queue is gone
		t.Errorf("brief has %d messages", got)
	}
	moved, err := s.consumer("billing").Messages()
	s.must(err)
	defer moved.Stop()
	s.inOrder("the consumer", texts, func() []byte {
		m, err := moved.Next(jetstream.NextMaxWait(longWait))
		s.must(err)
		return m.Data()
	})
}

// A tally counts the bodies that a consumer gets, apart from copies that are marked as repeats.
type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

func (t *tally) add(body []byte, repeat bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = map[string]int{}
	}
	if t.counts[string(body)]++; repeat {
		t.counts[string(body)]--
	}
}

// lacks returns those of the texts that have not come, and fails if one came twice unmarked.
func (t *tally) lacks(tb testing.TB, texts []string) []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(texts), func(text string) bool {
		n, came := t.counts[text]
		if n > 1 {
			tb.Fatalf("%s came %d times", text, n)
		}
		return came
	})
}

// traffic publishes until stop is called, which returns what was confirmed.
func traffic(t *testing.T, prefix string, publish func(text string) error) (sent *atomic.Int64, stop func() []string) {
	sent = new(atomic.Int64)
	var stopped atomic.Bool
	var running sync.WaitGroup
	running.Go(func() {
		for ; !stopped.Load(); time.Sleep(10 * time.Millisecond) {
			if err := publish(fmt.Sprint(prefix, sent.Load())); err != nil {
				t.Error(err)
				return
			}
			sent.Add(1)
		}
	})
	stop = func() []string {
		stopped.Store(true)
		running.Wait()
		return numbered(prefix, int(sent.Load()))
	}
	t.Cleanup(func() { stop() })
	return sent, stop
}

// Billing moves to dotbus and audit stays, while services publish on both sides and the bridge is killed again and again.
func TestThreePhasesLoseNothing(t *testing.T) {
	s := shop(t)
	s.apply()
	untouched := s.Definitions()
	var audit, billing tally
	auditor, err := s.Channel().Consume("audit", "", true, false, false, false, nil)
	s.must(err)
	go func() {
		for d := range auditor {
			audit.add(d.Body, d.Headers[route.RepeatHeader] != nil)
		}
	}()
	publisher := s.Channel()
	s.must(publisher.Confirm(false))
	sent, stopOld := traffic(t, "old", func(text string) error {
		confirm, err := publisher.PublishWithDeferredConfirm("events", "order.new", false, false, amqp.Publishing{Body: []byte(text), MessageId: text})
		if err == nil && !confirm.Wait() {
			err = fmt.Errorf("%s was refused", text)
		}
		return err
	})
	flow := func() {
		mark := sent.Load() + 25
		s.until("traffic flows", func() bool { return sent.Load() > mark })
	}
	flow()
	b := s.bridge("--direction", "both")
	crash := func() {
		flow()
		b.kill()
		flow()
		b = s.bridge("--direction", "both")
	}

	// Phase 1. Billing's old consumer is down throughout, so all that it misses is a backlog.
	_, err = s.consumer("billing").Consume(func(m jetstream.Msg) {
		billing.add(m.Data(), m.Headers().Get(route.RepeatHeader) != "")
		_ = m.Ack()
	})
	s.must(err)
	_, stopNew := traffic(t, "new", func(text string) error {
		_, err := s.js.Publish(t.Context(), "events.order.new", []byte(text))
		return err
	})
	crash()
	crash()

	// Phase 2. The warm-up covers what was on its way at the start. Two publishers interleave differently on each side.
	s.until("the bridge has caught up", func() bool { return s.ready(bridge.TapQueue) == 0 })
	comparison := s.migrate("compare", "queue:billing", "--window", "80s", "--warm-up", "10s", "--allow", "reordered", "--json")
	comparison.await("Comparing")
	crash()
	comparison.await(`matched \d{3}|matched \d,`)
	if report := decoded[compare.Report](comparison.interrupt().succeed()); report.Matched < 100 {
		t.Errorf("compare matched %d messages", report.Matched)
	}

	// Phase 3.
	move := s.cutover("--move", "billing")
	b.kill()
	b = s.bridge("--direction", "both")
	if s.until("the move ends", move.hasEnded); !move.cmd.ProcessState.Success() {
		move.await("start it first")
	}
	crash()
	all := slices.Concat(stopOld(), stopNew())
	s.until("audit has everything", func() bool { return len(audit.lacks(t, all)) == 0 })
	s.cutover("--move", "billing").succeed()
	s.store("events.order.new", "last")
	all = append(all, "last")
	s.until("both have everything", func() bool { return len(billing.lacks(t, all))+len(audit.lacks(t, all)) == 0 })

	s.until("the bridge has nothing left to do", func() bool {
		s.cutover("--move", "billing").succeed()
		state := decoded[cutover.Status](s.cutover("--json").succeed()).Bridge
		return state.ToRabbit == 0 && state.ToDotbus == 0 && len(state.Gaps) == 0
	})
	b.interrupt().succeed()
	s.until("the bridge is seen to be gone", func() bool { return !decoded[cutover.Status](s.cutover("--json").succeed()).Bridge.Running })
	s.cutover("--remove").succeed()
	if now := s.Definitions(); !slices.Equal(sortedParts(now), sortedParts(untouched)) {
		t.Errorf("the vhost was\n%s\nand is\n%s", untouched, now)
	}
	if _, err := s.js.Stream(t.Context(), s.plan.Streams[0].Name); err != nil {
		t.Error(err)
	}
}

// sortedParts makes two exports comparable, whatever the order of their lists.
func sortedParts(definitions []byte) []string {
	return slices.Sorted(strings.FieldsFuncSeq(string(definitions), func(r rune) bool { return strings.ContainsRune("[]{},", r) }))
}
