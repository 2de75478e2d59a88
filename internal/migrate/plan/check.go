package plan

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/schema"
	"github.com/dotbus/dotbus/internal/subject"
)

// FaultError is a reason why a plan would not work.
type FaultError struct {
	error
	vhost, index int
	list         string // of the vhost, as the file names it
}

const maxFaults = 20

var (
	plainName = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)
	fits      = []Fit{Exact, Approximate, Untranslatable}
)

type checker struct {
	at     FaultError
	what   string
	faults []FaultError
	seen   map[[3]string]bool
}

// Check holds a plan to the server's own rules, and finds what the server would accept although
// messages would go astray. It returns the first few faults.
func (p *Plan) Check() []FaultError {
	c := checker{seen: map[[3]string]bool{}}
	for i := range p.Vhosts {
		v := &p.Vhosts[i]
		c.at.vhost = i
		c.enter("", 0, "vhost", v.Name)
		c.refuse(v.Name == "", "it needs a name")
		c.refuse(c.repeats("vhost", "", v.Name), "it is listed twice")
		c.refuse(!plainName.MatchString(v.Account), "account must be a name of letters, digits, - and _")
		c.refuse(c.repeats("account", "", v.Account), "another vhost has the account %s", v.Account)
		c.refuse(v.MaxConnections < 0, "max_connections cannot be negative")
		c.routes(v)
		if held := c.streams(v); len(c.faults) == 0 {
			c.queues(v, held)
		}
		c.users(v)
	}
	return c.faults
}

func (c *checker) enter(list string, index int, kind, name string) {
	c.at.list, c.at.index, c.what = list, index, kind+" "+name
}

func (c *checker) refuse(when bool, format string, args ...any) bool {
	if when && len(c.faults) < maxFaults {
		c.at.error = fmt.Errorf("%s: %s", c.what, fmt.Sprintf(format, args...))
		c.faults = append(c.faults, c.at)
	}
	return when
}

func (c *checker) refuseAPI(err *jsapi.Error) bool {
	return err != nil && c.refuse(true, "%s", err.Description)
}

func (c *checker) repeats(kind, within, name string) bool {
	key := [3]string{kind, within, name}
	repeated := c.seen[key]
	c.seen[key] = true
	return repeated
}

func (c *checker) patterns(list []string) (valid bool) {
	return !slices.ContainsFunc(list, func(pattern string) bool {
		err := subject.CheckPattern(pattern)
		return c.refuse(err != nil, "%q: %v", pattern, err)
	})
}

func (c *checker) routes(v *Vhost) {
	for i, x := range v.Exchanges {
		c.enter("exchanges", i, "exchange", x.Name)
		c.refuse(x.Name == "" || x.Type == "", "it needs a name and a type")
		c.refuse(c.repeats("exchange", v.Name, x.Name), "it is listed twice")
	}
	for i, b := range v.Bindings {
		c.enter("bindings", i, "binding from", b.Source)
		c.refuse((b.Queue == "") == (b.Exchange == ""), "it needs either a queue or an exchange")
		for _, name := range []string{b.Source, cmp.Or(b.Exchange, b.Source)} {
			if c.refuse(!c.seen[[3]string{"exchange", v.Name, name}], "there is no exchange %q", name) {
				break
			}
		}
	}
}

// holdings is what a vhost's streams take from publishers, and what each comes to hold.
type holdings struct {
	taken   Patterns
	streams map[string]*holding
}

type holding struct {
	config   jsapi.StreamConfig
	patterns Patterns
}

func (c *checker) streams(v *Vhost) *holdings {
	h := &holdings{streams: map[string]*holding{}}
	for i, s := range v.Streams {
		c.enter("streams", i, "stream", s.Name)
		c.refuse(h.streams[s.Name] != nil, "it is listed twice")
		c.refuse(s.Retention != Interest && s.Retention != Limits, "retention must be interest or limits")
		c.refuse(s.Discard != "" && s.Discard != Old && s.Discard != New, "discard must be old or new")
		c.refuse(len(s.Subjects)+len(s.Sources) == 0, "it needs subjects or sources")
		c.refuse(s.MaxMsgs < 0 || s.MaxBytes < 0, "a limit cannot be negative")
		held := &holding{config: s.Config(v.Name, jsapi.StreamConfig{})}
		if c.patterns(s.Subjects) && !c.refuseAPI(held.config.Resolve(jsapi.ServerLimits{}, false)) {
			for _, pattern := range s.Subjects {
				other := h.taken.Overlapping(pattern)
				c.refuse(other != "", "%s overlaps the subjects of stream %s", pattern, other)
				h.taken.Add(pattern, s.Name)
				held.patterns.Add(pattern, s.Name)
			}
			for _, from := range s.Sources {
				if origin := h.streams[from.Stream]; !c.refuse(origin == nil, "its source %q must be a stream listed above it", from.Stream) {
					held.copy(origin, from.Filters)
				}
			}
		}
		h.streams[s.Name] = held
	}
	return h
}

