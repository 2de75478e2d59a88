package cutover

import (
	"context"
	"maps"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/dotbus/dotbus/internal/migrate/bridge"
	"github.com/dotbus/dotbus/internal/migrate/ledger"
	"github.com/dotbus/dotbus/internal/migrate/rabbit"
	"github.com/dotbus/dotbus/internal/migrate/route"
)

// addGaps lists the gaps on record, and those that no bridge has seen yet. It takes the seal off the count of a stopped bridge.
func (b *Brokers) addGaps(ctx context.Context, state *Bridge) error {
	state.Gaps = []ledger.Gap{}
	book, err := ledger.Open(ctx, b.JS)
	if book == nil {
		return err
	}
	router := route.NewRouter(b.Vhost, nil)
	unbound, err := b.unbound(ctx, func(name string) bool { q := router.Queue(name); return q != nil && !q.RPC })
	if err != nil {
		return err
	}
	recorded, err := book.Gaps(ctx)
	if err != nil {
		return err
	}
	if state.Gaps = append(state.Gaps, recorded...); len(unbound) > 0 {
		gap := bridge.Unbound(unbound)
		gap.Cause += ", or its user may not write to the exchange"
		state.Gaps = append(state.Gaps, gap)
	}
	seal, err := book.LastSeal(ctx)
	if err != nil {
		return err
	}
	if seal != "" && !state.Running {
		if state.ToDotbus == 0 {
			state.Gaps = append(state.Gaps, ledger.Gap{Until: time.Now(), Cause: bridge.SealLost})
		}
		state.ToDotbus = max(0, state.ToDotbus-1)
	}
	err = rabbit.Try(b.Conn, func(ch *amqp.Channel) error {
		d, found, err := ch.Get(bridge.DroppedQueue, false) // it goes back when the channel closes
		if found {
			state.Gaps = append(state.Gaps, bridge.ReadGap(&d))
		}
		return err
	})
	if rabbit.Refused(err, amqp.NotFound) {
		return nil
	}
	return err
}

// unbound returns the exchanges that feed the chosen queues, and that lack a binding of the tap or their witness.
func (b *Brokers) unbound(ctx context.Context, chosen func(queue string) bool) ([]string, error) {
	exchanges, bindings, err := b.Management.Routes(ctx, b.Vhost.Name)
	if err != nil {
		return nil, err
	}
	present, tapped, witnessed := map[string]bool{}, map[string]bool{route.Firehose: true}, map[string]bool{}
	for _, binding := range bridge.Bindings(bindings) {
		present[binding.String()], tapped[binding.Exchange] = true, true
	}
	for _, binding := range bindings {
		if binding.Exchange != "" && binding.Source == bridge.Witness(binding.Exchange) {
			witnessed[binding.Exchange] = true
		}
	}
	lacking, planned := map[string]bool{}, route.Taps(b.Vhost.Exchanges, b.Vhost.Bindings, chosen)
	for _, binding := range planned {
		if !present[binding.String()] && binding.Exchange != route.Firehose {
			lacking[binding.Exchange] = true
		}
	}
	for _, binding := range route.Taps(exchanges, bindings, chosen) {
		if !tapped[binding.Exchange] {
			lacking[binding.Exchange] = true
		}
	}
	for _, x := range bridge.Witnessed(planned) {
		if !witnessed[x] {
			lacking[x] = true
		}
	}
	return slices.Collect(maps.Keys(lacking)), nil
}
