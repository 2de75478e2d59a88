package stream_test

import (
	"encoding/json"
	goflag "flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream"
	"github.com/dotbus/dotbus/internal/wire"
)

var update = goflag.Bool("update", false, "rewrite the results in testdata/*.txt")

// TestTranscripts plays testdata/*.txt. A line is a command, and the indented
// lines under it are its results. Each file is played for both kinds of
// storage, and again with a restart after every command.
func TestTranscripts(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(files) == 0 {
		t.Fatal("no transcripts", err)
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			text, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			want := strings.ReplaceAll(string(text), "\r\n", "\n")
			if *update {
				want = (&player{t: t}).play(want)
				if err := os.WriteFile(file, []byte(want), 0o644); err != nil {
					t.Fatal(err)
				}
			}
			for _, p := range []*player{{t: t}, {t: t, storage: jsapi.MemoryStorage}, {t: t, restarts: true}} {
				if got := p.play(want); got != want {
					t.Fatalf("with %v storage and restarts %v, the transcript reads:\n%s", p.storage, p.restarts, got)
				}
			}
		})
	}
}

type player struct {
	t        testing.TB
	storage  jsapi.Storage
	restarts bool
	copied   uint64 // the last sequence offered from a source

	*rig
	out    strings.Builder
	stored map[uint64]*stream.Message
	log    [][]byte
}

func (p *player) play(transcript string) string {
	for line := range strings.Lines(transcript) {
		if strings.HasPrefix(line, " ") {
			continue
		}
		p.out.WriteString(line)
		if words := strings.Fields(line); len(words) > 0 && words[0] != "#" {
			if p.run(words[0], words[1:]); p.restarts {
				p.restart()
			}
		}
	}
	return p.out.String()
}

