package jetstream_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/servertest"
)

// site is where a test of work queues runs. Its stream is JOBS, on jobs.>.
type site struct {
	*client
	replicas int
	// upset does to JOBS what its state must survive, and leaves the client usable.
	upset func()
	// severs says that upset closes every connection.
	severs bool
	doomed *servertest.Server // the node that upset kills, if any
}

// onEverySite runs a test on an undisturbed server, across restarts, and across the death of a leader.
func onEverySite(t *testing.T, retention jetstream.RetentionPolicy, test func(*testing.T, *site)) {
	t.Parallel()
	for name, open := range sites {
		t.Run(name, func(t *testing.T) {
			test(t, open(t, jetstream.StreamConfig{Name: "JOBS", Subjects: []string{"jobs.>"}, Retention: retention}))
		})
	}
}

var sites = map[string]func(*testing.T, jetstream.StreamConfig) *site{
	"calm": func(t *testing.T, jobs jetstream.StreamConfig) *site {
		t.Parallel()
		s := &site{client: start(t, "jetstream: true"), upset: func() {}}
		s.stream(jobs)
		return s
	},
	"restart": func(t *testing.T, jobs jetstream.StreamConfig) *site {
		t.Parallel()
		s := &site{client: start(t, "jetstream: true"), severs: true}
		s.stream(jobs)
		s.upset = func() {
			s.srv.Restart()
			s.client = connect(t, s.srv)
		}
		return s
	},
	"leader killed": openCluster,
}

// openCluster keeps the client on a node that does not lead JOBS.
func openCluster(t *testing.T, jobs jetstream.StreamConfig) *site {
	c := startNodes(t, 3, "")
	jobs.Replicas = 3
	leader := c.index(c.on[0].stream(jobs).CachedInfo().Cluster.Leader)
	s := &site{client: c.on[(leader+1)%3], replicas: 3, doomed: c.servers[leader]}
	s.upset = func() {
		c.crash(leader)
		for _, name := range []string{"JOBS", "DEAD"} {
			servertest.Eventually(t, name+" has a new leader", func() bool {
				_, err := s.js.Stream(s.ctx, name)
				return err == nil || errors.Is(err, jetstream.ErrStreamNotFound)
			})
		}
	}
	return s
}

func (c *client) queue(name string, config jetstream.ConsumerConfig, settings ...string) {
	c.t.Helper()
	config.Durable, config.Metadata = name, map[string]string{}
	for i := 0; i < len(settings); i += 2 {
		config.Metadata[settings[i]] = settings[i+1]
	}
	c.consumer("JOBS", config)
}

func (c *client) bind(name string) jetstream.Consumer {
	c.t.Helper()
	consumer, err := c.js.Consumer(c.ctx, "JOBS", name)
	c.must(err)
	return consumer
}

// answer acknowledges a message in some way, whichever connection it came on, and waits until that is safe.
func (c *client) answer(m jetstream.Msg, body string) {
	c.t.Helper()
	_, err := c.nc.RequestWithContext(c.ctx, m.Reply(), []byte(body))
	c.must(err)
}

// own makes a request that only dotbus has.
func own[T any](c *client, subject string, seq uint64) (reply T, refusal *jsapi.Error) {
	c.t.Helper()
	body := ""
	if seq > 0 {
		body = fmt.Sprintf(`{"seq":%d}`, seq)
	}
	var head jsapi.Reply
	data := c.request(jsapi.DotbusPrefix+subject, body).Data
	c.must(errors.Join(json.Unmarshal(data, &head), json.Unmarshal(data, &reply)))
	return reply, head.Error
}

func mustOwn[T any](c *client, subject string, seq uint64) T {
	c.t.Helper()
	reply, refusal := own[T](c, subject, seq)
	if refusal != nil {
		c.t.Fatalf("%s: %v", subject, refusal)
	}
	return reply
}

func (c *client) expectOwnCode(want int, subject string, seq uint64) {
	c.t.Helper()
	if _, err := own[struct{}](c, subject, seq); (err == nil) != (want == 0) || err != nil && err.ErrCode != want {
		c.t.Errorf("%s %d: got %v, want code %d", subject, seq, err, want)
	}
}

func (c *client) diagnose(name string) jsapi.Diagnosis {
	c.t.Helper()
	return mustOwn[jsapi.Diagnosis](c, "CONSUMER.DIAGNOSE.JOBS."+name, 0)
}

func (c *client) awaitLosses(name string, done func(jsapi.Losses) bool) {
	c.t.Helper()
	servertest.Eventually(c.t, "the counts of "+name+" are right", func() bool { return done(c.diagnose(name).Losses) })
}

func (c *client) expectCause(name string, want jsapi.Cause, words string) jsapi.Diagnosis {
	c.t.Helper()
	var d jsapi.Diagnosis
	servertest.Eventually(c.t, name+" is "+string(want), func() bool { d = c.diagnose(name); return d.Cause == want })
	if !strings.Contains(d.Summary, words) {
		c.t.Errorf("%q lacks %q", d.Summary, words)
	}
	return d
}

func (c *client) expectDead(place, want string) {
	c.t.Helper()
	var got []string
	for _, m := range mustOwn[jsapi.DeadList](c, "DEAD.LIST."+place, 0).Messages {
		got = append(got, strings.TrimSpace(fmt.Sprintf("%d %s %s %s", m.Seq, m.Subject, m.Reason, m.Detail)))
	}
	if text := strings.Join(got, "; "); text != want {
		c.t.Fatalf("%s lists %q, want %q", place, text, want)
	}
}

func (c *client) held(name string) jetstream.Stream {
	c.t.Helper()
	s, err := c.js.Stream(c.ctx, name)
	c.must(err)
	return s
}

func (s *site) deadStream(change func(*jetstream.StreamConfig)) {
	s.t.Helper()
	config := jetstream.StreamConfig{Name: "DEAD", Subjects: []string{"dead.>"}, Replicas: s.replicas, Duplicates: 100 * time.Millisecond}
	if change != nil {
		change(&config)
	}
	s.stream(config)
}
