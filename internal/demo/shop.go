package demo

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

type order struct {
	ID     int     `json:"id"`
	Region string  `json:"region"`
	Items  []item  `json:"items"`
	Total  float64 `json:"total"`
}

type item struct {
	SKU      string `json:"sku"`
	Quantity int    `json:"quantity"`
}

func pick(choices ...string) string { return choices[rand.IntN(len(choices))] }

func anyItem() item {
	return item{pick("kettle", "teapot", "mug", "sencha", "assam"), 1 + rand.IntN(3)}
}

func (s *Shop) createStreams() {
	s.run("setup", func(v service) {
		for _, stream := range []jetstream.StreamConfig{
			{Name: "ORDERS", Description: "Every order, for an hour", Subjects: []string{"orders.>"}, MaxAge: time.Hour},
			{Name: "JOBS", Description: "Emails to send", Subjects: []string{"jobs.>"}, Retention: jetstream.WorkQueuePolicy, MaxAge: time.Hour},
			{Name: "DEAD", Description: "Jobs that kept failing", Subjects: []string{"dead.>"}, MaxAge: 24 * time.Hour},
		} {
			_, err := v.js.CreateStream(s.ctx, stream)
			s.ok(err)
		}
		add := func(stream string, consumer jetstream.ConsumerConfig) {
			_, err := v.js.CreateConsumer(s.ctx, stream, consumer)
			s.ok(err)
		}
		add("ORDERS", jetstream.ConsumerConfig{Durable: "shipping", FilterSubject: "orders.*.paid"})
		add("ORDERS", jetstream.ConsumerConfig{Durable: "billing", FilterSubject: "orders.*.created"})
		// A mistake: nobody runs this consumer's worker.
		add("ORDERS", jetstream.ConsumerConfig{Durable: "accounting", FilterSubject: "orders.*.paid"})
		add("JOBS", jetstream.ConsumerConfig{Durable: "mailers", MaxDeliver: 3, Metadata: map[string]string{"dotbus.dead_letter": "dead.email"}})
	}).Close()
}

// startBackOffice starts the services that answer requests or watch events.
func (s *Shop) startBackOffice() {
	for range 2 {
		s.run("inventory", func(v service) {
			v.listen("stock.check", "inventory", func(m *nats.Msg) { _ = m.Respond(fmt.Appendf(nil, `{"in_stock":%d}`, 3+rand.IntN(40))) })
		})
	}
	s.run("payments", func(v service) {
		v.listen("payments.charge", "payments", func(m *nats.Msg) { _ = m.Respond([]byte(`{"approved":true}`)) })
	})
	s.run("analytics", func(v service) {
		v.listen("pages.viewed", "", func(*nats.Msg) {})
		v.listen("orders.*.created", "", func(*nats.Msg) {})
	})
	s.run("tracking", func(v service) { v.listen("parcels.shipped", "", func(*nats.Msg) {}) })
	s.run("reminders", func(v service) { v.listen("carts.abandoned", "", func(*nats.Msg) {}) })
}

// startWorkers starts the services that work through streams.
func (s *Shop) startWorkers() {
	s.run("billing", func(v service) {
		v.work("ORDERS", "billing", func(o order) error {
			if !v.call("payments.charge", o) {
				return nats.ErrTimeout
			}
			return v.store("orders."+o.Region+".paid", o)
		})
	})
	s.run("shipping", func(v service) {
		v.work("ORDERS", "shipping", func(o order) error {
			v.emit("parcels.shipped", o)
			return v.store("jobs.email", o)
		})
		// A mistake: a job that no mailer can read, and that ends as a dead letter.
		s.ok(v.store("jobs.email", map[string]string{"id": "not-a-number", "region": "eu"}))
	})
	for range 3 {
		s.run("mailer", func(v service) {
			v.work("JOBS", "mailers", func(order) error {
				time.Sleep(20 * time.Millisecond)
				return nil
			})
		})
	}
}

// startFront starts the services that customers would keep busy.
func (s *Shop) startFront() {
	s.run("storefront", func(v service) {
		v.often(40, func() { v.emit("pages.viewed", anyItem()) })
		v.often(10, func() { v.call("stock.check", anyItem()) })
		// A mistake: reminders listens to carts.abandoned, so nobody hears this.
		v.often(2, func() { v.emit("cart.abandoned", anyItem()) })
	})
	s.run("checkout", func(v service) {
		id := 1000
		v.often(5, func() {
			id++
			o := order{id, pick("eu", "us"), []item{anyItem(), anyItem()}, float64(500+rand.IntN(9000)) / 100}
			if v.call("stock.check", o.Items[0]) {
				_ = v.store("orders."+o.Region+".created", o) // a customer would try again
			}
		})
	})
}
