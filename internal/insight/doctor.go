package insight

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/schema"
	"github.com/dotbus/dotbus/internal/traffic"
)

// Checks names what the doctor looks for beside the lint rules. Within a level,
// findings come in this order: what loses data, then what stops it, then the rest.
var Checks = []string{
	"disk", "no-leader", "damaged", "missed", "node-missing", "replica", "stream-full", "quota", "slow-subscriber",
	"denied", "unheard", "stuck", "dead", "source", "lagging",
}

const maxFindings = 500

func (s *Service) doctor(from *broker.Origin, r DoctorRequest) (*Checkup, error) {
	v, err := s.viewerOf(from, r.Account)
	if err != nil {
		return nil, err
	}
	for _, name := range r.Off {
		if !slices.Contains(Checks, name) && !slices.Contains(schema.Rules, name) {
			return nil, refuse(http.StatusBadRequest, "there is no check %q", name)
		}
	}
	parts, heading := s.gather(&question{Account: v.account.Name(), Flows: true, Health: true})
	x := &exam{survey: newSurvey(v, parts, heading), parts: parts}
	x.checkNodes()
	x.checkClients()
	x.checkTraffic()
	x.checkStreams()
	x.checkConsumers()
	x.lint(s.options.Load().Users)
	return x.checkup(r.Off), nil
}

// exam is one look of the doctor's.
type exam struct {
	*survey
	parts    []*part
	findings []Finding
	compared int // patterns, in search of near misses
}

func (x *exam) add(about Finding, level Level, check string, count int64, summary, fix string) {
	about.Level, about.Check, about.Count, about.Summary, about.Fix = level, check, count, summary, fix
	x.findings = append(x.findings, about)
}

func (x *exam) checkup(off []string) *Checkup {
	order := slices.Concat(Checks, schema.Rules)
	levels := []Level{Error, Warning, Note}
	findings := slices.DeleteFunc(x.findings, func(f Finding) bool { return slices.Contains(off, f.Check) })
	slices.SortFunc(findings, func(a, b Finding) int {
		return cmp.Or(
			cmp.Compare(slices.Index(levels, a.Level), slices.Index(levels, b.Level)),
			cmp.Compare(slices.Index(order, a.Check), slices.Index(order, b.Check)),
			cmp.Compare(b.Count, a.Count), cmp.Compare(a.Summary, b.Summary))
	})
	c := &Checkup{Heading: x.heading}
	c.Findings, c.MoreFindings = limit(findings, maxFindings)
	return c
}

// When a disk is worth a warning, and when an error.
const (
	lowDisk, fullDisk     = 1 << 30, 128 << 20
	fullSoon, fullAnyTime = 6 * time.Hour, 30 * time.Minute
)

func (x *exam) checkNodes() {
	for _, node := range x.heading.Missing {
		x.add(Finding{Node: node}, Error, "node-missing", 0,
			fmt.Sprintf("Node %q has left the cluster or does not answer, so what it knows is not in this report.", node),
			"Start it again, or check its log and the network to it. A node that was retired on purpose is forgotten after an hour.")
	}
	for _, p := range x.parts {
		if p.Health.Disk != nil && x.seesServer() {
			x.checkDisk(p.Node, *p.Health.Disk)
		}
	}
}

func (x *exam) checkDisk(node string, d disk) {
	fullWithin := func(t time.Duration) bool { return d.PerSecond*t.Seconds() > float64(d.Free) }
	if d.Free >= lowDisk && !fullWithin(fullSoon) {
		return
	}
	level, summary := Warning, fmt.Sprintf("The disk of node %q has %d MiB left", node, d.Free>>20)
	if d.Free < fullDisk || fullWithin(fullAnyTime) {
		level = Error
	}
	if fullWithin(fullSoon) {
		summary += fmt.Sprintf(", and at the present rate is full in %s", counted(int(float64(d.Free)/d.PerSecond/60), "minute"))
	}
	x.add(Finding{Node: node}, level, "disk", 0, summary+". Streams refuse messages when it is full.",
		"Give the largest streams a max_age or max_bytes, purge them, or grow the disk. 'dotbus stream ls' shows their sizes.")
}

// String names a service in a sentence. The name is quoted, since the client chose it.
func (c Client) String() string {
	switch {
	case c.Name != "":
		return fmt.Sprintf("%q", c.Name)
	case c.User != "":
		return fmt.Sprintf("user %q", c.User)
	}
	return "a client with no name"
}

