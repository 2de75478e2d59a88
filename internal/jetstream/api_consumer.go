package jetstream

import (
	"cmp"
	"crypto/rand"
	"slices"
	"strings"
	"time"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/jetstream/feed"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream"
)

// createConsumer serves CONSUMER.CREATE.stream[.consumer[.filter]]. Permissions
// see only the subject, so the body must agree with it.
func createConsumer(r *request, in *jsapi.ConsumerRequest) (*jsapi.ConsumerInfo, *jsapi.Error) {
	name, filter, _ := strings.Cut(r.tail, ".")
	switch config := in.Config; {
	case config == nil:
		return nil, jsapi.ErrConsumerConfigRequired
	case name == "" && config.Durable != "":
		return nil, jsapi.ErrEphemeralWithDurableName
	case name != "" && cmp.Or(config.Durable, config.Name, name) != name:
		return nil, cmp.Or(jsapi.CheckConsumerName(name), jsapi.ErrConsumerNameMismatch)
	case filter != "" && len(config.FilterSubjects) > 0:
		return nil, jsapi.ErrFiltersInSubject
	case filter != "" && config.FilterSubject != filter:
		return nil, jsapi.ErrFilterMismatch
	case name == "" && in.Action == jsapi.UpdateOnly:
		return nil, jsapi.ErrConsumerNameMismatch
	case name == "":
		in.Action = jsapi.CreateOnly // a subject that names no consumer is no way to change one
	}
	in.Config.Name = cmp.Or(name, in.Config.Name)
	return r.putConsumer(in)
}

func createDurable(r *request, in *jsapi.ConsumerRequest) (*jsapi.ConsumerInfo, *jsapi.Error) {
	switch {
	case in.Config == nil:
		return nil, jsapi.ErrConsumerConfigRequired
	case in.Config.Durable == "":
		return nil, jsapi.ErrDurableNameMissing
	case in.Config.Durable != r.consumer:
		return nil, jsapi.ErrConsumerNameMismatch
	}
	return r.putConsumer(in)
}

const generatedNameLength = 12

func (r *request) putConsumer(in *jsapi.ConsumerRequest) (*jsapi.ConsumerInfo, *jsapi.Error) {
	h, config := r.host, in.Config
	if in.Stream != r.stream {
		return nil, jsapi.ErrStreamNameMismatch
	}
	entry := h.setup.Load()
	if err := config.Resolve(entry.Config, r.service.limits(r.account), in.Pedantic); err != nil {
		return nil, err
	}
	if config.Name == "" {
		config.Name = rand.Text()[:generatedNameLength]
	}
	if r.origin.ConnID != 0 && feed.IsConsumerName(config.Name) {
		return nil, jsapi.ErrConsumerCreate.Withf("the name %s is kept for the consumer of a mirror or source, which makes it itself", config.Name)
	}
	if err := r.caller.MayConsume(r.stream, r.after, entry.Holds, config); err != nil {
		return nil, err
	}
	if err := r.checkDeadLetter(config); err != nil {
		return nil, err
	}
	quota := r.account.quota().MaxConsumers
	if quota == 0 {
		return nil, jsapi.ErrMaxConsumers
	}

	st := h.lock()
	local, err := st.WantsLocal(config), h.checkRebind(config)
	if old := st.Consumer(config.Name); old != nil {
		local = old.ID().Local()
	}
	if err == nil && config.IsPush() {
		r.answered = h.expect(&arrival{config: config})
	}
	h.unlock()
	if err == nil && local {
		err = h.settle() // it skips the log after all
	}
	if err != nil {
		return nil, err
	}
	outcome := h.command(local, func(b *stream.Batch) { b.PutConsumer(config, in.Action, quota) })
	if outcome.Err != nil {
		return nil, outcome.Err
	}
	if c := h.consumer([]byte(config.Name)); c != nil && config.IsPush() {
		h.lock()
		starting := c.queued || c.inRound
		h.unlock()
		if starting {
			h.commit((*stream.Batch).Tick) // lands with its first round, or behind it
		}
	}
	return h.describeSent(config.Name)
}

// arrival is a push consumer whose request has not been answered yet.
// It delivers one message ahead of the answer
// and the rest after. Clients need both: one that drains at once expects to have
// been sent something, and one that sets its buffer's size must not be flooded first.
type arrival struct {
	config *jsapi.ConsumerConfig
	led    bool // it has had its round
}

// expect needs the state lock; what it returns takes it.
func (h *hosted) expect(a *arrival) (done func()) {
	h.arriving = append(h.arriving, a)
	return func() {
		st := h.lock()
		defer h.unlock()
		h.arriving = slices.DeleteFunc(h.arriving, func(other *arrival) bool { return other == a })
		if c := h.byName[a.config.Name]; c != nil {
			c.pump(st, time.Now())
		}
	}
}

// arrivalOf returns the request that is giving a consumer this config, or nil. It needs the state lock.
func (h *hosted) arrivalOf(config *jsapi.ConsumerConfig) *arrival {
	for _, a := range h.arriving {
		if a.config.Name == config.Name && a.config.DeliverSubject == config.DeliverSubject {
			return a
		}
	}
	return nil
}

