package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/dotbus/dotbus/internal/migrate/naming"
	"github.com/dotbus/dotbus/internal/migrate/plan"
)

// planReport prints tables whose rows refer to numbered notes, so that a note on many items is read once.
type planReport struct {
	*output
	numbers map[plan.Note]int
	unsaid  []plan.Note
	fits    map[plan.Fit]int
	err     error
}

func (o *output) planReport(p *plan.Plan) error {
	r := planReport{output: o, numbers: map[plan.Note]int{}, fits: map[plan.Fit]int{}}
	for _, v := range p.Vhosts {
		r.heading("Vhost " + v.Name + " becomes account " + v.Account)
		r.section(beforeAndAfter(&v))
		r.queues(v.Queues)
		r.exchanges(v.Exchanges)
		r.users(v.Users)
		r.others(v.Other)
		r.notes()
	}
	if len(p.Other) > 0 {
		r.heading("The broker as a whole")
		r.others(p.Other)
		r.notes()
	}
	r.heading(fmt.Sprintf("In all: %s exact, %s approximate, %s not translatable",
		number(r.fits[plan.Exact]), number(r.fits[plan.Approximate]), number(r.fits[plan.Untranslatable])))
	return r.err
}

func (r *planReport) heading(text string) {
	fmt.Fprintf(r, "%s\n\n", r.appendStyled(nil, accent, text))
}

// section prints a table that has more than its titles, and an empty line.
func (r *planReport) section(t table) {
	if len(t) > 1 {
		r.err = errors.Join(r.err, r.table(t))
		r.line("")
	}
}

// row adds an item's name, its fit and the numbers of its notes, and then what it becomes.
func (r *planReport) row(t *table, name string, notes []plan.Note, becomes ...string) {
	var numbers []string
	for _, n := range notes {
		if r.numbers[n] == 0 {
			r.numbers[n], r.unsaid = len(r.numbers)+1, append(r.unsaid, n)
		}
	}
	for _, n := range slices.SortedFunc(slices.Values(notes), func(a, b plan.Note) int { return r.numbers[a] - r.numbers[b] }) {
		numbers = append(numbers, strconv.Itoa(r.numbers[n]))
	}
	r.fits[plan.Worst(notes)]++
	t.row(append([]string{name, string(plan.Worst(notes)), cmp.Or(strings.Join(numbers, ","), "-")}, becomes...)...)
}

func (r *planReport) notes() {
	const width, indent = 110, 24
	for _, n := range r.unsaid {
		line := fmt.Sprintf("%4d  %-*s", r.numbers[n], indent-7, n.Fit)
		for word := range strings.FieldsSeq(escape(n.Text)) {
			if len(line) > indent && len(line)+len(word) >= width {
				fmt.Fprintln(r, line)
				line = strings.Repeat(" ", indent-1)
			}
			line += " " + word
		}
		fmt.Fprintln(r, line)
	}
	if len(r.unsaid) > 0 {
		r.line("")
	}
	r.unsaid = nil
}

func beforeAndAfter(v *plan.Vhost) (t table) {
	consumers, groups, filters, policies := v.Consumers(), 0, 0, 0
	for _, q := range consumers {
		filters += len(q.Filters)
	}
	for _, q := range v.Queues {
		if q.RPC {
			groups, filters = groups+1, filters+len(q.Filters)
		}
	}
	for _, item := range v.Other {
		if strings.HasSuffix(item.Kind, "policy") {
			policies++
		}
	}
	some := func(counts ...string) string {
		counts = slices.DeleteFunc(counts, func(c string) bool { return strings.HasPrefix(c, "0 ") })
		return cmp.Or(strings.Replace(strings.Join(counts, ", "), "policys", "policies", 1), "no queues")
	}
	t.row("Before", some(counted(len(v.Exchanges), "exchange"), counted(len(v.Queues), "queue"), counted(len(v.Bindings), "binding"), counted(policies, "policy")))
	t.row("After", some(counted(len(v.Streams), "stream"), counted(len(consumers), "consumer"), counted(groups, "queue group"), counted(filters, "filter")))
	return t
}

// few joins the first patterns of a list.
func few(patterns []string) string {
	const most = 3
	if len(patterns) > most {
		return fmt.Sprintf("%s and %s more", strings.Join(patterns[:most-1], " "), number(len(patterns)-most+1))
	}
	return strings.Join(patterns, " ")
}

func (r *planReport) queues(queues []plan.Queue) {
	t := table{{"QUEUE", "FIT", "NOTES", "BECOMES", "FILTERS"}}
	for _, q := range queues {
		becomes, filters := q.Stream+"/"+q.Consumer, q.Filters
		if q.RPC {
			becomes = "queue group " + q.Consumer
		} else if q.Consumer == "" {
			becomes = "nothing"
		}
		if own := naming.Subject("", q.Name); len(filters) > 1 { // every queue has it
			filters = slices.DeleteFunc(slices.Clone(filters), func(f string) bool { return f == own })
		}
		r.row(&t, q.Name, q.Notes, becomes, cmp.Or(few(filters), "-"))
	}
	r.section(t)
}

func (r *planReport) exchanges(exchanges []plan.Exchange) {
	t := table{{"EXCHANGE", "FIT", "NOTES", "TYPE", "SUBJECTS"}}
	for _, x := range exchanges {
		subjects := few(naming.All(x.Name))
		if x.Internal {
			subjects = "-"
		}
		r.row(&t, x.Name, x.Notes, x.Type, subjects)
	}
	r.section(t)
}

func (r *planReport) users(users []plan.User) {
	t := table{{"USER", "FIT", "NOTES", "MAY"}}
	for _, u := range users {
		var rights, subjects []string
		consumers, granted := 0, map[string]bool{}
		for _, p := range u.Publish {
			granted[p] = true
		}
		for _, p := range u.Publish {
			if strings.HasPrefix(p, "$JS.ACK.") {
				consumers++
			} else if !strings.HasPrefix(p, "$JS.") && !granted[p+".>"] {
				subjects = append(subjects, p)
			}
		}
		if len(subjects) > 0 {
			rights = append(rights, "publish to "+few(subjects))
		}
		if consumers > 0 {
			rights = append(rights, "read "+counted(consumers, "consumer"))
		}
		if n := len(u.Subscribe) - min(len(u.Inbox), 1); n > 0 {
			rights = append(rights, "subscribe to "+counted(n, "subject"))
		}
		if slices.Equal(subjects, []string{">"}) {
			rights = []string{"do everything"}
		}
		r.row(&t, u.Name, u.Notes, cmp.Or(strings.Join(rights, "; "), "do nothing"))
	}
	r.section(t)
}

func (r *planReport) others(items []plan.Item) {
	t := table{{"ALSO", "FIT", "NOTES"}}
	for _, item := range items {
		r.row(&t, item.Kind+" "+item.Name, item.Notes)
	}
	r.section(t)
}
