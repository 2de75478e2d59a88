package cluster

import (
	"errors"
	"fmt"
	"time"

	"github.com/dotbus/dotbus/internal/transport"
)

// stage is how far a connection has got.
type stage uint8

const (
	awaitPreamble stage = iota
	awaitHello
	awaitOpen
	open
)

// lane reads one connection of a link.
type lane struct {
	mesh     *Mesh
	conn     *transport.Conn
	deadline *time.Timer
	stage    stage
	link     *link // nil until an accepted connection has logged in
	lane     Lane
	inbox    inbox
}

func (m *Mesh) newLane(conn *transport.Conn) *lane {
	deadline := time.AfterFunc(m.settings.Load().patience(), func() { conn.Close(errTimeout) })
	return &lane{mesh: m, conn: conn, deadline: deadline}
}

// Receive handles the whole frames at the start of in.
func (r *lane) Receive(in []byte) (consumed, need int) {
	consumed, need, err := r.read(in)
	r.inbox.finish(r.link)
	if err != nil {
		r.fail(err)
		return len(in), 0
	}
	if r.stage == open && r.lane == Control {
		r.link.silent.Store(0)
	}
	return consumed, need
}

func (r *lane) read(in []byte) (consumed, need int, err error) {
	if r.stage == awaitPreamble {
		if whole, err := checkPreamble(in); !whole {
			return 0, 0, err
		}
		consumed, r.stage = preamble, awaitHello
	}
	for consumed < len(in) {
		limit := maxHandshakeFrame
		if r.stage == open {
			limit = maxFrame
		}
		k, body, size, err := cutFrame(in[consumed:], limit)
		if err != nil || size > len(in)-consumed {
			return consumed, size, err
		}
		if err := r.handle(k, body); err != nil {
			return consumed, 0, err
		}
		consumed += size
	}
	return consumed, 0, nil
}

func (r *lane) handle(k kind, body []byte) error {
	switch {
	case r.stage == open:
		return r.dispatch(k, body)
	case k == kindRefusal:
		return refusal(body)
	case r.stage == awaitHello:
		r.stage = awaitOpen
		return r.handshake(k, body)
	case k != kindOpen:
		return fmt.Errorf("%w: traffic on a link that is not open", errMalformed)
	}
	err := r.mesh.opened(r.link)
	if err == nil {
		r.deadline.Stop()
		r.stage = open
	}
	return err
}

func (r *lane) dispatch(k kind, body []byte) error {
	switch l := r.link; {
	case k == kindMessage && r.lane == Traffic:
		return r.inbox.deliver(l, body)
	case k == kindInterest && r.lane == Traffic:
		return l.remote.update(body)
	case k == kindCargo && r.lane == Traffic:
		return r.inbox.unload(l, body)
	case k == kindService:
		return r.mesh.receiveService(l.name, body)
	case k == kindHold || k == kindRelease:
		return l.flows.obey(k, body)
	case k == kindNews:
		return r.mesh.hearNews(l, body)
	case k == kindPing:
		send(r.conn, kindPong, body)
		return nil
	case k == kindPong:
		return l.ponged(body)
	}
	return fmt.Errorf("%w: kind %d on lane %d", errMalformed, k, r.lane)
}

// fail closes the connection. A node that dialled is told why, unless it is only
// dialling itself or a node that it has a link to.
func (r *lane) fail(cause error) {
	accepted := r.link == nil || !r.link.dialled
	if accepted && r.stage != open && !errors.Is(cause, errSelf) && !errors.Is(cause, errSpare) {
		r.mesh.complain("refused a connection to the cluster port", r.conn.RemoteAddr().Addr().String(), cause)
		send(r.conn, kindRefusal, []byte(cause.Error()))
	}
	if r.link != nil {
		r.link.close(cause)
	}
	r.conn.Close(cause)
}

// Closed ends the link, which cannot do without any of its lanes.
func (r *lane) Closed(reason error) {
	r.deadline.Stop()
	if r.link == nil {
		return
	}
	if r.lane == Traffic {
		r.link.remote.clear()
	}
	r.link.close(reason)
}
