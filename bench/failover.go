package main

import (
	"bytes"
	"errors"
	"os"
	"time"
)

// failover is the time, in milliseconds, from kill -9 of a stream's leader until
// a publisher on another node has a new message acknowledged.
func failover(s *site) (result, error) {
	if _, err := preload(s, "", stored(10_000), 16); err != nil {
		return result{}, err
	}
	time.Sleep(*period) // leadership settles
	leader, err := createStream(s, "S", "")
	if err != nil {
		return result{}, err
	}
	c, err := s.requester(leader + 1)
	if err != nil {
		return result{}, err
	}
	if err := publishUntilStored(c, "before"); err != nil {
		return result{}, err
	}
	return elapsed(func() error {
		if err := s.procs[leader].Process.Kill(); err != nil {
			return err
		}
		_ = s.procs[leader].Wait() // it reports the kill
		return publishUntilStored(c, "after")
	})
}

// publishUntilStored publishes every 20 ms until one of the messages is acknowledged.
func publishUntilStored(c *conn, tag string) error {
	c.patience = 20 * time.Millisecond
	for end := time.Now().Add(30 * time.Second); time.Now().Before(end); {
		if err := c.ask(key(0), tag, []byte(tag)); err != nil {
			return err
		}
		var m frame
		err := c.next(&m)
		for ; err == nil; err = c.next(&m) {
			if isStoreAck(&m) && bytes.Contains(m.args, []byte("."+tag+" ")) {
				return nil
			}
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
	}
	return errors.New("no publish was acknowledged in 30s")
}
