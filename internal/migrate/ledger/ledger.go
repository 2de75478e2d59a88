// Package ledger is the bridge's record of what it has copied, and of the gaps in that. It is a stream.
//
// The bridge cannot mark the messages in an application's queue, and a stream lets go of those that its
// consumers have handled. So this record is how a cut-over tells which part of a backlog dotbus has had.
// Every doubt is settled towards a second copy, and never towards none.
package ledger

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/dotbus/dotbus/internal/migrate/naming"
	"github.com/dotbus/dotbus/internal/migrate/plan"
	"github.com/dotbus/dotbus/internal/migrate/route"
)

// Stream is the ledger's name.
const Stream = "DOTBUS_BRIDGE"

// The subjects. The first five hold runs of fingerprints.
const (
	root     = "_BRIDGE."
	copied   = root + "copied"
	repeated = root + "repeated" // copied, and perhaps on record already
	traced   = root + "traced"   // copied from the firehose
	refused  = root + "refused"  // kept by the bridge, in a queue that someone may purge
	spent    = root + "spent."   // matched with a backlog, for the consumer that the subject names
	gaps     = root + "gap"
	marks    = root + "mark"
	seals    = root + "seal"
)

// maxBytes is room for over ten million messages, when they come in batches.
const maxBytes = 256 << 20

// Ledger is an open ledger.
type Ledger struct {
	js     jetstream.JetStream
	stream jetstream.Stream
}

// Open returns the ledger, or nil if there is none.
func Open(ctx context.Context, js jetstream.JetStream) (*Ledger, error) {
	stream, err := js.Stream(ctx, Stream)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return &Ledger{js, stream}, nil
}

// Create makes the ledger.
func Create(ctx context.Context, js jetstream.JetStream, replicas int) (*Ledger, error) {
	stream, err := js.CreateStream(ctx, jetstream.StreamConfig{
		Name: Stream, Description: "What 'dotbus migrate bridge' has copied", Subjects: []string{root + ">"}, MaxBytes: maxBytes, Replicas: replicas,
	})
	if err != nil {
		return nil, fmt.Errorf("cannot make the stream %s: %w", Stream, err)
	}
	return &Ledger{js, stream}, nil
}

func (l *Ledger) write(ctx context.Context, subject string, prints []route.Fingerprint) error {
	if len(prints) == 0 {
		return nil
	}
	run := make([]byte, 0, len(prints)*len(route.Fingerprint{}))
	for _, p := range prints {
		run = append(run, p[:]...)
	}
	_, err := l.js.Publish(ctx, subject, run)
	return err
}

// Batch is messages that dotbus has answered for.
type Batch struct {
	// RabbitMQ delivered First for the first time, and Again perhaps not.
	First, Again []route.Fingerprint
	// Traced came by the firehose, which stops and starts without notice, so any of them may precede a gap.
	Traced []route.Fingerprint
	// Refused were not stored, though they may be later.
	Refused []route.Fingerprint
}

// Record notes a batch.
func (l *Ledger) Record(ctx context.Context, b Batch) error {
	return errors.Join(l.write(ctx, copied, b.First), l.write(ctx, repeated, b.Again), l.write(ctx, traced, b.Traced), l.write(ctx, refused, b.Refused))
}

func spentBy(q *plan.Queue) string {
	return spent + naming.Name(q.Stream) + "." + naming.Name(q.Consumer)
}

// Spend notes the copies that a queue's backlog has been matched with, so that they match nothing else.
func (l *Ledger) Spend(ctx context.Context, q *plan.Queue, prints []route.Fingerprint) error {
	return l.write(ctx, spentBy(q), prints)
}

// Mark notes that the bridge has come to a marker, and so has recorded all that was before it.
func (l *Ledger) Mark(ctx context.Context, id string) error {
	_, err := l.js.Publish(ctx, marks+"."+naming.Name(id), nil)
	return err
}

// Marked reports whether the bridge has come to the marker.
func (l *Ledger) Marked(ctx context.Context, id string) (bool, error) {
	_, err := l.stream.GetLastMsgForSubject(ctx, marks+"."+naming.Name(id))
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return false, nil
	}
	return err == nil, err
}

