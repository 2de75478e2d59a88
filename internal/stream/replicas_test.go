package stream_test

import (
	"encoding/json"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream"
)

func drawMessage(t *rapid.T, counter bool) stream.Message {
	fields := pick(t, nil, nil,
		[]string{"Nats-TTL", pick(t, "1", "3s", "never")},
		[]string{"Nats-Msg-Id", pick(t, "i", "j")},
		[]string{"Nats-Rollup", "sub"},
		[]string{"Nats-Schedule", pick(t, "@every 2s", "*/3 * * * * *", "@at 2030-01-01T00:00:09Z"), "Nats-Schedule-Target", "a.x"},
		[]string{"Nats-Scheduler", pick(t, someSubjects...), "Nats-Schedule-Next", "purge"},
	)
	if counter {
		fields = []string{"Nats-Incr", pick(t, "1", "-3", "9000000000000000000", "-9000000000000000000")}
	}
	return stream.Message{Subject: []byte(pick(t, someSubjects...)), Header: header(fields...), Payload: make([]byte, pick(t, 0, 0, 0, 0, 50))}
}

// The rules that the model leaves out are held to what must be true of any:
// a replica that restarts agrees with one that does not, a batch is all or
// nothing, and a consumer's pending count is what it then delivers.
func TestReplicasAgree(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		config := jsapi.StreamConfig{Subjects: []string{">"}, AllowAtomic: true, AllowRollup: true}
		if config.AllowMsgCounter = upTo(t, 3) == 3; !config.AllowMsgCounter {
			config.AllowMsgTTL, config.AllowMsgSchedules, config.SubjectDeleteMarkerTTL = true, true, pick(t, 0, 2*time.Second)
		}
		config = drawLimits(t, config)
		leader, follower, stored := newRig(t, config), newRig(t, config), map[uint64]*stream.Message{}
		commit := func() stream.Outcome {
			out := leader.commit()
			for _, m := range leader.fx.Stored {
				stored[m.Seq] = &stream.Message{Subject: []byte(string(m.Subject)), Header: []byte(string(m.Header))}
			}
			if err := follower.Apply(leader.entry, &follower.fx); err != nil {
				t.Fatal(err)
			}
			same(t, "effects", printable(follower.fx), printable(leader.fx))
			return out
		}
		var ids []stream.ConsumerID
		for i := range 3 {
			config := worker(strconv.Itoa(i), pick(t, someFilters...))
			drawQueue(t, &config, true)
			leader.PutConsumer(&config, jsapi.CreateOnly, 0)
			ids = append(ids, commit().Consumer)
		}
		t.Repeat(map[string]func(*rapid.T){
			"publish": func(t *rapid.T) {
				m := drawMessage(t, config.AllowMsgCounter)
				leader.Publish(m.Subject, m.Header, m.Payload)
				commit()
			},
			"batch": func(t *rapid.T) {
				messages := make([]stream.Message, 1+upTo(t, 4))
				for i := range messages {
					messages[i] = drawMessage(t, config.AllowMsgCounter)
				}
				want := leader.LastSeq()
				if leader.Atomic(messages); commit().Err == nil {
					want += uint64(len(messages))
				}
				same(t, "last sequence", leader.LastSeq(), want)
			},
			"wait": func(*rapid.T) {
				leader.now += int64(time.Second)
				due, _ := leader.DueSchedules(leader.now, 3)
				for _, d := range due {
					leader.Fire(d, stored[d.Seq], nil, leader.now)
				}
				leader.Tick()
				commit()
			},
			"move a consumer": func(t *rapid.T) {
				switch id := pick(t, ids...); upTo(t, 3) {
				case 0:
					leader.ResetConsumer(id, upTo(t, leader.LastSeq()+2))
				case 1:
					leader.ImportConsumer(id, leader.ConsumerByID(pick(t, ids...)).Progress())
				case 2:
					leader.PauseConsumer(id, time.Unix(0, leader.now+1e9))
				case 3:
					leader.Ack(id, upTo(t, leader.LastSeq()))
				}
				commit()
			},
			"drain": func(t *rapid.T) {
				c := leader.ConsumerByID(pick(t, ids...))
				_, at := c.Delivered()
				same(t, "pending", c.Pending(), leader.Count(c.Config().FilterSubject, at+1)+c.Parked())
				want := c.Ready()
				leader.Deliver(c.ID(), stream.Demand{MaxMsgs: 1000})
				if got := commit().Count; !c.Queue().Ordered || got > uint64(want) {
					same(t, "deliveries", got, uint64(want))
				}
			},
			"restart": func(*rapid.T) { follower.restart() },
		})
		same(t, "digest", follower.Digest(), leader.Digest())
	})
}

// printable follows the pointers in effects, which fmt would not.
func printable(fx stream.Effects) string { return string(must(json.Marshal(fx))) }
