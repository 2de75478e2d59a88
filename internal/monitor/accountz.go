package monitor

import (
	"slices"
	"time"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/config"
)

type accountz struct {
	heading
	SystemAccount string         `json:"system_account"`
	Accounts      []string       `json:"accounts,omitempty"`
	Detail        *accountDetail `json:"account_detail,omitempty"`
}

type accountDetail struct {
	Name          string                   `json:"account_name"`
	Updated       time.Time                `json:"update_time"`
	IsSystem      bool                     `json:"is_system,omitempty"`
	Complete      bool                     `json:"complete"`
	JetStream     bool                     `json:"jetstream_enabled"`
	Connections   int                      `json:"client_connections"`
	Subscriptions int                      `json:"subscriptions"`
	Sublist       subCount                 `json:"sublist_stats"`
	Mappings      map[string][]destination `json:"mappings,omitempty"`
	Exports       []share                  `json:"exports,omitempty"`
	Imports       []share                  `json:"imports,omitempty"`
}

type destination struct {
	Subject string `json:"subject"`
	Weight  int    `json:"weight"`
	Copy    bool   `json:"copy,omitempty"`
}

// share is an export or an import.
type share struct {
	Subject  string   `json:"subject"`
	Type     string   `json:"type"`
	Approved []string `json:"approved_accounts,omitempty"`
	Account  string   `json:"account,omitempty"`
	Local    string   `json:"local_subject,omitempty"`
}

func shareType(service bool) string {
	if service {
		return "service"
	}
	return "stream"
}

func (m *Monitor) accountz(p *params) (any, error) {
	opts := m.settings.Load()
	out := accountz{heading: m.heading(), SystemAccount: opts.SystemAccount}
	if name := p.account(); name != "" {
		var err error
		out.Detail, err = m.accountDetail(name)
		return out, err
	}
	for _, a := range opts.Accounts {
		out.Accounts = append(out.Accounts, a.Name)
	}
	return out, nil
}

func noAccount(name string) error {
	return notFound("account %q does not exist", name)
}

func (m *Monitor) statsOf(account string) (broker.AccountStats, error) {
	for _, stats := range m.server.Broker.Stats().Accounts {
		if stats.Name == account {
			return stats, nil
		}
	}
	return broker.AccountStats{}, noAccount(account)
}

func (m *Monitor) accountDetail(name string) (*accountDetail, error) {
	opts := m.settings.Load()
	a := opts.Account(name)
	stats, err := m.statsOf(name)
	if a == nil || err != nil {
		return nil, noAccount(name)
	}
	d := &accountDetail{
		Name: name, Updated: opts.loaded, IsSystem: name == opts.SystemAccount, Complete: true, JetStream: a.JetStream != nil,
		Connections: stats.Connections, Subscriptions: stats.Subscriptions, Sublist: subCount{stats.Subscriptions},
		Mappings: describeMappings(a.Mappings),
	}
	for _, e := range a.Exports {
		d.Exports = append(d.Exports, share{Subject: e.Subject, Type: shareType(e.Service), Approved: e.Accounts})
	}
	for _, im := range a.Imports {
		d.Imports = append(d.Imports, share{Subject: im.Subject, Type: shareType(im.Service), Account: im.Account, Local: im.Local})
	}
	return d, nil
}

func describeMappings(mappings []config.Mapping) map[string][]destination {
	out := map[string][]destination{}
	for _, mapping := range mappings {
		for _, to := range mapping.Destinations {
			out[mapping.Source] = append(out[mapping.Source], destination{to.Subject, to.Weight, to.Copy})
		}
	}
	return out
}

type accountStatz struct {
	heading
	Accounts []accountStats `json:"account_statz"`
}

// accountStats counts from the server's side: Sent is what it delivered.
type accountStats struct {
	Account       string `json:"acc"`
	Name          string `json:"name"`
	Conns         int    `json:"conns"`
	LeafNodes     int    `json:"leafnodes"`
	TotalConns    int    `json:"total_conns"`
	Subscriptions int    `json:"num_subscriptions"`
	Sent          count  `json:"sent"`
	Received      count  `json:"received"`
	SlowConsumers int64  `json:"slow_consumers"`
}

func describeAccountStats(s broker.AccountStats) accountStats {
	return accountStats{
		Account: s.Name, Name: s.Name, Conns: s.Connections, TotalConns: s.Connections, Subscriptions: s.Subscriptions,
		Sent: count(s.Out), Received: count(s.In), SlowConsumers: s.SlowConsumers,
	}
}

// accountStatz lists the accounts that are asked for, or else those with clients.
func (m *Monitor) accountStatz(p *params) (any, error) {
	unused, named := p.flag("unused", "include_unused"), p.values["accounts"]
	if only := p.account(); only != "" {
		named = []string{only}
	}
	out := accountStatz{heading: m.heading(), Accounts: []accountStats{}}
	for _, s := range m.server.Broker.Stats().Accounts {
		if slices.Contains(named, s.Name) || len(named) == 0 && (unused || s.Connections > 0) {
			out.Accounts = append(out.Accounts, describeAccountStats(s))
		}
	}
	return out, p.err
}
