package transport

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

// echoFrames sends back frames that start with their length.
func echoFrames(p *peer, in []byte) (consumed, need int) {
	defer p.FlushAfterRead(p.Conn)
	for len(in) >= 4 {
		size := 4 + int(binary.BigEndian.Uint32(in))
		if len(in) < size {
			return consumed, size
		}
		p.Send(in[:size])
		in, consumed = in[size:], consumed+size
	}
	return consumed, 0
}

func TestFramesSurviveAnyCut(t *testing.T) {
	random, data := rand.New(rand.NewPCG(1, 2)), noise(5<<20)
	var sent []byte
	for i := range 300 {
		size := random.IntN(1 << random.IntN(19))
		if i == 100 {
			size = len(data)
		}
		sent = append(binary.BigEndian.AppendUint32(sent, uint32(size)), data[:size]...)
	}
	eachCarrier(t, Options{}, func(s site, via carrier) {
		c, _ := s.connect(via, echoFrames)
		go func() {
			cuts := rand.New(rand.NewPCG(3, 4))
			for rest := sent; len(rest) > 0; {
				n := min(len(rest), 1+cuts.IntN(1<<cuts.IntN(19)))
				_, _ = c.Write(rest[:n])
				rest = rest[n:]
			}
		}()
		expect(s.T, c, string(sent))
	})
}

func TestAnnouncedFrameClaimsNoMemory(t *testing.T) {
	var in inbound
	in.space(fullRead)
	in.buf.used, in.need = 20, 64<<20
	if in.space(fullRead); len(in.buf.buf) > fullRead {
		t.Fatalf("reads into %d bytes", len(in.buf.buf))
	}
	if in.trim(); len(in.buf.buf) > minChunk {
		t.Fatalf("keeps %d bytes", len(in.buf.buf))
	}
}

func TestSendersKeepTheirOrder(t *testing.T) {
	const senders, each = 4, 3000
	eachCarrier(t, Options{}, func(s site, via carrier) {
		c, p := s.connect(via, echo)
		var wg sync.WaitGroup
		defer wg.Wait()
		for id := range senders {
			wg.Go(func() {
				for i := range each {
					// Reserving too little is allowed.
					p.Commit(fmt.Appendf(p.Reserve(1), "%d %d\n", id, i))
					if i%7 == 0 || i == each-1 {
						p.Flush()
					}
				}
			})
		}
		var next [senders]int
		lines := bufio.NewReader(c)
		for range senders * each {
			var id, i int
			if _, err := fmt.Fscanln(lines, &id, &i); err != nil || i != next[id] {
				s.Fatalf("got %d from sender %d, %v; want %d", i, id, err, next[id])
			}
			next[id]++
		}
	})
}

func TestCloseFlushesFirst(t *testing.T) {
	data := noise(6 << 20)
	eachCarrier(t, Options{}, func(s site, via carrier) {
		c, p := s.connect(via, echo)
		p.Send(data)
		p.Close(errShutdown)
		if p.Send(data) {
			s.Error("a closing connection took more")
		}
		// A WebSocket's closing frame is not waited for long, so only its lack of more data counts.
		if got, err := io.ReadAll(c); err != nil && p.Kind() != WebSocket || !bytes.Equal(got, data) {
			s.Errorf("read %d of %d bytes, %v", len(got), len(data), err)
		}
		if err := within(s.T, p.closed); !errors.Is(err, errShutdown) {
			s.Errorf("closed for %v", err)
		}
	})
}

func TestHangUpReachesTheHandler(t *testing.T) {
	eachCarrier(t, Options{}, func(s site, via carrier) {
		c, p := s.connect(via, echo)
		_ = c.Close()
		if err := within(s.T, p.closed); !errors.Is(err, io.EOF) {
			s.Errorf("closed for %v", err)
		}
	})
}

func TestHalfClosedPeerGetsItsAnswer(t *testing.T) {
	c, _ := newSite(t, Options{}).connect(viaTCP, echo)
	_, _ = io.WriteString(c, "last\n")
	_ = c.(*net.TCPConn).CloseWrite()
	if got := must(io.ReadAll(c)); string(got) != "last\n" {
		t.Fatalf("got %q", got)
	}
}

func TestAcceptCanRefuse(t *testing.T) {
	s := newSite(t, Options{})
	c := viaTCP(s, func(c *Conn) Handler {
		c.Send([]byte(greeting + "full\n"))
		c.Close(errShutdown)
		return nil
	})
	_, _ = io.WriteString(c, "ignored\n")
	expect(t, c, "full\n")
}

func TestBlockedHandlersHoldUpNobody(t *testing.T) {
	s := newSite(t, Options{})
	entered, release := make(chan bool, 64), make(chan bool)
	var blocked []net.Conn
	for i := range 8 {
		c, _ := s.connect(viaTCP, func(p *peer, in []byte) (int, int) {
			if i%2 == 0 {
				p.WillBlock()
			}
			entered <- true
			<-release
			return echo(p, in)
		})
		_, _ = io.WriteString(c, "one\n")
		within(t, entered)
		_, _ = io.WriteString(c, "two\n")
		blocked = append(blocked, c)

		other, _ := s.connect(viaTCP, echo)
		_, _ = io.WriteString(other, "free\n")
		expect(t, other, "free\n")
	}
	close(release)
	for _, c := range blocked {
		expect(t, c, "one\ntwo\n")
	}
}

