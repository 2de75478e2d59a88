package monitor

import (
	"net/netip"
	"time"

	"github.com/dotbus/dotbus/internal/broker"
)

// Route is the link to one other server of the cluster.
type Route struct {
	ID                   uint64
	RemoteID, RemoteName string
	Addr                 netip.AddrPort
	Start                time.Time
	RTT                  time.Duration
	Pending              int64 // bytes waiting to be written to it
	broker.Traffic
}

func (m *Monitor) routes() []Route {
	if m.server.Routes == nil {
		return nil
	}
	return m.server.Routes()
}

type routeStats struct {
	ID       uint64 `json:"rid"`
	Name     string `json:"name"`
	Sent     count  `json:"sent"`
	Received count  `json:"received"`
	Pending  int64  `json:"pending"`
}

type routez struct {
	heading
	ServerName string        `json:"server_name"`
	NumRoutes  int           `json:"num_routes"`
	Routes     []routeDetail `json:"routes"`
}

type routeDetail struct {
	ID         uint64    `json:"rid"`
	RemoteID   string    `json:"remote_id"`
	RemoteName string    `json:"remote_name"`
	IP         string    `json:"ip"`
	Port       uint16    `json:"port"`
	Start      time.Time `json:"start"`
	Uptime     string    `json:"uptime"`
	RTT        string    `json:"rtt,omitempty"`
	Pending    int64     `json:"pending_size"`
	traffic
}

func (m *Monitor) routez(*params) (any, error) {
	out := routez{heading: m.heading(), ServerName: m.server.Broker.Info().ServerName, Routes: []routeDetail{}}
	for _, r := range m.routes() {
		out.Routes = append(out.Routes, routeDetail{
			ID: r.ID, RemoteID: r.RemoteID, RemoteName: r.RemoteName, IP: r.Addr.Addr().String(), Port: r.Addr.Port(),
			Start: r.Start.UTC(), Uptime: formatAge(out.Now.Sub(r.Start)), RTT: formatRTT(r.RTT), Pending: r.Pending,
			traffic: describeTraffic(r.Traffic),
		})
	}
	out.NumRoutes = len(out.Routes)
	return out, nil
}

// A server has no gateways or leaf nodes, and says so to tools that poll every report.

func (m *Monitor) gatewayz(*params) (any, error) {
	return struct {
		heading
		Outbound struct{} `json:"outbound_gateways"`
		Inbound  struct{} `json:"inbound_gateways"`
	}{heading: m.heading()}, nil
}

func (m *Monitor) leafz(*params) (any, error) {
	return struct {
		heading
		Count int         `json:"leafnodes"`
		Leafs [0]struct{} `json:"leafs"`
	}{heading: m.heading()}, nil
}
