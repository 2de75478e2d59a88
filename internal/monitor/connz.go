package monitor

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dotbus/dotbus/internal/auth"
	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/subject"
)

const (
	clientKind            = "Client"
	authenticationFailure = "Authentication Failure"
)

// connection is a client connection, open or closed.
type connection struct {
	broker.ConnInfo
	stop   time.Time // zero while it is open
	reason string
}

func (c *connection) ip() string {
	if !c.Addr.IsValid() {
		return ""
	}
	return c.Addr.Addr().Unmap().String()
}

func (c *connection) protocol() string {
	if c.Type == auth.WebSocket {
		return "websocket"
	}
	return "nats"
}

type connz struct {
	heading
	jsapi.Page
	NumConnections int          `json:"num_connections"`
	Connections    []connDetail `json:"connections"`
}

type connDetail struct {
	ID           uint64      `json:"cid"`
	Kind         string      `json:"kind"`
	Type         string      `json:"type"`
	IP           string      `json:"ip"`
	Port         uint16      `json:"port"`
	Start        time.Time   `json:"start"`
	LastActivity time.Time   `json:"last_activity"`
	Stop         time.Time   `json:"stop,omitzero"`
	Reason       string      `json:"reason,omitempty"`
	RTT          string      `json:"rtt,omitempty"`
	Uptime       string      `json:"uptime"`
	Idle         string      `json:"idle"`
	Pending      int64       `json:"pending_bytes"`
	NumSubs      int         `json:"subscriptions"`
	Name         string      `json:"name,omitempty"`
	Lang         string      `json:"lang,omitempty"`
	Version      string      `json:"version,omitempty"`
	TLSVersion   string      `json:"tls_version,omitempty"`
	TLSCipher    string      `json:"tls_cipher_suite,omitempty"`
	User         string      `json:"authorized_user,omitempty"`
	Account      string      `json:"account,omitempty"`
	Subjects     []string    `json:"subscriptions_list,omitempty"`
	Subs         []subDetail `json:"subscriptions_list_detail,omitempty"`
	traffic
}

// connOrders holds a sort key for each order. All but cid, start and uptime put the largest first.
var connOrders = map[string]func(*connection) int64{
	"cid":        func(*connection) int64 { return 0 },
	"start":      func(c *connection) int64 { return c.Start.UnixNano() },
	"uptime":     func(c *connection) int64 { return -c.Start.UnixNano() },
	"last":       func(c *connection) int64 { return -c.LastActivity.UnixNano() },
	"idle":       func(c *connection) int64 { return c.LastActivity.UnixNano() },
	"stop":       func(c *connection) int64 { return -c.stop.UnixMicro() },
	"reason":     func(*connection) int64 { return 0 },
	"subs":       func(c *connection) int64 { return -int64(c.NumSubs) },
	"pending":    func(c *connection) int64 { return -c.Pending },
	"rtt":        func(c *connection) int64 { return -int64(c.RTT) },
	"msgs_to":    func(c *connection) int64 { return -c.Out.Msgs },
	"msgs_from":  func(c *connection) int64 { return -c.In.Msgs },
	"bytes_to":   func(c *connection) int64 { return -c.Out.Bytes },
	"bytes_from": func(c *connection) int64 { return -c.In.Bytes },
}

// connQuery says which connections a request wants, and what of each.
type connQuery struct {
	open, closed            bool
	id                      uint64
	account, user, interest string
	order, search           string
	auth, subjects, subs    bool
}

func readConnQuery(p *params) connQuery {
	q := connQuery{
		id: uint64(p.number("cid")), account: p.account(), user: p.text("user"), interest: p.text("filter_subject"),
		order: cmp.Or(p.text("sort"), "cid"), auth: p.flag("auth"), search: strings.ToLower(p.text("search")),
		subs: p.text("subs") == "detail" || p.flag("subscriptions_detail"),
	}
	q.subjects = !q.subs && p.flag("subs", "subscriptions")
	switch strings.ToLower(p.text("state")) {
	case "", "open", "0":
		q.open = true
	case "closed", "1":
		q.closed = true
	case "all", "any", "2":
		q.open, q.closed = true, true
	default:
		p.reject("state", "open, closed or all")
	}
	if connOrders[q.order] == nil {
		p.reject("sort", "cid, start, uptime, last, idle, stop, reason, subs, pending, rtt, msgs_to, msgs_from, bytes_to or bytes_from")
	}
	if q.interest != "" && !subject.ValidPattern(q.interest) {
		p.reject("filter_subject", "a valid subject")
	}
	if p.text("mqtt_client") != "" {
		q.open, q.closed = false, false // there are no MQTT clients
	}
	return q
}

