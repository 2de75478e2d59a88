package route

import (
	"fmt"
	"reflect"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/dotbus/dotbus/internal/migrate/plan"
)

func death(queue, reason string, count int64) amqp.Table {
	return amqp.Table{"queue": queue, "reason": reason, "count": count, "exchange": "x", "routing-keys": []any{"a"}}
}

func TestSubjects(t *testing.T) {
	r := NewRouter(&plan.Vhost{Queues: []plan.Queue{
		{Name: "a", Stream: "X", Consumer: "a", Filters: []string{"x.a", "queue.a"}},
		{Name: "b", Stream: "X", Consumer: "b", Filters: []string{"x.b", "x.c", "queue.b"}},
		{Name: "calls", RPC: true, Consumer: "calls", Filters: []string{"x.c", "queue.calls"}},
	}}, []string{"calls"})
	for _, c := range []struct {
		exchange, key string
		headers       amqp.Table
		want          string
	}{
		{"x", "a", nil, "[x.a]"},
		{"x", "a", amqp.Table{"CC": []any{"a", "b", "c"}}, "[x.a queue.b]"},
		{"x", "c", nil, "[queue.b]"},
		{"", "a", nil, "[queue.a]"},
		{"", "amq.gen-reply", nil, "[]"},
		{"x", "a", amqp.Table{StampHeader: stamp("x.a", nil)}, "[]"},
		{"x", "a", amqp.Table{StampHeader: stamp("x.b", nil)}, "[x.a]"},
		{"x", "a", amqp.Table{"x-death": []any{death("wait", "expired", 1)}}, "[x.a]"},
		{"x", "a", amqp.Table{"x-death": []any{death("wait", "expired", 1), death("a", "rejected", 1)}}, "[]"},
	} {
		if got := fmt.Sprint(r.Subjects(Message{c.exchange, c.key, amqp.Publishing{Headers: c.headers}})); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestFingerprintOutlastsARetryLoop(t *testing.T) {
	first := Message{"x", "a", amqp.Publishing{Expiration: "9", Body: []byte("1")}}
	back := Message{"again", "k", amqp.Publishing{Body: []byte("1"), Headers: amqp.Table{
		"x-death": []any{death("wait", "expired", 1), death("a", "rejected", 1)}, "x-first-death-queue": "a", "x-delivery-count": int64(1),
	}}}
	other, seenBefore := back.FirstIn("other")
	if got, returned := back.FirstIn("a"); got.Fingerprint() != first.Fingerprint() || got.Retried() || !returned || !other.Retried() || seenBefore {
		t.Errorf("got %+v", got)
	}
	for _, other := range []Message{{"x", "b", first.Publishing}, {"x", "a", amqp.Publishing{}}, {"x", "a", amqp.Publishing{MessageId: "1", Body: first.Body}}} {
		if other.Fingerprint() == first.Fingerprint() {
			t.Errorf("%+v is taken for %+v", other, first)
		}
	}
}

func TestWrap(t *testing.T) {
	want := Message{"x", "a", amqp.Publishing{
		Headers: amqp.Table{"CC": []any{"b"}}, UserId: "ann", Expiration: "1", Priority: 200, Timestamp: time.Unix(1<<40, 0), Body: []byte("1"),
	}}
	p := want.Wrap()
	if got := Read(&amqp.Delivery{Headers: p.Headers, Type: p.Type, Body: p.Body}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestTaps(t *testing.T) {
	taps := Taps(
		[]plan.Exchange{{Name: "x", Type: plan.Topic}, {Name: "y", Type: plan.Headers}, {Name: "hash", Type: plan.ConsistentHash}},
		[]plan.Binding{
			{Source: "x", Key: "a.*", Queue: "one"}, {Source: "x", Key: "a.*", Queue: "two"}, {Source: "x", Key: "left", Queue: "moved"},
			{Source: "x", Key: "#", Exchange: "y"}, {Source: "y", Queue: "one", Arguments: map[string]any{"n": 1 << 40}},
			{Source: "x", Key: "h", Exchange: "hash"}, {Source: "hash", Key: "1", Queue: "one"},
			{Source: "x", Key: "own", Queue: Prefix + ".tap"}, {Key: "one", Queue: "one"},
		}, func(queue string) bool { return queue != "moved" })
	want := []Binding{{"x", "a.*", amqp.Table{}}, {"y", "", amqp.Table{"n": int64(1 << 40)}}, {"x", "h", amqp.Table{}}, Traced("hash")}
	if !reflect.DeepEqual(taps, want) {
		t.Errorf("got %v", taps)
	}
}

func TestACopyAndAFingerprintAreTheSameTogetherAsApart(t *testing.T) {
	for _, p := range []amqp.Publishing{
		{Headers: amqp.Table{"a": int32(1)}, Body: []byte("b"), Timestamp: time.Unix(5, 0)}, {Expiration: "5"}, {Timestamp: time.Unix(1<<40, 0)},
		{Headers: amqp.Table{"x-delivery-count": int64(1)}}, {Headers: amqp.Table{RepeatHeader: "true"}},
	} {
		m := Message{"x", "a", p}
		if copied, fingerprint := m.CopyAndFingerprint("queue.a", true); fingerprint != m.Fingerprint() || !reflect.DeepEqual(copied, m.Copy("queue.a", true)) {
			t.Errorf("they differ for %+v", p)
		}
	}
}
