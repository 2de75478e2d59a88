package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/dotbus/dotbus/internal/insight"
)

// askInsight makes one of the requests that only dotbus answers.
func askInsight[Answer, Request any](ctx context.Context, a *app, subject string, request Request) (*Answer, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	answer := new(Answer)
	return answer, a.withClient(ctx, func(c *client) error {
		ctx, cancel := c.deadline()
		defer cancel()
		reply, err := c.RequestWithContext(ctx, subject, body)
		if errors.Is(err, nats.ErrNoResponders) {
			return fmt.Errorf("nothing answers %s: this command needs a dotbus server", subject)
		} else if err != nil {
			return err
		}
		var status struct{ Error *insight.Failure }
		if err := json.Unmarshal(reply.Data, &status); err != nil {
			return fmt.Errorf("the server answered: %.200s", reply.Data)
		}
		if status.Error != nil {
			return status.Error
		}
		return json.Unmarshal(reply.Data, answer)
	})
}

func accountFlag(cmd *cobra.Command, into *string) {
	cmd.Flags().StringVar(into, "account", "", "ask about this `account`, as a user of the system account")
}

func remarkOnMissing(h insight.Heading) {
	if len(h.Missing) > 0 {
		remark("This leaves out what %s knows: no answer came from there.", escape(strings.Join(h.Missing, ", ")))
	}
}

// A branch is a line of a tree, with the lines under it.
type branch struct {
	text  string
	style style
	under []*branch
}

func (b *branch) add(format string, args ...any) *branch {
	child := &branch{text: fmt.Sprintf(format, args...)}
	b.under = append(b.under, child)
	return child
}

func (b *branch) addMore(n int, noun string) {
	if n > 0 {
		b.add("and %s", counted(n, "more "+noun)).style = faint
	}
}

func (o *output) tree(b *branch) { o.branch(b, "", "") }

func (o *output) branch(b *branch, lead, indent string) {
	text := escape(b.text)
	if b.style != "" {
		text = string(o.appendStyled(nil, b.style, b.text))
	}
	fmt.Fprintln(o, lead+text)
	for i, child := range b.under {
		if i < len(b.under)-1 {
			o.branch(child, indent+"├─ ", indent+"│  ")
		} else {
			o.branch(child, indent+"└─ ", indent+"   ")
		}
	}
}

func serviceName(c insight.Client) string {
	if c.Name != "" && c.User != "" && c.Name != c.User {
		return c.Name + " (user " + c.User + ")"
	}
	return cmp.Or(c.Name, c.User, "(no name)")
}

func receiverName(r insight.Receiver) string {
	switch r.Kind {
	case insight.KindQueue:
		return serviceName(r.Client) + " in queue group " + r.Queue
	case insight.KindStream, insight.KindAccount:
		return string(r.Kind) + " " + r.Name
	case insight.KindServer:
		return "the server"
	case insight.KindSubscriber:
	}
	return serviceName(r.Client)
}

func (b *branch) addReceivers(lead string, list []insight.Receiver, more int) {
	for _, r := range list {
		to := b.add("%s%s  on %s", lead, receiverName(r), r.Pattern)
		if r.Count > 1 {
			to.text += "  ×" + number(r.Count)
		}
		if r.StoredAs != "" {
			to.text += "  stored as " + r.StoredAs
		}
		for _, c := range r.Consumers {
			consumer := to.add("consumer %s  %s pending, %s unacknowledged", c.Name, number(c.Pending), number(c.AckPending))
			for _, w := range c.Workers {
				consumer.add("%s %s", delivery(c), serviceName(w))
			}
			consumer.addMore(c.MoreWorkers, "service")
		}
		to.addMore(r.MoreConsumers, "consumer")
		for _, name := range r.CopiedTo {
			to.add("copied to stream %s", name)
		}
	}
	b.addMore(more, "receiver")
}

// delivery says how a consumer's messages get to its workers.
func delivery(c insight.Consumer) string {
	if c.Push {
		return "pushed to"
	}
	return "pulled by"
}

func perSecond(rate float64) string {
	if rate == 0 || rate >= 10 {
		return number(int64(rate+0.5)) + "/s"
	}
	return strconv.FormatFloat(rate, 'f', 1, 64) + "/s"
}
