package monitor

import (
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/config"
)

// ErrKicked is why a connection was closed by a KICK request.
var ErrKicked = errors.New("kicked by an operator")

// request is one $SYS request on its way to a worker.
type request struct {
	account *broker.Account // where it arrived, and where the reply goes
	reply   []byte
	body    []byte
	answer  answer
}

// answer builds the whole reply to a request.
type answer func(*params) any

// envelope is the reply to most requests.
type envelope struct {
	Server serverInfo `json:"server"`
	Data   any        `json:"data,omitempty"`
	Error  *failure   `json:"error,omitempty"`
}

// serverInfo names the sender of a reply or an event.
type serverInfo struct {
	Name      string    `json:"name"`
	Host      string    `json:"host"`
	ID        string    `json:"id"`
	Cluster   string    `json:"cluster,omitempty"`
	Domain    string    `json:"domain,omitempty"`
	Version   string    `json:"ver"`
	Tags      []string  `json:"tags,omitempty"`
	JetStream bool      `json:"jetstream"`
	Flags     int       `json:"flags"` // the lowest bit repeats JetStream
	Seq       uint64    `json:"seq"`
	Time      time.Time `json:"time"`
}

func (m *Monitor) serverInfo() serverInfo {
	info, opts := m.server.Broker.Info(), m.settings.Load()
	s := serverInfo{
		Name: info.ServerName, Host: info.Host, ID: info.ServerID, Version: info.Version,
		Cluster: opts.Cluster.Name, Domain: opts.JetStream.Domain, Tags: opts.ServerTags, JetStream: opts.JetStream.Enabled,
		Seq: m.sequence.Add(1), Time: time.Now().UTC(),
	}
	if s.JetStream {
		s.Flags = 1
	}
	return s
}

func (m *Monitor) refusal(err error) envelope {
	return envelope{Server: m.serverInfo(), Error: asFailure(err)}
}

// wrapped answers with a report in an envelope. An account that is not empty is all it shows.
func (m *Monitor) wrapped(build report, account string) answer {
	return func(p *params) any {
		p.confined = account
		data, err := build(m, p)
		if err != nil {
			return m.refusal(err)
		}
		return envelope{Server: m.serverInfo(), Data: data}
	}
}

// isTrusted reports whether the clients of a may ask about the whole server. With no
// logins, no one can enter the system account, and every client has the same rights.
func (m *Monitor) isTrusted(a *broker.Account) bool {
	return a == m.server.Broker.SystemAccount() || a.Name() == config.GlobalAccount && !m.settings.Load().HasLogins()
}

// route returns how to answer a request made in account a, or nil if this server does not.
func (m *Monitor) route(a *broker.Account, name string) answer {
	if m.isTrusted(a) {
		return m.routeSystem(name, a == m.server.Broker.SystemAccount())
	}
	switch name {
	case "SERVER.PING.CONNZ", "ACCOUNT.PING.CONNZ":
		return m.wrapped((*Monitor).connz, a.Name())
	case "ACCOUNT.PING.STATZ":
		return m.wrapped((*Monitor).accountStatz, a.Name())
	}
	return nil
}

func (m *Monitor) routeSystem(name string, mayAct bool) answer {
	group, rest, _ := strings.Cut(name, ".")
	target, kind, _ := strings.Cut(rest, ".")
	switch {
	case group == "ACCOUNT":
		return m.routeAccount(target, kind)
	case group != "SERVER", target != "PING" && target != m.server.Broker.Info().ServerID:
		return nil
	case kind == "" || kind == "STATSZ":
		return func(*params) any { return m.statsMessage() }
	case kind == "IDZ":
		return func(*params) any { return m.serverInfo() }
	case reports[kind] != nil:
		return m.wrapped(reports[kind], "")
	case actions[kind] != nil && target != "PING" && mayAct:
		return m.wrapped(actions[kind], "")
	case actions[kind] != nil && target != "PING":
		return func(*params) any {
			return m.refusal(failf(http.StatusForbidden, "%s needs a login to the system account", kind))
		}
	case unsupported[kind] != "":
		return func(*params) any {
			return m.refusal(failf(http.StatusNotImplemented, "%s is not supported: %s", kind, unsupported[kind]))
		}
	}
	return nil
}

func (m *Monitor) routeAccount(account, kind string) answer {
	if account == "PING" {
		account = ""
	}
	switch kind {
	case "CONNZ", "SUBSZ", "LEAFZ":
		return m.wrapped(reports[kind], account)
	case "JSZ":
		return m.wrapped((*Monitor).accountJsz, account)
	case "STATZ":
		return m.wrapped((*Monitor).accountStatz, account)
	case "INFO":
		return m.wrapped(func(m *Monitor, p *params) (any, error) { return m.accountDetail(p.account()) }, account)
	case "CONNS":
		return func(*params) any {
			stats, err := m.statsOf(account)
			if err != nil {
				return m.refusal(err)
			}
			return m.connsEvent(stats)
		}
	}
	return nil
}

// actions change the server, so they take a system login and name one server.
var actions = map[string]report{
	"RELOAD": func(m *Monitor, _ *params) (any, error) {
		// A reload waits for a shutdown under way, which in turn waits for this worker.
		done := make(chan error, 1)
		go func() { done <- m.server.Reload() }()
		select {
		case err := <-done:
			return nil, err
		case <-m.stopping:
			return nil, failf(http.StatusServiceUnavailable, "the server is stopping")
		}
	},
	"KICK": func(m *Monitor, p *params) (any, error) {
		if id := p.number("cid"); p.err == nil && !m.server.Broker.Kick(uint64(id), ErrKicked) {
			return nil, notFound("there is no connection %d", id)
		}
		return nil, p.err
	},
}

var unsupported = map[string]string{
	"PROFILEZ":  "start the server with --profile",
	"EXPVARZ":   "see /metrics",
	"IPQUEUESZ": "it describes queues that only nats-server has",
	"RAFTZ":     "stream info shows each stream's replicas",
	"LDM":       "close one client with KICK, or put the server in lame duck mode",
}

func (m *Monitor) work(queue <-chan *request) {
	for {
		select {
		case <-m.stopping:
			return
		case r := <-queue:
			var reply any
			p, err := paramsFromJSON(r.body)
			switch {
			case err != nil:
				reply = m.refusal(err)
			case m.isAddressed(p):
				reply = r.answer(p)
			default:
				continue
			}
			r.account.Publish(&broker.Message{Subject: r.reply, Payload: encode(reply)})
		}
	}
}

// isAddressed applies the options by which a request to all servers picks some of them.
func (m *Monitor) isAddressed(p *params) bool {
	info, opts := m.server.Broker.Info(), m.settings.Load()
	matches := strings.Contains
	if p.flag("exact_match") {
		matches = func(have, want string) bool { return want == "" || have == want }
	}
	if p.flag("leader_only") && m.server.Streams != nil {
		if meta := m.server.Streams.Meta(); meta != nil && meta.Leader != info.ServerName {
			return false
		}
	}
	domain := p.text("domain")
	lacks := func(tag string) bool { return !slices.Contains(opts.ServerTags, strings.ToLower(tag)) }
	return matches(info.ServerName, p.text("server_name")) && matches(info.Host, p.text("host")) &&
		matches(opts.Cluster.Name, p.text("cluster")) &&
		(domain == "" || domain == opts.JetStream.Domain) && !slices.ContainsFunc(p.values["tags"], lacks)
}

func encode(document any) []byte {
	data, err := json.Marshal(document)
	if err != nil {
		panic(err) // every document is one of this package's plain types
	}
	return data
}