func (h *holding) copy(origin *holding, filters []string) {
	if len(filters) == 0 {
		for _, pattern := range origin.patterns.all {
			h.patterns.Add(pattern, h.config.Name)
		}
	}
	for _, filter := range filters {
		if origin.patterns.Overlapping(filter) != "" {
			h.patterns.Add(filter, h.config.Name)
		}
	}
}

func (c *checker) queues(v *Vhost, h *holdings) {
	first := map[[2]string]Queue{}
	for i, q := range v.Queues {
		c.enter("queues", i, "queue", q.Name)
		c.refuse(q.Name == "", "it needs a name")
		c.refuse(c.repeats("queue", v.Name, q.Name), "it is listed twice")
		c.refuse(!slices.Contains(fits, q.Routing), "routing must be one of %q", fits)
		key := [2]string{q.Stream, q.Consumer}
		other, shared := first[key]
		switch {
		case q.Consumer == "":
			c.refuse(q.RPC || q.Stream != "" || len(q.Filters) > 0 || q.Delivery != Delivery{}, "it has settings, and no consumer to take them")
		case c.refuse(len(q.Filters) == 0, "it needs filters") || !c.patterns(q.Filters):
		case q.RPC:
			c.refuseAPI(jsapi.CheckConsumerName(q.Consumer))
			c.refuse(q.Stream != "" || q.Delivery != Delivery{}, "an RPC queue has no stream and no settings for delivery; 'migrate plan --rpc' lays out the streams around it")
			for _, filter := range q.Filters {
				stream := h.taken.Overlapping(filter)
				c.refuse(stream != "" && q.Routing != Untranslatable, "stream %s would answer requests to %s before any worker", stream, filter)
			}
		case shared:
			c.refuse(q.Delivery != other.Delivery || !slices.Equal(q.Filters, other.Filters), "it shares a consumer with %s, so their filters and settings must be the same", other.Name)
		default:
			first[key] = q
			c.consumer(v, &q, h)
		}
	}
}

func (c *checker) consumer(v *Vhost, q *Queue, h *holdings) {
	held := h.streams[q.Stream]
	if c.refuse(held == nil, "there is no stream %q", q.Stream) {
		return
	}
	config := q.Config(v.Name, jsapi.ConsumerConfig{})
	c.refuse(min(q.RetryDelay, q.Expires) < 0 || q.MaxDeliver < 0, "a limit or delay cannot be negative")
	if c.refuseAPI(config.Resolve(&held.config, jsapi.ServerLimits{}, false)) {
		return
	}
	for _, filter := range q.Filters {
		c.refuse(held.patterns.Overlapping(filter) == "", "stream %s takes nothing that matches %s", q.Stream, filter)
	}
	c.refuse(q.DeadLetter != "" && h.taken.Overlapping(q.DeadLetter) == "", "no stream takes its dead letters on %s", q.DeadLetter)
}

func (c *checker) users(v *Vhost) {
	for i, u := range v.Users {
		c.enter("users", i, "user", u.Name)
		variable := schema.PasswordVariable(u.Name)
		c.refuse(u.Name == "", "it needs a name")
		c.refuse(c.repeats("user", "", variable), "another user has its name, or its password in $%s", variable)
		c.refuse(u.Inbox != "" && !plainName.MatchString(u.Inbox), "inbox must be a name of letters, digits, - and _")
		c.patterns(u.Publish)
		for _, rule := range u.Subscribe {
			c.patterns(strings.SplitN(rule, " ", 2)) // a subject, and perhaps a queue group
		}
	}
}
