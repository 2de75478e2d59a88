package server

import (
	"net"
	"slices"
	"strconv"

	"github.com/dotbus/dotbus/internal/cluster"
	"github.com/dotbus/dotbus/internal/monitor"
	"github.com/dotbus/dotbus/internal/wire"
)

// openMesh binds the cluster port. It comes first, so that the parts that talk to other
// nodes can register with the mesh, and can still reach them while they stop.
func (s *Server) openMesh() (part, error) {
	opts := s.Options()
	if !opts.Cluster.Enabled {
		return nil, nil //nolint:nilnil // the part is left out
	}
	mesh, err := cluster.New(opts, cluster.Node{Name: s.name, ID: s.id, Tags: opts.ServerTags, Streams: opts.JetStream.Enabled}, s.broker, s.log)
	if err != nil {
		return nil, err
	}
	s.mesh = mesh
	mesh.OnChange(s.tellClientsOfNodes)
	return mesh, nil
}

// joinMesh comes after every part that registers with the mesh.
func (s *Server) joinMesh() (part, error) {
	if s.mesh != nil {
		s.mesh.Start()
	}
	return nil, nil //nolint:nilnil // openMesh's part stops it
}

// Mesh returns the links to other nodes, or nil outside a cluster.
func (s *Server) Mesh() *cluster.Mesh { return s.mesh }

// advertiseToNodes tells the other nodes where this one takes clients, if it does.
func (s *Server) advertiseToNodes() {
	if s.mesh == nil {
		return
	}
	var clientURLs, webSocketURLs []string
	if opts := s.Options(); s.addr.IsValid() && !opts.Cluster.NoAdvertise && !s.lameDuck.Load() {
		clientURLs = everyAddress(advertised(opts.ClientAdvertise, opts.Listen.Host, s.addr))
		if ws := &opts.WebSocket; s.webPort != nil {
			webSocketURLs = everyAddress(advertised(ws.Advertise, ws.Listen.Host, s.webPort.Addr()))
		}
	}
	s.mesh.Advertise(clientURLs, webSocketURLs)
}

// everyAddress spells out a host that stands for every interface.
func everyAddress(host string, port int) (addresses []string) {
	add := func(host string) { addresses = append(addresses, net.JoinHostPort(host, strconv.Itoa(port))) }
	if !net.ParseIP(host).IsUnspecified() {
		add(host)
		return addresses
	}
	interfaces, _ := net.InterfaceAddrs() // without them, loopback is all that is known
	for _, a := range interfaces {
		if network, ok := a.(*net.IPNet); ok && network.IP.IsGlobalUnicast() {
			add(network.IP.String())
		}
	}
	if len(addresses) == 0 {
		add("127.0.0.1")
	}
	return addresses
}

// tellClientsOfNodes gives clients the addresses that they may reconnect to.
func (s *Server) tellClientsOfNodes(self cluster.Node) {
	if s.stopped() {
		return // the links are closing, and clients are about to need the other nodes
	}
	var clientURLs, webSocketURLs []string
	opts := s.Options()
	if !opts.Cluster.NoAdvertise {
		for _, node := range append([]cluster.Node{self}, s.mesh.Nodes()...) {
			clientURLs, webSocketURLs = append(clientURLs, node.ClientURLs...), append(webSocketURLs, node.WebSocketURLs...)
		}
	}
	info := s.broker.Info()
	if info.Cluster == opts.Cluster.Name && slices.Equal(info.ConnectURLs, clientURLs) && slices.Equal(info.WSConnectURLs, webSocketURLs) {
		return
	}
	s.broker.UpdateInfo(func(info *wire.Info) {
		info.Cluster, info.ConnectURLs, info.WSConnectURLs = opts.Cluster.Name, clientURLs, webSocketURLs
	})
}

// routes describes the links to other nodes for the monitor.
func (s *Server) routes() (routes []monitor.Route) {
	if s.mesh == nil {
		return nil
	}
	for i, p := range s.mesh.Peers() {
		routes = append(routes, monitor.Route{
			ID: uint64(i + 1), RemoteID: p.ID, RemoteName: p.Name, Addr: p.Remote,
			Start: p.Since, RTT: p.RTT, Pending: p.Pending, Traffic: p.Traffic,
		})
	}
	return routes
}
