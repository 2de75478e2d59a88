// Package demo is a small shop of services, each an ordinary NATS client, that gives
// a newcomer something to look at: events, a task queue, requests, and a few mistakes.
package demo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Shop is the running services.
type Shop struct {
	url     string
	ctx     context.Context //nolint:containedctx // it is the shop's lifetime
	cancel  context.CancelFunc
	conns   []*nats.Conn
	running sync.WaitGroup
	err     error // the first of starting
}

// Open starts the shop's services on the broker at url, which must have streams on.
func Open(url string) (*Shop, error) {
	s := &Shop{url: url}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	for _, start := range []func(){s.createStreams, s.startBackOffice, s.startWorkers, s.startFront} {
		if start(); s.err != nil {
			s.Close()
			return nil, fmt.Errorf("starting the demo shop: %w", s.err)
		}
	}
	return s, nil
}

// Close stops the services.
func (s *Shop) Close() {
	s.cancel()
	for _, nc := range s.conns {
		nc.Close()
	}
	s.running.Wait()
}

// ok notes an error of starting, and reports whether there has been none.
func (s *Shop) ok(err error) bool {
	if s.err == nil {
		s.err = err
	}
	return s.err == nil
}

// service is one process of the shop. What fails once it runs is left for the console to show.
type service struct {
	shop *Shop
	nc   *nats.Conn
	js   jetstream.JetStream
}

// run connects a service by its name, and sets it up. It returns nil after an error.
func (s *Shop) run(name string, setUp func(service)) *nats.Conn {
	nc, err := nats.Connect(s.url, nats.Name(name), nats.NoReconnect(), nats.Timeout(time.Minute))
	if !s.ok(err) {
		return nil
	}
	s.conns = append(s.conns, nc)
	if js, err := jetstream.New(nc, jetstream.WithDefaultTimeout(time.Minute)); s.ok(err) {
		setUp(service{s, nc, js})
		s.ok(nc.Flush())
	}
	return nc
}

func encode(value any) []byte {
	data, _ := json.Marshal(value) // the shop's own plain types
	return data
}

func (v service) emit(subject string, value any) { _ = v.nc.Publish(subject, encode(value)) }

func (v service) call(subject string, value any) bool {
	_, err := v.nc.Request(subject, encode(value), time.Second)
	return err == nil
}

func (v service) store(subject string, value any) error {
	_, err := v.js.Publish(v.shop.ctx, subject, encode(value))
	return err
}

// listen subscribes, in a queue group unless that is empty.
func (v service) listen(pattern, group string, handle nats.MsgHandler) {
	_, err := v.nc.QueueSubscribe(pattern, group, handle)
	v.shop.ok(err)
}

// work handles a consumer's messages. One that fails comes again shortly.
func (v service) work(stream, consumer string, handle func(order) error) {
	c, err := v.js.Consumer(v.shop.ctx, stream, consumer)
	if !v.shop.ok(err) {
		return
	}
	consuming, err := c.Consume(func(m jetstream.Msg) {
		var o order
		if errors.Join(json.Unmarshal(m.Data(), &o), handle(o)) != nil {
			_ = m.NakWithDelay(300 * time.Millisecond)
			return
		}
		_ = m.Ack()
	})
	if v.shop.ok(err) {
		context.AfterFunc(v.shop.ctx, consuming.Stop)
	}
}

// often repeats act about perSecond times a second, with busy and quiet spells.
func (v service) often(perSecond float64, act func()) {
	v.shop.running.Go(func() {
		for {
			act()
			tide := 1 + 0.4*math.Sin(float64(time.Now().UnixMilli())/4000)
			select {
			case <-v.shop.ctx.Done():
				return
			case <-time.After(time.Duration((0.5 + rand.Float64()) * float64(time.Second) / (perSecond * tide))):
			}
		}
	})
}
