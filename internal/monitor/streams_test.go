package monitor_test

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/dotbus/dotbus/internal/servertest"
)

func TestStreamReports(t *testing.T) {
	s := servertest.Start(t, "jetstream { max_file: 1GB }"+strings.Replace(teams, "  A {", "  A { jetstream: on", 1))
	js, err := jetstream.New(as(s, "a"), jetstream.WithDefaultTimeout(servertest.Patience))
	must(t, err)
	orders, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.*"}})
	must(t, err)
	for range 5 {
		_, err = js.Publish(t.Context(), "orders.new", nil)
		must(t, err)
	}
	_, err = orders.CreateConsumer(t.Context(), jetstream.ConsumerConfig{InactiveThreshold: 10 * servertest.Patience})
	must(t, err)
	billing, err := orders.CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: `bill"ing`})
	must(t, err)
	_, err = billing.Next()
	must(t, err)

	url, sys := s.MonitorURL(), as(s, "sys")
	fetch(t, url+"/jsz", 200).has("streams", "1", "consumers", "2", "messages", "5", "account_details", "<nil>")
	fetch(t, url+"/jsz?streams=1&offset=9223372036854775807", 200).has("total", "1", "account_details", "<nil>")
	fetch(t, url+"/jsz?consumers=1&offset=-1", 200).has(
		"account_details.0.stream_detail.0.consumer_detail.#", "2",
		"account_details.0.stream_detail.0.consumer_detail.0.config", "<nil>")
	ask(t, sys, "ACCOUNT.A.JSZ", `{"streams": true, "config": true}`).has("data.stream_detail.0.config.subjects", "[orders.*]")
	ask(t, sys, "ACCOUNT.B.JSZ", "").has("error.code", "404")
	ask(t, sys, "SERVER.PING", "").has("statsz.jetstream.config.max_storage", "1073741824", "statsz.jetstream.stats.accounts", "1")

	for query, status := range map[string]int{
		"": 200, "js-enabled-only=true": 200, "account=A&stream=ORDERS&consumer=bill%22ing": 200,
		"account=A&stream=ORDERS&consumer=x": 404, "account=A&stream=X": 404, "account=B": 404, "stream=ORDERS": 400,
	} {
		fetch(t, url+"/healthz?"+query, status)
	}

	metrics := fetch(t, url+"/metrics", 200)
	metrics.hasLines(
		`dotbus_stream_messages{account="A",stream="ORDERS"} 5`,
		`dotbus_consumer_lag_messages{account="A",consumer="bill\"ing",stream="ORDERS"} 4`,
		`dotbus_consumer_unacknowledged_messages{account="A",consumer="bill\"ing",stream="ORDERS"} 1`,
		`dotbus_consumer_lag_max_messages 5`)
	if text := string(metrics.text); strings.Count(text, "dotbus_consumer_lag_messages{") != 1 {
		t.Errorf("only the durable consumer should have a series:\n%s", text)
	}
	if text := string(metrics.text); !strings.Contains(text, "dotbus_sync_duration_seconds_count ") || strings.Contains(text, "dotbus_sync_duration_seconds_count 0\n") {
		t.Errorf("no syncs are counted:\n%s", text)
	}
}

func TestLameDuckIsAnnouncedAndUnhealthy(t *testing.T) {
	s := servertest.Start(t, teams+"lame_duck_grace_period: 1h, lame_duck_duration: 2h")
	announcements := listen(t, as(s, "sys"), "$SYS.SERVER.*.LAMEDUCK")
	s.LameDuck()
	next(t, announcements).has("name", "n1")
	fetch(t, s.MonitorURL()+"/healthz", 503).has("status", "unavailable")
}

func TestStreamsCannotForgeEvents(t *testing.T) {
	s := servertest.Start(t, "jetstream: on")
	nc := s.Client()
	js, err := jetstream.New(nc, jetstream.WithDefaultTimeout(servertest.Patience))
	must(t, err)
	config := jetstream.StreamConfig{Name: "S", Subjects: []string{"in.*.*.*"}, RePublish: &jetstream.RePublish{Destination: "$SYS.ACCOUNT.>"}}
	if _, err := js.CreateStream(t.Context(), config); err == nil {
		t.Error("a stream may republish to system subjects")
	}

	config.RePublish = &jetstream.RePublish{Source: "in.*.*.*", Destination: "$1.$2.$3.x.FORGED"}
	_, err = js.CreateStream(t.Context(), config)
	must(t, err)
	republished := listen(t, nc, "$SYS.*.*.x.FORGED")
	for _, group := range []string{"ACCOUNT", "HARMLESS"} {
		_, err = js.Publish(t.Context(), "in.$SYS."+group+".A", []byte(`{"group": "`+group+`"}`))
		must(t, err)
	}
	next(t, republished).has("group", "HARMLESS")
}
