package cluster

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"net"
	"net/url"
	"slices"
	"time"

	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/transport"
)

// target is an address that the mesh keeps a link to: a configured route, or a node
// that another has told of. Its fields are under Mesh.mu.
type target struct {
	address    string
	login      *url.Userinfo // nil: the cluster's own
	configured bool
	node       string // the name that answered there last
	selfAt     string // an address behind it that is this node
	stop       context.CancelFunc
}

const (
	firstRetry, lastRetry = 50 * time.Millisecond, time.Second
	// forgetAfter is how long a node that no route names is dialled in vain.
	forgetAfter = time.Hour
	maxTargets  = 1024
)

// setRoutes starts dialling new routes and stops dialling those that are gone. Links
// that exist stay. It needs m.mu.
func (m *Mesh) setRoutes(routes []*url.URL) {
	wanted := map[string]bool{}
	for _, route := range routes {
		key := "route " + route.Host
		wanted[key] = true
		m.keep(key, &target{address: route.Host, configured: true}).login = route.User
	}
	for key, t := range m.targets {
		if t.configured && !wanted[key] {
			t.stop()
			delete(m.targets, key)
		}
	}
}

// discover needs m.mu.
func (m *Mesh) discover(n Node) {
	if n.Name != m.name && len(m.targets) < maxTargets {
		m.keep("node "+n.Name, &target{node: n.Name}).address = n.Address
	}
}

// keep returns the target under key, which is fresh if there was none. It needs m.mu.
func (m *Mesh) keep(key string, fresh *target) *target {
	if t := m.targets[key]; t != nil {
		return t
	}
	ctx, stop := context.WithCancel(m.ctx)
	fresh.stop, m.targets[key] = stop, fresh
	if ctx.Err() == nil {
		m.running.Go(func() { m.pursue(ctx, key, fresh) })
	}
	return fresh
}

// Complete reports whether every configured route leads to a connected node, or to this one.
func (m *Mesh) Complete() bool { return m.unreached.Load() == 0 }

// countUnreached needs m.mu.
func (m *Mesh) countUnreached() {
	n := int32(0)
	for _, t := range m.targets {
		if t.configured && t.node != m.name && m.links()[t.node] == nil {
			n++
		}
	}
	m.unreached.Store(n)
}

// pursue dials t whenever there is no link to the node behind it.
func (m *Mesh) pursue(ctx context.Context, key string, t *target) {
	pause, lastLinked := firstRetry, time.Now()
	for attempt := 0; ; attempt++ {
		m.mu.Lock()
		now := *t
		m.mu.Unlock()
		if l := m.links()[now.node]; l != nil {
			select {
			case <-l.ended:
			case <-ctx.Done():
			}
			pause, lastLinked = firstRetry, time.Now()
		} else if !now.configured && time.Since(lastLinked) > forgetAfter {
			m.mu.Lock()
			t.stop()
			delete(m.targets, key)
			m.mu.Unlock()
		} else if m.try(ctx, t, now, attempt) {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
			pause = min(2*pause, lastRetry)
		}
	}
}

// try dials t once, as it stands in now, and reports whether it can only lead to this node.
// A name that stands for several hosts leads to each in turn.
func (m *Mesh) try(ctx context.Context, t *target, now target, attempt int) (onlySelf bool) {
	set := m.settings.Load()
	ctx, cancel := context.WithTimeout(ctx, set.patience())
	defer cancel()
	host, port, _ := net.SplitHostPort(now.address) // a bad address fails the lookup
	hosts, err := net.DefaultResolver.LookupHost(ctx, host)
	var name, address string
	if err == nil {
		slices.Sort(hosts)
		if address = net.JoinHostPort(hosts[attempt%len(hosts)], port); address == now.selfAt {
			return false
		}
		name, err = m.dial(ctx, address, set.clientTLS(host, now.configured, attempt), set.login(now.login))
	}
	if name == "" {
		// The first attempts often only find that the other node has yet to start.
		if _, refused := errors.AsType[refusal](err); refused || attempt >= 4 && now.node != m.name {
			m.complain("cannot connect to a node; retrying", now.address, err)
		}
		return false
	}
	if now.configured {
		m.mu.Lock()
		if t.node = name; name == m.name {
			t.selfAt = address
		}
		m.countUnreached()
		m.mu.Unlock()
	}
	return name == m.name && (net.ParseIP(host) != nil || config.IsLoopback(host))
}

// dial opens a link, and returns the name of the node at address if it let us log in.
func (m *Mesh) dial(ctx context.Context, address string, encrypt *tls.Config, login *url.Userinfo) (string, error) {
	l := m.newLink(rand.Text(), true)
	password, _ := login.Password()
	for which := range laneCount {
		conn, err := m.hub.Dial(ctx, address, encrypt, func(conn *transport.Conn) transport.Handler {
			r := m.newLane(conn)
			r.link, r.lane = l, which
			return r
		})
		if err != nil {
			l.close(err)
			break
		}
		m.mu.Lock()
		if l.reason == nil {
			l.conns[which] = conn
		} else {
			conn.Close(l.reason)
		}
		m.mu.Unlock()
	}
	m.mu.Lock()
	for which := Control; which < laneCount && l.reason == nil; which++ {
		l.conns[which].Send(appendPreamble(nil))
		m.introduce(l.conns[which], kindHello, hello{Link: l.id, Lane: which, User: login.Username(), Password: password})
	}
	m.mu.Unlock()

	select {
	case <-l.ready:
	case <-l.ended:
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if errors.Is(l.reason, errSelf) {
		return m.name, nil
	}
	return l.name, l.reason
}

// login returns a route's own login, or else the first that a route has, or else the
// cluster's. Routes come first because the cluster's password may be a hash.
func (s *settings) login(ofRoute *url.Userinfo) *url.Userinfo {
	if ofRoute != nil {
		return ofRoute
	}
	for _, route := range s.Routes {
		if route.User != nil {
			return route.User
		}
	}
	return url.UserPassword(s.User, s.Password.Reveal())
}

// clientTLS names the host that a certificate must be for. A node that is known only by
// its IP address may instead hold a certificate for a route's name, as when all share one.
func (s *settings) clientTLS(host string, configured bool, attempt int) *tls.Config {
	if s.TLS == nil {
		return nil
	}
	names := []string{host}
	if !configured && net.ParseIP(host) != nil {
		for _, route := range s.Routes {
			names = append(names, route.Hostname())
		}
	}
	encrypt := s.TLS.Config.Clone()
	encrypt.ServerName = names[attempt%len(names)]
	return encrypt
}
