package jetstream_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/servertest"
)

func replicated(name string) jetstream.StreamConfig {
	return jetstream.StreamConfig{Name: name, Subjects: []string{name + ".*"}, Replicas: 3, AllowDirect: true}
}

// replicaView is what a stream holds according to one leader.
type replicaView struct {
	State     jetstream.StreamState
	Messages  []string
	Delivered uint64
	Floor     uint64
	Pending   int
}

// expectAlike has each node lead the stream in turn, and compares what they hold.
func (c *nodes) expectAlike(stream, consumer string) (first replicaView) {
	c.t.Helper()
	for i, node := range c.on {
		c.lead(stream, i)
		s, err := node.js.Stream(node.ctx, stream)
		node.must(err)
		view := replicaView{State: s.CachedInfo().State}
		for seq := view.State.FirstSeq; seq <= view.State.LastSeq; seq++ {
			m, err := s.GetMsg(node.ctx, seq)
			if !errors.Is(err, jetstream.ErrMsgNotFound) {
				node.must(err)
				view.Messages = append(view.Messages, fmt.Sprint(seq, " ", m.Subject, " ", string(m.Data)))
			}
		}
		if consumer != "" {
			worker, err := s.Consumer(node.ctx, consumer)
			node.must(err)
			info := worker.CachedInfo()
			view.Delivered, view.Floor, view.Pending = info.Delivered.Stream, info.AckFloor.Stream, info.NumAckPending
		}
		if i == 0 {
			first = view
		} else if !reflect.DeepEqual(view, first) {
			c.t.Fatalf("the replicas of %s differ:\n%+v\n%+v", stream, first, view)
		}
	}
	return first
}

func TestLeaderDiesUnderLoad(t *testing.T) {
	c := startNodes(t, 3, "")
	c.on[0].stream(replicated("S"))
	c.lead("S", 2)
	node := c.on[0]
	var delivered sync.Map
	// Without being told that its pull has died, this client would wait for an hour.
	consuming, err := node.consumer("S", jetstream.ConsumerConfig{Durable: "w", AckWait: time.Second}).Consume(func(m jetstream.Msg) {
		meta, _ := m.Metadata()
		if was, again := delivered.Swap(meta.Sequence.Stream, string(m.Data())); again && was != string(m.Data()) {
			t.Errorf("sequence %d was delivered as %v and as %s", meta.Sequence.Stream, was, m.Data())
		}
		_ = m.Ack()
	}, jetstream.PullExpiry(time.Hour))
	node.must(err)

	const publishers, each = 4, 60
	var acked sync.Map
	var count atomic.Int32
	var all sync.WaitGroup
	for p := range publishers {
		all.Go(func() {
			for i := 0; i < each && node.ctx.Err() == nil; {
				id := fmt.Sprint(p, "-", i)
				ctx, cancel := context.WithTimeout(node.ctx, 3*time.Second)
				ack, err := c.on[p%2].js.Publish(ctx, "S.a", []byte(id), jetstream.WithMsgID(id))
				if cancel(); err == nil {
					acked.Store(ack.Sequence, id)
					count.Add(1)
					i++
				}
			}
		})
	}
	servertest.Eventually(t, "some are stored", func() bool { return count.Load() > each })
	c.crash(2)
	all.Wait()
	worker, err := node.js.Consumer(node.ctx, "S", "w")
	node.must(err)
	servertest.Eventually(t, "all are consumed", func() bool { return node.info(worker).AckFloor.Stream == publishers*each })
	consuming.Stop()

	c.rejoin(2, 0)
	view := c.expectAlike("S", "w")
	if len(view.Messages) != publishers*each {
		t.Fatalf("%d messages are stored, want %d", len(view.Messages), publishers*each)
	}
	for i, stored := range view.Messages {
		id, _ := acked.Load(uint64(i + 1))
		if got, _ := delivered.Load(uint64(i + 1)); stored != fmt.Sprint(i+1, " S.a ", id) || got != id {
			t.Errorf("%v was acknowledged, %q stored and %v delivered", id, stored, got)
		}
	}
}

