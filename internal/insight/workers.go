package insight

import (
	"cmp"
	"slices"
	"time"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/traffic"
)

// puller is a service on one node that pulls from a consumer.
type puller struct {
	Client
	Stream, Consumer string
}

// betweenPulls is how long a service with no open inbox still counts as a consumer's worker.
const betweenPulls = time.Minute

// pullersIn goes by the pulls that were made, not by those that wait, since a busy worker has none waiting.
func (s *Service) pullersIn(a *broker.Account, receivers func() []Receiver) (all []puller) {
	var listening map[Client]bool
	for _, f := range a.Pulls() {
		pull, ok := traffic.AsPull(f.Shape)
		if !ok || pull.Domain != "" && pull.Domain != s.options.Load().JetStream.Domain {
			continue
		}
		if f.Idle >= betweenPulls && listening == nil {
			listening = map[Client]bool{}
			for _, r := range receivers() {
				listening[r.Client] = listening[r.Client] || r.Pattern == traffic.Inboxes
			}
		}
		if who := (Client{f.Name, f.User}); f.Idle < betweenPulls || listening[who] {
			all = append(all, puller{who, pull.Stream, pull.Consumer})
		}
	}
	return all
}

// listenersOn returns the services that subscribe to each subject.
func listenersOn(a *broker.Account, subjects []string) [][]Client {
	all := make([][]Client, len(subjects))
	for i, subj := range subjects {
		for _, l := range a.Audience(subj).Listeners {
			all[i] = append(all[i], Client{l.Name, l.User})
		}
	}
	return all
}

// findWorkers fills in who reads through each consumer. Only a stream's leader knows
// where its consumers push to, so that takes a second question.
func (s *Service) findWorkers(account string, parts []*part, streams *streamSet) {
	workers := map[consumerKey][]Client{}
	for _, p := range parts {
		for _, w := range p.Pullers {
			key := consumerKey{w.Stream, w.Consumer}
			workers[key] = append(workers[key], w.Client)
		}
	}
	var (
		q       = &question{Account: account}
		pushing []consumerKey
	)
	for _, r := range streams.all {
		for _, c := range r.Consumers {
			if key := (consumerKey{r.Config.Name, c.Name}); c.Config.DeliverSubject != "" {
				delete(workers, key) // whoever pulls from it gets nothing
				pushing, q.PushedTo = append(pushing, key), append(q.PushedTo, c.Config.DeliverSubject)
			}
		}
	}
	if len(pushing) > 0 {
		answers, _ := s.gather(q)
		for _, p := range answers {
			for i, listeners := range p.PushedTo {
				workers[pushing[i]] = append(workers[pushing[i]], listeners...)
			}
		}
	}
	for key, list := range workers {
		slices.SortFunc(list, func(a, b Client) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.User, b.User)) })
		workers[key] = slices.Compact(list)
	}
	streams.workers = workers
}
