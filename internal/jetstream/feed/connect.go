package feed

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"strconv"
	"time"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/jsapi"
)

const (
	heartbeat      = time.Second
	silence        = 3 * heartbeat
	requestTimeout = 5 * time.Second
)

// failure is a fault that has no code of its own.
var failure = &jsapi.Error{}

// deliverSubject ends in name. The broker keeps clients from listening under the default prefix.
func (f *Feed) deliverSubject(name string) string {
	return f.Source.DeliverPrefix() + pick(f, ".M.", ".S.") + name
}

// connect starts deliveries to s.
func (s *session) connect(ctx context.Context) *jsapi.Error {
	if own := s.Source.Consumer; own != nil {
		return s.rewind(ctx, own.Name, own.DeliverSubject, nil)
	}
	err := s.connectDirect(ctx)
	if err == nil || !err.Is(jsapi.ErrDirectNeedsLimits) {
		return err
	}
	config := s.consumerConfig(s.durable)
	config.Durable, config.AckPolicy, config.Sourcing = s.durable, jsapi.AckFlowControl, true
	config.Metadata[idKey] = strconv.FormatUint(s.StreamID, 10)
	return s.rewind(ctx, s.durable, config.DeliverSubject, config)
}

// What the keys of a consumer's metadata start with, which name the stream that it feeds.
const mirrorKeys, sourceKeys = "_nats.mirror.", "_nats.src."

// idKey tells the stream that a durable consumer feeds from others that have had its name.
const idKey = "_dotbus.copy_id"

// MadeForAnother reports whether a consumer is known to be that of a stream with a different id.
func MadeForAnother(config *jsapi.ConsumerConfig, streamID uint64) bool {
	id, known := config.Metadata[idKey]
	return known && id != strconv.FormatUint(streamID, 10)
}

// Owner is a stream that has a mirror or sources.
type Owner struct{ Account, Stream string }

// OwnerOf returns the stream that a feed's consumer was made for.
func OwnerOf(config *jsapi.ConsumerConfig) Owner {
	m := config.Metadata
	return Owner{cmp.Or(m[mirrorKeys+"acc"], m[sourceKeys+"acc"]), cmp.Or(m[mirrorKeys+"stream"], m[sourceKeys+"stream"])}
}

// consumerConfig starts where the source's config says.
func (f *Feed) consumerConfig(name string) *jsapi.ConsumerConfig {
	kind := pick(f, mirrorKeys, sourceKeys)
	config := &jsapi.ConsumerConfig{
		Name: name, DeliverSubject: f.deliverSubject(name), AckPolicy: jsapi.AckNone, FlowControl: true, Heartbeat: heartbeat,
		Metadata: jsapi.Metadata{kind + "stream": f.Stream, kind + "acc": f.Account.Name()},
	}
	if filters := f.Source.Filters(); len(filters) == 1 {
		config.FilterSubject = filters[0]
	} else {
		config.FilterSubjects = filters
	}
	switch {
	case f.Source.OptStartSeq > 0:
		config.DeliverPolicy, config.OptStartSeq = jsapi.DeliverByStartSeq, f.Source.OptStartSeq
	case f.Source.OptStartTime != nil:
		config.DeliverPolicy, config.OptStartTime = jsapi.DeliverByStartTime, f.Source.OptStartTime
	}
	return config
}

// connectDirect makes a consumer that costs the origin no writes, and lasts as long as the session.
//
// It resumes by time. That is the same as by sequence, unless the origin was deleted
// and made again: its new messages then have old sequences, and must not be passed
// over. But times can run backward in a stream that came from elsewhere, so if the
// first message is further on than the next sequence, the feed asks again by sequence.
func (s *session) connectDirect(ctx context.Context) *jsapi.Error {
	config := s.consumerConfig(pick(s.Feed, "mirror-", "src-") + rand.Text())
	config.Direct = true
	if at := s.offered; at.Seq > 0 {
		config.DeliverPolicy, config.OptStartSeq, config.OptStartTime = jsapi.DeliverByStartSeq, at.Seq+1, nil
		if !s.bySeq && at.Time != 0 {
			config.DeliverPolicy, config.OptStartSeq, config.OptStartTime = jsapi.DeliverByStartTime, 0, new(time.Unix(0, at.Time+1).UTC())
		}
	}
	if err := s.listen(config.Name, config.DeliverSubject, config.DeliverPolicy == jsapi.DeliverByStartTime && s.offered.Seq > 0); err != nil {
		return err
	}
	info, err := s.create(ctx, config)
	if s.temporary = err == nil || ctx.Err() != nil; err == nil {
		s.established(info)
	}
	return err
}

// rewind has a durable consumer send again all that is not acknowledged. It first makes it, if given a config.
func (s *session) rewind(ctx context.Context, name, deliver string, config *jsapi.ConsumerConfig) *jsapi.Error {
	s.temporary = false
	var (
		info *jsapi.ConsumerInfo
		err  *jsapi.Error
	)
	if config != nil {
		if _, err = s.create(ctx, config); err != nil && !err.Is(jsapi.ErrConsumerExists) {
			return err
		}
	} else if info, err = s.request(ctx, s.Source.ConsumerAPI("INFO", name), nil); err != nil {
		return err
	} else if info.Config.AckPolicy != jsapi.AckFlowControl {
		return failure.Withf("consumer %s must have the ack policy flow_control", name)
	} else if info.Config.DeliverSubject != deliver && s.Source.External == nil { // an import may rename it
		return failure.Withf("consumer %s delivers to %s, not %s", name, info.Config.DeliverSubject, deliver)
	}
	if err = s.listen(name, deliver, false); err != nil {
		return err
	}
	if info, err = s.request(ctx, s.Source.ConsumerAPI("RESET", name), nil); err == nil {
		s.established(info)
	}
	return err
}

func (f *Feed) create(ctx context.Context, config *jsapi.ConsumerConfig) (*jsapi.ConsumerInfo, *jsapi.Error) {
	body, err := json.Marshal(jsapi.ConsumerRequest{Stream: f.Source.Name, Config: config, Action: jsapi.CreateOnly})
	if err != nil {
		return nil, failure.Withf("%v", err)
	}
	return f.request(ctx, f.Source.CreateAPI(config.Name), body)
}

// send reports whether anyone got m.
func (f *Feed) send(m *broker.Message) bool {
	m.Origin = &f.origin
	return f.Account.Publish(m).Receivers > 0
}

func (f *Feed) request(ctx context.Context, api string, body []byte) (*jsapi.ConsumerInfo, *jsapi.Error) {
	inbox, answer := "$JS.S."+rand.Text(), make(chan []byte, 1)
	sub, err := f.Account.Subscribe(inbox, broker.ReceiverFunc(func(_ *broker.Batch, m *broker.Message) {
		offer(answer, bytes.Clone(m.Payload))
	}))
	if err != nil {
		return nil, failure.Withf("%v", err)
	}
	defer sub.Unsubscribe()
	var text []byte
	if f.send(&broker.Message{Subject: []byte(api), Reply: []byte(inbox), Payload: body}) {
		select {
		case text = <-answer:
		case <-time.After(requestTimeout):
		case <-ctx.Done():
		}
	}
	var reply struct {
		jsapi.Reply
		jsapi.ConsumerInfo
	}
	if json.Unmarshal(text, &reply) != nil {
		return nil, failure.Withf("no answer from the API at %s", f.Source.APIPrefix())
	}
	return &reply.ConsumerInfo, reply.Error
}

// offer sends v unless c is full.
func offer[T any](c chan T, v T) {
	select {
	case c <- v:
	default:
	}
}
