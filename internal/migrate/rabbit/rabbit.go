// Package rabbit reaches a RabbitMQ broker, by AMQP and by its management API. No error or
// text that it returns holds a password.
package rabbit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/dotbus/dotbus/internal/migrate/route"
)

// parseURL fills in the password if the URL has none. The example is for the error.
func parseURL(address, password, example string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimSpace(address))
	// An unescaped / ? or # ends the login early, and what follows would be shown as a path.
	if err != nil || u.Host == "" || strings.Contains(u.EscapedPath()+u.RawQuery+u.Fragment, "@") {
		return nil, fmt.Errorf("the URL must look like %s, with any / ? # or %% in the password written as %%2F %%3F %%23 %%25", example)
	}
	if given, _ := u.User.Password(); u.User != nil && given == "" && password != "" {
		u.User = url.UserPassword(u.User.Username(), password)
	}
	return u, nil
}

// Broker is the address of a vhost, and a login.
type Broker struct {
	url   *url.URL
	vhost string
	// dialLimit bounds the connection and its handshake.
	dialLimit time.Duration
}

// NewBroker takes an AMQP URL, which need not name the vhost. The password is used if the URL has none.
func NewBroker(address, password, vhost string) (*Broker, error) {
	u, err := parseURL(address, password, "amqp://user:password@host:5672")
	if err != nil {
		return nil, err
	}
	if u.Scheme != "amqp" && u.Scheme != "amqps" {
		return nil, errors.New("the URL must start with amqp:// or amqps://")
	}
	uri, err := amqp.ParseURI(u.String())
	if err != nil {
		return nil, err
	}
	if len(u.Path) > 1 && uri.Vhost != vhost {
		return nil, fmt.Errorf("the URL names the vhost %q, and the plan is for %q", uri.Vhost, vhost)
	}
	return &Broker{u, vhost, cmp.Or(time.Duration(uri.ConnectionTimeout)*time.Millisecond, 30*time.Second)}, nil
}

func (b *Broker) String() string { return b.url.Host }

// ConnectionName is what RabbitMQ shows for the connections of the migration commands.
const ConnectionName = "dotbus migrate"

// closeLimit bounds the wait for a broker that has stopped reading, as it does during a memory alarm.
const closeLimit = 5 * time.Second

// With connects, runs work and closes the connection. The context ends if the connection is lost.
func (b *Broker) With(ctx context.Context, work func(context.Context, *amqp.Connection) error) error {
	ctx, lose := context.WithCancelCause(ctx)
	defer lose(nil)
	conn, hangUp, err := b.dial(lose, func(socket net.Conn) net.Conn { return socket })
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, hangUp) // which frees any call that is waiting
	defer hangUp()
	if err = work(ctx, conn); err != nil {
		err = cmp.Or(context.Cause(ctx), err)
	}
	return err
}

func (b *Broker) dial(lost context.CancelCauseFunc, wrap func(net.Conn) net.Conn) (_ *amqp.Connection, hangUp func(), _ error) {
	properties := amqp.NewConnectionProperties()
	properties.SetClientConnectionName(ConnectionName)
	var socket net.Conn
	dial := func(network, address string) (_ net.Conn, err error) {
		if socket, err = amqp.DefaultDial(b.dialLimit)(network, address); err != nil {
			return nil, err
		}
		return wrap(socket), nil
	}
	conn, err := amqp.DialConfig(b.url.String(), amqp.Config{Vhost: b.vhost, Properties: properties, Dial: dial})
	if err != nil {
		return nil, nil, fmt.Errorf("cannot connect to RabbitMQ at %s: %w", b, err)
	}
	closed := conn.NotifyClose(make(chan *amqp.Error, 1))
	go func() {
		if reason := <-closed; reason != nil {
			lost(fmt.Errorf("lost the connection to RabbitMQ: %w", reason))
		}
	}()
	// What was not acknowledged comes again. The library closes the socket only once it has each channel's
	// lock, which a publisher holds for as long as a peer that has gone silent leaves its write blocked.
	return conn, sync.OnceFunc(func() {
		defer time.AfterFunc(closeLimit, func() { socket.Close() }).Stop()
		_ = conn.Close()
		socket.Close()
	}), nil
}

// Refused reports whether err is RabbitMQ's answer with that code.
func Refused(err error, code int) bool {
	refusal, ok := errors.AsType[*amqp.Error](err)
	return ok && refusal.Code == code
}

// Try runs work on a channel of its own, since a refusal closes the channel.
func Try(conn *amqp.Connection, work func(*amqp.Channel) error) error {
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	defer ch.Close()
	return work(ch)
}

// Inspect returns a queue's counts of ready messages and of consumers, and whether it exists.
func Inspect(conn *amqp.Connection, name string) (q amqp.Queue, exists bool, err error) {
	err = Try(conn, func(ch *amqp.Channel) (err error) {
		q, err = ch.QueueDeclarePassive(name, false, false, false, false, nil)
		return err
	})
	if Refused(err, amqp.NotFound) {
		return q, false, nil
	}
	return q, err == nil, err
}

// Bind binds a queue, and leaves out the exchanges that are gone or forbidden. It returns the refusal of each.
func Bind(conn *amqp.Connection, queue string, bindings []route.Binding) (refused map[string]error, err error) {
	refused = map[string]error{}
	for err == nil && len(bindings) > 0 {
		err = Try(conn, func(ch *amqp.Channel) error {
			for ; len(bindings) > 0; bindings = bindings[1:] {
				if b := bindings[0]; refused[b.Exchange] == nil {
					if err := ch.QueueBind(queue, b.Key, b.Exchange, false, b.Arguments); err != nil {
						return err
					}
				}
			}
			return nil
		})
		if Refused(err, amqp.NotFound) || Refused(err, amqp.AccessRefused) {
			refused[bindings[0].Exchange], err = err, nil
		}
	}
	return refused, err
}

// Confirming opens a channel whose publishes are confirmed.
func Confirming(conn *amqp.Connection) (*amqp.Channel, error) {
	ch, err := conn.Channel()
	if err != nil {
		return nil, err
	}
	return ch, ch.Confirm(false)
}

// Send publishes to a queue by name, and waits for the confirms.
func Send(ctx context.Context, ch *amqp.Channel, queue string, messages ...amqp.Publishing) (err error) {
	confirms := make([]*amqp.DeferredConfirmation, len(messages))
	for i, p := range messages {
		if confirms[i], err = ch.PublishWithDeferredConfirm("", queue, false, false, p); err != nil {
			return err
		}
	}
	for _, confirm := range confirms {
		if taken, err := confirm.WaitContext(ctx); !taken {
			return cmp.Or(err, fmt.Errorf("RabbitMQ did not take a message for queue %s", queue))
		}
	}
	return nil
}
