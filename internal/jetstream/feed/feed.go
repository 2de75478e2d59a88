// Package feed copies one stream into another, for a mirror or a source.
//
// A feed is a client of the origin's API, so it does not care on which node or in
// which account the origin is. It makes a push consumer there (connect.go) and
// offers what arrives to its target (session.go).
//
// Why nothing is missed or stored twice. The place reached is part of the target's
// replicated state, and moves in the same command that stores a message. Each copy
// names the place it follows, so once one is refused or lost, all that were sent on
// behind it are refused too. Whatever goes wrong, the cure is the same: drop the
// session, read the place, and start a consumer after it. An origin that removes
// what is acknowledged gets its acknowledgements only for what the target has stored.
package feed

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"regexp"
	"sync"
	"time"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream"
	"github.com/dotbus/dotbus/internal/subject"
)

// Target is the stream that is fed. It calls each done once, in the order of the calls that gave them.
type Target interface {
	// Place returns how far the source has been copied, once all earlier copies are decided.
	Place(source string) (stream.Place, *jsapi.Error)
	// Copy offers a message, which the end of out sends on its way. If it fails at once, done is not called.
	Copy(out *broker.Batch, from stream.Origin, m *broker.Message, done func(stream.Outcome)) *jsapi.Error
	// Mark has done called once all earlier copies are decided.
	Mark(done func(stream.Outcome))
	// InCycle reports whether the stream's own messages would come back to it.
	InCycle() bool
}

// Options say what a feed copies, and where to.
type Options struct {
	Source *jsapi.StreamSource // valid, and never changed
	Mirror bool

	Target   Target
	Stream   string // the target's name
	StreamID uint64 // tells it from earlier streams of that name
	Account  *broker.Account
	Log      *slog.Logger
}

// Feed is one mirror or source. It works while Run does.
type Feed struct {
	Options
	key        string // names its place in the target
	headerHead string // of Nats-Stream-Source: what comes before the sequence
	headerTail string // and between that and the subject
	transforms []*subject.Transform
	durable    string // the name of its consumer on an origin that needs acknowledgements
	origin     broker.Origin

	tried     chan struct{}
	triedOnce sync.Once

	mu      sync.Mutex // guards these, and the sessions
	fault   *jsapi.Error
	refused bool // the fault was with a message, so connecting does not clear it
	lag     func() uint64
	heard   time.Time
}

// New returns a feed that has yet to run.
func New(o Options) *Feed {
	f := &Feed{Options: o, key: o.Source.Key(), origin: broker.Origin{Account: o.Account}, tried: make(chan struct{})}
	index, filters, destinations := o.Source.Label()
	f.headerHead, f.headerTail = "Nats-Stream-Source: "+index+" ", " "+filters+" "+destinations+" "
	for i := range o.Source.SubjectTransforms {
		if t, _ := o.Source.SubjectTransforms[i].Transform(); t != nil { // checked with the config
			f.transforms = append(f.transforms, t)
		}
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %s %s", o.StreamID, f.key, f.deliverSubject("")))
	f.durable = fmt.Sprintf("%s%X", pick(f, "JS_MIRROR_", "JS_SRC_"), sum[:8])
	return f
}

var consumerNames = regexp.MustCompile(`^(JS_(MIRROR|SRC)_[0-9A-F]{16}|(mirror|src)-[A-Z2-7]{26})$`)

// IsConsumerName reports whether a name is of the kind that feeds give their consumers. A feed
// trusts the consumer that it finds under its name, so nobody else may make one.
func IsConsumerName(name string) bool { return consumerNames.MatchString(name) }

// pick returns what suits a mirror or a source.
func pick[T any](f *Feed, ofMirror, ofSource T) T {
	if f.Mirror {
		return ofMirror
	}
	return ofSource
}

// Consumer names the durable consumer that the feed makes if its origin needs one.
func (f *Feed) Consumer() string { return f.durable }

// Tried is closed once the first attempt to reach the origin is over.
func (f *Feed) Tried() <-chan struct{} { return f.tried }

// The wait between sessions doubles while they store nothing.
const (
	firstRetry = 20 * time.Millisecond
	lastRetry  = 2 * time.Second
)

// Run copies until ctx ends.
func (f *Feed) Run(ctx context.Context) {
	defer f.markTried()
	wait, bySeq := firstRetry, false
	for ctx.Err() == nil {
		s := f.newSession(bySeq)
		err := s.run(ctx)
		if bySeq = errors.Is(err, errJumped); bySeq || ctx.Err() != nil {
			continue
		}
		if refusal, ok := errors.AsType[*jsapi.Error](err); ok {
			f.report(refusal, s.connected)
		}
		if f.markTried(); s.stored.Load() > 0 {
			wait = firstRetry
		}
		select {
		case <-time.After(wait/2 + rand.N(wait/2)):
		case <-ctx.Done():
		}
		wait = min(2*wait, lastRetry)
	}
}

func (f *Feed) markTried() { f.triedOnce.Do(func() { close(f.tried) }) }

func (f *Feed) report(cause *jsapi.Error, refused bool) {
	fault := pick(f, jsapi.ErrMirrorSetup, jsapi.ErrSourceSetup).Withf("%s", cause.Description)
	f.mu.Lock()
	known := f.fault != nil && *f.fault == *fault
	f.fault, f.refused = fault, refused
	f.mu.Unlock()
	if !known {
		f.Log.Warn("cannot copy from a stream; will keep trying", "account", f.Account.Name(), "stream", f.Stream, "origin", f.Source.Name, "error", cause.Description)
	}
}

// Info says how far the feed has got.
func (f *Feed) Info() jsapi.SourceInfo {
	s := f.Source
	info := jsapi.SourceInfo{Name: s.Name, External: s.External, FilterSubject: s.FilterSubject, SubjectTransforms: s.SubjectTransforms, Active: -1}
	f.mu.Lock()
	defer f.mu.Unlock()
	if info.Error = f.fault; f.lag != nil {
		info.Lag, info.Active = f.lag(), time.Since(f.heard)
	}
	return info
}
