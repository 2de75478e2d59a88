package durability

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/dotbus/dotbus/internal/servertest"
	"github.com/dotbus/dotbus/internal/storage"
)

// publishNumbered publishes "message 1" and so on, and returns them by sequence.
func (s *site) publishNumbered(subject string, n int) map[uint64]string {
	s.t.Helper()
	published := map[uint64]string{}
	for i := range n {
		payload := fmt.Sprint("message ", i+1)
		published[s.publish(subject, payload).Sequence] = payload
	}
	return published
}

func (s *site) expectHeld(stream string, want map[uint64]string) {
	s.t.Helper()
	if got := s.held(stream); !maps.Equal(got, want) {
		s.t.Fatalf("%s holds %.500s, want %.500s", stream, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func TestMessagesExpireWhileTheServerIsDown(t *testing.T) {
	eachEnd(t, func(t *testing.T, s *site, end func()) {
		const maxAge = 300 * time.Millisecond
		s.addStream(jetstream.StreamConfig{Name: "S", MaxAge: maxAge})
		s.addConsumer("S", jetstream.ConsumerConfig{Durable: "C"})
		s.publishNumbered("S", 5)
		end()
		time.Sleep(maxAge)
		s.start()
		end()
		s.start()
		stream := s.stream("S")
		if got := stream.CachedInfo().State; got.Msgs != 0 || got.FirstSeq != 6 || got.LastSeq != 5 {
			t.Fatalf("state = %+v", got)
		}
		config := stream.CachedInfo().Config
		config.MaxAge = 0 // so that a slow machine still finds the next one
		_, err := s.js.UpdateStream(s.ctx, config)
		s.must(err)
		s.expectNext("S", 6)
		s.fetch("S", "C", 6)
	})
}

func TestDuplicatesAreKnownAfterARestart(t *testing.T) {
	eachEnd(t, func(t *testing.T, s *site, end func()) {
		s.addStream(jetstream.StreamConfig{Name: "LOG", Duplicates: time.Hour})
		s.addStream(jetstream.StreamConfig{Name: "WORK", Duplicates: time.Hour, Retention: jetstream.WorkQueuePolicy})
		s.addConsumer("WORK", jetstream.ConsumerConfig{Durable: "C"})
		s.publish("LOG", "first", jetstream.WithMsgID("id"))
		s.publish("WORK", "first", jetstream.WithMsgID("id"))
		s.must(s.fetch("WORK", "C", 1)[0].DoubleAck(s.ctx))
		end()
		s.start()
		for _, subject := range []string{"LOG", "WORK"} {
			if ack := s.publish(subject, "again", jetstream.WithMsgID("id")); !ack.Duplicate || ack.Sequence != 1 {
				t.Errorf("ack = %+v", ack)
			}
		}
	})
}

func TestDeletionsAndAcknowledgementsSurvive(t *testing.T) {
	eachEnd(t, func(t *testing.T, s *site, end func()) {
		s.addStream(jetstream.StreamConfig{Name: "S"})
		want := s.publishNumbered("S", 5)
		for _, seq := range []uint64{3, 5} {
			s.must(s.stream("S").DeleteMsg(s.ctx, seq))
			delete(want, seq)
		}
		s.addStream(jetstream.StreamConfig{Name: "W"})
		s.addConsumer("W", jetstream.ConsumerConfig{Durable: "C", AckWait: time.Hour})
		s.publishNumbered("W", 4)
		msgs := s.fetch("W", "C", 1, 2, 3, 4)
		s.must(msgs[0].DoubleAck(s.ctx))
		s.must(msgs[2].DoubleAck(s.ctx))
		end()
		s.start()

		s.expectHeld("S", want)
		s.expectNext("S", 6)
		for _, m := range msgs { // a nak of what is acknowledged does nothing
			s.must(s.nc.Publish(m.Reply(), []byte("-NAK")))
		}
		s.publish("W", "new")
		for i, m := range s.fetch("W", "C", 2, 4, 5) {
			if got, want := s.meta(m).NumDelivered, []uint64{2, 2, 1}[i]; got != want {
				t.Errorf("message %d has been delivered %d times, want %d", s.meta(m).Sequence.Stream, got, want)
			}
		}
	})
}

func TestTornTailIsDropped(t *testing.T) {
	t.Parallel()
	s := newSite(t, storage.NewMemFS())
	s.addStream(jetstream.StreamConfig{Name: "S"})
	want := s.publishNumbered("S", 4)
	s.stop() // so that no checkpoint is under way while the files are copied
	before := s.files(".")
	s.start()
	s.publish("S", "torn")
	s.crash(nil)
	// Put the disk back as it was, but for the first sectors of that last write.
	for name, data := range s.files("journal") {
		if at := bytes.Index(data, []byte("torn")); at >= 0 {
			before[name] = append(data[:at+2:at+2], make([]byte, len(data)-at-2)...)
		}
	}
	s.disk = diskWith(t, before)
	s.start()
	s.expectHeld("S", want)
	s.expectNext("S", 5)
	if log := s.log.String(); strings.Contains(log, "damage") {
		t.Errorf("a torn write was taken for damage: %s", log)
	}
}

func TestFlippedBitInASegmentCostsOneMessage(t *testing.T) {
	t.Parallel()
	s := newSite(t, storage.NewMemFS())
	s.addStream(jetstream.StreamConfig{Name: "S"})
	s.addConsumer("S", jetstream.ConsumerConfig{Durable: "C"})
	want := s.publishNumbered("S", 5)
	s.stop()
	s.spoil("segments", "message 3", flipBit)
	s.start()

	delete(want, 3)
	// The pull that meets the damage is told at once that it is a message short.
	began := time.Now()
	batch, err := s.consumer("S", "C").Fetch(3, jetstream.FetchMaxWait(servertest.Patience))
	s.must(err)
	var msgs []jetstream.Msg
	for m := range batch.Messages() {
		msgs = append(msgs, m)
	}
	if len(msgs) != 2 || batch.Error() != nil || time.Since(began) >= servertest.Patience {
		t.Fatalf("got %d messages after %v: %v", len(msgs), time.Since(began), batch.Error())
	}
	for _, m := range append(msgs, s.fetch("S", "C", 4, 5)...) {
		s.must(m.DoubleAck(s.ctx))
	}
	s.expectHeld("S", want)
	if !strings.Contains(s.log.String(), "first_seq=3 last_seq=3") {
		t.Error("the loss is not in the log")
	}
	servertest.Eventually(t, "the consumer has moved past the lost message", func() bool {
		info := s.consumer("S", "C").CachedInfo()
		return info.NumAckPending == 0 && info.AckFloor.Stream == 5
	})
	if lost := s.stream("S").CachedInfo().State.Lost; lost == nil || !slices.Equal(lost.Msgs, []uint64{3}) {
		t.Errorf("the stream reports %+v as lost", lost)
	}
	s.expectNext("S", 6)
}

func TestFlippedBitInTheJournalCostsNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t, storage.NewMemFS())
	s.addStream(jetstream.StreamConfig{Name: "S"})
	want := s.publishNumbered("S", 5)
	s.crash(nil)
	s.spoil("journal", "message 3", flipBit)
	s.start()
	s.expectHeld("S", want)
	s.expectNext("S", 6)
}

func TestCompressedStreamTakesLessSpace(t *testing.T) {
	t.Parallel()
	s := newSite(t, storage.NewMemFS())
	s.addStream(jetstream.StreamConfig{Name: "S", Compression: jetstream.S2Compression})
	want := map[uint64]string{}
	for i := range 90 {
		payload := strings.Repeat(fmt.Sprint("message ", i), 10_000)
		want[s.publish("S", payload).Sequence] = payload
	}
	s.stop()
	size := 0
	for _, data := range s.files("segments") {
		size += len(data)
	}
	if size > 2<<20 {
		t.Errorf("9 MB of repeated text take %d bytes", size)
	}
	s.start()
	s.expectHeld("S", want)
}

func TestSecureDeleteLeavesNoCopy(t *testing.T) {
	t.Parallel()
	s := newSite(t, storage.NewMemFS())
	s.addStream(jetstream.StreamConfig{Name: "S", Subjects: []string{"S", "S.>"}})
	want := s.publishNumbered("S", 5)
	_, err := s.js.Publish(s.ctx, "S.private-name", nil)
	s.must(err)
	s.stop()
	s.start()
	s.must(s.stream("S").SecureDeleteMsg(s.ctx, 3))
	s.must(s.stream("S").SecureDeleteMsg(s.ctx, 6))
	servertest.Eventually(t, "no file has the messages", func() bool {
		for _, data := range s.files(".") {
			if bytes.Contains(data, []byte("message 3")) || bytes.Contains(data, []byte("private-name")) {
				return false
			}
		}
		return true
	})
	delete(want, 3)
	s.expectHeld("S", want)
}
