package main

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"
)

// The fifty services: each queue has a producer, and each topic a publisher.
const (
	queues, workersPerQueue       = 5, 3
	topics, subscribersPerTopic   = 3, 4
	responders, callersPerService = 5, 2
)

// Messages a second, from all senders of a kind together. The burst multiplies tasks and events.
const taskRate, eventRate, callRate = 500, 500, 1000

const warmUp = 2 * time.Second

// figures are what one run on one broker measured.
type figures struct {
	steadyCalls, burstCalls, burstTasks, burstEvents latency

	drain time.Duration // of the backlog
	// loadBusy is the share of a processor that the services took in the burst. Near 1, they were the limit.
	loadBusy float64
}

type latency struct{ p50, p99 time.Duration }

func percentiles(delays []time.Duration) latency {
	slices.Sort(delays)
	return latency{delays[len(delays)/2], delays[len(delays)*99/100]}
}

// A team is a set of services, each with its own connection. After the first
// error it starts no more.
type team struct {
	broker  broker
	clients []client
	flows   uint64
	err     error
}

func (t *team) service(setUp func(client) error) {
	if t.err != nil {
		return
	}
	var c client
	if c, t.err = t.broker.dial(); t.err == nil {
		t.clients = append(t.clients, c)
		t.err = setUp(c)
	}
}

// sending starts the service that sends a flow.
func (t *team) sending(f *flow, open func(client) (sender, error)) {
	t.service(func(c client) (err error) {
		f.send, err = open(c)
		return err
	})
}

// newFlow has the same schedule on every broker, as they make their flows in the same order.
func (t *team) newFlow(name string, rate, burstFactor float64) *flow {
	t.flows++
	return &flow{name: name, due: newSchedule(t.flows, phase{warmUp + *period, rate}, phase{*period, rate * burstFactor})}
}

func (t *team) startProducer(f *flow) {
	t.sending(f, func(c client) (sender, error) {
		if err := c.declare(f.name); err != nil {
			return nil, err
		}
		return c.producer(f.name)
	})
}

func (t *team) startWorkers(f *flow) {
	handle := f.expect()
	for range workersPerQueue {
		t.service(func(c client) error { return c.work(f.name, handle) })
	}
}

// finish ends the services, and checks that their acknowledgements emptied the queues.
func (t *team) finish(tasks []*flow) error {
	time.Sleep(time.Second) // RabbitMQ drops the acknowledgements that a closing channel still holds
	for _, c := range t.clients {
		t.err = errors.Join(t.err, c.close())
	}
	t.service(func(c client) error {
		defer func() { _ = c.close() }()
		return retry(func() error {
			for _, f := range tasks {
				if left, err := c.waiting(f.name); err != nil || left > 0 {
					return errors.Join(fmt.Errorf("%s holds %d tasks that were done", f.name, left), err)
				}
			}
			return nil
		})
	})
	return t.err
}

// traffic runs all the services through a steady phase and a burst.
func traffic(b broker, into *figures) error {
	t := &team{broker: b}
	var tasks, events, calls []*flow
	for i := range queues {
		f := t.newFlow(fmt.Sprint("queue", i), taskRate/queues, *burst)
		t.startProducer(f)
		t.startWorkers(f)
		tasks = append(tasks, f)
	}
	for i := range topics {
		f := t.newFlow(fmt.Sprint("topic", i), float64(eventRate)/topics, *burst)
		t.sending(f, func(c client) (sender, error) { return c.publisher(f.name) })
		for range subscribersPerTopic {
			t.service(func(c client) error { return c.subscribe(f.name, f.expect()) })
		}
		events = append(events, f)
	}
	for i := range responders {
		service := fmt.Sprint("service", i)
		t.service(func(c client) error { return c.serve(service) })
		for j := range callersPerService {
			f := t.newFlow(fmt.Sprint(service, "-caller", j), callRate/responders/callersPerService, 1)
			t.sending(f, func(c client) (sender, error) { return c.caller(service, f.expect()) })
			calls = append(calls, f)
		}
	}
	if t.err != nil {
		return t.err
	}

	all, start := slices.Concat(tasks, events, calls), time.Now()
	burstStart, end := warmUp+*period, warmUp+2**period
	busy := make(chan float64, 1)
	time.AfterFunc(burstStart, func() { busy <- busyOver(*period) })
	if err := playAll(all, start); err != nil {
		return err
	}
	if err := awaitAll(all); err != nil {
		return err
	}
	into.loadBusy = <-busy
	into.steadyCalls = percentiles(delays(calls, start, warmUp, burstStart))
	into.burstCalls = percentiles(delays(calls, start, burstStart, end))
	into.burstTasks = percentiles(delays(tasks, start, burstStart, end))
	into.burstEvents = percentiles(delays(events, start, burstStart, end))
	return t.finish(tasks)
}

// clearBacklog fills the queues while no worker runs, and then times the workers
// from their start to the last task.
func clearBacklog(b broker, into *figures) error {
	t := &team{broker: b}
	var tasks []*flow
	for i := range queues {
		f := &flow{name: fmt.Sprint("backlog", i), due: make(schedule, *backlog/queues)}
		t.startProducer(f)
		tasks = append(tasks, f)
	}
	if t.err != nil {
		return t.err
	}
	if err := playAll(tasks, time.Now()); err != nil {
		return err
	}
	time.Sleep(2 * time.Second) // for the writes that follow the confirmations

	start := time.Now()
	for _, f := range tasks {
		t.startWorkers(f)
	}
	if t.err != nil {
		return t.err
	}
	if err := awaitAll(tasks); err != nil {
		return err
	}
	into.drain = slices.Max(delays(tasks, start, 0, 1))
	return t.finish(tasks)
}

// busyOver returns the share of a processor that this program takes over the coming stretch.
func busyOver(stretch time.Duration) float64 {
	used := func() int64 {
		var usage syscall.Rusage
		_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
		return usage.Utime.Nano() + usage.Stime.Nano()
	}
	before := used()
	time.Sleep(stretch)
	return float64(used()-before) / float64(stretch)
}