// forwardTo makes a handler that passes its input on.
func forwardTo(target *peer) func(*peer, []byte) (int, int) {
	return func(p *peer, in []byte) (int, int) {
		target.Send(in)
		p.FlushAfterRead(target.Conn)
		return len(in), 0
	}
}

// flooded connects a peer to which another sends three times what may be queued for it.
func flooded(t *testing.T, test func(t *testing.T, c net.Conn, p *peer, data []byte)) {
	data := noise(24 << 20)
	for _, name := range []string{"tcp", "tls", "pipe"} {
		t.Run(name, func(t *testing.T) {
			s, via := newSite(t, Options{MaxPending: 8 << 20}), carriers[name]
			c, p := s.connect(via, echo)
			source, _ := s.connect(via, forwardTo(p))
			go source.Write(data) //nolint:errcheck // the reader would notice
			test(t, c, p, data)
		})
	}
}

func TestSlowReaderLosesNothing(t *testing.T) {
	flooded(t, func(t *testing.T, c net.Conn, _ *peer, data []byte) {
		got, longest := make([]byte, 128<<10), time.Duration(0)
		for piece := range slices.Chunk(data, len(got)) {
			began := time.Now()
			if _, err := io.ReadFull(c, got); err != nil && longest > stoppedAfter/2 {
				t.Skipf("the machine stopped the reader for %v", longest)
			} else if err != nil || !bytes.Equal(got, piece) {
				t.Fatalf("a piece is missing: %v", err)
			}
			time.Sleep(2 * time.Millisecond)
			longest = max(longest, time.Since(began))
		}
	})
}

func TestDeafReaderIsCutOff(t *testing.T) {
	flooded(t, func(t *testing.T, _ net.Conn, p *peer, _ []byte) {
		if err := within(t, p.closed); !errors.Is(err, ErrSlowConsumer) {
			t.Errorf("closed for %v", err)
		}
	})
}

func TestWriteDeadline(t *testing.T) {
	data := noise(16 << 20)
	eachCarrier(t, Options{}, func(s site, via carrier) {
		_, p := s.connect(via, echo)
		s.hub.SetOptions(Options{WriteDeadline: 200 * time.Millisecond})
		p.Send(data)
		p.Flush()
		if err := within(s.T, p.closed); !errors.Is(err, ErrSlowConsumer) {
			s.Errorf("closed for %v", err)
		}
	})
}

func TestPausedServerDoesNotBlameThePeer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, attempts := newSite(t, Options{}).hub.newConn(TCP, nil), 0
		n, err := c.writePatiently([]byte("x"), func(p []byte) (int, error) {
			if attempts++; attempts == 1 {
				time.Sleep(time.Hour)
				return 0, nil
			}
			if c.out.stopped.Load() {
				t.Error("the peer counts as stopped after one attempt")
			}
			return len(p), nil
		})
		if n != 1 || err != nil {
			t.Errorf("wrote %d bytes, %v", n, err)
		}
	})
}

func TestBudgetCutsOffTheWorstBacklog(t *testing.T) {
	s := newSite(t, Options{TotalPending: 4 << 20})
	_, worst := s.connect(carriers["pipe"], echo)
	c, lesser := s.connect(carriers["pipe"], echo)
	piece := noise(fullChunk)
	for range 12 {
		worst.Send(piece)
	}
	for range 6 {
		lesser.Send(piece)
	}
	if err := within(t, worst.closed); !errors.Is(err, ErrSlowConsumer) {
		t.Errorf("closed for %v", err)
	}
	drained := lesser.Drained()
	if !lesser.BackedUp() || drained == nil {
		t.Fatal("an unread backlog does not count as backed up")
	}
	for range 6 {
		expect(t, c, string(piece))
	}
	if within(t, drained); lesser.BackedUp() {
		t.Error("still backed up after reading everything")
	}
}

func TestClosedHubTakesNoConnections(t *testing.T) {
	s := newSite(t, Options{})
	c, p := s.connect(viaTCP, echo)
	p.Send([]byte("bye\n"))
	s.hub.Close(errShutdown)
	if len(p.closed) != 1 {
		t.Error("Close returned before the handler was told")
	}
	expect(t, c, "bye\n")
	if _, err := s.hub.Pipe(nil); !errors.Is(err, net.ErrClosed) {
		t.Errorf("Pipe: %v", err)
	}
}

func TestQueueingAllocatesNothing(t *testing.T) {
	_, p := newSite(t, Options{}).connect(viaTCP, echo)
	frame := noise(100)
	if n := testing.AllocsPerRun(2000, func() { p.Send(frame) }); n != 0 {
		t.Errorf("%v allocations for each frame", n)
	}
}
