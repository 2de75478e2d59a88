package jetstream

import (
	"time"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/replica"
	"github.com/dotbus/dotbus/internal/stream"
)

// lock takes the state lock, which also guards the consumers' shells.
func (h *hosted) lock() *stream.State { return h.group.Lock() }

// unlock releases the state lock, and then does what could not be done under it.
func (h *hosted) unlock() {
	kick, notices := h.kick, h.notices
	h.kick, h.notices = false, nil
	h.group.Unlock()
	if kick {
		h.group.Kick()
	}
	if len(notices) > 0 {
		h.account.announce(notices...)
	}
}

// begin takes the batch lock. The proposal gathers what is owed for the batch.
func (h *hosted) begin() (*stream.Batch, *proposal, *jsapi.Error) {
	b, err := h.group.Begin()
	if err != nil {
		return nil, nil, failure(err)
	}
	return b, h.opened(), nil
}

func (h *hosted) opened() *proposal {
	if h.open == nil {
		h.open = newProposal(h)
	}
	return h.open
}

// submit has add put one command in the open batch. done, if not nil, gets its
// outcome on the goroutine that applies entries, and must not block.
func (h *hosted) submit(add func(*stream.Batch), done func(stream.Outcome)) {
	b, p, err := h.begin()
	if err != nil {
		if done != nil {
			done(stream.Outcome{Err: err})
		}
		return
	}
	if done != nil {
		p.waiters = append(p.waiters, waiter{b.Len(), done})
	}
	add(b)
	h.group.End()
	h.group.Kick()
}

// commit is submit that waits for the outcome.
func (h *hosted) commit(add func(*stream.Batch)) stream.Outcome {
	done := make(chan stream.Outcome, 1)
	h.submit(add, func(o stream.Outcome) { done <- o })
	outcome, err := await(h.service, done)
	if err != nil {
		return stream.Outcome{Err: err}
	}
	return outcome
}

// settle waits until the state reflects every command that has arrived, so that
// a client which publishes or acknowledges without waiting, and then asks, sees
// what it did. In a replicated group it also proves that this node still leads.
func (h *hosted) settle() *jsapi.Error {
	if h.unapplied.Load() > 0 {
		done := make(chan stream.Outcome, 1)
		h.submit((*stream.Batch).Tick, func(o stream.Outcome) { done <- o })
		// If the disk takes nothing more, what was applied is still there to read.
		if _, err := await(h.service, done); err != nil {
			return err
		}
	}
	if !h.replicated() {
		return nil
	}
	if err := wait(h.service, h.group.Barrier); err != nil && !h.serving.Load() {
		return errNotLeader
	} else if err != nil {
		return h.noLeader()
	}
	return nil
}

func (h *hosted) replicated() bool { return h.service.clustered() && !h.group.Alone() }

// Seal is called by the group, with the batch lock held, as the open batch
// becomes an entry. It is the last moment at which deliveries can join it.
func (h *hosted) Seal(b *stream.Batch) replica.Proposal {
	p := h.opened()
	h.open = nil
	st := h.group.Lock()
	h.planRounds(st, b, p)
	st.ChooseRules(b)
	h.group.Unlock() // whatever planning put off is done at the next unlock
	if b.Len() == 0 {
		p.release()
		return nil
	}
	return p
}

// finishRollups returns once the messages that rollups have replaced are gone.
func (h *hosted) finishRollups() {
	for {
		rolling := h.lock().RollingUp()
		if h.unlock(); !rolling || h.commit((*stream.Batch).Tick).Err != nil {
			return
		}
	}
}

// shedPatience leaves time for an answer before clients give up by default.
const shedPatience = 2 * time.Second

// awaitShedding gives the messages that a request has doomed a moment to go, so that its answer shows them gone.
func (h *hosted) awaitShedding() {
	for deadline := time.Now().Add(shedPatience); time.Now().Before(deadline); {
		shedding := h.lock().Shedding()
		if h.unlock(); !shedding || h.commit((*stream.Batch).Tick).Err != nil {
			return
		}
	}
}
