package bridge

import (
	"testing"

	"github.com/nats-io/nats.go"
)

func TestOnlyAStreamsAcknowledgementMeansStored(t *testing.T) {
	for answer, want := range map[string]struct{ stored, turnedDown bool }{
		`{"stream":"A","seq":1}`:     {stored: true},
		`{"stream":"error","seq":1}`: {stored: true},
		`{"seq": 1, "stream": "A"}`:  {stored: true},
		`{"stream":"A","seq":0,"error":{"code":503,"err_code":10077,"description":"maximum messages exceeded"}}`: {turnedDown: true},
		`{"error":{"code":503,"err_code":10008,"description":"no leader"},"stream":"A","seq":0}`:                 {},
		`{"price":5}`: {},
		`ok`:          {},
		``:            {},
	} {
		if err := outcome(&nats.Msg{Data: []byte(answer)}); (err == nil) != want.stored || turnedDown(err) != want.turnedDown {
			t.Errorf("%s gave %v", answer, err)
		}
	}
}
