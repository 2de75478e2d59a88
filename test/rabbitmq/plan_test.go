//go:build rabbitmq

package rabbitmq_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/dotbus/dotbus/internal/migrate/apply"
	"github.com/dotbus/dotbus/internal/migrate/definitions"
	"github.com/dotbus/dotbus/internal/migrate/plan"
	"github.com/dotbus/dotbus/internal/migrate/plantest"
	"github.com/dotbus/dotbus/internal/migrate/rabbittest"
	"github.com/dotbus/dotbus/internal/migrate/translate"
	"github.com/dotbus/dotbus/internal/servertest"
)

func planFrom(t *testing.T, address string, options translate.Options) *plan.Plan {
	t.Helper()
	defs, err := definitions.Fetch(t.Context(), address, "")
	plantest.Must(t, err)
	p, err := translate.Plan(defs, options)
	plantest.Must(t, err)
	return p
}

// Keys are no longer than the plan spells a # out for, so queues that it calls approximate must agree too.
func TestQueuesAndTheirConsumersGetTheSameMessages(t *testing.T) {
	for seed := range uint64(8) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			rabbit := rabbittest.New(t)
			top, messages := plantest.Random(seed, 300)
			ch := rabbit.Channel()
			declareTopology(t, ch, top)
			v := planFrom(t, rabbit.ManagementURL+"/api/definitions/"+rabbit.Name, translate.Options{MaxWords: plantest.MaxWords}).Vhost(rabbit.Name)
			if v == nil || len(v.Queues) != len(top.Queues) {
				t.Fatalf("planned %+v", v)
			}
			js := plantest.Serve(t)
			_, err := apply.Apply(t.Context(), js, v, apply.Options{})
			plantest.Must(t, err)
			got, want := plantest.Deliver(t, js, v, messages), routeByRabbit(t, ch, top, messages)
			for _, q := range v.Queues {
				if !slices.Equal(got[q.Name], want[q.Name]) {
					t.Errorf("queue %q (%s) has %v, and its consumer %v\n%s", q.Name, q.Routing, want[q.Name], got[q.Name], top.JSON())
				}
			}
		})
	}
}

func declareTopology(t *testing.T, ch *amqp.Channel, top plantest.Topology) {
	for _, x := range top.Exchanges {
		plantest.Must(t, ch.ExchangeDeclare(x.Name, x.Type, true, false, x.Internal, false, nil))
	}
	for _, q := range top.Queues {
		arguments := amqp.Table{}
		for key, value := range q.Arguments {
			arguments[key] = value
		}
		_, err := ch.QueueDeclare(q.Name, true, false, false, false, arguments)
		plantest.Must(t, err)
	}
	for _, b := range top.Bindings {
		bind := ch.QueueBind
		if b.Type == "exchange" {
			bind = ch.ExchangeBind
		}
		plantest.Must(t, bind(b.Destination, b.Key, b.Source, false, nil))
	}
}

func routeByRabbit(t *testing.T, ch *amqp.Channel, top plantest.Topology, messages []plantest.Message) map[string][]int {
	for i, m := range messages {
		plantest.Must(t, ch.PublishWithContext(t.Context(), m.Exchange, m.Key, false, false, amqp.Publishing{Body: []byte(strconv.Itoa(i))}))
	}
	got := map[string][]int{}
	for _, q := range top.Queues {
		plantest.Must(t, ch.PublishWithContext(t.Context(), "", q.Name, false, false, amqp.Publishing{Body: []byte("end")}))
		servertest.Eventually(t, "the queue is read to its end", func() bool {
			for {
				d, ok, err := ch.Get(q.Name, true)
				plantest.Must(t, err)
				i, err := strconv.Atoi(string(d.Body))
				if err != nil {
					return ok
				}
				got[q.Name] = append(got[q.Name], i)
			}
		})
	}
	return got
}

func TestPlanOfAWholeBroker(t *testing.T) {
	rabbit := rabbittest.New(t)
	_, err := rabbit.Channel().QueueDeclare("jobs", true, false, false, false, amqp.Table{"x-max-length": 70})
	plantest.Must(t, err)
	rabbit.API("PUT", "policies/"+rabbit.Name+"/ttl", `{"pattern": "^(?!amq\\.)", "definition": {"message-ttl": 60000, "max-length": 90}}`)
	rabbit.API("PUT", "operator-policies/"+rabbit.Name+"/cap", `{"pattern": "job", "apply-to": "queues", "definition": {"max-length": 50}}`)
	rabbit.API("PUT", "vhost-limits/"+rabbit.Name+"/max-connections", `{"value": 20}`)

	p := planFrom(t, rabbit.ManagementURL, translate.Options{Vhost: rabbit.Name})
	v := p.Vhosts[0]
	if s := v.Streams[0]; s.MaxMsgs != 50 || s.MaxAge.Seconds() != 60 || v.MaxConnections != 20 || !strings.HasPrefix(v.Users[0].Name, rabbittest.User) {
		t.Errorf("planned %+v", v)
	}
	text, err := p.Encode()
	if err != nil || strings.Contains(string(text)+p.Accounts(), rabbittest.Password) {
		t.Errorf("%s, %v", text, err)
	}
}

func TestPoliciesApplyWhereRabbitMQAppliesThem(t *testing.T) {
	v := rabbittest.New(t)
	ch := v.Channel()
	for i, setting := range []string{`"queue-mode":"lazy"`, `"delivery-limit":3`, `"queue-leader-locator":"balanced"`, `"max-age":"1h"`, `"message-ttl":5000`} {
		v.API("PUT", fmt.Sprint("policies/", v.Name, "/p", i), fmt.Sprintf(`{"pattern":"^%d","definition":{%s}}`, i, setting))
		for _, kind := range []string{"classic", "quorum"} {
			_, err := ch.QueueDeclare(fmt.Sprint(i, kind), true, false, false, false, amqp.Table{"x-queue-type": kind})
			plantest.Must(t, err)
		}
	}
	var queues []struct{ Name, Policy string }
	plantest.Must(t, json.Unmarshal(v.API("GET", "queues/"+v.Name+"?disable_stats=true", ""), &queues))
	items := fmt.Sprint(planFrom(t, v.ManagementURL+"/api/definitions/"+v.Name, translate.Options{}).Vhosts[0].Other)
	for _, q := range queues {
		if strings.Contains(items, q.Name) != (q.Policy != "") {
			t.Errorf("RabbitMQ gives %s the policy %q, and the plan says %s", q.Name, q.Policy, items)
		}
	}
}
