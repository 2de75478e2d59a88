package main

import (
	"bytes"
	"fmt"
	"time"
)

// readOrdered takes n messages from stream S as clients' ordered consumers do: pushed,
// unacknowledged, with flow control. They must be size bytes long, and stride sequences apart.
func readOrdered(s *site, extra string, n, size, stride int) error {
	c, err := s.dial(0, 512<<10)
	if err == nil {
		err = c.sync("SUB " + c.inbox + " 1\r\n")
	}
	if err != nil {
		return err
	}
	config := fmt.Sprintf(`{"stream_name":"S","config":{"name":"O","deliver_subject":%q,"ack_policy":"none","max_deliver":1,`+
		`"flow_control":true,"idle_heartbeat":5000000000,"mem_storage":true,"num_replicas":1%s}}`, c.inbox, extra)
	if err := call(s, "CONSUMER.CREATE.S.O", config, nil); err != nil {
		return err
	}
	var m frame
	for got, idle := 0, 0; got < n; {
		if err := c.next(&m); err != nil {
			return err
		}
		switch {
		case bytes.HasPrefix(m.header, []byte("NATS/1.0 100 Flow")):
			if _, err := c.Write(appendPub(nil, m.reply(), nil)); err != nil {
				return err
			}
		case bytes.HasPrefix(m.header, []byte("NATS/1.0 100")):
			if idle++; idle > 2 {
				return fmt.Errorf("deliveries stopped at %d of %d", got, n)
			}
		case len(m.data) != size || streamSeq(m.reply()) != got*stride+1:
			return fmt.Errorf("bad delivery %d: %q %q %.200q", got+1, m.args, m.header, m.data)
		default:
			got++
		}
	}
	return nil
}

// watchKeys reads the latest of each of a million keys, as a watch or, without values, a key listing does.
func watchKeys(values bool) func(*site) (result, error) {
	return func(s *site) (result, error) {
		n := stored(1_000_000)
		if _, err := preload(s, bucket, n, n); err != nil {
			return result{}, err
		}
		extra, size := `,"deliver_policy":"last_per_subject","filter_subject":"S.>"`, sized(128)
		if !values {
			extra, size = extra+`,"headers_only":true`, 0
		}
		return s.rate(func() (int, error) { return n, readOrdered(s, extra, n, size, 1) })
	}
}

// An object store keeps an object as chunks of this size on one subject.
const objectChunk = 128 << 10

func objectChunks() int { return scaled(1 << 30 / objectChunk) }

func inMiB(chunks result, err error) (result, error) {
	chunks.value *= objectChunk / float64(1<<20)
	return chunks, err
}

func putObject(s *site) (result, error) {
	if _, err := createStream(s, "S", `,"discard":"new","allow_rollup_hdrs":true`); err != nil {
		return result{}, err
	}
	n := objectChunks()
	r, err := calls{clients: 1, window: 64, size: objectChunk, limit: n, subject: fixed("S.C.object"), check: isStoreAck}.run(s, 0)
	if err != nil {
		return r, err
	}
	return inMiB(r, expectStored(s, n, n, "S"))
}

func getObject(s *site) (result, error) {
	if _, err := putObject(s); err != nil {
		return result{}, err
	}
	n := objectChunks()
	return inMiB(s.rate(func() (int, error) { return n, readOrdered(s, `,"filter_subject":"S.C.object"`, n, objectChunk, 1) }))
}

// mirrorCatchUp times a new mirror until it holds all of a million messages.
func mirrorCatchUp(s *site) (result, error) {
	n := stored(1_000_000)
	if _, err := preload(s, "", n, 1000); err != nil {
		return result{}, err
	}
	return s.rate(func() (int, error) {
		if err := call(s, "STREAM.CREATE.M", `{"name":"M","storage":"file","mirror":{"name":"S"}}`, nil); err != nil {
			return 0, err
		}
		return n, retry(5*time.Minute, func() error {
			time.Sleep(15 * time.Millisecond) // asking costs the server too
			return expectStored(s, n, n, "M")
		})
	})
}

// sparseFilter is the time, in milliseconds, for a new consumer to get its one message in 10,000 out of two million.
func sparseFilter(s *site) (result, error) {
	const subjects = 10_000
	wanted := max(1, stored(2_000_000)/subjects)
	if _, err := preload(s, "", wanted*subjects, subjects); err != nil {
		return result{}, err
	}
	return elapsed(func() error { return readOrdered(s, `,"filter_subject":"S.user-0.*"`, wanted, sized(128), subjects) })
}

// purgeSubject is the time, in milliseconds, to purge one of 16 subjects from a million messages.
func purgeSubject(s *site) (result, error) {
	const subjects = 16
	each := max(1, stored(1_000_000)/subjects)
	if _, err := preload(s, "", each*subjects, subjects); err != nil {
		return result{}, err
	}
	r, err := elapsed(func() error { return call(s, "STREAM.PURGE.S", fmt.Sprintf(`{"filter":%q}`, key(3)), nil) })
	if err != nil {
		return r, err
	}
	return r, expectStored(s, each*(subjects-1), each*subjects, "S")
}
