package codec_test

import (
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	amqp "github.com/rabbitmq/amqp091-go"
	"pgregory.net/rapid"

	"github.com/dotbus/dotbus/internal/migrate/codec"
	"github.com/dotbus/dotbus/internal/servertest"
)

var (
	text = rapid.OneOf(
		rapid.Map(rapid.SliceOfN(rapid.Byte(), 0, 12), func(b []byte) string { return string(b) }),
		rapid.StringN(0, 8, 32),
		rapid.SampledFrom([]string{"%", "%41", " a", "a\r\nb: c", "a=int8", "Status", "Content-Type", "Amqp-Types", "Nats-Msg-Id", "nats-ttl", "Dotbus-Bridged"}))
	moment = rapid.Map(rapid.Int64Range(0, 1<<50), func(s int64) time.Time { return time.Unix(s, 0) })
)

func table(depth int) *rapid.Generator[amqp.Table] {
	return rapid.Map(rapid.MapOfN(text, value(depth), 0, 5), func(m map[string]any) amqp.Table { return m })
}

func value(depth int) *rapid.Generator[any] {
	kinds := []*rapid.Generator[any]{
		text.AsAny(), moment.AsAny(), rapid.Bool().AsAny(), rapid.Just[any](nil), rapid.SliceOfN(rapid.Byte(), 0, 9).AsAny(),
		rapid.Int8().AsAny(), rapid.Uint8().AsAny(), rapid.Int16().AsAny(), rapid.Uint16().AsAny(), rapid.Int32().AsAny(),
		rapid.Uint32().AsAny(), rapid.Int64().AsAny(), rapid.Float32().AsAny(), rapid.Float64().AsAny(), rapid.Make[amqp.Decimal]().AsAny(),
	}
	if depth > 0 {
		kinds = append(kinds, table(depth-1).AsAny(), rapid.SliceOfN(value(depth-1), 0, 3).AsAny())
	}
	return rapid.OneOf(kinds...)
}

// The headers pass through a real client and server, which trim and refuse some text.
func TestRoundTrip(t *testing.T) {
	nc := servertest.Start(t, "").Client()
	sub, err := nc.SubscribeSync("echo")
	if err != nil {
		t.Fatal(err)
	}
	headers := table(2)
	rapid.Check(t, func(t *rapid.T) {
		want := amqp.Publishing{
			Headers: headers.Draw(t, "headers"), Timestamp: moment.Draw(t, "time"),
			DeliveryMode: rapid.Uint8().Draw(t, "mode"), Priority: rapid.Uint8().Draw(t, "priority"),
			Expiration: strconv.Itoa(rapid.IntRange(0, 1<<30).Draw(t, "expiration")),
		}
		for _, field := range []*string{&want.ContentType, &want.ContentEncoding, &want.CorrelationId, &want.ReplyTo, &want.MessageId, &want.Type, &want.UserId, &want.AppId} {
			*field = text.Draw(t, "property")
		}
		if len(want.Headers) == 0 {
			want.Headers = nil
		}
		if err := nc.PublishMsg(&nats.Msg{Subject: "echo", Header: codec.Encode(want)}); err != nil {
			t.Fatal(err)
		}
		m, err := sub.NextMsg(servertest.Patience)
		if err != nil {
			t.Fatal(err)
		}
		for name := range m.Header {
			if strings.HasPrefix(strings.ToLower(name), "nats-") || name == "Status" {
				t.Fatalf("a server or client would act on %s", name)
			}
		}
		if got, err := codec.Decode(m.Header); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %#v, %v\nwant %#v\nby way of %q", got, err, want, m.Header)
		}
	})
}

func TestHeadersReadPlainly(t *testing.T) {
	got := codec.Encode(amqp.Publishing{ContentType: "text/plain", MessageId: "42", Headers: amqp.Table{
		"tenant": "100% café", "retries": int32(3), "a b": "x\n", "tags": []any{true},
	}})
	want := nats.Header{
		"Content-Type": {"text/plain"}, "Amqp-Message-Id": {"42"}, "tenant": {"100% café"}, "retries": {"3"},
		"a%20b": {"x%0A"}, "tags": {`[{"type":"bool","value":"true"}]`}, "Amqp-Types": {"a%20b=escaped", "retries=int32", "tags=array"},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %q\nwant %q", got, want)
	}
}

func TestHeadersThatDoNotFitStayText(t *testing.T) {
	got, err := codec.Decode(nats.Header{
		"Amqp-Expiration": {"soon"}, "Amqp-Priority": {"300"}, "n": {"many"}, "Amqp-Types": {"n=int8"},
		"twice": {"a", "b"}, "CC": {"key"}, "50%": {"x"},
	})
	want := amqp.Publishing{Headers: amqp.Table{
		"Amqp-Expiration": "soon", "Amqp-Priority": "300", "n": "many", "twice": []any{"a", "b"}, "CC": []any{"key"}, "50%": "x",
	}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, %v", got, err)
	}
	if _, err := codec.Decode(nats.Header{strings.Repeat("n", 256): {"x"}}); err == nil {
		t.Error("a name of 256 bytes was taken")
	}
}

func FuzzDecode(f *testing.F) {
	f.Add("a", "array", `[{"type":"table","fields":{"%":{"type":"decimal","value":"15e-1"}}}]`)
	f.Add("Amqp-Timestamp", "", "1700000000")
	f.Add("%41mqp-Type", "escaped", "%00")
	f.Add("CC", "float32", "NaN")
	f.Fuzz(func(t *testing.T, name, kind, text string) {
		first, err := codec.Decode(nats.Header{name: {text}, "Amqp-Types": {name + "=" + kind}})
		if err != nil {
			return
		}
		if err := first.Headers.Validate(); err != nil {
			t.Fatal(err)
		}
		second, err := codec.Decode(codec.Encode(first))
		if a, b := fmt.Sprintf("%#v", first), fmt.Sprintf("%#v", second); err != nil || a != b {
			t.Fatalf("%s\nbecame %s, %v", a, b, err)
		}
	})
}
