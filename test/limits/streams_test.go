//go:build linux && !race

package limits

import (
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
)

// part is one message of an atomic batch.
func part(stream string, batch, place int, payload string) *nats.Msg {
	return message(stream+".a", payload, "Nats-Batch-Id", strconv.Itoa(batch), "Nats-Batch-Sequence", strconv.Itoa(place))
}

func (s *server) streams(count int, settings string) {
	for i := range count {
		s.stream(fmt.Sprint("S", i), settings)
	}
}

func TestSizeOfAnAtomicBatch(t *testing.T) {
	s := serve(t, 700, "")
	s.stream("S", `"allow_atomic":true,`)
	for batch, c := range []struct {
		size, fit int
		refusal   string
	}{{1, 1000, "too large: 1000"}, {mib - 200, 32, "too large: 33554432 bytes"}} {
		payload := filler(c.size)
		for _, count := range []int{c.fit, c.fit + 1} {
			equal(t, "parts taken", s.flood(count-1, "^$", func(i int) *nats.Msg { return part("S", batch, i+1, payload) }), count-1)
			commit := part("S", batch, count, payload)
			commit.Header.Set("Nats-Batch-Commit", "1")
			s.expect(map[bool]string{true: fmt.Sprint(`"count":`, count), false: c.refusal}[count == c.fit], commit)
		}
	}
	s.expect("^$", message("S.a", "", "Nats-Batch-Id", filler(64), "Nats-Batch-Sequence", "1"))
	s.expect("ID is invalid", message("S.a", "", "Nats-Batch-Id", filler(65), "Nats-Batch-Sequence", "1"))
}

func TestOpenBatches(t *testing.T) {
	for name, c := range map[string]struct {
		perStream, perServer int
		open                 func(stream string, batch int) *nats.Msg
	}{
		"atomic": {50, 1000, func(stream string, batch int) *nats.Msg { return part(stream, batch, 1, "") }},
		"fast": {1000, 50_000, func(stream string, batch int) *nats.Msg {
			return &nats.Msg{Subject: stream + ".a", Reply: fmt.Sprintf(".%d.10.ok.1.0.$FI", batch)}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := serve(t, 300, "")
			streams := c.perServer / c.perStream * 3 / 2
			s.streams(streams+1, `"allow_atomic":true,"allow_batched":true,"storage":"memory",`)
			began := time.Now()
			refusedByStream := s.flood(10*c.perStream, "too many", func(i int) *nats.Msg { return c.open("S0", i) })
			refusedByServer := s.flood(streams*c.perStream, "too many", func(i int) *nats.Msg { return c.open(fmt.Sprint("S", 1+i%streams), i) })
			skipIfExpired(t, began)
			equal(t, "open on a stream", 10*c.perStream-refusedByStream, c.perStream)
			equal(t, "open on the server", (streams+1)*c.perStream-refusedByServer, c.perServer)
		})
	}
}

func TestBytesOfAllAtomicBatches(t *testing.T) {
	s := serve(t, 900, "")
	s.stream("S", `"allow_atomic":true,`)
	const batches = 10
	payload, began := filler(mib-200), time.Now()
	taken := s.flood(256, "^$", func(i int) *nats.Msg { return part("S", i%batches, 1+i/batches, payload) })
	refused := s.flood(40, "too many", func(i int) *nats.Msg { return part("S", batches+i, 1, payload) })
	skipIfExpired(t, began)
	equal(t, "MiB taken", taken, 256)
	equal(t, "refused", refused, 40)
}

func TestDigitsOfACounter(t *testing.T) {
	s := serve(t, 100, "")
	s.stream("S", `"allow_msg_counter":true,`)
	add := func(subject, number string) *nats.Msg { return message(subject, "", "Nats-Incr", number) }
	s.expect(`"val":"9+"`, add("S.a", strings.Repeat("9", 1024)))
	s.expect("counter increment is invalid", add("S.a", "1"))
	s.expect("counter increment is invalid", add("S.b", strings.Repeat("9", 1025)))
	s.expect("counter increment is invalid", add("S.b", strings.Repeat("9", 60_000)))
}

func TestSizeOfAConfig(t *testing.T) {
	s := serve(t, 300, "")
	tokens := strings.Repeat(".a", 7)
	for i, c := range []struct{ settings, want string }{
		{`"subjects":[` + list(4096, `"a%d`+tokens+`"`, ",") + `]`, `"created"`},
		{`"subjects":[` + list(4096, `"b%d`+tokens+`.a"`, ",") + `]`, "32768 tokens"},
		{`"subjects":[` + list(4097, `"c%d"`, ",") + `]`, "4096 subjects"},
		{`"subjects":[` + list(100_000, `"d%d"`, ",") + `]`, "4096 subjects|32768 tokens"},
		{`"subjects":["` + filler(4096) + `"]`, `"created"`},
		{`"subjects":["` + filler(4097) + `"]`, "4096 bytes"},
		{`"subjects":["e"],"republish":{"src":"e","dest":"f` + strings.Repeat(".f", 63) + `"}`, `"created"`},
		{`"subjects":["g"],"republish":{"src":"g","dest":"f` + strings.Repeat(".f", 64) + `"}`, "64 tokens"},
		{`"sources":[` + list(50_000, `{"name":"o%d"}`, ",") + `]`, "as many sources"},
		{`"num_replicas":6`, "replicas.* 5"},
		{`"metadata":` + strings.Repeat("[", mib-100), "10025"},
	} {
		s.expect(c.want, message(fmt.Sprint("$JS.API.STREAM.CREATE.S", i), fmt.Sprintf(`{"name":"S%d",%s}`, i, c.settings)))
	}
	filters := func(count int) *nats.Msg {
		return message("$JS.API.CONSUMER.CREATE.S0", `{"stream_name":"S0","config":{"filter_subjects":[`+list(count, `"a%d.>"`, ",")+`]}}`)
	}
	s.expect(`"created"`, filters(4096))
	s.expect("4096 filter", filters(4097))
	s.expect("4096 filter|32768 tokens", filters(80_000))
}