// Seal notes the message that the tap must hold from now on.
func (l *Ledger) Seal(ctx context.Context, id string) error {
	_, err := l.js.Publish(ctx, seals, []byte(id))
	return err
}

// LastSeal returns the message that the tap must hold, or "".
func (l *Ledger) LastSeal(ctx context.Context) (string, error) {
	m, err := l.stream.GetLastMsgForSubject(ctx, seals)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	return string(m.Data), nil
}

// Gap is a time in which messages may not have been copied.
type Gap struct {
	Until time.Time `json:"until"`
	Cause string    `json:"cause"`
}

func (g Gap) String() string {
	return fmt.Sprintf("messages from before %s may not all have been copied: %s", g.Until.Local().Format(time.RFC3339), g.Cause)
}

type gapEntry struct {
	Gap
	InHand int `json:"in_hand"`
}

// NoteGap records a gap, and how many messages from before it may yet be recorded.
func (l *Ledger) NoteGap(ctx context.Context, g Gap, inHand int) error {
	text, err := json.Marshal(gapEntry{g, inHand})
	if err == nil {
		_, err = l.js.Publish(ctx, gaps, text)
	}
	return err
}

// Doubt records that a gap would have gone unseen. It has the effect of one, and is not listed.
func (l *Ledger) Doubt(ctx context.Context, inHand int) error { return l.NoteGap(ctx, Gap{}, inHand) }

// Gaps returns the gaps on record. Of several that follow each other within a minute for one cause, it returns the last.
func (l *Ledger) Gaps(ctx context.Context) (all []Gap, _ error) {
	err := l.read(ctx, []string{gaps}, func(_ string, data []byte) error {
		var g Gap
		if err := json.Unmarshal(data, &g); err != nil || g.Cause == "" {
			return err
		}
		if n := len(all); n > 0 && all[n-1].Cause == g.Cause && g.Until.Sub(all[n-1].Until) < time.Minute {
			all = all[:n-1]
		}
		all = append(all, g)
		return nil
	})
	return all, err
}

// Entries returns what bears on a queue's backlog.
func (l *Ledger) Entries(ctx context.Context, q *plan.Queue) (*Entries, error) {
	e := &Entries{}
	return e, l.read(ctx, []string{copied, repeated, traced, refused, gaps, spentBy(q)}, func(subject string, data []byte) (err error) {
		switch subject {
		case copied:
			e.Copied(Batch{First: fingerprints(data)})
		case repeated:
			e.Copied(Batch{Again: fingerprints(data)})
		case traced:
			e.Copied(Batch{Traced: fingerprints(data)})
		case refused:
			e.Copied(Batch{Refused: fingerprints(data)})
		case gaps:
			var g gapEntry
			err = json.Unmarshal(data, &g)
			e.Gap(max(0, g.InHand))
		default:
			e.Spent(fingerprints(data))
		}
		return err
	})
}

func fingerprints(data []byte) (all []route.Fingerprint) {
	for run := range slices.Chunk(data, len(route.Fingerprint{})) {
		var p route.Fingerprint
		copy(p[:], run)
		all = append(all, p)
	}
	return all
}

// Truncated reports whether the ledger has outgrown its limit and lost its oldest records.
func (l *Ledger) Truncated() bool { return l.stream.CachedInfo().State.FirstSeq > 1 }

// read visits what the subjects hold now.
func (l *Ledger) read(ctx context.Context, subjects []string, visit func(subject string, data []byte) error) error {
	consumer, err := l.stream.OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{FilterSubjects: subjects, InactiveThreshold: time.Minute})
	if err != nil {
		return err
	}
	count := consumer.CachedInfo().NumPending
	if count == 0 {
		return nil
	}
	messages, err := consumer.Messages()
	if err != nil {
		return err
	}
	defer messages.Stop()
	for range count {
		m, err := messages.Next(jetstream.NextContext(ctx))
		if err != nil {
			return err
		}
		meta, err := m.Metadata()
		if err == nil {
			err = visit(m.Subject(), m.Data())
		}
		if err != nil || meta.NumPending == 0 {
			return err
		}
	}
	return nil
}