func (q *connQuery) skips(c connection) bool {
	listens := func(s broker.SubInfo) bool { return subject.Overlaps(s.Subject, q.interest) }
	return q.id != 0 && c.ID != q.id || q.account != "" && c.Account != q.account || q.user != "" && c.User != q.user ||
		q.interest != "" && !slices.ContainsFunc(c.Subs, listens) || q.search != "" && !c.mentions(q.search)
}

// mentions reports whether text, in lower case, is part of something that the connection is known by.
func (c *connection) mentions(text string) bool {
	return slices.ContainsFunc([]string{c.Name, c.User, c.Account, c.Lang, c.ip()}, func(field string) bool {
		return strings.Contains(strings.ToLower(field), text)
	})
}

func (m *Monitor) connz(p *params) (any, error) {
	q, w := readConnQuery(p), p.window()
	if p.err != nil {
		return nil, p.err
	}
	var conns []connection
	if q.closed {
		conns = m.closed.all()
	}
	if q.open {
		for _, info := range m.server.Broker.Connections(q.interest != "") {
			conns = append(conns, connection{ConnInfo: info})
		}
	}
	conns = slices.DeleteFunc(conns, q.skips)
	key := connOrders[q.order]
	slices.SortFunc(conns, func(a, b connection) int {
		if q.order == "reason" && a.reason != b.reason {
			return strings.Compare(a.reason, b.reason)
		}
		return cmp.Or(cmp.Compare(key(&a), key(&b)), cmp.Compare(a.ID, b.ID))
	})

	out := connz{heading: m.heading(), Connections: []connDetail{}}
	conns, out.Page = jsapi.Paginate(conns, w.offset, w.limit)
	for _, c := range conns {
		if q.subs || q.subjects { // gathered for this page only
			now, _ := m.server.Broker.Connection(c.ID, true)
			c.Subs = now.Subs
		}
		out.Connections = append(out.Connections, q.describe(&c, out.Now))
	}
	out.NumConnections = len(conns)
	return out, nil
}

func (q *connQuery) describe(c *connection, now time.Time) connDetail {
	if !c.stop.IsZero() {
		now = c.stop
	}
	d := connDetail{
		ID: c.ID, Kind: clientKind, Type: c.protocol(), IP: c.ip(), Port: c.Addr.Port(),
		Start: c.Start.UTC(), LastActivity: c.LastActivity.UTC(), Stop: c.stop, Reason: c.reason,
		RTT: formatRTT(c.RTT), Uptime: formatAge(now.Sub(c.Start)), Idle: formatAge(now.Sub(c.LastActivity)),
		Pending: c.Pending, NumSubs: c.NumSubs, Name: c.Name, Lang: c.Lang, Version: c.Version,
		traffic: describeTraffic(c.Traffic),
	}
	if c.TLS != nil {
		d.TLSVersion, d.TLSCipher = strings.TrimPrefix(tls.VersionName(c.TLS.Version), "TLS "), tls.CipherSuiteName(c.TLS.CipherSuite)
	}
	if q.auth {
		d.User, d.Account = c.User, c.Account
	}
	for _, s := range c.Subs {
		if q.subs {
			d.Subs = append(d.Subs, describeSub(s))
		} else if q.subjects {
			d.Subjects = append(d.Subjects, s.Subject)
		}
	}
	return d
}

func formatRTT(rtt time.Duration) string {
	if rtt == 0 {
		return ""
	}
	return rtt.Round(time.Microsecond).String()
}

// formatAge writes whole seconds, with days above 24 hours: 3d4h0m5s.
func formatAge(age time.Duration) string {
	const day = 24 * time.Hour
	if age = max(age, 0).Truncate(time.Second); age < day {
		return age.String()
	}
	return fmt.Sprintf("%dd%dh%dm%ds", age/day, age%day/time.Hour, age%time.Hour/time.Minute, age%time.Minute/time.Second)
}
