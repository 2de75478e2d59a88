package jsapi

// ClusterStatusAPI is where, under the API's prefix, any node answers with a ClusterStatus. It is dotbus's own.
const ClusterStatusAPI = "DOTBUS.CLUSTER"

// ClusterStatus is a cluster as one node sees it.
type ClusterStatus struct {
	Name string `json:"name"`
	// Leader keeps the list of streams. If there is none, Problem says why.
	Leader  string         `json:"leader"`
	Problem string         `json:"problem,omitempty"`
	Nodes   []NodeStatus   `json:"nodes"`
	Streams []StreamStatus `json:"streams"`
}

// NodeStatus is one node. Its counts are of the streams that are listed with it.
type NodeStatus struct {
	Name     string   `json:"name"`
	Online   bool     `json:"online"`
	Stopping bool     `json:"stopping,omitempty"`
	Tags     []string `json:"tags,omitempty"`
	Leads    int      `json:"leads"`
	Replicas int      `json:"replicas"`
	// Behind counts its replicas that are not current, and Lag the entries that they all lack.
	Behind int    `json:"behind"`
	Lag    uint64 `json:"lag"`
}

// StreamStatus is where one stream is kept.
type StreamStatus struct {
	Account string `json:"account"`
	Name    string `json:"name"`
	Wanted  int    `json:"num_replicas"`
	Leader  string `json:"leader"`
	// Replicas are those other than the leader's.
	Replicas []PeerInfo `json:"replicas,omitempty"`
}

// Tally fills in the nodes' counts from the streams.
func (c *ClusterStatus) Tally() {
	for i := range c.Nodes {
		node := &c.Nodes[i]
		for _, s := range c.Streams {
			if s.Leader == node.Name {
				node.Leads++
				node.Replicas++
			}
			for _, r := range s.Replicas {
				if r.Name != node.Name {
					continue
				}
				node.Replicas++
				if node.Lag += r.Lag; !r.Current {
					node.Behind++
				}
			}
		}
	}
}
