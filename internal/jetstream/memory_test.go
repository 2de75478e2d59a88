package jetstream_test

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	service "github.com/dotbus/dotbus/internal/jetstream"
)

// It changes what the process takes its memory to be, so it runs alone.
func TestTinyMessagesCannotFillTheMachine(t *testing.T) {
	const machine = 1 << 20
	actual := service.MachineMemory
	service.MachineMemory = func() (uint64, error) { return machine, nil }
	c := start(t, "jetstream: true")
	service.MachineMemory = actual

	c.storage = jetstream.MemoryStorage
	s, raw := c.stream(jetstream.StreamConfig{Name: "S"}), c.srv.Login("")
	for range 30 { // their bytes alone would fit
		raw.Expect(strings.Repeat("PUB S 0\r\n\r\n", 1000))
		_, err := s.Info(c.ctx)
		c.must(err)
	}
	_, err := c.js.Publish(c.ctx, "S", nil)
	c.expectRefusal(10023, err)
	c.must(s.Purge(c.ctx))
	c.publish("S")
}

func TestTheDiskIsTheReportedLimitOfFileStreams(t *testing.T) {
	t.Parallel()
	reply := start(t, "jetstream: true").request("$SYS.REQ.SERVER.PING.JSZ", "")
	if text := string(reply.Data); !strings.Contains(text, `"max_storage":`) || strings.Contains(text, `"max_storage":-`) {
		t.Errorf("got %s", text)
	}
}
