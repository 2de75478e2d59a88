//go:build rabbitmq

package rabbitmq_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/dotbus/dotbus/internal/migrate/bridge"
	"github.com/dotbus/dotbus/internal/migrate/cutover"
	"github.com/dotbus/dotbus/internal/migrate/rabbittest"
	"github.com/dotbus/dotbus/internal/migrate/route"
)

// declareAgain does what a service may do at each start.
func (s *site) declareAgain() {
	s.must(s.ch.ExchangeDelete("events", false, false))
	s.exchange("events", "topic", nil)
	s.queue("billing", nil, "events/order.*")
}

func (s *site) purge(queue string) {
	_, err := s.ch.QueuePurge(queue, false)
	s.must(err)
}

// forbidWriting leaves the rights that a bridge to dotbus needs.
func (s *site) forbidWriting() {
	s.API("PUT", "permissions/"+s.Name+"/"+rabbittest.User, `{"configure":".*","write":"^(?!events$)","read":".*"}`)
}

func TestBridgeReturnsToAnExchangeThatIsDeclaredAgain(t *testing.T) {
	t.Parallel()
	for name, managed := range map[string]bool{"by its witness": false, "by the management API alone": true} {
		t.Run(name, func(t *testing.T) {
			s := shop(t)
			s.apply()
			var flags []string
			if managed {
				flags = []string{"--management", s.ManagementURL}
				s.forbidWriting()
			}
			b := s.bridge(flags...)
			for _, stopped := range []bool{false, true} {
				if stopped {
					b.interrupt().succeed()
				}
				s.must(s.ch.ExchangeDelete("events", false, false))
				s.exchange("events", "topic", nil)
				if stopped {
					b = s.bridge(flags...)
				}
				b.await("gap: .*not bound to exchange")
				s.until("the tap is bound", func() bool {
					return strings.Contains(string(s.API("GET", "exchanges/"+s.Name+"/events/bindings/source", "")), "order.*")
				})
			}
			if !managed {
				s.send("events", "order.new", bodies("after")...)
				s.onDotbus("billing", "after")
			}
		})
	}
}

func TestARestartIsNoGap(t *testing.T) {
	s := shop(t)
	s.apply()
	for _, stop := range []func(*command){(*command).kill, func(b *command) { b.interrupt().succeed() }} {
		b := s.bridge()
		texts := numbered("", 600) // enough for the seal to be replaced
		s.send("events", "order.new", bodies(texts...)...)
		s.cutover("--move", "audit").succeed().await("moved 0 messages; dotbus already had 600")
		stop(b)
	}
	s.cutover("--move", "billing").succeed().await("moved 0 messages; dotbus already had 1,200")
	if state := decoded[cutover.Status](s.cutover("--json").succeed()).Bridge; len(state.Gaps) > 0 {
		t.Errorf("it lists %v", state.Gaps)
	}
}