// checkRebind keeps a push consumer from being taken from a client that is
// listening to it. It needs the state lock.
func (h *hosted) checkRebind(config *jsapi.ConsumerConfig) *jsapi.Error {
	c := h.byName[config.Name]
	if c != nil && c.push != nil && config.IsPush() && c.config.DeliverSubject != config.DeliverSubject && c.watch.Present() {
		return jsapi.ErrConsumerNameInUse
	}
	return nil
}

// command runs one command for a consumer, at once if it is a local one, and
// otherwise through the log.
func (h *hosted) command(local bool, add func(*stream.Batch)) stream.Outcome {
	if !local {
		return h.commit(add)
	}
	st := h.lock()
	defer h.unlock()
	if !h.serving.Load() {
		return stream.Outcome{Err: errNotLeader}
	}
	add(h.localBatch())
	return h.applyLocal(st, nil, time.Now())
}

func (h *hosted) deleteConsumer(id stream.ConsumerID) *jsapi.Error {
	return h.command(id.Local(), func(b *stream.Batch) { b.DeleteConsumer(id) }).Err
}

func (h *hosted) describeConsumer(name string) (*jsapi.ConsumerInfo, *jsapi.Error) {
	st := h.lock()
	defer h.unlock()
	sc := st.Consumer(name)
	if sc == nil {
		return nil, jsapi.ErrConsumerNotFound
	}
	return h.consumerInfo(sc, time.Now()), nil
}

// describeSent is describeConsumer for an answer, which follows the deliveries that it counts.
func (h *hosted) describeSent(name string) (*jsapi.ConsumerInfo, *jsapi.Error) {
	info, err := h.describeConsumer(name)
	if c := h.consumer([]byte(name)); c != nil {
		c.awaitSent()
	}
	return info, err
}

// shell returns the consumer that the request's subject names.
func (r *request) shell() (*consumer, *jsapi.Error) {
	if c := r.host.consumer([]byte(r.consumer)); c != nil {
		return c, nil
	}
	return nil, cmp.Or(jsapi.CheckConsumerName(r.consumer), jsapi.ErrConsumerNotFound)
}

func consumerInfo(r *request, _ *noBody) (*jsapi.ConsumerInfo, *jsapi.Error) {
	if _, err := r.shell(); err != nil {
		return nil, err
	}
	return r.host.describeSent(r.consumer)
}

func deleteConsumer(r *request, _ *noBody) (success, *jsapi.Error) {
	c, err := r.shell()
	if err != nil {
		return success{}, err
	}
	if err = r.host.deleteConsumer(c.id); err == nil && r.host.config().Retention == jsapi.InterestRetention {
		r.host.awaitShedding()
	}
	return success{true}, err
}

type unpinRequest struct {
	Group string `json:"group"`
}

func unpinConsumer(r *request, in *unpinRequest) (struct{}, *jsapi.Error) {
	if in.Group == "" {
		return struct{}{}, jsapi.ErrInvalidJSON.Withf("consumer group not specified")
	}
	c, err := r.shell()
	if err != nil {
		return struct{}{}, err
	}
	err = jsapi.ErrConsumerNotFound
	c.locked(func(*stream.State, time.Time) {
		if err = nil; !slices.Contains(c.config.PriorityGroups, in.Group) {
			err = jsapi.ErrGroupNotFound
		} else if c.pulls.Pin().Group == in.Group {
			c.pulls.Unpin("admin")
		}
	})
	return struct{}{}, err
}

func pullMessages(h *hosted, out *broker.Batch, m *broker.Message, to address) {
	if c := h.consumer(to.consumer); c != nil {
		h.pull(out, c, m)
	} else {
		out.Decline()
	}
}

type consumerNamesReply struct {
	jsapi.Page
	Consumers []string `json:"consumers"`
}

func consumerNames(r *request, in *jsapi.ListRequest) (consumerNamesReply, *jsapi.Error) {
	st := r.host.lock()
	defer r.host.unlock()
	names, page, err := pageOfConsumers(st, in, jsapi.NamesPage)
	return consumerNamesReply{page, append([]string{}, names...)}, err
}

type consumerListReply struct {
	jsapi.Page
	Consumers []*jsapi.ConsumerInfo `json:"consumers"`
}

func consumerList(r *request, in *jsapi.ListRequest) (consumerListReply, *jsapi.Error) {
	st := r.host.lock()
	defer r.host.unlock()
	names, page, err := pageOfConsumers(st, in, jsapi.InfosPage)
	reply, now := consumerListReply{page, []*jsapi.ConsumerInfo{}}, time.Now()
	for _, name := range names {
		reply.Consumers = append(reply.Consumers, r.host.consumerInfo(st.Consumer(name), now))
	}
	return reply, err
}

func pageOfConsumers(st *stream.State, in *jsapi.ListRequest, limit int) ([]string, jsapi.Page, *jsapi.Error) {
	if in.Subject != "" {
		return nil, jsapi.Page{}, jsapi.ErrBadRequest.Withf(": consumers cannot be listed by subject")
	}
	names, page := jsapi.Paginate(st.ConsumerNames(), in.Offset, limit)
	return names, page, nil
}
