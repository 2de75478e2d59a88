package cluster

import (
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"strconv"
)

// news is what a node tells its peers whenever it changes or gains a link. From it
// they find each other, so one seed address is enough to join.
type news struct {
	Self  Node   `json:"self"`
	Peers []Node `json:"peers"`
}

// spreadNews needs m.mu.
func (m *Mesh) spreadNews() {
	body, _ := json.Marshal(news{m.self, m.Nodes()}) // strings always encode
	for _, l := range m.links() {
		send(l.conns[Control], kindNews, body)
	}
}

func (m *Mesh) hearNews(l *link, body []byte) error {
	var n news
	if err := json.Unmarshal(body, &n); err != nil || n.Self.Name != l.name {
		return fmt.Errorf("%w: news that is not the sender's", errMalformed)
	}
	n.Self.locate(l.conns[Control].RemoteAddr().Addr())
	m.mu.Lock()
	defer m.mu.Unlock()
	l.peer.Store(&n.Self)
	m.discover(n.Self)
	for _, node := range n.Peers {
		if m.links()[node.Name] == nil { // a connected node speaks for itself
			m.discover(node)
		}
	}
	m.onChange(m.self)
	return nil
}

// advertised is the address at which other nodes are to dial this one.
func advertised(set *settings, port uint16) string {
	host := set.Listen.Host
	if set.Advertise != "" {
		if _, _, err := net.SplitHostPort(set.Advertise); err == nil {
			return set.Advertise
		}
		host = set.Advertise
	} else if net.ParseIP(host).IsUnspecified() {
		host = ""
	}
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}

// locate fills in the host of a node that listens on every interface.
func (n *Node) locate(seenAt netip.Addr) {
	if host, port, err := net.SplitHostPort(n.Address); err == nil && host == "" {
		n.Address = net.JoinHostPort(seenAt.String(), port)
	}
}
