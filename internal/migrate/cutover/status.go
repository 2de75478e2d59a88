// Package cutover is the last phase of a migration: it shows what is left on RabbitMQ, moves backlogs,
// and removes what the bridge made.
package cutover

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/dotbus/dotbus/internal/migrate/bridge"
	"github.com/dotbus/dotbus/internal/migrate/ledger"
	"github.com/dotbus/dotbus/internal/migrate/plan"
	"github.com/dotbus/dotbus/internal/migrate/rabbit"
	"github.com/dotbus/dotbus/internal/migrate/route"
)

// Brokers is a plan, and the way to both its brokers.
type Brokers struct {
	Vhost      *plan.Vhost
	Conn       *amqp.Connection
	Management *rabbit.Management
	JS         jetstream.JetStream
}

// Status is what is left on RabbitMQ.
type Status struct {
	Queues []Queue `json:"queues"`
	// Publishers are the open connections, other than the bridge's, that have published.
	Publishers []Publisher `json:"publishers"`
	Bridge     Bridge      `json:"bridge"`
}

// Queue is one of RabbitMQ's queues.
type Queue struct {
	Name    string `json:"name"`
	Planned bool   `json:"planned"`
	// Rate is the messages that arrive in a second, the bridge's included.
	Rate    float64 `json:"publish_rate"`
	Ready   int     `json:"ready"`
	Unacked int     `json:"unacked"`
	// Consumers are those other than the bridge, and Clients names the ones that the statistics know of yet.
	Consumers int      `json:"consumers"`
	Clients   []string `json:"clients"`
}

// State says what stands in the way of retiring the queue.
func (q Queue) State() string {
	switch {
	case q.Consumers > 0:
		return "consumed"
	case q.Ready+q.Unacked > 0:
		return "backlog"
	case q.Rate > 0:
		return "published to"
	}
	return "clear"
}

// Publisher is a connection to RabbitMQ.
type Publisher struct {
	Client    string  `json:"client"`
	Rate      float64 `json:"publish_rate"`
	Published int64   `json:"published"`
}

// Bridge is what the bridge has yet to do, and what it missed.
type Bridge struct {
	Running  bool         `json:"running"`
	ToDotbus int          `json:"waiting_for_dotbus"`
	ToRabbit uint64       `json:"waiting_for_rabbitmq"`
	Refused  int          `json:"refused"`
	Gaps     []ledger.Gap `json:"gaps"`
}

// The parts of the management API's answers that are read.
type (
	publishStats struct {
		Published int64 `json:"publish"`
		Details   struct {
			Rate float64 `json:"rate"`
		} `json:"publish_details"`
	}
	listedQueue struct {
		Name       string       `json:"name"`
		Exclusive  bool         `json:"exclusive"`
		AutoDelete bool         `json:"auto_delete"`
		Ready      int          `json:"messages_ready"`
		Unacked    int          `json:"messages_unacknowledged"`
		Consumers  int          `json:"consumers"`
		Stats      publishStats `json:"message_stats"`
	}
	listedConnection struct {
		Name  string `json:"name"`
		User  string `json:"user"`
		Host  string `json:"peer_host"`
		Given string `json:"user_provided_name"`
	}
	listedChannel struct {
		Connection json.RawMessage `json:"connection_details"`
		Stats      publishStats    `json:"message_stats"`
	}
	listedConsumer struct {
		Tag   string `json:"consumer_tag"`
		Queue struct {
			Name string `json:"name"`
		} `json:"queue"`
		Channel json.RawMessage `json:"channel_details"`
	}
)

// connectionOf reads the name of a connection from details, which RabbitMQ writes as an empty list until it knows them.
func connectionOf(details json.RawMessage) string {
	var d struct {
		Name       string `json:"name"`
		Connection string `json:"connection_name"`
	}
	_ = json.Unmarshal(details, &d)
	return cmp.Or(d.Connection, d.Name)
}

