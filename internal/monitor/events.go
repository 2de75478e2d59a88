package monitor

import (
	"time"

	"github.com/nats-io/nuid"

	"github.com/dotbus/dotbus/internal/broker"
)

// heartbeat is how often the statistics of the server and its accounts are published.
const heartbeat = 10 * time.Second

// advisory opens an event.
type advisory struct {
	Type      string     `json:"type"`
	ID        string     `json:"id"`
	Timestamp time.Time  `json:"timestamp"`
	Server    serverInfo `json:"server"`
}

func (m *Monitor) advisory(kind string) advisory {
	server := m.serverInfo()
	return advisory{"io.nats.server.advisory.v1." + kind, nuid.Next(), server.Time, server}
}

type clientInfo struct {
	Start   time.Time     `json:"start"`
	Stop    time.Time     `json:"stop,omitzero"`
	Host    string        `json:"host,omitempty"`
	ID      uint64        `json:"id"`
	Account string        `json:"acc"`
	User    string        `json:"user,omitempty"`
	Name    string        `json:"name,omitempty"`
	Lang    string        `json:"lang,omitempty"`
	Version string        `json:"ver,omitempty"`
	RTT     time.Duration `json:"rtt,omitempty"`
	Kind    string        `json:"kind"`
	Type    string        `json:"client_type"`
}

type connectEvent struct {
	advisory
	Client clientInfo `json:"client"`
}

// disconnectEvent counts from the client's side: Sent is what it published.
type disconnectEvent struct {
	connectEvent
	Sent     count  `json:"sent"`
	Received count  `json:"received"`
	Reason   string `json:"reason"`
}

type connsEvent struct {
	advisory
	accountStats
}

func (m *Monitor) connsEvent(stats broker.AccountStats) connsEvent {
	return connsEvent{m.advisory("account_connections"), describeAccountStats(stats)}
}

// publish sends an event, which is only built if someone listens.
func (m *Monitor) publish(subject string, event func() any) {
	system, subj := m.server.Broker.SystemAccount(), []byte(subject)
	if system.HasInterest(subj) {
		system.Publish(&broker.Message{Subject: subj, Payload: encode(event())})
	}
}

func (m *Monitor) serverSubject(kind string) string {
	return "$SYS.SERVER." + m.server.Broker.Info().ServerID + "." + kind
}

func (m *Monitor) announce(kind string) {
	m.publish(m.serverSubject(kind), func() any { return m.serverInfo() })
}

func (m *Monitor) connectionChanged(e broker.Event) {
	c := connection{ConnInfo: e.Conn}
	describe := func(kind string) connectEvent {
		return connectEvent{m.advisory(kind), clientInfo{
			Start: c.Start.UTC(), Stop: c.stop, Host: c.ip(), ID: c.ID, Account: c.Account, User: c.User,
			Name: c.Name, Lang: c.Lang, Version: c.Version, RTT: c.RTT, Kind: clientKind, Type: c.protocol(),
		}}
	}
	if e.Kind == broker.Connected {
		m.publish("$SYS.ACCOUNT."+c.Account+".CONNECT", func() any { return describe("client_connect") })
		return
	}

	subject := "$SYS.ACCOUNT." + c.Account + ".DISCONNECT"
	c.stop, c.reason = time.Now().UTC(), closeReason(e.Reason)
	if e.Kind == broker.AuthFailed {
		subject, c.reason = m.serverSubject("CLIENT.AUTH.ERR"), authenticationFailure
	}
	m.closed.add(c)
	m.publish(subject, func() any { return disconnectEvent{describe("client_disconnect"), count(c.In), count(c.Out), c.reason} })
}

func (m *Monitor) beat() {
	ticker := time.NewTicker(heartbeat)
	defer ticker.Stop()
	for {
		select {
		case <-m.stopping:
			return
		case <-ticker.C:
			m.publishStats()
		}
	}
}

func (m *Monitor) publishStats() {
	m.publish(m.serverSubject("STATSZ"), func() any { return m.statsMessage() })
	var stats map[string]broker.AccountStats // gathering them visits every connection, so wait for a listener
	for _, a := range m.server.Broker.Accounts() {
		m.publish("$SYS.ACCOUNT."+a.Name()+".SERVER.CONNS", func() any {
			if stats == nil {
				stats = map[string]broker.AccountStats{}
				for _, s := range m.server.Broker.Stats().Accounts {
					stats[s.Name] = s
				}
			}
			return m.connsEvent(stats[a.Name()])
		})
	}
}
