//go:build linux && !race

package limits

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
)

// worker makes the consumer C. Each of the settings ends with a comma.
func (s *server) worker(stream, settings string) {
	s.t.Helper()
	s.expect(`"created"`, message("$JS.API.CONSUMER.CREATE."+stream+".C",
		fmt.Sprintf(`{"stream_name":%q,"config":{%s"durable_name":"C","ack_policy":"explicit","ack_wait":600000000000}}`, stream, settings)))
}

// terminate takes messages from the consumer C, and gives up on each.
func (s *server) terminate(stream string, count int, reason string) {
	inbox, next := s.inbox()
	must(s.t, s.PublishRequest("$JS.API.CONSUMER.MSG.NEXT."+stream+".C", inbox, fmt.Append(nil, count)))
	for range count - 1 {
		must(s.t, next().Respond([]byte("+TERM "+reason)))
	}
	s.expect("^$", message(next().Reply, "+TERM "+reason))
}

// await repeats a request until its reply has some text.
func (s *server) await(text string, request *nats.Msg) {
	s.t.Helper()
	for end := time.Now().Add(patience); ; time.Sleep(5 * time.Millisecond) {
		reply, err := s.RequestMsg(request, patience)
		if must(s.t, err); strings.Contains(said(reply), text) {
			return
		} else if time.Now().After(end) {
			s.t.Fatalf("want %s, got %.600q", text, said(reply))
		}
	}
}

func TestTerminatedMessagesThatAreListed(t *testing.T) {
	s := serve(t, 400, "")
	s.stream("S", `"retention":"workqueue",`)
	s.worker("S", "")
	const count = 5000
	equal(t, "stored", s.flood(count, `"seq"`, func(int) *nats.Msg { return message("S.a", "") }), count)
	s.terminate("S", count, filler(60*kib))
	listed := 0
	for from := "1"; from != ""; {
		reply, err := s.Request("$DOTBUS.API.DEAD.LIST.S.C", []byte(`{"seq":`+from+`}`), patience)
		must(t, err)
		page := strings.Count(said(reply), `"reason":"terminated"`)
		equal(t, "messages in a page", page, min(256, 1000-listed))
		listed, from = listed+page, submatch(`"next_seq":(\d+)`, reply.Data)
	}
	equal(t, "listed", listed, 1000)
}

func TestALoopOfDeadLettersEnds(t *testing.T) {
	s := serve(t, 100, "")
	s.stream("DEAD", "")
	s.stream("S", `"sources":[{"name":"DEAD"}],`)
	s.worker("S", `"metadata":{"dotbus.dead_letter":"DEAD.a"},`)
	s.expect(`"seq":1`, message("S.a", ""))
	for range 17 {
		s.terminate("S", 1, "")
	}
	s.await("a dead letter 16 times", message("$DOTBUS.API.CONSUMER.DIAGNOSE.S.C", ""))
	s.expect(`"messages":16\b`, message("$JS.API.STREAM.INFO.DEAD", ""))
}

func TestHeldDeadLettersStayOutOfMemory(t *testing.T) {
	s := serve(t, 400, "")
	s.stream("DEAD", `"max_msgs":1,"discard":"new",`)
	s.fill("S", 300)
	s.worker("S", `"metadata":{"dotbus.dead_letter":"DEAD.a"},`)
	for range 30 {
		s.terminate("S", 20, "")
	}
	s.await("maximum messages exceeded", message("$DOTBUS.API.CONSUMER.DIAGNOSE.S.C", ""))
	s.expect(`"created"`, message("$JS.API.STREAM.UPDATE.DEAD", `{"name":"DEAD","subjects":["DEAD.>"]}`))
	s.await(`"messages":600,`, message("$JS.API.STREAM.INFO.DEAD", ""))
}

// A mirror whose origin never answers keeps its request waiting for two seconds, so the queue fills.
func TestWaitingAPIRequests(t *testing.T) {
	for name, c := range map[string]struct{ count, size, fit int }{"many": {30_000, 0, 10_000}, "large": {300, mib - kib, 64}} {
		t.Run(name, func(t *testing.T) {
			s := serve(t, 400, "")
			s.raw(hello + "SUB deaf.> 1\r\n")
			inbox, next := s.inbox()
			for i := range 256 {
				body := fmt.Appendf(nil, `{"name":"M%d","storage":"memory","mirror":{"name":"O","external":{"api":"deaf"}}}`, i)
				must(t, s.PublishRequest(fmt.Sprint("$JS.API.STREAM.CREATE.M", i), inbox, body))
			}
			began, body := time.Now(), "{}"+strings.Repeat(" ", c.size)
			refused := s.flood(c.count, "10167", func(int) *nats.Msg { return message("$JS.API.STREAM.NAMES", body) })
			for range 256 {
				match(t, `"created"`, said(next()))
			}
			t.Logf("%d of %d were refused within %v", refused, c.count, time.Since(began))
			// How many more than fit were served depends on how fast they were sent.
			if refused > c.count-c.fit+256 {
				t.Errorf("%d of %d were refused, and %d fit", refused, c.count, c.fit)
			}
		})
	}
}
