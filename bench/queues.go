package main

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

const (
	queueWorkers = 16
	queueKeys    = 10_000
)

// orderCost is how many times longer workers take over a stream when each key must stay in order.
func orderCost(s *site) (result, error) {
	n := stored(800_000)
	if _, err := createStream(s, "S", ""); err != nil {
		return result{}, err
	}
	load := calls{clients: 1, window: 4096, size: sized(128), distinct: min(n, (64<<20)/sized(128)), limit: n, check: isStoreAck}
	load.subject = func(int, int) string { return key(rand.IntN(queueKeys)) }
	if _, err := load.run(s, 0); err != nil {
		return result{}, err
	}
	plain, err := shareOut(s, n, false)
	if err != nil {
		return plain, err
	}
	ordered, err := shareOut(s, n, true)
	ordered.value = plain.value / ordered.value
	return ordered, err
}

// shareOut has the workers drain the stream through a new consumer.
func shareOut(s *site, n int, ordered bool) (result, error) {
	metadata, crew := "{}", &crew{total: int64(n), done: make(chan struct{})}
	if ordered {
		metadata, crew.last = `{"dotbus.order_by":"2"}`, make([]atomic.Int64, queueKeys)
	}
	config := `{"stream_name":"S","config":{"durable_name":"C","ack_policy":"explicit","max_ack_pending":10000,"metadata":` + metadata + `}}`
	if err := call(s, "CONSUMER.CREATE.S.C", config, nil); err != nil {
		return result{}, err
	}
	var conns []*conn
	for range queueWorkers {
		c, err := s.requester(0)
		if err != nil {
			return result{}, err
		}
		defer c.Close()
		conns = append(conns, c)
	}
	r, err := s.rate(func() (int, error) {
		failed := make(chan error, len(conns))
		for _, c := range conns {
			go func() { failed <- crew.work(c) }()
		}
		select {
		case err := <-failed:
			return 0, err
		case <-crew.done:
		}
		return n, retry(30*time.Second, func() error { return expectSettled(s, "limits", n) })
	})
	return r, errors.Join(err, call(s, "CONSUMER.DELETE.S.C", "", nil))
}

// crew is the workers of one consumer.
type crew struct {
	total int64
	got   atomic.Int64
	last  []atomic.Int64 // the latest sequence of each key, if order is checked
	done  chan struct{}
	once  sync.Once
}

// work pulls and acknowledges until the connection closes.
func (w *crew) work(c *conn) error {
	const batch = 200
	var (
		out          []byte
		wanted, news int
		m            frame
	)
	c.drained = func() {
		for ; wanted <= batch; wanted += batch {
			out = appendPub(out, []byte("$JS.API.CONSUMER.MSG.NEXT.S.C "+c.inbox+".pull"), []byte(strconv.Itoa(batch)))
		}
		if len(out) > 0 {
			_, _ = c.Write(out)
		}
		if w.got.Add(int64(news)) >= w.total {
			w.once.Do(func() { close(w.done) })
		}
		out, news = out[:0], 0
	}
	for ; ; wanted, news = wanted-1, news+1 {
		if err := c.next(&m); err != nil {
			return err
		}
		digits, _, _ := bytes.Cut(bytes.TrimPrefix(m.args, []byte("S.user-")), []byte{'.'})
		k, err := strconv.Atoi(string(digits))
		if seq := int64(streamSeq(m.reply())); err != nil || w.last != nil && w.last[k].Swap(seq) >= seq {
			return fmt.Errorf("bad delivery, or out of order: %q %q", m.args, m.header)
		}
		out = appendPub(out, m.reply(), []byte("+ACK"))
	}
}
