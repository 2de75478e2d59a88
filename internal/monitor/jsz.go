package monitor

import (
	"slices"
	"time"

	"github.com/dotbus/dotbus/internal/jetstream"
	"github.com/dotbus/dotbus/internal/jsapi"
)

// streamVars is the part of the server's variables and statistics about streams.
type streamVars struct {
	Config *streamSettings `json:"config,omitempty"`
	Stats  *streamUsage    `json:"stats,omitempty"`
	Limits *streamLimits   `json:"limits,omitempty"`
	Meta   *metaCluster    `json:"meta,omitempty"`
}

// metaCluster describes the group that keeps the list of streams.
type metaCluster struct {
	*jsapi.ClusterInfo
	Peer         string `json:"peer,omitempty"` // the leader's id
	Size         int    `json:"cluster_size"`
	QuorumNeeded int    `json:"quorum_needed"`
}

// meta is nil on a single server. While there is a leader, it alone lists the replicas, as only it knows their state.
func (m *Monitor) meta() *metaCluster {
	info := m.server.Streams.Meta()
	if info == nil {
		return nil
	}
	size := len(info.Replicas) + 1
	if info.Leader != "" && info.Leader != m.server.Broker.Info().ServerName {
		info.Replicas = nil
	}
	return &metaCluster{info, info.Leader, size, size/2 + 1}
}

type streamSettings struct {
	MaxMemory    int64         `json:"max_memory"`
	MaxStore     int64         `json:"max_storage"`
	StoreDir     string        `json:"store_dir"`
	SyncInterval time.Duration `json:"sync_interval"` // of streams that opt out of SyncAlways
	SyncAlways   bool          `json:"sync_always"`
	Domain       string        `json:"domain,omitempty"`
	Strict       bool          `json:"strict"`
}

type streamLimits struct {
	MaxRequestBatch int           `json:"max_request_batch,omitempty"`
	MaxAckPending   int           `json:"max_ack_pending,omitempty"`
	DuplicateWindow time.Duration `json:"max_duplicate_window,omitempty"`
}

type streamUsage struct {
	Memory          uint64         `json:"memory"`
	Storage         uint64         `json:"storage"`
	ReservedMemory  uint64         `json:"reserved_memory"`
	ReservedStorage uint64         `json:"reserved_storage"`
	Accounts        int            `json:"accounts"`
	API             jsapi.APIStats `json:"api"`
}

func sumUsage(accounts ...jetstream.AccountReport) *streamUsage {
	u := &streamUsage{Accounts: len(accounts), API: jsapi.APIStats{Level: jsapi.Level}}
	for _, a := range accounts {
		u.Memory += a.Memory
		u.Storage += a.Storage
		u.ReservedMemory += a.ReservedMemory
		u.ReservedStorage += a.ReservedStorage
		u.API.Total += a.API.Total
		u.API.Errors += a.API.Errors
	}
	return u
}

func (m *Monitor) describeStreams(r jetstream.Report) streamVars {
	opts := m.settings.Load().JetStream
	return streamVars{
		Config: &streamSettings{
			MaxMemory: r.MaxMemory, MaxStore: r.MaxStore, StoreDir: r.StoreDir,
			SyncInterval: r.SyncInterval, SyncAlways: true, Domain: r.Domain, Strict: true,
		},
		Stats:  sumUsage(r.Accounts...),
		Limits: &streamLimits{opts.MaxRequestBatch, opts.MaxAckPending, opts.MaxDuplicateWindow},
		Meta:   m.meta(),
	}
}

// streamVars is zero if streams are off.
func (m *Monitor) streamVars() streamVars {
	if m.server.Streams == nil {
		return streamVars{}
	}
	return m.describeStreams(m.server.Streams.Report(jetstream.AccountsOnly))
}

type jsz struct {
	heading
	*streamUsage
	Disabled  bool             `json:"disabled,omitempty"`
	Config    *streamSettings  `json:"config,omitempty"`
	Limits    *streamLimits    `json:"limits,omitempty"`
	Meta      *metaCluster     `json:"meta_cluster,omitempty"`
	Streams   int              `json:"streams"`
	Consumers int              `json:"consumers"`
	Messages  uint64           `json:"messages"`
	Bytes     uint64           `json:"bytes"`
	Total     int              `json:"total"` // accounts, of which Details is a page
	Details   []accountStreams `json:"account_details,omitempty"`
}