func (p *player) say(format string, args ...any) { fmt.Fprintf(&p.out, "    "+format+"\n", args...) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func number(text string) uint64 { return must(strconv.ParseUint(text, 10, 64)) }

// settings reads name=value words as a JSON object. Durations and bare strings need no quotes.
func settings[T any](words []string, into T) *T {
	fields := map[string]json.RawMessage{}
	for _, word := range words {
		name, value, _ := strings.Cut(word, "=")
		if d, err := time.ParseDuration(value); err == nil {
			value = strconv.FormatInt(int64(d), 10)
		} else if !json.Valid([]byte(value)) {
			value = strconv.Quote(value)
		}
		fields[name] = json.RawMessage(value)
	}
	if err := jsapi.Decode(must(json.Marshal(fields)), &into); err != nil {
		panic(err)
	}
	return &into
}

// message reads a subject, then Name=value fields without their "Nats-" and with _ for a space, and perhaps a payload.
func message(words []string) stream.Message {
	m := stream.Message{Subject: []byte(words[0])}
	var fields []string
	for _, word := range words[1:] {
		if name, value, ok := strings.Cut(word, "="); ok {
			fields = append(fields, "Nats-"+name, strings.ReplaceAll(value, "_", " "))
		} else {
			m.Payload = []byte(word)
		}
	}
	m.Header = header(fields...)
	return m
}

func (p *player) run(verb string, args []string) {
	switch verb {
	case "stream":
		p.rig, p.stored = &rig{State: stream.New(), t: p.t, now: epoch, parts: map[uint64][]byte{}}, map[uint64]*stream.Message{}
		fallthrough
	case "update":
		config := settings(args, jsapi.StreamConfig{Name: "S", Storage: p.storage})
		if err := config.Resolve(jsapi.ServerLimits{}, false); err != nil {
			p.t.Fatal(err)
		}
		p.version++
		p.SetConfig(config, p.version)
	case "publish":
		m := message(args)
		p.Publish(m.Subject, m.Header, m.Payload)
	case "chain":
		m := message(args[1:])
		p.PublishInChain(number(args[0]), m.Subject, m.Header, m.Payload)
	case "unchain":
		p.EndChain(number(args[0]))
	case "fill":
		for _, name := range args {
			p.Publish([]byte(name), nil, nil)
		}
	case "atomic":
		var messages []stream.Message
		for part := range strings.SplitSeq(strings.Join(args, " "), ";") {
			messages = append(messages, message(strings.Fields(part)))
		}
		p.Atomic(messages)
	case "mirror", "source":
		m, from := message(args[1:]), stream.Origin{Seq: number(args[0])}
		if verb == "source" {
			from = stream.Origin{Source: "O", At: stream.Place{Seq: from.Seq}, After: p.copied}
			p.copied = from.At.Seq
		}
		p.Copy(from, m.Subject, m.Header, m.Payload)
	case "purge":
		p.Purge(*settings(args, jsapi.PurgeRequest{}))
	case "delete":
		p.DeleteMsg(number(args[0]), false)
	case "lose":
		p.Lose(number(args[0]))
	case "wait":
		p.wait(must(time.ParseDuration(args[0])))
		return
	case "downtime":
		p.now += int64(must(time.ParseDuration(args[0])))
		p.restart()
		p.Tick()
	case "restart":
		p.restart()
		return
	case "held", "show":
		p.list(verb == "show")
		return
	case "consumer":
		config := settings(args[1:], jsapi.ConsumerConfig{Durable: args[0], AckPolicy: jsapi.AckExplicit})
		if err := config.Resolve(p.Config(), jsapi.ServerLimits{}, false); err != nil {
			p.t.Fatal(err)
		}
		p.PutConsumer(config, jsapi.CreateOrUpdate, 0)
	default:
		if !p.runOnConsumer(verb, p.Consumer(args[0]), args[1:]) {
			return
		}
	}
	p.report()
}

func (p *player) runOnConsumer(verb string, c *stream.Consumer, args []string) (proposed bool) {
	switch verb {
	case "pull":
		p.Deliver(c.ID(), *settings(args[1:], stream.Demand{MaxMsgs: int(number(args[0]))}))
	case "ack":
		for _, seq := range args {
			p.Ack(c.ID(), number(seq))
		}
	case "nak":
		p.Nak(c.ID(), number(args[0]), must(time.ParseDuration(args[1])))
	case "term":
		p.Term(c.ID(), number(args[0]), []byte(args[1]))
	case "progress":
		p.Progress(c.ID(), number(args[0]))
	case "undeliver":
		p.Undeliver(c.ID(), number(args[0]), 0)
	case "pause":
		p.PauseConsumer(c.ID(), time.Unix(0, p.now).Add(must(time.ParseDuration(args[0]))))
	case "reset":
		p.ResetConsumer(c.ID(), number(args[0]))
	case "import":
		p.ImportConsumer(c.ID(), p.Consumer(args[0]).Progress())
	case "remove":
		p.DeleteConsumer(c.ID())
	case "info":
		i := c.Info(p.now)
		p.say("delivered %d/%d, floor %d/%d, unacked %d, redelivered %d, pending %d", i.Delivered.Stream, i.Delivered.Consumer,
			i.AckFloor.Stream, i.AckFloor.Consumer, i.NumAckPending, i.NumRedelivered, i.NumPending)
		return false
	default:
		p.t.Fatalf("unknown command %q", verb)
	}
	return true
}

// wait lets time pass as a leader would, acting only at the times that the state names.
func (p *player) wait(d time.Duration) {
	for end := p.now + int64(d); ; {
		due, next := p.DueSchedules(p.now, 10)
		for _, d := range due {
			wants, _ := stream.ReadScheduling(p.stored[d.Seq].Header)
			p.Fire(d, p.stored[d.Seq], p.stored[p.LastOn(wants.Source)], p.now)
		}
		if deadline := p.NextDeadline(); next == 0 || deadline != 0 && deadline < next {
			next = deadline
		}
		if len(due) == 0 {
			if next == 0 || next > end {
				p.now = end
				return
			}
			p.now = max(p.now, next)
			p.Tick()
		}
		p.report()
	}
}

var (
	stops  = []string{"", "drained", "at max_ack_pending", "too large", "not yet", "paused", "keys are taken", "at prefetch"}
	events = map[stream.EventKind]string{stream.MaxDeliveries: "out of deliveries", stream.Terminated: "terminated", stream.AckSampled: "sampled"}
)

// report commits the open batch and prints its effects.
func (p *player) report() {
	p.commit()
	p.log = append(p.log, append([]byte(nil), p.entry...))
	for _, m := range p.fx.Stored {
		same(p.t, "checksum", m.CRC, stream.Checksum(m.Payload))
		p.stored[m.Seq] = &stream.Message{Subject: []byte(string(m.Subject)), Header: []byte(string(m.Header)), Payload: []byte(string(m.Payload))}
	}
	for _, d := range p.fx.Deliveries {
		p.say("%d as %d, delivery %d, pending %d", d.Seq, d.ConsumerSeq, d.Count, d.Pending)
	}
	for _, e := range p.fx.Events {
		if what := events[e.Kind]; what != "" {
			p.say("advisory: %s", strings.TrimSpace(fmt.Sprintf("%d %s after %d %s", e.Seq, what, e.Deliveries, e.Reason)))
		}
	}
	for _, out := range p.fx.Outcomes {
		switch {
		case out.Err != nil:
			p.say("error %d: %s", out.Err.ErrCode, out.Err.Description)
		case out.Duplicate:
			p.say("duplicate of %d", out.Seq)
		case out.Op == stream.OpPurge:
			p.say("purged %d", out.Count)
		case out.Op == stream.OpFire && out.Seq > 0:
			p.say("fired %d at %v", out.Seq, time.Duration(p.now-epoch))
		case out.Stop != stream.StopFilled:
			p.say("%s", stops[out.Stop])
		case out.Total(p.fx.Stored) != nil:
			p.say("seq %d, total %s", out.Seq, out.Total(p.fx.Stored))
		case out.Seq > 0 && out.Op != stream.OpDeleteMsg && len(p.fx.Outcomes) == 1:
			p.say("seq %d", out.Seq)
		}
	}
}

func (p *player) list(whole bool) {
	var seqs []uint64
	for seq := p.Next("", 1); seq != 0; seq = p.Next("", seq+1) {
		if seqs = append(seqs, seq); whole {
			line := fmt.Sprintf("%d %s", seq, p.stored[seq].Subject)
			for name, value := range wire.Fields(p.stored[seq].Header) {
				line += fmt.Sprintf(" [%s: %s]", name, value)
			}
			p.say("%s", strings.TrimSpace(line+" "+string(p.stored[seq].Payload)))
		}
	}
	if info := p.Info(); !whole {
		p.say("%v, first %d, last %d", seqs, info.FirstSeq, info.LastSeq)
		if info.Lost != nil {
			p.say("lost %v", info.Lost.Msgs)
		}
	}
}
