//go:build peer

package peer

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
)

var (
	firstSeed = flag.Uint64("first", 1, "the first seed")
	seeds     = flag.Uint64("seeds", 30, "how many sequences to play")
	steps     = flag.Int("steps", 80, "requests in a sequence")
	settling  = flag.Duration("settling", 5*time.Second, "how long nats-server, which does some work after it answers, may take to agree")
)

// game plays one seeded sequence of requests on a stream S of both servers.
type game struct {
	*rand.Rand
	t            *testing.T
	ours, theirs *side
	history      []string

	config    object               // the stream's
	consumers map[string]object    // their configs
	unacked   map[string][]receipt // by consumer
	lastSeq   int
	removes   bool // messages may leave the stream
	acksAll   bool // some consumer has had the ack policy "all"
	restored  bool // one side has lost the ids of messages that it no longer holds
}

// receipt is the acknowledgement subjects of one delivery.
type receipt struct{ ours, theirs string }

func TestRandomRequestsGetTheSameAnswers(t *testing.T) {
	t.Parallel()
	ours, theirs := startDotbus(t), startPeer(t)
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			g := newGame(t, seed, ours, theirs)
			g.createStream()
			g.play(*steps)
		})
	}
}

func newGame(t *testing.T, seed uint64, ours, theirs *side) *game {
	g := &game{
		Rand: rand.New(rand.NewPCG(seed, 0)), t: t, ours: &side{t, ours.nc}, theirs: &side{t, theirs.nc},
		consumers: map[string]object{}, unacked: map[string][]receipt{},
	}
	t.Cleanup(func() {
		g.ours.answer("STREAM.DELETE.S", "")
		g.theirs.answer("STREAM.DELETE.S", "")
	})
	return g
}

func (g *game) play(steps int) {
	g.t.Helper()
	for range steps {
		moves[g.IntN(len(moves))](g)
		g.compareState()
	}
}

func (g *game) agree(what string, ours, theirs facts, ignored ...*regexp.Regexp) {
	g.t.Helper()
	if lines := differences(ours, theirs, g.ignored(ignored...)...); lines != nil {
		g.t.Fatalf("after\n  %s\nthe answers to %s differ:\n  %s\n%s / %s", strings.Join(g.history, "\n  "), what,
			strings.Join(lines, "\n  "), ours["0.error.description"], theirs["0.error.description"])
	}
}

// send makes a request of both servers, and compares up to limit answers.
func (g *game) send(subject, body string, header nats.Header, limit int, ignored ...*regexp.Regexp) (answer facts, ourMsgs, theirMsgs []*nats.Msg) {
	g.t.Helper()
	ours, ourMsgs := g.ours.answers(subject, body, header, limit)
	theirs, theirMsgs := g.theirs.answers(subject, body, header, limit)
	if (ours["0.error.code"] == "") != (theirs["0.error.code"] == "") {
		ignored = nil
	}
	request := strings.TrimSuffix(fmt.Sprint(subject, " ", body, " ", header), " map[]")
	g.agree(request, ours, theirs, ignored...)
	g.history = append(g.history, request+" -> "+ours["0.seq"]+ours["0.error.description"])
	return ours, ourMsgs, theirMsgs
}

// call is send for the API. It reports whether the request succeeded.
func (g *game) call(subject string, body object, ignored ...*regexp.Regexp) bool {
	g.t.Helper()
	answer, _, _ := g.send("$JS.API."+subject, body.String(), nil, 1, ignored...)
	return answer["0.error.code"] == ""
}

// converge repeats a request that changes nothing until its answers agree.
func (g *game) converge(subject, body string) {
	g.t.Helper()
	ours, theirs := g.ours.answer(subject, body), g.theirs.answer(subject, body)
	for end := time.Now().Add(*settling); differences(ours, theirs, g.ignored()...) != nil && time.Now().Before(end); time.Sleep(5 * time.Millisecond) {
		ours, theirs = g.ours.answer(subject, body), g.theirs.answer(subject, body)
	}
	g.agree(subject, ours, theirs)
}

func (g *game) compareState() {
	g.t.Helper()
	g.converge("STREAM.INFO.S", `{"deleted_details":true,"subjects_filter":">"}`)
	for _, name := range consumerNames {
		if g.consumers[name] != nil {
			g.converge("CONSUMER.INFO.S."+name, "")
		}
	}
}

// Where dotbus differs on purpose, as docs/compatibility.md lists, a game either
// does not go (see the moves) or leaves these paths out.
var (
	// positions are brought past removed messages at other moments. What is pending and delivered must still agree.
	positions = regexp.MustCompile(`\.(ack_floor\.|delivered\.stream_seq|num_ack_pending|num_redelivered|reset_seq)`)
	// streamFloor passes messages outside the filter, which under the policy "all" nats-server's does not.
	streamFloor = regexp.MustCompile(`\.(ack_floor\.stream_seq|reset_seq)`)
	// errorCodes is for a refusal that has more than one right code.
	errorCodes = regexp.MustCompile(`\.error\.`)
)

func (g *game) ignored(more ...*regexp.Regexp) []*regexp.Regexp {
	if g.removes {
		more = append(more, positions)
	}
	if g.acksAll {
		more = append(more, streamFloor)
	}
	return append(more, unshared)
}