func TestSubjectsOfAGetOrAListing(t *testing.T) {
	s := serve(t, 300, "")
	s.stream("S", `"allow_direct":true,`)
	store := func(count int, prefix string) {
		equal(t, "stored", s.flood(count, `"seq"`, func(i int) *nats.Msg { return message(fmt.Sprint(prefix, i), "") }), count)
	}
	store(1024, "S.fit.")
	store(1025, "S.over.")
	store(100_000, "S.far.")
	s.expect("^$", message("$JS.API.DIRECT.GET.S", `{"multi_last":["S.fit.*"]}`))
	for _, filters := range []string{`"S.over.*"`, `"S.>"`, list(50_000, `"S.far.%d"`, ",")} {
		s.expect("^413 Too Many Results", message("$JS.API.DIRECT.GET.S", `{"multi_last":[`+filters+`]}`))
	}
	reply, err := s.Request("$JS.API.STREAM.INFO.S", []byte(`{"subjects_filter":">"}`), patience)
	must(t, err)
	match(t, `"total":102049\b`, said(reply))
	equal(t, "subjects in a page", strings.Count(said(reply), `":1,"S.`)+1, 100_000)
}

func TestFloodOfLargeListings(t *testing.T) {
	s := serve(t, 500, "")
	const count = 30
	large := `"metadata":{"a":"` + filler(120*kib) + `"},`
	s.streams(count, large)
	for i := range count {
		s.expect(`"created"`, message(fmt.Sprint("$JS.API.CONSUMER.CREATE.S0.C", i), fmt.Sprintf(`{"stream_name":"S0","config":{%s"durable_name":"C%d"}}`, large, i)))
	}
	for _, subject := range []string{"$JS.API.STREAM.LIST", "$JS.API.CONSUMER.LIST.S0"} {
		for range 250 {
			must(t, s.PublishRequest(subject, "unheard", nil))
		}
		s.expect(`"total":30\b`, message(subject, ""))
	}
}

// fill makes a stream of so many MiB.
func (s *server) fill(name string, size int) {
	s.stream(name, `"allow_direct":true,`)
	payload := make([]byte, mib/2)
	_, _ = rand.Read(payload)
	equal(s.t, "stored", s.flood(2*size, `"seq"`, func(int) *nats.Msg { return &nats.Msg{Subject: name + ".a", Data: payload} }), 2*size)
}

func TestBytesOfABatchedGet(t *testing.T) {
	s := serve(t, 600, "")
	s.fill("S", 70)
	const all = `{"seq":1,"batch":1000000,"max_bytes":2000000000}`
	inbox, next := s.inbox()
	must(t, s.PublishRequest("$JS.API.DIRECT.GET.S", inbox, []byte(all)))
	got, m := 0, next()
	for ; len(m.Data) > 0; m = next() {
		got += len(m.Data)
	}
	if match(t, "^204 EOB", said(m)); got < 63*mib || got > 64*mib {
		t.Errorf("got %d bytes", got)
	}
}

func TestWaitingPulls(t *testing.T) {
	s := serve(t, 100, "")
	s.stream("S", "")
	s.expect(`"created"`, message("$JS.API.CONSUMER.CREATE.S.C", `{"stream_name":"S","config":{"durable_name":"C","ack_policy":"explicit"}}`))
	inbox, next := s.inbox()
	const pulls = 5000
	for range pulls {
		must(t, s.PublishRequest("$JS.API.CONSUMER.MSG.NEXT.S.C", inbox, []byte(`{"batch":2000000000}`)))
	}
	for range pulls - 512 {
		match(t, "^409 Exceeded MaxWaiting", said(next()))
	}
	s.expect(`"num_waiting":512\b`, message("$JS.API.CONSUMER.INFO.S.C", ""))
}

func TestBackupsAtOnce(t *testing.T) {
	s := serve(t, 400, "")
	s.fill("S", 1)
	s.raw(hello + "SUB deaf 1\r\n")
	const asked = 500
	began := time.Now()
	refused := s.flood(asked, "32 backups and restores are under way", func(int) *nats.Msg {
		return message("$JS.API.STREAM.SNAPSHOT.S", `{"deliver_subject":"deaf","window_size":1024,"chunk_size":1024}`)
	})
	skipIfExpired(t, began)
	equal(t, "backups", asked-refused, 32)
}
