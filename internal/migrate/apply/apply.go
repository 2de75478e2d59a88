// Package apply makes a server's streams and consumers agree with a plan. It deletes nothing.
package apply

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/migrate/plan"
)

// Options change what Apply does.
type Options struct {
	DryRun bool // change nothing
	Force  bool // also make changes that may discard stored messages
}

// Action is what a stream or consumer needs.
type Action string

// The actions.
const (
	Create    Action = "create"
	Update    Action = "update"
	Unchanged Action = "unchanged"
	Unplanned Action = "unplanned" // an earlier plan made it, and it is left alone
)

// Step is one stream or, if Consumer is set, one consumer.
type Step struct {
	Action           Action
	Stream, Consumer string
	Changes          []string // the settings that an update changes
	Done             bool

	stream   *jsapi.StreamConfig
	consumer *jsapi.ConsumerConfig
}

// Result is what Apply did, or would do.
type Result struct {
	Steps []*Step
	// Unreplicated says that the plan asks for replicas, and the server is in no cluster.
	Unreplicated bool
}

// Apply makes what the vhost lacks in the client's account, and updates what differs. It compares
// everything before it changes anything, and can be run again after a failure. When it returns
// without an error, every message published to a planned subject reaches its consumers.
func Apply(ctx context.Context, js jetstream.JetStream, v *plan.Vhost, options Options) (*Result, error) {
	c := comparison{api: api{ctx, js}, Options: options, vhost: v, clustered: js.Conn().ConnectedClusterName() != ""}
	if err := c.compare(); err != nil {
		return nil, err
	}
	if options.DryRun {
		return &c.Result, nil
	}
	return &c.Result, c.carryOut(c.Steps, v)
}

// parallel is how many streams or consumers are made at once, so that they share syncs.
const parallel = 32

// each does the chosen steps, several at a time, until one fails.
func (a api) each(steps []*Step, chosen func(*Step) bool, do func(*Step) error) error {
	group, ctx := errgroup.WithContext(a.ctx)
	group.SetLimit(parallel)
	for _, s := range steps {
		if chosen(s) && ctx.Err() == nil {
			group.Go(func() error { return do(s) })
		}
	}
	return cmp.Or(group.Wait(), a.ctx.Err())
}

func (a api) putStream(s *Step) error {
	return s.finish(call(a, "STREAM."+strings.ToUpper(string(s.Action))+"."+s.Stream, s.stream, &struct{}{}))
}

func (a api) putConsumer(s *Step) error {
	return s.finish(call(a, "CONSUMER.CREATE."+s.Stream+"."+s.Consumer, jsapi.ConsumerRequest{Stream: s.Stream, Config: s.consumer}, &struct{}{}))
}

func (a api) carryOut(steps []*Step, v *plan.Vhost) error {
	// A stream may give up a subject that another is to take, so the updates go first.
	if err := a.untilNoOverlap(slices.DeleteFunc(slices.Clone(steps), func(s *Step) bool { return s.stream == nil || s.Action != Update })); err != nil {
		return err
	}
	for _, copies := range []bool{false, true} { // origins first
		isNew := func(s *Step) bool {
			return s.stream != nil && s.Action == Create && len(s.stream.Sources) > 0 == copies
		}
		if err := a.each(steps, isNew, a.putStream); err != nil {
			return err
		}
	}
	if err := a.each(steps, func(s *Step) bool { return s.consumer != nil }, a.putConsumer); err != nil {
		return err
	}
	for _, s := range v.Streams {
		if len(s.Sources) > 0 {
			if err := a.awaitSources(s.Name); err != nil {
				return fmt.Errorf("stream %s: %w", s.Name, err)
			}
		}
	}
	return a.ctx.Err()
}

// untilNoOverlap puts off a stream whose subjects are still another's, for as long as others get done.
func (a api) untilNoOverlap(steps []*Step) error {
	for len(steps) > 0 {
		var (
			later   []*Step
			refusal error
		)
		for _, s := range steps {
			err := a.putStream(s)
			if errors.Is(err, jsapi.ErrSubjectsOverlap) {
				later, refusal = append(later, s), err
			} else if err != nil {
				return err
			}
		}
		if len(later) == len(steps) {
			return refusal
		}
		steps = later
	}
	return nil
}

// Name is "stream S" or "consumer S/C".
func (s *Step) Name() string {
	if s.Consumer == "" {
		return "stream " + s.Stream
	}
	return "consumer " + s.Stream + "/" + s.Consumer
}

func (s *Step) finish(err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", s.Name(), err)
	}
	s.Done = true
	return nil
}

// patience is how long a stream may take to have a leader, or to start copying.
const patience = 30 * time.Second

// awaitSources waits until a stream copies. Until then, its origins keep nothing for it.
func (a api) awaitSources(name string) error {
	for end := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		var info jsapi.StreamInfo
		if err := call(a, "STREAM.INFO."+name, struct{}{}, &info); err != nil {
			return err
		}
		i := slices.IndexFunc(info.Sources, func(s jsapi.SourceInfo) bool { return s.Active < 0 })
		if i < 0 {
			return nil
		} else if time.Now().After(end) {
			return fmt.Errorf("it does not copy from %s yet; see 'dotbus stream info %s'", info.Sources[i].Name, name)
		}
	}
}

// api speaks in the server's own types, since the client library's would drop the settings that they do not know.
type api struct {
	ctx context.Context
	js  jetstream.JetStream
}

// call waits out an election, such as the first of a stream that has just been made. Every request here can be repeated.
func call[Request, Reply any](a api, subject string, request Request, reply *Reply) error {
	for end := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		if err := callOnce(a, subject, request, reply); !errors.Is(err, jsapi.ErrUnavailable) || time.Now().After(end) {
			return err
		}
	}
}

func callOnce[Request, Reply any](a api, subject string, request Request, reply *Reply) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(a.ctx, a.js.Options().DefaultTimeout)
	defer cancel()
	answer, err := a.js.Conn().RequestWithContext(ctx, jetstream.DefaultAPIPrefix+subject, body)
	if err != nil {
		return err
	}
	var status struct{ Error *jsapi.Error }
	if err := json.Unmarshal(answer.Data, &status); err != nil {
		return err
	} else if status.Error != nil {
		return status.Error
	}
	return json.Unmarshal(answer.Data, reply)
}

type listing struct {
	Total     int
	Missing   []string
	Streams   []jsapi.StreamInfo
	Consumers []jsapi.ConsumerInfo
}

func (a api) list(subject string) (all listing, err error) {
	for {
		var page listing
		offset := len(all.Streams) + len(all.Consumers)
		if err := call(a, subject, jsapi.ListRequest{Offset: offset}, &page); err != nil {
			return all, err
		} else if len(page.Missing) > 0 {
			return all, fmt.Errorf("%s did not answer; try again when every stream has a leader", page.Missing[0])
		}
		all.Streams, all.Consumers = append(all.Streams, page.Streams...), append(all.Consumers, page.Consumers...)
		if got := len(page.Streams) + len(page.Consumers); got == 0 || offset+got >= page.Total {
			return all, nil
		}
	}
}

// differences names the JSON fields in which two configs differ.
func differences[Config jsapi.StreamConfig | jsapi.ConsumerConfig](a, b *Config) (fields []string) {
	var both [2]map[string]json.RawMessage
	for i, config := range []*Config{a, b} {
		text, _ := json.Marshal(config) // both have been through the server's rules
		_ = json.Unmarshal(text, &both[i])
	}
	for _, config := range both {
		for field := range config {
			if !bytes.Equal(both[0][field], both[1][field]) {
				fields = append(fields, field)
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(fields)))
}
