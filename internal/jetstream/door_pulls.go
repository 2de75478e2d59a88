package jetstream

import (
	"bytes"

	"github.com/dotbus/dotbus/internal/broker"
)

// A pull that waits on a leader dies with it, and its client would learn that only
// from missed heartbeats, half a minute later by default. So a door remembers each
// client's latest pull, and says for a dead leader what a live one says when it
// steps down. Clients then pull again at once. It does the same when a quorum is back.

// puller is one connection's use of one consumer.
type puller struct {
	conn    uint64
	subject string
}

// maxPullers bounds what a door remembers. Past it, it starts afresh.
const maxPullers = 1 << 14

// notePull needs d.mu.
func (d *door) notePull(m *broker.Message) {
	if m.Origin.Remote || !bytes.HasPrefix(d.h.account.pathOf(m.Subject), []byte(pullEndpoint)) {
		return
	}
	if d.pulls == nil || len(d.pulls) >= maxPullers {
		d.pulls = map[puller]string{}
	}
	d.pulls[puller{m.Origin.ConnID, string(m.Subject)}] = string(m.Reply)
}

// endPulls needs d.mu.
func (d *door) endPulls() {
	pulls, s := d.pulls, d.h.service
	d.pulls, d.gaveUp = nil, false
	if len(pulls) == 0 {
		return
	}
	s.workers.start(func() {
		out := s.broker.NewBatch()
		defer out.Close()
		for _, reply := range pulls {
			d.h.account.sendStatus(out, []byte(reply), leadershipChange)
		}
	})
}
