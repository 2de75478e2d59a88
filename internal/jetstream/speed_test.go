package jetstream_test

import (
	"bufio"
	"bytes"
	"fmt"
	"math/rand/v2"
	"net"
	"runtime"
	"strings"
	"testing"

	"github.com/dotbus/dotbus/internal/servertest"
)

// bare is a client that allocates nothing, so that what is counted is the server's.
type bare struct {
	tb   testing.TB
	conn net.Conn
	in   *bufio.Reader
	acks []byte
}

const (
	window  = 1000
	keys    = 100 * window
	payload = 128
)

func dialBare(tb testing.TB) *bare {
	tb.Helper()
	srv := servertest.Start(tb, "jetstream: true")
	conn, err := new(net.Dialer).DialContext(tb.Context(), "tcp", strings.TrimPrefix(srv.URL(), "nats://"))
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = conn.Close() })
	c := &bare{tb: tb, conn: conn, in: bufio.NewReaderSize(conn, 64<<10)}
	c.exchange([]byte("CONNECT {\"verbose\":false,\"headers\":true}\r\nSUB in.* 1\r\n"), 0)
	c.exchange(pub(nil, "$JS.API.STREAM.CREATE.S", `{"subjects":["s.>"],"allow_direct":true}`), 1)
	c.exchange(pub(nil, "$JS.API.CONSUMER.CREATE.S.C", `{"stream_name":"S","config":{"durable_name":"C","ack_policy":"explicit","max_ack_pending":-1}}`), 1)
	return c
}

func pub(dst []byte, subject, body string) []byte {
	return fmt.Appendf(dst, "PUB %s in.%d %d\r\n%s\r\n", subject, len(dst), len(body), body)
}

// requests returns a window of requests on the keys.
func requests(prefix, body string, keys []int) (frames []byte) {
	for _, key := range keys {
		frames = pub(frames, fmt.Sprint(prefix, "s.user-", key, ".profile"), body)
	}
	return frames
}

// exchange sends frames and the acknowledgements that are owed, and reads so many messages.
func (c *bare) exchange(frames []byte, messages int) {
	c.acks = append(c.acks, frames...)
	_, err := c.conn.Write(c.acks)
	for c.acks = c.acks[:0]; messages > 0 && err == nil; {
		var line []byte
		if line, err = c.in.ReadSlice('\n'); !bytes.Contains(line[:min(5, len(line))], []byte("MSG ")) {
			continue
		}
		messages--
		if at := bytes.Index(line, []byte("$JS.ACK.")); at > 0 {
			c.acks = append(append(append(c.acks, "PUB "...), line[at:bytes.LastIndexByte(line, ' ')]...), " 0\r\n\r\n"...)
		}
	}
	if err != nil {
		c.tb.Fatal(err)
	}
}

func TestNoAllocationPerMessage(t *testing.T) {
	const rounds = 20
	c, order := dialBare(t), rand.Perm(window)
	for _, step := range []struct {
		name   string
		frames []byte
	}{
		{"publish", requests("", strings.Repeat("x", payload), order)},
		{"deliver and acknowledge", pub(nil, "$JS.API.CONSUMER.MSG.NEXT.S.C", fmt.Sprint(window))},
	} {
		c.exchange(step.frames, window)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for range rounds {
			c.exchange(step.frames, window)
		}
		runtime.ReadMemStats(&after)
		if each := float64(after.Mallocs-before.Mallocs) / (rounds * window); each > 0.7 {
			t.Errorf("%s: %.2f allocations for each message", step.name, each)
		}
	}
}

func BenchmarkDirectGet(b *testing.B) {
	c, stored, asked := dialBare(b), rand.Perm(keys), rand.Perm(keys)
	var gets [][]byte
	for at := 0; at < keys; at += window {
		c.exchange(requests("", strings.Repeat("x", payload), stored[at:at+window]), window)
		gets = append(gets, requests("$JS.API.DIRECT.GET.S.", "", asked[at:at+window]))
	}
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		c.exchange(gets[i%len(gets)], window)
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*window), "ns/get")
}

func BenchmarkPublishAndConsume(b *testing.B) {
	c := dialBare(b)
	publishes, pull := requests("", strings.Repeat("x", payload), rand.Perm(window)), pub(nil, "$JS.API.CONSUMER.MSG.NEXT.S.C", fmt.Sprint(window))
	b.ReportAllocs()
	for b.Loop() {
		c.exchange(publishes, window)
		c.exchange(pull, window)
	}
}