func (x *exam) checkClients() {
	const fix = "Make its handler quicker, share the work in a queue group, or let it read from a stream at its own pace."
	closed, behind := map[Client]int64{}, map[Client]int64{}
	for _, p := range x.parts {
		for _, c := range p.Health.Slow {
			switch {
			case !x.owns(c.User):
			case c.Closed.IsZero():
				behind[c.Client] += c.Pending
			default:
				closed[c.Client]++
			}
		}
	}
	for c, n := range closed {
		x.add(Finding{Client: c.Name}, Error, "slow-subscriber", n,
			fmt.Sprintf("The server closed %s of %v for reading too slowly, and the messages that waited are lost.", counted(n, "connection"), c), fix)
	}
	for c, n := range behind {
		x.add(Finding{Client: c.Name}, Warning, "slow-subscriber", n,
			fmt.Sprintf("%d MiB wait to be read by %v, which slows its publishers and is closed if it falls further behind.", n>>20, c), fix)
	}
}

func (x *exam) isRecent(t time.Time) bool { return x.heading.Time.Sub(t) < recent }

// publishersOf names those that have some of what count counts.
func publishersOf(sub *Subject, count func(*Traffic) int64) (names string, first Client) {
	const most = 3
	var all []string
	for _, p := range sub.Publishers {
		if count(&p.Traffic) > 0 {
			all, first = append(all, p.String()), cmp.Or(first, p.Client)
		}
	}
	if len(all) > most {
		all = append(all[:most], counted(len(all)-most, "other"))
	}
	return strings.Join(all, ", "), first
}

func (x *exam) checkTraffic() {
	for _, sub := range x.subjects {
		about := Finding{Subject: sub.Subject, Example: sub.Example}
		if x.isRecent(sub.LastDenied) {
			names, first := publishersOf(sub, func(t *Traffic) int64 { return t.Denied })
			about.Client = first.Name
			x.add(about, Warning, "denied", sub.Denied,
				fmt.Sprintf("The server refused %s to %s from %s.", counted(sub.Denied, "message"), sub.Subject, names),
				"'dotbus explain' on the subject, as that user, names the rule. Grant the subject or correct the publisher.")
		}
		if x.isRecent(sub.LastUnheard) {
			x.checkUnheard(about, sub)
		}
	}
}

func (x *exam) checkUnheard(about Finding, sub *Subject) {
	names, first := publishersOf(sub, func(t *Traffic) int64 { return t.Unheard })
	about.Client = first.Name
	level, noun := Warning, "message"
	if sub.Request {
		noun = "request"
	}
	summary := fmt.Sprintf("Nobody heard %s to %s from %s.", counted(sub.Unheard, noun), sub.Subject, names)
	fix := "Start the service that should get them, add a stream that keeps them, or stop publishing them."
	switch {
	case sub.Subject == traffic.Inboxes:
		level, summary = Note, fmt.Sprintf("Nobody was waiting for %s from %s.", counted(sub.Unheard, "answer"), names)
		fix = "The callers had gone. Answer sooner, or let them wait longer."
	case isSystem(sub.Subject): // clients probe these
		return
	case sub.LastHeard.Sub(sub.LastUnheard) > traffic.Period, sub.LastHeard.After(sub.LastUnheard) && sub.Subject == sub.Example:
		level, summary = Note, summary+" It has been heard since."
		fix = "A subscriber gets nothing while it is away. If these messages matter, keep them in a stream."
	default:
		fix = cmp.Or(x.nearestTo(sub), fix)
	}
	x.add(about, level, "unheard", sub.Unheard, summary, fix)
}

// maxComparisons bounds the search for near misses in one exam.
const maxComparisons = 2_000_000

// nearestTo points at the receiver that was most likely meant, or returns "".
func (x *exam) nearestTo(sub *Subject) string {
	if x.compared += len(x.receivers); x.compared > maxComparisons {
		return ""
	}
	var (
		shape   = sub.destinations()[0]
		tokens  = split(nil, shape)
		best    = miss{slip: unrelated}
		nearest *taker
		room    []string
	)
	for _, t := range x.receivers {
		room = split(room[:0], t.comparable)
		if m := missOf(room, tokens); m.slip < best.slip && !isSystem(t.Pattern) && x.seesReceiver(&t.Receiver) {
			best, nearest = m, t
		}
	}
	if nearest == nil {
		return ""
	}
	return fmt.Sprintf("Were they meant for %v? Its pattern %s %s. Correct one side or the other.", nearest.Client, nearest.Pattern, best.reason(nearest.Pattern, shape))
}
