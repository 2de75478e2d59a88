package main

import (
	"math/rand/v2"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// A schedule says when each message of one sender is due, from the start of the run.
type schedule []time.Duration

// A phase is a stretch of the run with one rate of messages a second.
type phase struct {
	length time.Duration
	rate   float64
}

// newSchedule spaces messages as independent users would: as a Poisson process.
func newSchedule(seed uint64, phases ...phase) (s schedule) {
	rng := rand.New(rand.NewPCG(seed, 0))
	var start time.Duration
	for _, p := range phases {
		gap := func() time.Duration { return time.Duration(rng.ExpFloat64() / p.rate * float64(time.Second)) }
		for at := gap(); at < p.length; at += gap() {
			s = append(s, start+at)
		}
		start += p.length
	}
	return s
}

// An alarm sleeps precisely. time.Sleep can overshoot by a millisecond in an idle
// program, which is more than a call takes, and would be charged to the broker.
type alarm struct {
	fd   int
	file *os.File
}

func newAlarm() (alarm, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	return alarm{fd, os.NewFile(uintptr(fd), "timer")}, err
}

func (a alarm) sleepUntil(t time.Time) error {
	left := time.Until(t)
	if left <= 0 {
		return nil
	}
	if err := unix.TimerfdSettime(a.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(left))}, nil); err != nil {
		return err
	}
	var expirations [8]byte
	_, err := a.file.Read(expirations[:])
	return err
}
