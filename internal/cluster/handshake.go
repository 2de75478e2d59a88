package cluster

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/dotbus/dotbus/internal/auth"
	"github.com/dotbus/dotbus/internal/transport"
)

// hello is the first frame in each direction. The listener sends its own only to a
// dialler that has logged in.
type hello struct {
	Cluster string `json:"cluster"`
	Node    Node   `json:"node"`

	Link     string `json:"link,omitempty"`
	Lane     Lane   `json:"lane,omitempty"`
	User     string `json:"user,omitempty"`
	Password string `json:"password,omitempty"`
}

// refusal is the peer's reason for turning this node away.
type refusal string

func (r refusal) Error() string { return fmt.Sprintf("refused: %.200q", string(r)) }

var (
	errLogin   = errors.New("wrong cluster user or password")
	errTimeout = errors.New("the handshake took too long")
	errSelf    = errors.New("the route leads to this node")
)

// patience bounds the time from connecting to being adopted.
func (s *settings) patience() time.Duration { return cmp.Or(s.AuthTimeout, 2*time.Second) }

func (m *Mesh) accept(conn *transport.Conn) transport.Handler {
	conn.Send(appendPreamble(nil))
	return m.newLane(conn)
}

// introduce sends h, with who this node is. It needs m.mu.
func (m *Mesh) introduce(conn *transport.Conn, k kind, h hello) {
	h.Cluster, h.Node = m.settings.Load().Name, m.self
	body, _ := json.Marshal(h) //nolint:gosec // sending the password is the purpose; strings and numbers always encode
	send(conn, k, body)
}

// handshake takes the peer's first frame.
func (r *lane) handshake(k kind, body []byte) error {
	var h hello
	want, dialled := kindHello, r.link != nil
	if dialled {
		want = kindWelcome
	}
	if k != want || json.Unmarshal(body, &h) != nil || h.Node.Name == "" || h.Node.ID == "" || h.Lane >= laneCount {
		return fmt.Errorf("%w: expected a greeting", errMalformed)
	}
	m, set := r.mesh, r.mesh.settings.Load()
	if !dialled && set.password != nil {
		if err := set.password.Verify(auth.Secret(h.Password)); err != nil || h.User != set.User {
			return errLogin
		}
	}
	if h.Cluster != set.Name {
		return fmt.Errorf("the cluster names differ: %q and %q", h.Cluster, set.Name)
	}
	h.Node.locate(r.conn.RemoteAddr().Addr())

	m.mu.Lock()
	defer m.mu.Unlock()
	if h.Node.ID == m.id {
		if !dialled {
			m.introduce(r.conn, kindWelcome, hello{})
		}
		return errSelf
	}
	if !dialled {
		if err := r.join(h); err != nil {
			return err
		}
	}
	if err := m.identify(r.link, h.Node); err != nil {
		return err
	}
	if !dialled {
		m.introduce(r.conn, kindWelcome, hello{})
	}
	m.decide(r.link)
	return nil
}

// join makes an accepted connection a lane of the link that h names. It needs Mesh.mu.
func (r *lane) join(h hello) error {
	m := r.mesh
	l := m.forming[h.Link]
	if l == nil {
		l = m.newLink(h.Link, false)
		m.forming[h.Link] = l
	}
	if l.conns[h.Lane] != nil {
		return fmt.Errorf("%w: a lane was opened twice", errMalformed)
	}
	r.link, r.lane, l.conns[h.Lane] = l, h.Lane, r.conn
	return nil
}
