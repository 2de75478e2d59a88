package broker_test

import (
	"io"
	"strings"
	"testing"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/servertest"
)

var large = strings.Repeat("x", 32<<10)

func TestSubscriberThatStopsReadingIsCutOffAlone(t *testing.T) {
	s := servertest.Start(t, "max_pending: 16MB, write_deadline: 1h")
	deaf, healthy, publisher := s.Login(""), s.Login(""), s.Login("")
	deaf.Expect("SUB a 1\r\n")
	healthy.Expect("SUB a 1\r\n")

	// The publisher goes on until the deaf one is gone, never far ahead of the other.
	const burst = 32
	frame := "MSG a 1 32768\r\n" + large + "\r\n"
	got := make([]byte, burst*len(frame))
	for round := 0; s.Broker().Stats().SlowConsumers == 0; round++ {
		if round == 500 {
			t.Fatal("the deaf subscriber was not cut off")
		}
		publisher.Expect(strings.Repeat("PUB a 32768\r\n"+large+"\r\n", burst))
		if _, err := io.ReadFull(healthy, got); err != nil || string(got) != strings.Repeat(frame, burst) {
			t.Fatalf("the healthy subscriber lost messages in round %d: %v", round, err)
		}
	}
	healthy.Expect("")
	if stats := s.Broker().Stats(); stats.SlowConsumers != 1 || stats.Connections != 2 {
		t.Errorf("%d were cut off and %d are left", stats.SlowConsumers, stats.Connections)
	}
}

// backUp publishes until a subscriber to subject has fallen behind.
func backUp(t *testing.T, a *broker.Account, subject string) (resume <-chan struct{}) {
	t.Helper()
	for range 2000 {
		if res := a.Publish(&broker.Message{Subject: []byte(subject), Payload: []byte(large)}); res.Resume != nil {
			return res.Resume
		}
	}
	t.Fatal("the subscriber never fell behind")
	return nil
}

func TestPublisherInProcessLearnsOfABacklog(t *testing.T) {
	s := servertest.Start(t, `write_deadline: "1h"`)
	slow := s.Login("")
	slow.Expect("SUB a 1\r\n")
	resume := backUp(t, global(s), "a")
	slow.Do("")
	await(t, resume)

	resume = backUp(t, global(s), "a")
	_ = slow.Close()
	await(t, resume)
}

func TestQueueGroupPassesOverAMemberThatIsBehind(t *testing.T) {
	s := servertest.Start(t, `write_deadline: "1h"`)
	slow, quick := s.Login(""), s.Login("")
	slow.Expect("SUB filler 1\r\nSUB work q 2\r\n")
	quick.Expect("SUB work q 1\r\n")
	// Far more than a socket's buffers can still take.
	for s.Broker().Connections(false)[0].Pending <= 32<<20 {
		backUp(t, global(s), "filler")
	}
	s.Login("").Expect(strings.Repeat(pub("work"), 100))
	if n := len(quick.Do("")); n != 100 {
		t.Errorf("the quick member got %d of 100", n)
	}
}
