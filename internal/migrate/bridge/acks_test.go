package bridge

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

// unacked does as a channel of RabbitMQ, which closes when it is told of a tag that it does not wait for.
type unacked struct {
	amqp.Acknowledger
	tags map[uint64]bool
}

func (u unacked) Ack(tag uint64, multiple bool) error {
	if !u.tags[tag] {
		return fmt.Errorf("unknown delivery tag %d", tag)
	}
	maps.DeleteFunc(u.tags, func(other uint64, _ bool) bool { return other == tag || multiple && other < tag })
	return nil
}

func TestAllThatIsSettledIsAcknowledgedButTheSeals(t *testing.T) {
	for seed := range uint64(300) {
		random, channel := rand.New(rand.NewPCG(seed, 0)), unacked{tags: map[uint64]bool{}}
		a := &acks{to: channel, kept: map[string]uint64{}}
		var delivered, settled uint64
		var seals []uint64
		for range 100 {
			var err error
			flushed := false
			switch step := random.IntN(8); {
			case step < 4:
				delivered++
				if channel.tags[delivered] = true; step == 0 {
					seals = append(seals, delivered)
					a.keep(fmt.Sprint(delivered))
					a.arrived(fmt.Sprint(delivered), delivered)
				}
			case step == 4 && len(seals) > 0:
				i := random.IntN(len(seals))
				err, seals = a.letGo(fmt.Sprint(seals[i])), slices.Delete(seals, i, i+1)
			case step == 5:
				err, flushed = a.flush(), true
			default:
				settled += random.Uint64N(delivered - settled + 1)
				err = a.settle(settled)
			}
			if err != nil {
				t.Fatalf("seed %d: %v", seed, err)
			}
			for tag := uint64(1); tag <= delivered; tag++ {
				if stays := tag > settled || slices.Contains(seals, tag); stays != channel.tags[tag] && (stays || flushed) {
					t.Fatalf("seed %d: delivery %d should be unacknowledged: %v", seed, tag, stays)
				}
			}
		}
	}
}