// Status asks both brokers. Rates and clients are RabbitMQ's statistics, which are some seconds old.
func (b *Brokers) Status(ctx context.Context) (*Status, error) {
	queues, err := rabbit.List[listedQueue](ctx, b.Management, "queues/%s", b.Vhost.Name)
	if err != nil {
		return nil, err
	}
	connections, err1 := rabbit.List[listedConnection](ctx, b.Management, "vhosts/%s/connections", b.Vhost.Name)
	channels, err2 := rabbit.List[listedChannel](ctx, b.Management, "vhosts/%s/channels", b.Vhost.Name)
	consumers, err3 := rabbit.List[listedConsumer](ctx, b.Management, "consumers/%s", b.Vhost.Name)
	if err := cmp.Or(err1, err2, err3); err != nil {
		return nil, err
	}
	clients := map[string]string{}
	for _, c := range connections {
		if c.Given != rabbit.ConnectionName {
			clients[c.Name] = strings.TrimSpace(fmt.Sprintf("%s %s@%s", c.Given, c.User, c.Host))
		}
	}
	s := &Status{Publishers: publishers(channels, clients)}
	if s.Queues, err = b.queues(queues, consumers, clients); err != nil {
		return nil, err
	}
	s.Bridge, err = b.bridge(ctx)
	return s, err
}

func publishers(channels []listedChannel, clients map[string]string) []Publisher {
	all, places := []Publisher{}, map[string]int{}
	for _, ch := range channels {
		client := clients[connectionOf(ch.Connection)]
		if client == "" || ch.Stats.Published == 0 {
			continue
		}
		if _, listed := places[client]; !listed {
			places[client], all = len(all), append(all, Publisher{Client: client})
		}
		all[places[client]].Rate += ch.Stats.Details.Rate
		all[places[client]].Published += ch.Stats.Published
	}
	slices.SortFunc(all, func(a, b Publisher) int { return cmp.Compare(a.Client, b.Client) })
	return all
}

func (b *Brokers) queues(listed []listedQueue, consumers []listedConsumer, clients map[string]string) ([]Queue, error) {
	named, bridges := map[string][]string{}, map[string]int{}
	for _, c := range consumers {
		if c.Tag == route.Prefix {
			bridges[c.Queue.Name]++
		} else if client := clients[connectionOf(c.Channel)]; client != "" {
			named[c.Queue.Name] = append(named[c.Queue.Name], client)
		}
	}
	router, all := route.NewRouter(b.Vhost, nil), []Queue{}
	for _, l := range listed {
		if strings.HasPrefix(l.Name, route.Prefix) {
			continue
		}
		if !l.Exclusive { // the queue itself has fresher counts
			live, _, err := rabbit.Inspect(b.Conn, l.Name)
			if err == nil {
				l.Ready, l.Consumers = live.Messages, live.Consumers
			} else if !rabbit.Refused(err, amqp.AccessRefused) {
				return nil, err
			}
		}
		slices.Sort(named[l.Name])
		all = append(all, Queue{
			Name: l.Name, Planned: router.Queue(l.Name) != nil, Rate: l.Stats.Details.Rate, Ready: l.Ready, Unacked: l.Unacked,
			Consumers: max(0, l.Consumers-bridges[l.Name]), Clients: append([]string{}, slices.Compact(named[l.Name])...),
		})
	}
	slices.SortFunc(all, func(a, b Queue) int { return cmp.Compare(a.Name, b.Name) })
	return all, nil
}

func (b *Brokers) bridge(ctx context.Context) (Bridge, error) {
	tap, _, err1 := rabbit.Inspect(b.Conn, bridge.TapQueue)
	refused, _, err2 := rabbit.Inspect(b.Conn, bridge.RefusedQueue)
	state := Bridge{Running: tap.Consumers > 0, ToDotbus: tap.Messages, Refused: refused.Messages}
	if err := cmp.Or(err1, err2, b.addGaps(ctx, &state)); err != nil {
		return state, err
	}
	for _, stream := range b.Vhost.Streams {
		consumer, err := b.JS.Consumer(ctx, stream.Name, bridge.Consumer)
		if absent(err) {
			continue
		} else if err != nil {
			return state, err
		}
		info := consumer.CachedInfo()
		state.ToRabbit += info.NumPending + uint64(info.NumAckPending)
		state.Running = state.Running || info.NumWaiting > 0
	}
	return state, nil
}

func absent(err error) bool {
	return errors.Is(err, jetstream.ErrConsumerNotFound) || errors.Is(err, jetstream.ErrStreamNotFound)
}