// Each time, the bridge copies a message that the old consumer then takes, and misses its twin.
func TestCutoverKeepsAnUncopiedTwin(t *testing.T) {
	t.Parallel()
	twin := bodies("twin")
	copied := func(s *site, exchange, key string) {
		s.send(exchange, key, twin...)
		s.onDotbus("billing", "twin")
		s.onRabbit("billing", "twin")
		s.send("events", "user.new", bodies("a backlog")...)
		s.cutover("--move", "audit").succeed() // which waits until the bridge has nothing in hand
	}
	for name, miss := range map[string]func(*site, *command){
		"the tap overflowed": func(s *site, b *command) {
			copied(s, "events", "order.new")
			b.interrupt().succeed()
			s.send("events", "order.new", twin...)
			s.send("events", "user.new", bodies(numbered("", 5)...)...)
			s.bridge("--tap-messages", "5").await("gap:")
		},
		"the tap was deleted, and no bridge knows": func(s *site, b *command) {
			copied(s, "events", "order.new")
			b.interrupt().succeed()
			_, err := s.ch.QueueDelete(bridge.TapQueue, false, false, false)
			s.must(err)
			s.send("events", "order.new", twin...)
		},
		"the exchange was declared again, and no bridge knows": func(s *site, b *command) {
			copied(s, "events", "order.new")
			b.interrupt().succeed()
			s.declareAgain()
			s.send("events", "order.new", twin...)
			s.cutover().succeed().await(`Gap: .*not bound to exchange "events"`)
		},
		"the exchange was declared again, and the next bridge bound it": func(s *site, b *command) {
			b.interrupt().succeed()
			s.send("events", "order.new", twin...) // which is copied only after the gap
			s.onRabbit("billing", "twin")
			s.declareAgain()
			s.send("events", "order.new", twin...)
			s.bridge("--tap-messages", "5").await("gap: .*not bound to exchange")
			s.onDotbus("billing", "twin")
		},
		"the exchange was declared again, and the bridge may not watch it": func(s *site, b *command) {
			copied(s, "events", "order.new")
			b.interrupt().succeed()
			s.declareAgain()
			s.send("events", "order.new", twin...)
			s.forbidWriting()
			s.bridge("--tap-messages", "5").await("without write access")
		},
		"the tap was purged, and no bridge knows": func(s *site, b *command) {
			copied(s, "events", "order.new")
			b.interrupt().succeed()
			s.send("events", "order.new", twin...)
			s.purge(bridge.TapQueue)
			s.cutover().succeed().await("Gap: .*purged")
		},
		"the tap was purged after a crash": func(s *site, b *command) {
			copied(s, "events", "order.new")
			b.kill()
			s.until("the bridge has let go of the tap", func() bool { return s.ready(bridge.TapQueue) > 0 })
			s.send("events", "order.new", twin...)
			s.purge(bridge.TapQueue)
			b = s.bridge("--tap-messages", "5")
			s.t.Cleanup(func() { b.await("gap: .*purged") }) // the move does not wait for that
		},
		"tracing was switched off": func(s *site, _ *command) {
			s.API("PUT", "vhosts/"+s.Name, `{"tracing":true}`)
			s.ch = s.Channel() // which is traced from its start
			s.must(s.ch.Confirm(false))
			copied(s, "", "billing")
			s.API("PUT", "vhosts/"+s.Name, `{"tracing":false}`)
			s.send("", "billing", twin...)
		},
		"it came before the bridge, and was overtaken": func(s *site, b *command) {
			b.interrupt().succeed()
			s.must(s.ch.QueueUnbind(bridge.TapQueue, "order.*", "events", nil))
			s.must(s.ch.QueueUnbind(bridge.TapQueue, "order.#", "events", nil))
			s.send("events", "order.new", twin...)
			held, _, err := s.ch.Get("billing", false)
			s.must(err)
			s.bridge("--tap-messages", "5")
			copied(s, "events", "order.new")
			s.must(held.Reject(true))
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := shop(t)
			s.apply()
			miss(s, s.bridge("--tap-messages", "5"))
			s.until("the twin is the backlog", func() bool { return s.ready("billing") == 1 })
			s.cutover("--move", "billing").succeed().await("moved 1 message")
			if m := s.next("billing"); string(m.Data()) != "twin" || m.Headers().Get(route.RepeatHeader) == "" {
				t.Errorf("moved %q with %v", m.Data(), m.Headers())
			}
		})
	}
}

func TestARefusedMessageIsNotTakenForCopied(t *testing.T) {
	s := shop(t)
	s.apply()
	s.bridge()
	s.send("events", "order.new", bodies(strings.Repeat("x", 2<<20))...)
	s.cutover("--move", "billing").exits(1).await("stays in the queue")
}

// The bridge's messages find no stream, while its ledger still works.
func TestAPurgeBehindAStalledBridgeIsReported(t *testing.T) {
	s := shop(t)
	s.apply()
	b := s.bridge()
	stream, err := s.js.Stream(t.Context(), s.plan.Streams[0].Name)
	s.must(err)
	config := stream.CachedInfo().Config
	stalled := config
	stalled.Subjects = []string{"elsewhere"}
	_, err = s.js.UpdateStream(t.Context(), stalled)
	s.must(err)

	// The seal is the only message without a body, and comes once the bridge has read what it may take.
	s.send("events", "user.new", bodies(slices.Repeat([]string{"x"}, 4200)...)...)
	s.until("a seal waits in the backlog", func() bool {
		var tap struct {
			Unacked int `json:"messages_unacknowledged"`
			Ready   int `json:"messages_ready"`
			Bytes   int `json:"message_bytes_ready"`
		}
		s.must(json.Unmarshal(s.API("GET", "queues/"+s.Name+"/"+bridge.TapQueue, ""), &tap))
		return tap.Unacked == 4096 && tap.Ready > tap.Bytes
	})
	s.purge(bridge.TapQueue)
	_, err = s.js.UpdateStream(t.Context(), config)
	s.must(err)
	b.await("gap: .*purged")
}
