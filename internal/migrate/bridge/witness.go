package bridge

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/dotbus/dotbus/internal/migrate/rabbit"
	"github.com/dotbus/dotbus/internal/migrate/route"
)

// An exchange that is deleted and declared again has lost the tap, and AMQP has no way to ask about a binding.
// So each tapped exchange has a witness: an auto-delete exchange whose only binding leads to it, and to which nobody
// can publish. RabbitMQ deletes the witness with that binding, whether or not a bridge is running. A witness is
// made only after the gap before it is in the ledger, so one that exists vouches for every copy since.

// WitnessPrefix starts the name of each witness.
const WitnessPrefix = route.Prefix + ".witness."

// Witness returns the name of an exchange's witness. A hash keeps it short, and out of the reach of the application's policies.
func Witness(exchange string) string {
	sum := sha256.Sum256([]byte(exchange))
	return fmt.Sprintf("%s%x", WitnessPrefix, sum[:8])
}

// Witnessed returns those exchanges of the bindings that need a witness. RabbitMQ's own cannot be deleted.
func Witnessed(taps []route.Binding) (exchanges []string) {
	for _, b := range taps {
		if !strings.HasPrefix(b.Exchange, "amq.") {
			exchanges = append(exchanges, b.Exchange)
		}
	}
	slices.Sort(exchanges)
	return slices.Compact(exchanges)
}

func declareWitness(exchange string, declare func(name, kind string, durable, autoDelete, internal, noWait bool, args amqp.Table) error) error {
	// It is not durable, since a restart takes an exchange that is not durable away without deleting it.
	return declare(Witness(exchange), amqp.ExchangeFanout, false, true, true, false, nil)
}

// unwitnessed returns those of the exchanges that have no witness.
func unwitnessed(conn *amqp.Connection, exchanges []string) (missing []string, err error) {
	for err == nil && len(exchanges) > 0 {
		err = rabbit.Try(conn, func(ch *amqp.Channel) error {
			for ; len(exchanges) > 0; exchanges = exchanges[1:] {
				if err := declareWitness(exchanges[0], ch.ExchangeDeclarePassive); err != nil {
					return err
				}
			}
			return nil
		})
		if rabbit.Refused(err, amqp.NotFound) {
			missing, exchanges, err = append(missing, exchanges[0]), exchanges[1:], nil
		}
	}
	return missing, err
}

// mayWitness returns RabbitMQ's refusal if the user may not bind to the exchange. Unbinding takes the same rights, and changes nothing.
func mayWitness(conn *amqp.Connection, exchange string) error {
	err := rabbit.Try(conn, func(ch *amqp.Channel) error { return ch.ExchangeUnbind(exchange, "", Witness(exchange), false, nil) })
	if rabbit.Refused(err, amqp.NotFound) {
		return nil
	}
	return err
}

// makeWitness leaves none if the exchange has gone again.
func makeWitness(conn *amqp.Connection, exchange string) error {
	err := rabbit.Try(conn, func(ch *amqp.Channel) error {
		if err := declareWitness(exchange, ch.ExchangeDeclare); err != nil {
			return err
		}
		return ch.ExchangeBind(exchange, "", Witness(exchange), false, nil)
	})
	if rabbit.Refused(err, amqp.NotFound) {
		return rabbit.Try(conn, func(ch *amqp.Channel) error { return ch.ExchangeDelete(Witness(exchange), false, false) })
	}
	return err
}
