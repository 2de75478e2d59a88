package replica

import (
	"errors"

	"github.com/dotbus/dotbus/internal/storage"
)

// erase has every copy of a message overwritten, as the entry being applied asks.
func (r *replica) erase(seq uint64) {
	r.at.Erased = r.at.Index + 1
	r.messages.Erase(seq)
	r.node.saver.hurry(r.node.now)
	if r.durable {
		r.node.retireJournal()
	}
}

func (n *Node) retireJournalIfAsked() {
	if n.journal.MustRetire() {
		n.retireJournal()
	}
}

func (n *Node) retireJournal() {
	n.writer.retire = true
	n.writeWithin(0)
}

// resumeErasing finishes the secure deletes that a crash cut short.
func (n *Node) resumeErasing() {
	if !n.store.Erasing() {
		return
	}
	n.retireJournal()
	for _, id := range n.Stored() {
		if g := n.group(id); g.rep != nil {
			g.rep.markDirty()
		}
	}
}

// skipsErasure reports whether a snapshot stands in for a secure delete of a message that this replica may hold.
func (r *replica) skipsErasure(snapshot position) bool {
	if r.blank() {
		return snapshot.Erased > r.fetchedAt
	}
	return snapshot.Erased > r.at.Index
}

// eraseRemoved marks every removed message that is still stored, since a snapshot
// does not say which were deleted securely. It runs on a worker.
func (r *replica) eraseRemoved(live liveness) error {
	reader := r.messages.Reader()
	defer reader.Close()
	for seq, last := uint64(1), r.messages.Last(); seq <= last; seq++ {
		if live.has(seq) {
			continue
		}
		switch m, err := reader.Next(seq); {
		case errors.Is(err, storage.ErrNotFound):
			return nil
		case err == nil:
			seq = m.Seq
		case !errors.Is(err, storage.ErrDamaged):
			return err
		}
		if !live.has(seq) {
			r.messages.Erase(seq)
		}
	}
	return nil
}
