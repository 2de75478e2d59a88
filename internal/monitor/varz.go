package monitor

import (
	"runtime"
	"time"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/wire"
)

type count struct {
	Msgs  int64 `json:"msgs"`
	Bytes int64 `json:"bytes"`
}

type traffic struct {
	InMsgs   int64 `json:"in_msgs"`
	InBytes  int64 `json:"in_bytes"`
	OutMsgs  int64 `json:"out_msgs"`
	OutBytes int64 `json:"out_bytes"`
}

func describeTraffic(t broker.Traffic) traffic {
	return traffic{t.In.Msgs, t.In.Bytes, t.Out.Msgs, t.Out.Bytes}
}

// load is the part that the server's variables and its statistics share.
type load struct {
	Start            time.Time `json:"start"`
	Memory           int64     `json:"mem"`
	CPU              float64   `json:"cpu"`
	Cores            int       `json:"cores"`
	MaxProcs         int       `json:"gomaxprocs"`
	Connections      int       `json:"connections"`
	TotalConnections uint64    `json:"total_connections"`
	Subscriptions    int       `json:"subscriptions"`
	SlowConsumers    int64     `json:"slow_consumers"`
	StaleConnections int64     `json:"stale_connections"`
}

func (m *Monitor) load(stats broker.Stats) load {
	memory, cpu := m.process.usage(m.started)
	return load{
		Start: m.started, Memory: memory, CPU: cpu, Cores: runtime.NumCPU(), MaxProcs: runtime.GOMAXPROCS(0),
		Connections: stats.Connections, TotalConnections: stats.TotalConnections, Subscriptions: stats.Subscriptions,
		SlowConsumers: stats.SlowConsumers, StaleConnections: stats.StaleConnections,
	}
}

type varz struct {
	wire.Info
	load
	traffic
	Now            time.Time     `json:"now"`
	Uptime         string        `json:"uptime"`
	ConfigLoadTime time.Time     `json:"config_load_time"`
	Tags           []string      `json:"tags,omitempty"`
	SystemAccount  string        `json:"system_account"`
	MaxConnections int           `json:"max_connections"`
	MaxSubs        int           `json:"max_subscriptions,omitempty"`
	MaxControlLine int           `json:"max_control_line"`
	MaxPending     int           `json:"max_pending"`
	PingInterval   time.Duration `json:"ping_interval"`
	PingMax        int           `json:"ping_max"`
	WriteDeadline  time.Duration `json:"write_deadline"`
	AuthTimeout    float64       `json:"auth_timeout"`
	TLSTimeout     float64       `json:"tls_timeout"`
	HTTPHost       string        `json:"http_host"`
	HTTPPort       int           `json:"http_port"`
	HTTPSPort      int           `json:"https_port"`
	HTTPBasePath   string        `json:"http_base_path"`
	Routes         int           `json:"routes"`
	Remotes        int           `json:"remotes"`
	LeafNodes      int           `json:"leafnodes"`

	// These hide Info's fields of the same names.
	Cluster   clusterVars `json:"cluster"`
	JetStream streamVars  `json:"jetstream"`

	WebSocket webSocketVars `json:"websocket"`

	AuthFailures int64 `json:"auth_failures"`
	Denied       int64 `json:"permission_violations"`
	Undeclared   int64 `json:"undeclared_subjects"`
	Malformed    int64 `json:"malformed_subjects"`
	Looped       int64 `json:"looped_msgs"`
}

type clusterVars struct {
	Name string   `json:"name,omitempty"`
	Host string   `json:"addr,omitempty"`
	Port int      `json:"cluster_port,omitempty"`
	URLs []string `json:"urls,omitempty"`
}

type webSocketVars struct {
	Host        string `json:"host,omitempty"`
	Port        int    `json:"port,omitempty"`
	NoTLS       bool   `json:"no_tls,omitempty"`
	Compression bool   `json:"compression,omitempty"`
}

func (m *Monitor) varz(*params) (any, error) {
	opts, stats, now, routes := m.settings.Load(), m.server.Broker.Stats(), time.Now().UTC(), len(m.routes())
	limits := opts.Limits
	v := varz{
		Info: m.server.Broker.Info(), load: m.load(stats), traffic: describeTraffic(stats.Traffic),
		Now: now, Uptime: formatAge(now.Sub(m.started)), ConfigLoadTime: opts.loaded,
		Tags: opts.ServerTags, SystemAccount: opts.SystemAccount,
		MaxConnections: limits.MaxConnections, MaxSubs: limits.MaxSubscriptions,
		MaxControlLine: limits.MaxControlLine, MaxPending: limits.MaxPending,
		PingInterval: limits.PingInterval, PingMax: limits.PingMax, WriteDeadline: limits.WriteDeadline,
		AuthTimeout: opts.AuthTimeout.Seconds(), Routes: routes, Remotes: routes, Cluster: describeCluster(opts.Cluster),
		JetStream:    m.streamVars(),
		AuthFailures: stats.AuthFailures, Denied: stats.Denied, Undeclared: stats.Undeclared, Malformed: stats.Malformed, Looped: stats.Looped,
	}
	v.MaxPayload, v.AuthRequired = limits.MaxPayload, opts.HasLogins()
	if t := opts.TLS; t != nil {
		v.TLSTimeout, v.TLSRequired, v.TLSVerify = t.Timeout.Seconds(), !opts.AllowNonTLS, t.Verify
	}
	if ws := opts.WebSocket; ws.Enabled {
		v.WebSocket = webSocketVars{ws.Listen.Host, ws.Listen.Port, ws.TLS == nil, ws.Compression}
	}
	if h := opts.HTTP; h.Enabled {
		v.HTTPHost, v.HTTPBasePath, v.HTTPPort = h.Listen.Host, h.BasePath, int(m.httpPort.Load())
		if h.TLS != nil {
			v.HTTPPort, v.HTTPSPort = 0, v.HTTPPort
		}
	}
	return v, nil
}

func describeCluster(c config.Cluster) clusterVars {
	v := clusterVars{Name: c.Name}
	if c.Enabled {
		v.Host, v.Port = c.Listen.Host, c.Listen.Port
	}
	for _, route := range c.Routes {
		v.URLs = append(v.URLs, route.Host) // without its login
	}
	return v
}

type statsMessage struct {
	Server serverInfo  `json:"server"`
	Stats  serverStats `json:"statsz"`
}

type serverStats struct {
	load
	ActiveAccounts int           `json:"active_accounts"`
	ActiveServers  int           `json:"active_servers"`
	Sent           count         `json:"sent"`
	Received       count         `json:"received"`
	Routes         []routeStats  `json:"routes,omitempty"`
	JetStream      streamVars    `json:"jetstream,omitzero"`
	Syncs          int64         `json:"syncs,omitempty"`
	SyncTime       time.Duration `json:"sync_time,omitempty"`
}

func (m *Monitor) statsMessage() statsMessage {
	stats := m.server.Broker.Stats()
	s := serverStats{load: m.load(stats), Sent: count(stats.Out), Received: count(stats.In), JetStream: m.streamVars()}
	for _, a := range stats.Accounts {
		if a.Connections > 0 {
			s.ActiveAccounts++
		}
	}
	for _, r := range m.routes() {
		s.Routes = append(s.Routes, routeStats{r.ID, r.RemoteName, count(r.Out), count(r.In), r.Pending})
	}
	s.Syncs, s.SyncTime = m.syncs.count.Load(), time.Duration(m.syncs.nanos.Load())
	s.ActiveServers = 1 + len(s.Routes)
	return statsMessage{m.serverInfo(), s}
}
