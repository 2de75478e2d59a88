package insight

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/dotbus/dotbus/internal/auth"
	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/jetstream"
	"github.com/dotbus/dotbus/internal/subject"
	"github.com/dotbus/dotbus/internal/traffic"
)

// viewer is who asks. Subjects often hold data, so a user sees those of others only
// where it could have subscribed to them all.
type viewer struct {
	account *broker.Account // that is asked about
	user    string
	policy  *auth.Policy // nil sees all of the account
	// operator sees every account.
	operator    bool
	importsFrom []string // the accounts that the config of this one names
}

func (s *Service) viewerOf(from *broker.Origin, account string) (viewer, error) {
	v := viewer{account: from.Account, user: from.User, policy: from.Policy}
	v.operator = from.Policy == nil && from.Account == s.broker.SystemAccount()
	if account == "" || account == from.Account.Name() {
		for _, c := range s.options.Load().Accounts {
			for _, imp := range c.Imports {
				if c.Name == from.Account.Name() {
					v.importsFrom = append(v.importsFrom, imp.Account)
				}
			}
		}
		return v, nil
	}
	if !v.operator {
		return v, refuse(http.StatusForbidden, "only a user of the system account with no permissions block may ask about another account")
	}
	if v.account, v.user = s.broker.Account(account), ""; v.account == nil {
		return v, refuse(http.StatusNotFound, "there is no account %q", account)
	}
	return v, nil
}

// seesServer reports whether the viewer may know of what all accounts share, such as disks.
func (v viewer) seesServer() bool {
	return v.operator || v.policy == nil && v.account.Name() == config.GlobalAccount
}

func (v viewer) mayRead(shape string) bool {
	return v.policy == nil || v.policy.Read(traffic.Pattern(shape)).Allowed
}

func (v viewer) owns(user string) bool { return v.policy == nil || user == v.user }

func (v viewer) seesFlow(f *flow) bool { return !f.Imported && v.owns(f.User) || v.mayRead(f.Shape) }

func (v viewer) seesReceiver(r *Receiver) bool {
	if r.Kind == KindStream {
		return v.mayRead(r.Pattern) || v.mayCall("STREAM.INFO."+r.Name)
	}
	return r.Kind != KindAccount && v.owns(r.User) || v.mayRead(r.Pattern)
}

// seesWhoGets reports whether the viewer may know the receivers of a shape.
func (v viewer) seesWhoGets(shape string) bool {
	return v.mayRead(shape) || v.policy.Write(traffic.Pattern(shape)).Allowed
}

func (v viewer) mayCall(api string) bool { return v.policy.Publish([]byte("$JS.API." + api)).Allowed }

func (v viewer) seesConsumer(stream, consumer string) bool {
	return v.policy == nil || v.mayCall("CONSUMER.INFO."+stream+"."+consumer)
}

// mayReadIn reports whether the viewer may read all that the filters select of a stream.
func (v viewer) mayReadIn(r jetstream.StreamReport, filters []string) bool {
	if len(filters) == 0 && r.Config.SubjectTransform == nil && len(r.Config.Sources) == 0 {
		filters = r.Config.Subjects
	}
	if len(filters) == 0 {
		filters = []string{">"}
	}
	return !slices.ContainsFunc(filters, func(f string) bool { return !v.mayRead(f) })
}

// narrowed returns a receiver of shape as the viewer may see it.
func (v viewer) narrowed(r Receiver, shape string) Receiver {
	if !v.seesReceiver(&r) {
		r.Pattern = shape
	}
	return r
}

// borderName names the other account of an import. An exporter's config need not say
// who imports from it, nor who calls its services, so only an operator is told.
func (v viewer) borderName(other string) string {
	if v.operator || slices.Contains(v.importsFrom, other) {
		return other
	}
	return "(another account)"
}

// streamSet is an account's streams, from all nodes.
type streamSet struct {
	all     []jetstream.StreamReport // by name
	copies  map[string][]string      // the streams that copy each
	workers map[consumerKey][]Client
}

// streamsOf takes each stream from its leader, if that has answered.
func streamsOf(parts []*part) streamSet {
	byName := map[string]jetstream.StreamReport{}
	for _, p := range parts {
		for _, r := range p.Streams.StreamDetails {
			if _, have := byName[r.Config.Name]; !have || r.Cluster != nil && r.Cluster.Leader == p.Node {
				byName[r.Config.Name] = r
			}
		}
	}
	set := streamSet{copies: map[string][]string{}}
	for _, r := range byName {
		set.all = append(set.all, r)
	}
	slices.SortFunc(set.all, func(a, b jetstream.StreamReport) int { return cmp.Compare(a.Config.Name, b.Config.Name) })
	for _, r := range set.all {
		for _, source := range r.Config.Origins() {
			if source.External == nil {
				set.copies[source.Name] = append(set.copies[source.Name], r.Config.Name)
			}
		}
	}
	return set
}

// claim returns the stream's pattern that takes subj, or "".
func claim(r jetstream.StreamReport, subj string) string {
	for _, pattern := range r.Config.Subjects {
		if subject.Match(pattern, subj) {
			return pattern
		}
	}
	return ""
}

// storeTransform returns the stream's transform if it applies to subj, or nil.
func storeTransform(r jetstream.StreamReport, subj string) *subject.Transform {
	if c := r.Config.SubjectTransform; c != nil {
		if t, err := subject.NewTransform(c.Source, c.Destination); err == nil && subject.Match(t.Source(), subj) {
			return t
		}
	}
	return nil
}

const maxConsumers, maxWorkers = 50, 20

// describeStream fills in where a message goes from a stream: to the consumers that have
// no filter, or one for which selects is true.
func (v viewer) describeStream(to *Receiver, r jetstream.StreamReport, set streamSet, selects func(filter string) bool) {
	for _, c := range r.Consumers {
		filters := c.Config.Filters()
		switch {
		case len(filters) > 0 && !slices.ContainsFunc(filters, selects), !v.seesConsumer(r.Config.Name, c.Name):
		case len(to.Consumers) == maxConsumers:
			to.MoreConsumers++
		default:
			about := Consumer{Name: c.Name, Filters: filters, Pending: c.NumPending, AckPending: c.NumAckPending, Push: c.Config.DeliverSubject != ""}
			about.Workers, about.MoreWorkers = limit(set.workers[consumerKey{r.Config.Name, c.Name}], maxWorkers)
			to.Consumers = append(to.Consumers, about)
		}
	}
	to.CopiedTo = slices.DeleteFunc(slices.Clone(set.copies[r.Config.Name]), func(name string) bool { return !v.mayCall("STREAM.INFO." + name) })
}