func TestReplicaThatWasDownBringsNothingBack(t *testing.T) {
	c := startNodes(t, 3, "")
	node := c.on[0]
	config := replicated("S")
	config.AllowMsgTTL = true
	s := node.stream(config)
	node.stream(replicated("T"))
	worker := node.consumer("S", jetstream.ConsumerConfig{Durable: "w"})
	node.publish("S.a", "S.b", "S.a", "S.b", "S.c", "S.c", "T.old", "T.old")
	_, err := node.js.Publish(node.ctx, "S.brief", nil, jetstream.WithMsgTTL(time.Second))
	node.must(err)
	node.must(c.servers[2].Shutdown())

	for _, m := range node.fetch(worker, 3)[:2] {
		node.must(m.DoubleAck(node.ctx))
	}
	node.must(s.Purge(node.ctx, jetstream.WithPurgeSubject("S.b")))
	node.must(s.DeleteMsg(node.ctx, 5))
	node.must(node.js.DeleteStream(node.ctx, "T"))
	node.stream(replicated("T"))
	node.publish("T.new")
	servertest.Eventually(t, "the message has expired", func() bool { return c.describe("S").State.Msgs == 3 })
	// A restart takes a checkpoint, after which the log that the third node lacks is gone.
	for i := range 2 {
		node.must(c.servers[i].Shutdown())
		c.rejoin(i, 1-i)
	}
	c.rejoin(2, 0)
	c.crash(2)
	c.rejoin(2, 0)

	if view := c.expectAlike("S", "w"); len(view.Messages) != 3 || view.State.LastSeq != 7 || view.Delivered != 3 || view.Pending != 1 {
		t.Errorf("S holds %+v", view)
	}
	if view := c.expectAlike("T", ""); len(view.Messages) != 1 || !strings.HasPrefix(view.Messages[0], "1 T.new") {
		t.Errorf("T holds %+v", view)
	}
}

func TestDamagedNodeRepairsItself(t *testing.T) {
	for name, harm := range map[string]func(path string, data []byte) error{
		"wiped": func(path string, _ []byte) error { return os.Remove(path) },
		"flipped": func(path string, data []byte) error {
			for at := 4096; at < len(data); at += 1021 {
				data[at] ^= 0x40
			}
			return os.WriteFile(path, data, 0o600)
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := startNodes(t, 3, "")
			node := c.on[0]
			node.stream(replicated("S"))
			const count = 100
			for i := range count {
				_, err := node.js.Publish(node.ctx, "S.a", []byte(strings.Repeat(strconv.Itoa(i), 200)))
				node.must(err)
			}
			node.must(node.fetch(node.consumer("S", jetstream.ConsumerConfig{Durable: "w"}), 1)[0].DoubleAck(node.ctx))
			want := c.expectAlike("S", "w")
			node.must(c.servers[1].Shutdown())
			node.must(filepath.WalkDir(filepath.Join(c.servers[1].Dir, "data"), func(path string, entry fs.DirEntry, err error) error {
				if err != nil || entry.IsDir() {
					return err
				}
				data, err := os.ReadFile(path)
				return errors.Join(err, harm(path, data))
			}))
			c.rejoin(1, 0)
			// Damage may come to light only when it is read, and a read that finds it is refused.
			servertest.Eventually(t, "the node leads with every message", func() bool {
				c.lead("S", 1)
				for seq := range count {
					if node.call("STREAM.MSG.GET.S", fmt.Sprintf(`{"seq":%d}`, seq+1)) != nil {
						return false
					}
				}
				return c.describe("S").Cluster.Leader == "n2"
			})
			if got := c.expectAlike("S", "w"); !reflect.DeepEqual(got, want) {
				t.Errorf("after the repair, the stream holds %+v", got.State)
			}
		})
	}
}

func TestLeaderThatIsCutOffConfirmsAndServesNothing(t *testing.T) {
	c := startNodes(t, 3, "")
	majority, alone := c.on[0], c.on[2]
	kv, err := majority.js.CreateKeyValue(majority.ctx, jetstream.KeyValueConfig{Bucket: "b", Replicas: 3})
	majority.must(err)
	_, err = kv.PutString(majority.ctx, "k", "old")
	majority.must(err)
	c.lead("KV_b", 2)
	c.cutOff(2)
	write := alone.ask("$KV.b.k", "lost")
	servertest.Eventually(t, "the majority takes a write", func() bool {
		_, err := kv.PutString(majority.ctx, "k", "new")
		return err == nil
	})
	majority.expectCode(0, "SERVER.REMOVE", `{"peer":"n3"}`)

	if m := alone.request("$JS.API.DIRECT.GET.KV_b.$KV.b.k", ""); !strings.Contains(statusOf(m), "no quorum") {
		t.Errorf("the old leader answered %s %q", statusOf(m), m.Data)
	}
	if answer := string(alone.next(write).Data); !strings.Contains(answer, `"err_code":10008`) {
		t.Errorf("the old leader answered a write with %s", answer)
	}
	for subject, body := range map[string]string{
		"$KV.b.k": "late", "$JS.API.STREAM.MSG.GET.KV_b": `{"last_by_subj":"$KV.b.k"}`, "$JS.API.SERVER.REMOVE": `{"peer":"n1"}`,
	} {
		if err := alone.refusal(subject, body); err == nil || !err.Is(jsapi.ErrUnavailable) || !strings.Contains(err.Description, "no quorum") {
			t.Errorf("%s gave %v", subject, err)
		}
	}
	entry, err := kv.Get(majority.ctx, "k")
	if majority.must(err); string(entry.Value()) != "new" {
		t.Errorf("the key is %q", entry.Value())
	}
}

