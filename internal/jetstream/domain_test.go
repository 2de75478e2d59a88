package jetstream_test

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"
)

func TestAWriteThroughTheDomainKeepsItsUsersRights(t *testing.T) {
	t.Parallel()
	admin := start(t, withUser(`{publish: ["$KV.B.mine", "$JS.d.API.$KV.B.mine"], subscribe: "_INBOX.>"}`), login("admin"))
	s := admin.stream(jetstream.StreamConfig{Name: "KV_B", Subjects: []string{"$KV.B.>"}, AllowRollup: true})
	admin.publish("$KV.B.theirs")
	u := connect(t, admin.srv, login("u"))
	u.publish("$JS.d.API.$KV.B.mine")
	u.expectRefused(forbidden, u.offer("$JS.d.API.$KV.B.mine", "", "Rollup", "all"))
	admin.expectHeld(s, 1, 2)
}
