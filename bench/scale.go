package main

import (
	"fmt"
	"time"
)

// A population readies a site, and returns the work of creating many streams or consumers on it.
type population func(*site) (create func() (int, error), err error)

// manyStreams creates streams and stores one message in each.
func manyStreams(count int) population {
	return func(s *site) (func() (int, error), error) {
		if _, err := createStream(s, "FIRST", ""); err != nil { // waits for a cluster to form
			return nil, err
		}
		n := scaled(count)
		return func() (int, error) {
			err := requestEach(s, n, func(i int) (subject, body string) {
				name := fmt.Sprint("S", i)
				return "$JS.API.STREAM.CREATE." + name, streamConfig(s, name, "")
			})
			if err != nil {
				return 0, err
			}
			if s.nodes > 1 {
				time.Sleep(time.Second) // the last streams' interest spreads
			}
			return n, requestEach(s, n, func(i int) (subject, body string) { return fmt.Sprintf("S%d.v1.created", i), "first" })
		}, nil
	}
}

// manyConsumers creates durable consumers on one stream, each for a subject of its own.
func manyConsumers(count int) population {
	return func(s *site) (func() (int, error), error) {
		n := scaled(count)
		_, err := preload(s, fmt.Sprintf(`,"max_consumers":%d`, n), 10*n, n)
		return func() (int, error) {
			return n, requestEach(s, n, func(i int) (subject, body string) {
				return fmt.Sprintf("$JS.API.CONSUMER.CREATE.S.C%d.%s", i, key(i)),
					fmt.Sprintf(`{"stream_name":"S","config":{"durable_name":"C%d","ack_policy":"explicit","filter_subject":%q}}`, i, key(i))
			})
		}, err
	}
}

// requestEach makes n requests, 16 at a time, and fails if one is refused.
func requestEach(s *site, n int, request func(i int) (subject, body string)) error {
	const window = 16
	c, err := s.requester(0)
	for sent, answered := 0, 0; answered < n && err == nil; {
		if sent < n && sent-answered < window {
			subject, body := request(sent)
			err = c.ask(subject, "each", []byte(body))
			sent++
		} else {
			answered++
			err = c.answer(fmt.Sprint("answer ", answered), nil)
		}
	}
	return err
}

func creationRate(p population) func(*site) (result, error) {
	return func(s *site) (result, error) {
		create, err := p(s)
		if err != nil {
			return result{}, err
		}
		return s.rate(create)
	}
}

// idleAfter is the share of a processor, in per cent, that each node uses with nothing to do.
func idleAfter(p population) func(*site) (result, error) {
	return func(s *site) (result, error) {
		if _, err := creationRate(p)(s); err != nil {
			return result{}, err
		}
		time.Sleep(10 * *period) // the first checkpoint syncs a file for each stream
		window, before := 4**period, s.cpu()
		time.Sleep(window)
		used := s.cpu() - before
		return result{value: 100 * used.Seconds() / window.Seconds() / float64(s.nodes)}, expectAnswering(s)
	}
}

// expectAnswering tells an idle server from a dead one.
func expectAnswering(s *site) error {
	for node := range s.nodes {
		if _, err := s.dial(node, 1024); err != nil {
			return err
		}
	}
	return call(s, "INFO", "", nil)
}

// consumerOnLargeStream is the median time, in milliseconds, to create a filtered consumer
// that starts in the middle of ten million messages and knows how many it has to deliver.
func consumerOnLargeStream(s *site) (result, error) {
	const subjects = 1000
	each := 2 * max(1, stored(10_000_000)/(2*subjects))
	if _, err := preload(s, "", each*subjects, subjects); err != nil {
		return result{}, err
	}
	c, err := s.requester(0)
	if err != nil {
		return result{}, err
	}
	var took []result
	for i := range 5 {
		var info struct {
			Pending int `json:"num_pending"`
		}
		config := fmt.Sprintf(`{"stream_name":"S","config":{"durable_name":"C%d","ack_policy":"explicit",`+
			`"filter_subject":"S.user-%[1]d.*","deliver_policy":"by_start_sequence","opt_start_seq":%d}}`, i, each*subjects/2+1)
		r, err := elapsed(func() error { return c.api(fmt.Sprint("CONSUMER.CREATE.S.C", i), config, &info) })
		if err != nil {
			return r, err
		}
		if info.Pending != each/2 {
			return r, fmt.Errorf("%d messages pending, want %d", info.Pending, each/2)
		}
		took = append(took, r)
	}
	return median(took), nil
}