func TestRollingRestartLosesNoRequest(t *testing.T) {
	c := startNodes(t, 3, "")
	c.on[0].stream(replicated("S"))
	var stored uint64
	for i := range c.servers {
		c.lead("S", i)
		via := c.on[(i+1)%3]
		acks := via.listen("acks")
		infos := via.listen("infos")
		stop := make(chan struct{})
		sent := make(chan int)
		go func() {
			for n := 1; ; n++ {
				// Each message is refused unless it directly follows the one before.
				_ = via.nc.PublishMsg(&nats.Msg{Subject: "S.a", Reply: "acks", Header: nats.Header{
					jetstream.ExpectedLastSeqHeader: {fmt.Sprint(stored + uint64(n) - 1)},
				}})
				if n%20 != 0 {
					continue
				}
				_ = via.nc.PublishRequest("$JS.API.STREAM.INFO.S", "infos", nil)
				if n == 20_000 { // more answers might not fit in the subscription
					<-stop
					sent <- n
					return
				}
				select {
				case <-stop:
					sent <- n
					return
				case <-time.After(time.Millisecond):
				}
			}
		}()
		servertest.Eventually(t, "publishing is under way", func() bool { n, _, _ := acks.Pending(); return n > 100 })
		if i == 1 {
			c.servers[i].LameDuck()
			servertest.Eventually(t, "the lame duck has handed over", func() bool { return c.describe("S").Cluster.Leader != "n2" })
		}
		via.must(c.servers[i].Shutdown())
		close(stop)
		n := <-sent
		for sub, count := range map[*nats.Subscription]int{acks: n, infos: n / 20} {
			for range count {
				if m := via.next(sub); len(m.Data) == 0 || strings.Contains(string(m.Data), `"error"`) {
					t.Fatalf("while n%d stopped, a request got %s %s", i+1, statusOf(m), m.Data)
				}
			}
			via.must(sub.Unsubscribe())
		}
		stored += uint64(n)
		c.rejoin(i, (i+1)%3)
		servertest.Eventually(t, "the node has caught up", func() bool { return c.servers[i].JetStream().Healthy() == nil })
	}
	if got := c.describe("S").State.Msgs; got != stored {
		t.Errorf("%d messages are stored, want %d", got, stored)
	}
}

func TestWayBackFromLostQuorum(t *testing.T) {
	c := startNodes(t, 3, "")
	node := c.on[0]
	node.stream(replicated("S"))
	c.lead("S", 0)
	node.publish("S.a", "S.a")
	node.expectCode(jsapi.ErrRescue.ErrCode, "META.RESCUE", `{"quorum_needed":1}`)
	lost := node.listen("$JS.EVENT.ADVISORY.STREAM.QUORUM_LOST.S")
	c.crash(1)
	c.crash(2)
	node.next(lost)
	if err := node.refusal("S.a", ""); err == nil || !strings.Contains(err.Description, "no quorum: node n1 cannot reach n") {
		t.Errorf("without a quorum, a publish gave %v", err)
	}
	if c.servers[0].JetStream().Healthy() == nil {
		t.Error("a node without a quorum is healthy")
	}

	node.expectCode(jsapi.ErrRescue.ErrCode, "META.RESCUE", `{"quorum_needed":2}`)
	node.expectCode(0, "META.RESCUE", `{"quorum_needed":1}`)
	servertest.Eventually(t, "the stream takes a message", func() bool { return node.refusal("S.a", "") == nil })
	// One node is replaced by an empty one, and the other turns up after all.
	node.must(os.RemoveAll(filepath.Join(c.servers[1].Dir, "data")))
	c.rejoin(1, 0)
	c.rejoin(2, 0)
	c.awaitNodes("S", "n1", "n2", "n3")
	if view := c.expectAlike("S", ""); len(view.Messages) != 3 {
		t.Errorf("the stream holds %v", view.Messages)
	}
}
