package monitor_test

import (
	"strings"
	"testing"

	"github.com/dotbus/dotbus/internal/servertest"
)

func TestRequestsSpanACluster(t *testing.T) {
	c := servertest.StartCluster(t, 2, strings.Replace(teams, "server_name: n1", "", 1))
	sys, a, limited, far := as(c[0], "sys"), as(c[0], "a"), as(c[0], "limited"), as(c[1], "a")
	listen(t, far, "marker") // it travels behind the second server's own subscriptions
	servertest.Eventually(t, "the first server knows that the second listens", func() bool {
		return c[0].Broker().Account("A").HasExactInterest("marker")
	})
	ask(t, sys, "SERVER."+c[1].ID()+".IDZ", "").has("name", "n2")
	ask(t, sys, "SERVER.PING.ROUTEZ", `{"server_name": "n2"}`).has("server.name", "n2", "data.routes.0.remote_name", "n1")
	ask(t, sys, "SERVER.PING", `{"server_name": "n1"}`).has("statsz.active_servers", "2")
	ask(t, a, "USER.INFO", "").has("server.name", "n1")
	unanswered(t, a, "SERVER."+c[1].ID()+".VARZ")

	// The second server does not know the asker's permissions, and must not go around them.
	locked := listen(t, far, "locked.x")
	must(t, limited.PublishRequest("$SYS.REQ.ACCOUNT.PING.CONNZ", "locked.x", nil))
	ask(t, limited, "ACCOUNT.PING.CONNZ", `{"server_name": "n2", "acc": "B"}`).has("server.name", "n2", "data.total", "1")
	must(t, far.Publish("locked.x", []byte(`{"first": true}`)))
	next(t, locked).has("first", "true")
}
