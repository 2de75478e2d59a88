package route

import (
	"slices"

	"github.com/dotbus/dotbus/internal/migrate/naming"
	"github.com/dotbus/dotbus/internal/migrate/plan"
	"github.com/dotbus/dotbus/internal/subject"
)

// Router knows where a plan sends each subject. It is safe for concurrent use.
type Router struct {
	filters  subject.Index[*plan.Queue]
	captured subject.Index[string]
	queues   map[string]*plan.Queue
	moved    []string
}

// NewRouter takes the RPC queues that dotbus answers.
func NewRouter(v *plan.Vhost, moved []string) *Router {
	r := &Router{queues: map[string]*plan.Queue{}, moved: moved}
	for i := range v.Queues {
		q := &v.Queues[i]
		r.queues[q.Name] = q
		for _, filter := range q.Filters {
			r.filters.Insert(filter, q)
		}
	}
	for _, s := range v.Streams {
		for _, pattern := range s.Subjects {
			r.captured.Insert(pattern, s.Name)
		}
	}
	return r
}

// Queue returns the plan's queue of that name, or nil.
func (r *Router) Queue(name string) *plan.Queue { return r.queues[name] }

// Stored reports whether a stream takes the subject.
func (r *Router) Stored(subj string) bool {
	return len(r.captured.MatchString(make([]string, 0, 1), subj)) > 0
}

// Answered reports whether the subject is for a moved RPC queue.
func (r *Router) Answered(subj string) bool {
	return len(r.moved) > 0 && slices.ContainsFunc(r.filters.MatchString(nil, subj), r.isMoved)
}

func (r *Router) isMoved(q *plan.Queue) bool { return slices.Contains(r.moved, q.Name) }

// Alone returns the subject that reaches a queue's consumer and no other.
func Alone(q *plan.Queue) string { return naming.Subject("", q.Name) }

func sameConsumer(q *plan.Queue) func(*plan.Queue) bool {
	return func(other *plan.Queue) bool { return other.Stream == q.Stream && other.Consumer == q.Consumer }
}

// Subjects returns where the copies of a tapped message go, which is nowhere if it is not to be copied.
//
// There is usually one, on the message's own subject. A queue that only a CC key reaches gets a copy
// of its own. So does every queue when a moved RPC queue is among them, since that gets the request
// from the queue itself.
func (r *Router) Subjects(m Message) []string {
	if m.Bridged() || m.Retried() {
		return nil
	}
	var subjects []string
	var served []*plan.Queue
	own := m.Subject()
	if !r.Answered(own) && (m.Exchange != "" || r.queues[m.Key] != nil) { // the firehose shows replies too
		subjects = append(subjects, own)
		if m.Headers["CC"] == nil {
			return subjects
		}
		served = r.filters.MatchString(nil, own)
	}
	for _, key := range m.Keys() {
		for _, q := range r.filters.MatchString(nil, naming.Subject(m.Exchange, key)) {
			if !r.isMoved(q) && !slices.ContainsFunc(served, sameConsumer(q)) {
				served, subjects = append(served, q), append(subjects, Alone(q))
			}
		}
	}
	return subjects
}

// Reaches reports whether a message on any of the subjects reaches the queue's consumer.
func (r *Router) Reaches(q *plan.Queue, subjects ...string) bool {
	return slices.ContainsFunc(subjects, func(subj string) bool {
		return slices.ContainsFunc(r.filters.MatchString(nil, subj), sameConsumer(q))
	})
}

// Request returns the subject for a request that was taken from a moved queue: its own, unless others would get it too.
func (r *Router) Request(q *plan.Queue, m Message) string {
	own := m.Subject()
	reached := r.filters.MatchString(nil, own)
	if len(reached) == 0 || r.Stored(own) || slices.ContainsFunc(reached, func(other *plan.Queue) bool { return !sameConsumer(q)(other) }) {
		return Alone(q)
	}
	return own
}

// Unstored returns the patterns of the exchanges that have subjects which no stream takes.
func Unstored(v *plan.Vhost) []string {
	whole := map[string]bool{}
	for _, s := range v.Streams {
		for _, pattern := range s.Subjects {
			whole[pattern] = true
		}
	}
	patterns := []string{naming.Default + ".>"}
	for _, x := range v.Exchanges {
		if !x.Internal {
			patterns = append(patterns, naming.All(x.Name)...)
		}
	}
	return slices.DeleteFunc(patterns, func(pattern string) bool { return whole[pattern] })
}

// Published returns the patterns on which a stream takes messages that have an exchange in RabbitMQ.
func Published(s plan.Stream) []string {
	return slices.DeleteFunc(slices.Clone(s.Subjects), func(pattern string) bool { return subject.Contains(naming.Dead+".>", pattern) })
}