type accountStreams struct {
	Name string `json:"name"`
	ID   string `json:"id"`
	*streamUsage
	Streams []streamDetail `json:"stream_detail,omitempty"`
}

type streamDetail struct {
	Name      string              `json:"name"`
	Created   time.Time           `json:"created"`
	Cluster   *jsapi.ClusterInfo  `json:"cluster,omitempty"`
	Config    *jsapi.StreamConfig `json:"config,omitempty"`
	State     jsapi.StreamState   `json:"state"`
	Mirror    *jsapi.SourceInfo   `json:"mirror,omitempty"`
	Sources   []jsapi.SourceInfo  `json:"sources,omitempty"`
	Consumers []consumerDetail    `json:"consumer_detail,omitempty"`
}

type consumerDetail struct {
	*jsapi.ConsumerInfo
	Config *jsapi.ConsumerConfig `json:"config,omitempty"` // hides the one that is always there
}

// streamQuery says how much a request wants of each account. Each depth includes those above it.
type streamQuery struct {
	account                              string
	accounts, streams, consumers, config bool
}

func readStreamQuery(p *params) streamQuery {
	q := streamQuery{account: p.account(), consumers: p.flag("consumers", "consumer"), config: p.flag("config")}
	q.streams = p.flag("streams") || q.consumers
	q.accounts = p.flag("accounts") || q.streams || q.account != ""
	return q
}

func (q streamQuery) depth() jetstream.Detail {
	if q.consumers {
		return jetstream.WithConsumers
	}
	return jetstream.WithStreams // the totals need them
}

func (m *Monitor) jsz(p *params) (any, error) {
	q, w := readStreamQuery(p), p.window()
	if p.err != nil || m.server.Streams == nil {
		return jsz{heading: m.heading(), Disabled: true}, p.err
	}
	report := m.server.Streams.Report(q.depth())
	vars := m.describeStreams(report)
	out := jsz{heading: m.heading(), streamUsage: vars.Stats, Config: vars.Config, Limits: vars.Limits, Meta: vars.Meta}
	accounts := slices.DeleteFunc(report.Accounts, func(a jetstream.AccountReport) bool { return q.account != "" && a.Name != q.account })
	for _, a := range accounts {
		for _, s := range slices.Concat(a.StreamDetails, a.Followed) {
			out.Streams++
			out.Consumers += s.State.Consumers
			out.Messages += s.State.Msgs
			out.Bytes += s.State.Bytes
		}
	}
	out.Total = len(accounts)
	if q.accounts {
		page, _ := jsapi.Paginate(accounts, w.offset, w.limit)
		for _, a := range page {
			out.Details = append(out.Details, q.describe(a))
		}
	}
	return out, nil
}

// accountJsz is one account's part of jsz.
func (m *Monitor) accountJsz(p *params) (any, error) {
	q := readStreamQuery(p)
	a, err := m.streamsOf(q.account, q.depth())
	if err != nil {
		return nil, err
	}
	return q.describe(a), p.err
}

func (m *Monitor) streamsOf(account string, depth jetstream.Detail) (jetstream.AccountReport, error) {
	if m.server.Streams != nil {
		for _, a := range m.server.Streams.Report(depth).Accounts {
			if a.Name == account {
				return a, nil
			}
		}
	}
	return jetstream.AccountReport{}, notFound("account %q does not have streams", account)
}

func (q streamQuery) describe(a jetstream.AccountReport) accountStreams {
	out := accountStreams{Name: a.Name, ID: a.Name, streamUsage: sumUsage(a)}
	if !q.streams {
		return out
	}
	for _, s := range slices.Concat(a.StreamDetails, a.Followed) {
		detail := streamDetail{Name: s.Config.Name, Created: s.Created, Cluster: s.Cluster, State: s.State, Mirror: s.Mirror, Sources: s.Sources}
		if q.config {
			detail.Config = &s.Config
		}
		for _, c := range s.Consumers {
			consumer := consumerDetail{ConsumerInfo: c}
			if q.config {
				consumer.Config = &c.Config
			}
			detail.Consumers = append(detail.Consumers, consumer)
		}
		out.Streams = append(out.Streams, detail)
	}
	return out
}
