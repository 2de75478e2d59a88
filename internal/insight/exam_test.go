package insight

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/dotbus/dotbus/internal/jetstream"
	"github.com/dotbus/dotbus/internal/jsapi"
)

// These states pass too quickly on a live server, or take too long to come about.

func expectFindings(t *testing.T, x *exam, want ...string) {
	t.Helper()
	var got []string
	for _, f := range x.checkup(nil).Findings {
		got = append(got, fmt.Sprint(f.Level, " ", f.Check, ": ", f.Summary))
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestDoctorOnDamageAndCopiesThatLag(t *testing.T) {
	info := &jsapi.StreamInfo{
		Cluster: &jsapi.ClusterInfo{Replicas: []jsapi.PeerInfo{{Name: "n2", Lag: 7}, {Name: "n3", Current: true, Lag: 1}}},
		Sources: []jsapi.SourceInfo{{Name: "FAR", Lag: farBehind}, {Name: "NEAR", Lag: farBehind - 1}},
	}
	info.Config.Name, info.State.Lost = "S", &jsapi.LostData{Msgs: []uint64{4, 5}}
	p := new(part)
	p.Streams.StreamDetails = []jetstream.StreamReport{{StreamInfo: info}}
	x := &exam{survey: &survey{streams: streamsOf([]*part{p})}, parts: []*part{p}}
	x.checkStreams()
	expectFindings(t, x,
		"error damaged: Stream S lost 2 messages to damage on disk.",
		`warning replica: The replica of stream S on node "n2" is behind by 7 writes.`,
		"warning source: Stream S is 10000 messages behind its origin FAR.")
}

func TestDoctorOnADiskThatFills(t *testing.T) {
	const begins, summary = 100 << 30, `%s disk: The disk of node "n1" has %d MiB left, and at the present rate is full in %d minutes. Streams refuse messages when it is full.`
	for _, c := range []struct {
		minutes, mibPerMinute int64
		want                  []string
	}{
		{2, 10_240, nil}, // a burst
		{20, 100, nil},
		{20, -1024, nil},
		{20, 1000, []string{fmt.Sprintf(summary, Warning, 82_400, 82)}},
		{20, 3000, []string{fmt.Sprintf(summary, Error, 42_400, 14)}},
	} {
		var (
			h    history
			now  time.Time
			free int64
		)
		for minute := range c.minutes + 1 {
			now, free = time.Unix(60*minute, 0), begins-minute*c.mibPerMinute<<20
			h.noteDisk(now, free)
		}
		x := &exam{survey: new(survey)}
		x.checkDisk("n1", disk{free, h.diskLoss(now, free)})
		expectFindings(t, x, c.want...)
	}
}
