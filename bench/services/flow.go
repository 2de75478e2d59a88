package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"time"
)

const (
	payloadSize = 256
	// window is how many of a producer's tasks may be unconfirmed.
	window = 1000
)

// A flow is the messages of one sender, and the receipts of all who must get them.
type flow struct {
	name     string // also the start of each payload
	due      schedule
	send     sender
	receipts []*receipts
}

// payload is the flow's name and the message's number, padded.
func (f *flow) payload(n int) []byte {
	p := make([]byte, payloadSize)
	copy(p, f.name)
	binary.BigEndian.PutUint32(p[payloadSize-4:], uint32(n))
	return p
}

// play sends each message when it is due, or as soon after as the broker allows,
// and returns once all are confirmed.
func (f *flow) play(start time.Time) error {
	clock, err := newAlarm()
	if err != nil {
		return err
	}
	defer clock.file.Close()
	unconfirmed, refusal := make(chan func() error, window-1), make(chan error)
	go func() {
		var first error
		for confirmed := range unconfirmed {
			if first == nil {
				first = confirmed()
			}
		}
		refusal <- first
	}()
	for n := 0; n < len(f.due) && err == nil; n++ {
		if err = clock.sleepUntil(start.Add(f.due[n])); err != nil {
			break
		}
		var confirmed func() error
		if confirmed, err = f.send(f.payload(n)); err == nil && confirmed != nil {
			unconfirmed <- confirmed
		}
	}
	close(unconfirmed)
	return errors.Join(err, <-refusal)
}

// receipts notes when each message of a flow reached one subscriber, one caller,
// or any of a queue's workers.
type receipts struct {
	flow *flow

	mu              sync.Mutex
	at              []time.Time
	arrived         int
	doubled, strays int
}

// expect adds a receiver that must get every message, and returns its handler.
func (f *flow) expect() handler {
	r := &receipts{flow: f, at: make([]time.Time, len(f.due))}
	f.receipts = append(f.receipts, r)
	return r.note
}

func (r *receipts) note(payload []byte) {
	now, n := time.Now(), len(r.at)
	if len(payload) == payloadSize {
		n = int(binary.BigEndian.Uint32(payload[payloadSize-4:]))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case n >= len(r.at) || !bytes.Equal(payload, r.flow.payload(n)):
		r.strays++
	case !r.at[n].IsZero():
		r.doubled++
	default:
		r.at[n] = now
		r.arrived++
	}
}

// tally counts the messages that are yet to arrive. Nothing fails or is slow enough
// to excuse a second delivery, so that is an error, like a wrong message.
func tally(flows []*flow) (missing int, err error) {
	for _, f := range flows {
		for _, r := range f.receipts {
			r.mu.Lock()
			missing += len(r.at) - r.arrived
			if r.doubled+r.strays > 0 {
				err = fmt.Errorf("%s: %d messages came twice, and %d were never sent", f.name, r.doubled, r.strays)
			}
			r.mu.Unlock()
		}
	}
	return missing, err
}

// awaitAll returns when every message has arrived, or none has for a long time.
func awaitAll(flows []*flow) error {
	for before, progressed := -1, time.Now(); ; time.Sleep(20 * time.Millisecond) {
		missing, err := tally(flows)
		switch {
		case missing == 0 || err != nil:
			return err
		case missing != before:
			before, progressed = missing, time.Now()
		case time.Since(progressed) > patience:
			return fmt.Errorf("%d messages never arrived", missing)
		}
	}
}

func playAll(flows []*flow, start time.Time) error {
	errs := make([]error, len(flows))
	var wg sync.WaitGroup
	for i, f := range flows {
		wg.Go(func() { errs[i] = f.play(start) })
	}
	wg.Wait()
	return errors.Join(errs...)
}

// delays returns how long after it was due each message arrived, for those due in
// [from, to). So a broker that holds a sender back is charged for the wait.
func delays(flows []*flow, start time.Time, from, to time.Duration) (all []time.Duration) {
	for _, f := range flows {
		for _, r := range f.receipts {
			for n, due := range f.due {
				if from <= due && due < to {
					all = append(all, r.at[n].Sub(start)-due)
				}
			}
		}
	}
	return all
}
