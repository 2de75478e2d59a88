package console

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"

	"github.com/dotbus/dotbus/internal/subject"
)

// ClientName is the name of the console's connections to the broker.
const ClientName = "dotbus console"

const (
	// replyWait is how long a request waits for its first reply, and stragglerWait for each further one.
	replyWait     = 5 * time.Second
	stragglerWait = 500 * time.Millisecond

	// lineOverhead is room for the rest of a command: its verb, sizes and the end of its reply subject.
	lineOverhead = 64
)

var errNoReply = fmt.Errorf("no reply came within %v", replyWait)

// client is a page's connection to the broker.
type client struct {
	nc      *nats.Conn
	conn    *corked
	inbox   string // ends with a dot
	maxLine int

	turn      sync.Mutex // see checked
	listening bool       // to the inbox; guarded by turn

	mu      sync.Mutex
	waiting map[string]chan *nats.Msg // by reply subject
}

type connector func() (net.Conn, error)

// InProcessConn makes a connector a [nats.InProcessConnProvider].
func (c connector) InProcessConn() (net.Conn, error) { return c() }

func dial(server Server, login credentials, onClose func()) (*client, error) {
	prefix := cmp.Or(login.Inbox, "_INBOX")
	if !subject.ValidLiteral(prefix) {
		return nil, fmt.Errorf("%w: the inbox prefix must be a subject without wildcards", errWrongLogin)
	}
	conn := new(corked)
	connect := func() (_ net.Conn, err error) {
		conn.Conn, err = server.Connect()
		return conn, err
	}
	nc, err := nats.Connect("", nats.InProcessServer(connector(connect)), nats.Name(ClientName), nats.NoReconnect(), nats.Timeout(patience),
		nats.UserInfo(login.User, login.Password), nats.Token(login.Token),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}), // checked reports them
		nats.ClosedHandler(func(*nats.Conn) { onClose() }))
	if errors.Is(err, nats.ErrAuthorization) {
		return nil, errWrongLogin
	}
	if err != nil {
		return nil, err
	}
	return &client{
		nc: nc, conn: conn, inbox: prefix + "." + nuid.Next() + ".", maxLine: server.Options().Limits.MaxControlLine,
		waiting: map[string]chan *nats.Msg{},
	}, nil
}

// checked runs commands and returns the broker's refusal of them, if any. The protocol does
// not say which command an error answers, so they take turns, and each waits for a PONG.
func (c *client) checked(commands func() error) error {
	c.turn.Lock()
	defer c.turn.Unlock()
	return c.confirm(commands)
}

func (c *client) confirm(commands func() error) error {
	before := c.nc.LastError()
	if err := commands(); err != nil {
		return err
	}
	if err := c.nc.FlushTimeout(patience); err != nil {
		return err
	}
	if after := c.nc.LastError(); after != before && !errors.Is(after, nats.ErrSlowConsumer) { //nolint:errorlint // each refusal is a new value
		return after
	}
	return nil
}

// fits refuses a subject for which the broker would close the connection.
func (c *client) fits(name string) error {
	if limit := c.maxLine - len(c.inbox) - lineOverhead; len(name) > limit {
		return fmt.Errorf("the subject is too long: it may have %d bytes", limit)
	}
	return nil
}

func (c *client) publish(m *nats.Msg) error {
	if err := c.fits(m.Subject); err != nil {
		return err
	}
	if !subject.ValidLiteral(m.Subject) {
		return fmt.Errorf("%q is not a subject to publish to: it needs tokens joined by dots, with no spaces or wildcards", m.Subject)
	}
	return c.checked(func() error { return c.nc.PublishMsg(m) })
}

// listen subscribes to the inbox, once: each new subscription makes the account's publishers look up their routes again.
func (c *client) listen() error {
	c.turn.Lock()
	defer c.turn.Unlock()
	if c.listening {
		return nil
	}
	var sub *nats.Subscription
	err := c.confirm(func() (err error) {
		sub, err = c.nc.Subscribe(c.inbox+"*", func(m *nats.Msg) {
			c.mu.Lock()
			defer c.mu.Unlock()
			select {
			case c.waiting[m.Subject] <- m:
			default: // late, or more than were asked for
			}
		})
		return err
	})
	if c.listening = err == nil; err != nil {
		_ = sub.Unsubscribe() // the broker never had it
	}
	return err
}

// request returns at least one reply, and at most want.
func (c *client) request(ctx context.Context, m *nats.Msg, want int) (replies []*nats.Msg, err error) {
	if err := c.listen(); err != nil {
		return nil, err
	}
	m.Reply = c.inbox + nuid.Next()
	arrived := make(chan *nats.Msg, want)
	c.mu.Lock()
	c.waiting[m.Reply] = arrived
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.waiting, m.Reply)
	}()
	if err := c.publish(m); err != nil {
		return nil, err
	}
	for wait := replyWait; len(replies) < want; wait = stragglerWait {
		select {
		case reply := <-arrived:
			if len(reply.Data) == 0 && reply.Header.Get("Status") == "503" {
				return nil, fmt.Errorf("%w on %s", nats.ErrNoResponders, m.Subject)
			}
			replies = append(replies, reply)
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(wait):
			if len(replies) == 0 {
				return nil, errNoReply
			}
			return replies, nil
		}
	}
	return replies, nil
}
