package jsapi_test

import (
	"encoding/json"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/dotbus/dotbus/internal/jsapi"
)

func resolveStream(body string) (*jsapi.StreamConfig, *jsapi.Error) {
	request := jsapi.StreamRequest{StreamConfig: jsapi.StreamConfig{Name: "S"}}
	if err := jsapi.Decode([]byte(body), &request); err != nil {
		return nil, err
	}
	return &request.StreamConfig, request.Resolve(jsapi.ServerLimits{}, request.Pedantic)
}

func resolveConsumer(stream *jsapi.StreamConfig, body string) (*jsapi.ConsumerConfig, *jsapi.Error) {
	config := &jsapi.ConsumerConfig{Durable: "C", AckPolicy: jsapi.AckExplicit}
	if err := jsapi.Decode([]byte(body), config); err != nil {
		return nil, err
	}
	return config, config.Resolve(stream, jsapi.ServerLimits{MaxAckPending: 5000}, false)
}

func code(err *jsapi.Error) int {
	if err == nil {
		return 0
	}
	return err.ErrCode
}

func TestStreamRefusals(t *testing.T) {
	for body, want := range map[string]int{
		`{}`:              0,
		`{"name":"../x"}`: 10128,
		`{"name":"a\\b"}`: 10128,
		`{"name":"a\nb"}`: 10052,
		`{"name":"` + strings.Repeat("n", 256) + `"}`:       10052,
		`{"retention":"forever"}`:                           10025,
		`{"max_mesages":1}`:                                 10025,
		`{} {}`:                                             10025,
		`{"max_age":5}`:                                     10052,
		`{"num_replicas":-1}`:                               10133,
		`{"pedantic":true,"max_msgs":-5}`:                   10157,
		`{"subjects":["o.*.b","o.a.*"]}`:                    10052,
		`{"subjects":["*.x"]}`:                              10052,
		`{"subjects":["$JS.EVENT.>"]}`:                      0,
		`{"subjects":["r.>"],"republish":{"dest":"r.x.>"}}`: 10052,
		`{"subjects":["r.>"],"republish":{"dest":"q.>"}}`:   0,
		`{"subject_transform":{"src":"a.*","dest":"q.$2"}}`: 10156,
		`{"mirror":{"name":"a.b"}}`:                         10142,
		`{"sources":[{"name":"B"},{"name":"B"}]}`:           10140,
		`{"metadata":{"dotbus.typo":"1"}}`:                  10052,
	} {
		if _, err := resolveStream(body); code(err) != want {
			t.Errorf("%.80s: got %v, want code %d", body, err, want)
		}
	}
}

func TestStreamDefaults(t *testing.T) {
	c, err := resolveStream(`{"max_age":1000000000,"max_bytes":-7}`)
	if err != nil {
		t.Fatal(err)
	}
	if c.DuplicateWindow != time.Second || c.MaxBytes != -1 || c.MaxMsgs != -1 || c.Replicas != 1 || c.Subjects[0] != "S" {
		t.Errorf("got %+v", c)
	}
}

func TestStreamUpdates(t *testing.T) {
	old, _ := resolveStream(`{"deny_delete":true}`)
	for body, want := range map[string]int{
		`{"deny_delete":true,"subjects":["a.>"],"retention":"interest"}`: 0,
		`{"sealed":true}`: 0,
		`{}`:              10052,
		`{"deny_delete":true,"storage":"memory"}`:      10052,
		`{"deny_delete":true,"retention":"workqueue"}`: 10052,
	} {
		c, _ := resolveStream(body)
		if err := c.CheckUpdate(old); code(err) != want {
			t.Errorf("%s: got %v, want code %d", body, err, want)
		}
	}
}

func TestConsumerRefusals(t *testing.T) {
	stream, _ := resolveStream(`{"subjects":["b.>"]}`)
	for body, want := range map[string]int{
		`{}`:                        0,
		`{"durable_name":"a/b"}`:    10127,
		`{"name":"D"}`:              10132,
		`{"deliver_subject":"b.x"}`: 10081,
		`{"deliver_subject":"d.*"}`: 10079,
		`{"deliver_subject":"d","flow_control":true}`: 10108,
		`{"idle_heartbeat":1000000000}`:               10088,
		`{"backoff":[1,2],"max_deliver":1}`:           10116,
		`{"backoff":[1,2],"max_deliver":2}`:           0,
		`{"opt_start_seq":1}`:                         10094,
		`{"deliver_policy":"last_per_subject"}`:       10094,
		`{"filter_subjects":["b.>","b.a"]}`:           10138,
		`{"filter_subjects":["b.*.a","b.a.*"]}`:       0,
		`{"sample_freq":"-1"}`:                        10095,
		`{"max_ack_pending":5001}`:                    10121,
	} {
		if _, err := resolveConsumer(stream, body); code(err) != want {
			t.Errorf("%s: got %v, want code %d", body, err, want)
		}
	}
}

func TestPaginateTakesAnyOffset(t *testing.T) {
	for offset, want := range map[int]int{-1: 2, math.MinInt: 2, 2: 1, 3: 0, math.MaxInt: 0} {
		if got, page := jsapi.Paginate([]int{1, 2, 3}, offset, 2); len(got) != want || page.Total != 3 {
			t.Errorf("offset %d: got %v, %+v", offset, got, page)
		}
	}
}

// Tools read a stream's configuration and send it back, so whatever is
// accepted once must be accepted again, unchanged.
func FuzzResolveIsIdempotent(f *testing.F) {
	f.Add(`{"subjects":["a.*"],"max_age":1000000000,"republish":{"dest":"q.>"}}`, `{"backoff":[5,9],"filter_subject":"a.b"}`)
	f.Add(`{"sealed":true,"allow_rollup_hdrs":true}`, `{"durable_name":"","deliver_subject":"d"}`)
	f.Fuzz(func(t *testing.T, streamBody, consumerBody string) {
		stream, err := resolveStream(streamBody)
		if err != nil {
			return
		}
		echo, _ := json.Marshal(stream)
		if again, err := resolveStream(string(echo)); err != nil || !again.Equal(stream) {
			t.Fatalf("%s came back as %+v, %v", echo, again, err)
		}
		consumer, err := resolveConsumer(stream, consumerBody)
		if err != nil {
			return
		}
		again := *consumer
		if err := again.Resolve(stream, jsapi.ServerLimits{MaxAckPending: 5000}, false); err != nil || !again.Equal(consumer) {
			t.Fatalf("%+v came back as %+v, %v", consumer, again, err)
		}
	})
}
