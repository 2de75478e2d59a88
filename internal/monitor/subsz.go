package monitor

import (
	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/subject"
)

type subsz struct {
	heading
	subCount
	jsapi.Page
	Subs []subDetail `json:"subscriptions_list,omitempty"`
}

type subCount struct {
	NumSubs int `json:"num_subscriptions"`
}

type subDetail struct {
	Account string `json:"account,omitempty"`
	Subject string `json:"subject"`
	Queue   string `json:"qgroup,omitempty"`
	SID     string `json:"sid"`
	Msgs    int    `json:"msgs"`
	Max     int    `json:"max,omitempty"`
	ConnID  uint64 `json:"cid"` // 0 for the server's own
}

func describeSub(s broker.SubInfo) subDetail {
	return subDetail{s.Account, s.Subject, s.Queue, s.SID, s.Delivered, s.Max, s.ConnID}
}

func (m *Monitor) subsz(p *params) (any, error) {
	list, test, only, w := p.flag("subs", "subscriptions"), p.text("test"), p.account(), p.window()
	if test != "" && !subject.ValidPattern(test) {
		p.reject("test", "a valid subject")
	}
	if p.err != nil {
		return nil, p.err
	}
	out := subsz{heading: m.heading()}
	var subs []broker.SubInfo
	for _, stats := range m.server.Broker.Stats().Accounts {
		a := m.server.Broker.Account(stats.Name)
		if a == nil || only != "" && only != stats.Name {
			continue
		}
		out.NumSubs += stats.Subscriptions
		if !list && test == "" {
			continue
		}
		for _, s := range a.Subscriptions() {
			if test == "" || subject.Overlaps(s.Subject, test) {
				subs = append(subs, s)
			}
		}
	}
	subs, out.Page = jsapi.Paginate(subs, w.offset, w.limit)
	for _, s := range subs {
		out.Subs = append(out.Subs, describeSub(s))
	}
	return out, nil
}
