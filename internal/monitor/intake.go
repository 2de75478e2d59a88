package monitor

import (
	"bytes"
	"net/http"
	"strings"

	"github.com/dotbus/dotbus/internal/broker"
)

// A request is taken only by the server that its sender is connected to, since no
// other knows the sender's permissions. That server passes it on to the rest of the
// cluster as relayPrefix + account + name, in the system account, where no client can
// publish. Each server then replies straight to the sender.
const (
	requestPrefix = "$SYS.REQ."
	relayPrefix   = "$SYS.SERVER.RELAY."

	// maxRequestBody bounds the options of a request, and so what the queues hold.
	maxRequestBody = 16 << 10
)

// subscribe listens for requests in each account that is new. Which requests an
// account may make is decided as each arrives, so a reload changes nothing else here.
func (m *Monitor) subscribe() {
	listen := func(a *broker.Account, options broker.SubscribeOptions, receive broker.ReceiverFunc) {
		sub, err := a.SubscribeWith(options, receive)
		if err != nil {
			panic(err) // the patterns are constants
		}
		m.services[a] = append(m.services[a], sub)
	}
	for _, a := range m.server.Broker.Accounts() {
		if m.services[a] != nil {
			continue
		}
		listen(a, broker.SubscribeOptions{Subject: requestPrefix + ">", Local: true}, func(b *broker.Batch, msg *broker.Message) {
			if !mayAnswer(msg) || !m.receive(a, b, msg) {
				b.Decline()
			}
		})
		if a == m.server.Broker.SystemAccount() && m.settings.Load().Cluster.Enabled {
			listen(a, broker.SubscribeOptions{Subject: relayPrefix + "*.>"}, m.receiveRelayed)
		}
	}
}

// mayAnswer keeps a request from making the server publish where its sender could not.
func mayAnswer(msg *broker.Message) bool {
	if msg.Imported {
		// A service import replaces the reply subject with one that only leads back.
		// A stream import does not, and gives no right to be answered.
		_, written := msg.Written()
		return !bytes.Equal(msg.Reply, written)
	}
	return len(msg.Reply) > 0 && msg.Origin.MayReplyTo(msg.Reply)
}

// receive takes a request from a client of this server, and reports whether any server may answer.
func (m *Monitor) receive(a *broker.Account, b *broker.Batch, msg *broker.Message) bool {
	name := strings.TrimPrefix(string(msg.Subject), requestPrefix)
	if name == "USER.INFO" {
		who := msg.Origin
		m.enqueue(a, b, msg, m.wrapped(func(m *Monitor, _ *params) (any, error) { return m.userInfo(who), nil }, ""))
		return true
	}
	answer := m.route(a, name)
	if answer != nil {
		m.enqueue(a, b, msg, answer)
	}
	if answer == nil && !m.isTrusted(a) || !m.settings.Load().Cluster.Enabled {
		return answer != nil
	}
	relayed := &broker.Message{Subject: []byte(relayPrefix + a.Name() + "." + name), Reply: msg.Reply, Payload: msg.Payload}
	return b.Publish(m.server.Broker.SystemAccount(), relayed).Receivers > 0 || answer != nil
}

func (m *Monitor) receiveRelayed(b *broker.Batch, msg *broker.Message) {
	account, name, _ := strings.Cut(strings.TrimPrefix(string(msg.Subject), relayPrefix), ".")
	if a := m.server.Broker.Account(account); a != nil && msg.Origin.Remote {
		if answer := m.route(a, name); answer != nil {
			m.enqueue(a, b, msg, answer)
			return
		}
	}
	b.Decline()
}

// enqueue hands a request to a worker. It runs on the publisher's goroutine, so it never waits.
func (m *Monitor) enqueue(a *broker.Account, b *broker.Batch, msg *broker.Message, answer answer) {
	refuse := func(err error) { b.Publish(a, &broker.Message{Subject: msg.Reply, Payload: encode(m.refusal(err))}) }
	if len(msg.Payload) > maxRequestBody {
		refuse(failf(http.StatusRequestEntityTooLarge, "the request is larger than %d bytes", maxRequestBody))
		return
	}
	queue := m.accountQueue
	if a == m.server.Broker.SystemAccount() {
		queue = m.systemQueue
	}
	select {
	case queue <- &request{a, bytes.Clone(msg.Reply), bytes.Clone(msg.Payload), answer}:
	default:
		refuse(failf(http.StatusTooManyRequests, "too many monitoring requests are waiting"))
	}
}
