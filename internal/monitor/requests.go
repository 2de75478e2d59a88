package monitor

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/dotbus/dotbus/internal/auth"
	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/config"
)

const (
	requestPrefix = "$SYS.REQ."
	// maxRequestBody bounds the options of a request, and so what the queues hold.
	maxRequestBody = 16 << 10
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

// subscribe listens for requests in each account that is new. Which requests an
// account may make is decided as each arrives, so a reload changes nothing else here.
func (m *Monitor) subscribe() {
	for _, a := range m.server.Broker.Accounts() {
		if m.services[a] != nil {
			continue
		}
		sub, err := a.Subscribe(requestPrefix+">", broker.ReceiverFunc(func(b *broker.Batch, msg *broker.Message) { m.receive(a, b, msg) }))
		if err != nil {
			panic(err) // the pattern is a constant
		}
		m.services[a] = sub
	}
}

// receive runs on the publisher's goroutine.
func (m *Monitor) receive(a *broker.Account, b *broker.Batch, msg *broker.Message) {
	answer := m.route(a, msg)
	if answer == nil || !mayAnswer(msg) {
		b.Decline()
		return
	}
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

// route returns how to answer a request made in account a, or nil if this server does not.
func (m *Monitor) route(a *broker.Account, msg *broker.Message) answer {
	name := strings.TrimPrefix(string(msg.Subject), requestPrefix)
	if name == "USER.INFO" {
		if origin := msg.Origin; !origin.Remote {
			return m.wrapped(func(m *Monitor, _ *params) (any, error) { return m.userInfo(origin), nil }, "")
		}
		return nil // the server that the client is connected to answers
	}
	if a == m.server.Broker.SystemAccount() {
		return m.routeSystem(name, true)
	}
	if a.Name() == config.GlobalAccount && !m.settings.Load().HasLogins() {
		// No one can log in to the system account, and every client has the same rights.
		return m.routeSystem(name, false)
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

type userInfo struct {
	User        string           `json:"user"`
	Account     string           `json:"account"`
	Permissions *userPermissions `json:"permissions,omitempty"`
}

type userPermissions struct {
	Publish   *userRules     `json:"publish"`
	Subscribe *userRules     `json:"subscribe"`
	Responses *userResponses `json:"responses,omitempty"`
}

type userRules struct {
	Allow []string `json:"allow,omitempty"`
	Deny  []string `json:"deny,omitempty"`
}

type userResponses struct {
	Max     int           `json:"max"`
	Expires time.Duration `json:"ttl"`
}

func (m *Monitor) userInfo(who *broker.Origin) userInfo {
	info := userInfo{User: who.User, Account: who.Account.Name()}
	users := m.settings.Load().Users
	i := slices.IndexFunc(users, func(u auth.User) bool { return who.User != "" && (u.Name == who.User || u.NKey == who.User) })
	if i < 0 || users[i].Permissions == nil {
		return info
	}
	p := users[i].Permissions
	info.Permissions = &userPermissions{Publish: describeRules(p.Publish), Subscribe: describeRules(p.Subscribe)}
	if p.Responses != nil {
		info.Permissions.Responses = &userResponses{p.Responses.Max, p.Responses.Expires}
	}
	return info
}

func describeRules(r *auth.Rules) *userRules {
	switch {
	case r == nil:
		return nil
	case r.HasAllow && len(r.Allow) == 0: // clients would read an empty list as allowing everything
		return &userRules{Deny: []string{">"}}
	}
	return &userRules{r.Allow, r.Deny}
}
