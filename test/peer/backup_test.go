//go:build peer

package peer

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/dotbus/dotbus/internal/servertest"
)

// copyStream backs S up on one server and restores it on another. It calls
// meanwhile after the first chunk.
func copyStream(from, to *side, meanwhile func()) {
	from.t.Helper()
	chunks, err := from.nc.SubscribeSync(from.nc.NewInbox())
	from.must(err)
	var manifest struct {
		Config json.RawMessage `json:"config"`
		State  json.RawMessage `json:"state"`
	}
	from.must(json.Unmarshal(from.call("STREAM.SNAPSHOT.S", object{"deliver_subject": chunks.Subject, "window_size": 1 << 17}.String()), &manifest))
	var archive []byte
	for {
		m, err := chunks.NextMsg(servertest.Patience)
		if from.must(err); len(m.Data) == 0 {
			break
		}
		if archive == nil && meanwhile != nil {
			meanwhile()
		}
		archive = append(archive, m.Data...)
		if m.Reply != "" {
			from.must(m.Respond(nil))
		}
	}
	var accepted struct {
		Subject string `json:"deliver_subject"`
	}
	to.must(json.Unmarshal(to.call("STREAM.RESTORE.S", object{"config": manifest.Config, "state": manifest.State}.String()), &accepted))
	for chunk := range slices.Chunk(archive, 100_000) {
		to.exchange(accepted.Subject, chunk)
	}
	to.exchange(accepted.Subject, nil)
}

// bothWays runs a test from dotbus to nats-server, and the other way.
func bothWays(t *testing.T, test func(t *testing.T, ours, theirs *side, out bool)) {
	t.Parallel()
	for name, out := range map[string]bool{"in": false, "out": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, startDotbus(t), startPeer(t), out)
		})
	}
}

// After some random play one server's stream is replaced with a backup of the
// other's. Messages must be equal down to their times, and play must go on as before.
func TestBackupsGoBothWays(t *testing.T) {
	bothWays(t, func(t *testing.T, ours, theirs *side, out bool) {
		for seed := *firstSeed; seed < *firstSeed+*seeds/5; seed++ {
			t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
				g := newGame(t, seed, ours, theirs)
				g.createStream()
				g.play(*steps / 2)
				from, to := g.theirs, g.ours
				if out {
					from, to = to, from
				}
				to.call("STREAM.DELETE.S", "")
				copyStream(from, to, nil)
				g.history = append(g.history, "backup and restore")
				g.compareState()
				for seq := range g.lastSeq {
					body := object{"seq": seq + 1}.String()
					if lines := differences(g.ours.answer("STREAM.MSG.GET.S", body), g.theirs.answer("STREAM.MSG.GET.S", body)); lines != nil {
						t.Fatal(strings.Join(lines, "\n"))
					}
				}
				g.restored = true
				g.play(*steps / 4)
			})
		}
	})
}

func TestALargeStreamIsCopiedWhileInUse(t *testing.T) {
	bothWays(t, func(t *testing.T, from, to *side, out bool) {
		if !out {
			from, to = to, from
		}
		const count = 100
		g := &game{Rand: rand.New(rand.NewPCG(1, 0))}
		from.call("STREAM.CREATE.S", `{"name":"S","subjects":["s.>"]}`)
		for range count {
			payload := make([]byte, g.IntN(150_000))
			for i := range payload {
				payload[i] = byte(g.Uint32())
			}
			_, err := from.nc.RequestMsg(&nats.Msg{Subject: oneOf(g, subjects...), Data: payload, Header: nats.Header{"K": {"v"}}}, servertest.Patience)
			from.must(err)
		}
		copyStream(from, to, func() {
			from.call("STREAM.MSG.DELETE.S", object{"seq": count, "no_erase": true}.String())
			from.exchange("s.later", nil)
		})
		for seq := range count - 1 {
			body := object{"seq": seq + 1}.String()
			if string(from.call("STREAM.MSG.GET.S", body)) != string(to.call("STREAM.MSG.GET.S", body)) {
				t.Fatalf("message %d differs", seq+1)
			}
		}
	})
}
