//go:build peer

package peer

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// object is the body of a request.
type object map[string]any

func (o object) String() string {
	if o == nil {
		return ""
	}
	text, _ := json.Marshal(o) // it holds only numbers, strings and lists
	return string(text)
}

var (
	subjects      = []string{"s.a.x", "s.a.y", "s.b.x", "s.b.y", "s.c"}
	filters       = []string{"s.a.x", "s.c", "s.a.*", "s.b.>", "s.*.x", "s.>", "s.none"}
	consumerNames = []string{"A", "B", "C"}
)

// moves is what a game picks from. One that is listed twice is twice as likely.
var moves = []func(*game){
	(*game).publish, (*game).publish, (*game).publish, (*game).publish, (*game).publish, (*game).publish,
	(*game).pull, (*game).pull, (*game).pull, (*game).acknowledge, (*game).acknowledge, (*game).acknowledge,
	(*game).putConsumer, (*game).putConsumer, (*game).get, (*game).getDirect, (*game).remove, (*game).manage, (*game).push,
}

func oneOf[T any](g *game, choices ...T) T { return choices[g.IntN(len(choices))] }

// maybe sets a field to one of the choices, one time in n.
func (g *game) maybe(n int, o object, field string, choices ...any) {
	if g.IntN(n) == 0 {
		o[field] = oneOf(g, choices...)
	}
}

// seq returns a sequence near the end of the stream.
func (g *game) seq() int { return max(1, g.lastSeq+1-g.IntN(8)) }

func (g *game) limits(config object) {
	if !g.removes {
		return
	}
	g.maybe(5, config, "max_msgs", 4, 10, -1)
	g.maybe(5, config, "max_msgs_per_subject", 1, 3, -1)
	g.maybe(8, config, "max_bytes", 400, 900, -1)
	g.maybe(8, config, "max_msg_size", 60, -1)
	g.maybe(5, config, "discard", "new", "old")
}

func (g *game) createStream() {
	g.config = object{
		"name": "S", "subjects": []string{"s.>"}, "storage": oneOf(g, "file", "memory"), "allow_direct": true,
	}
	if g.removes = g.IntN(3) > 0; g.removes {
		g.maybe(2, g.config, "retention", "interest", "workqueue")
		g.maybe(2, g.config, "allow_rollup_hdrs", true)
	}
	g.limits(g.config)
	g.maybe(4, g.config, "allow_msg_ttl", true)
	g.maybe(8, g.config, "first_seq", 50)
	g.maybe(8, g.config, "max_consumers", 2)
	g.maybe(10, g.config, "deny_delete", true)
	g.maybe(8, g.config, "subject_transform", object{"src": "s.b.*", "dest": "s.a.{{wildcard(1)}}"})
	g.call("STREAM.CREATE.S", g.config)
}

func (g *game) publish() {
	header := nats.Header{}
	kind := g.IntN(16)
	// nats-server does not judge the headers of a message that no consumer of an interest stream wants.
	if g.restored && (kind <= 1 || kind == 6) || g.config["retention"] == "interest" && kind == 8 {
		return
	}
	switch kind {
	case 0, 1:
		header.Set("Nats-Msg-Id", oneOf(g, "i", "j", "k", "l"))
	case 2:
		header.Set("Nats-Expected-Last-Sequence", strconv.Itoa(g.lastSeq+g.IntN(2)))
	case 3:
		header.Set("Nats-Expected-Last-Subject-Sequence", strconv.Itoa(oneOf(g, 0, g.seq())))
	case 4:
		header.Set("Nats-Expected-Last-Subject-Sequence", strconv.Itoa(g.seq()))
		header.Set("Nats-Expected-Last-Subject-Sequence-Subject", oneOf(g, filters...))
	case 5:
		header.Set("Nats-Expected-Stream", oneOf(g, "S", "T"))
	case 6:
		header.Set("Nats-Expected-Last-Msg-Id", oneOf(g, "i", "j"))
	case 7:
		header.Set("Nats-Rollup", oneOf(g, "sub", "sub", "all", "some"))
		g.purged()
	case 8:
		header.Set("Nats-TTL", oneOf(g, "1h", "never", "soon"))
	case 9:
		header.Set("Colour", "red")
	}
	answer, _, _ := g.send(oneOf(g, subjects...), fmt.Sprintf("m%0*d", g.IntN(30), len(g.history)), header, 1)
	seq, _ := strconv.Atoi(answer["0.seq"])
	g.lastSeq = max(g.lastSeq, seq)
}

func (g *game) putConsumer() {
	name := oneOf(g, consumerNames...)
	config := maps.Clone(g.consumers[name])
	if config == nil {
		config = object{"durable_name": name, "ack_wait": time.Hour, "ack_policy": oneOf(g, "explicit", "explicit", "explicit", "all", "none")}
		g.maybe(3, config, "deliver_policy", "new", "last", "last_per_subject", "by_start_sequence")
		if config["deliver_policy"] == "last" && g.removes {
			delete(config, "deliver_policy") // if the last message is gone, nats-server does not look for the one before
		}
		if config["deliver_policy"] == "by_start_sequence" {
			config["opt_start_seq"] = g.seq()
		}
		g.maybe(4, config, "max_deliver", 1, 2)
		g.maybe(8, config, "headers_only", true)
		switch g.IntN(4) {
		case 0, 1:
			config["filter_subject"] = oneOf(g, filters...)
		case 2:
			config["filter_subjects"] = []string{oneOf(g, "s.a.x", "s.a.*", "s.c"), oneOf(g, "s.b.y", "s.b.>", "s.c")}
		}
	} else if g.restored {
		return // for a consumer that it has restored, nats-server answers with the info that it had then
	} else {
		g.maybe(2, config, "description", "one", "other")
		g.maybe(4, config, "max_batch", 2, 0)
		g.maybe(6, config, "replay_policy", "original")
	}
	action, ignored := oneOf(g, "", "", "", "create", "update"), []*regexp.Regexp(nil)
	if action == "update" && g.consumers[name] == nil || g.config["retention"] == "workqueue" {
		ignored = append(ignored, errorCodes)
	}
	if g.call("CONSUMER.CREATE.S."+name, object{"stream_name": "S", "config": config, "action": action}, ignored...) {
		g.consumers[name], g.acksAll = config, g.acksAll || config["ack_policy"] == "all"
	}
}

func (g *game) pull() { g.pullFrom(oneOf(g, consumerNames...)) }

func (g *game) pullFrom(name string) {
	batch := 1 + g.IntN(4)
	_, ours, theirs := g.send("$JS.API.CONSUMER.MSG.NEXT.S."+name, object{"batch": batch, "no_wait": true}.String(), nil, batch)
	for i := range ours {
		g.unacked[name] = append(g.unacked[name], receipt{ours[i].Reply, theirs[i].Reply})
	}
}

func (g *game) acknowledge() {
	name := oneOf(g, consumerNames...)
	if len(g.unacked[name]) == 0 || g.consumers[name]["ack_policy"] == "none" {
		return
	}
	i := g.IntN(len(g.unacked[name]))
	r, body := g.unacked[name][i], oneOf(g, "", "+ACK", "+ACK", "-NAK", "-NAK", "+TERM", "+WPI")
	if body == "-NAK" && strings.Split(r.ours, ".")[4] == fmt.Sprint(g.consumers[name]["max_deliver"]) {
		body = "+TERM" // dotbus gives up on the message at once, and nats-server at the next pull
	}
	if body != "+WPI" {
		g.unacked[name] = slices.Delete(g.unacked[name], i, i+1)
	}
	ours, _ := g.ours.answers(r.ours, body, nil, 1)
	theirs, _ := g.theirs.answers(r.theirs, body, nil, 1)
	g.history = append(g.history, r.ours+" "+body)
	g.agree("that", ours, theirs)
	if body == "-NAK" {
		g.pullFrom(name)
	}
}

func (g *game) oneMessage() object {
	return oneOf(g, object{"seq": g.seq()}, object{"last_by_subj": oneOf(g, filters...)}, object{"seq": g.seq(), "next_by_subj": oneOf(g, filters...)})
}

func (g *game) get() { g.call("STREAM.MSG.GET.S", g.oneMessage()) }

func (g *game) getDirect() {
	const toTheEnd = 1000
	switch g.IntN(4) {
	case 0:
		g.send("$JS.API.DIRECT.GET.S", g.oneMessage().String(), nil, 1)
	case 1:
		g.send("$JS.API.DIRECT.GET.S."+oneOf(g, subjects...), "", nil, 1)
	case 2:
		g.send("$JS.API.DIRECT.GET.S", object{"seq": g.seq(), "batch": 2 + g.IntN(3), "next_by_subj": oneOf(g, filters...)}.String(), nil, toTheEnd)
	case 3:
		body := object{"multi_last": []string{oneOf(g, filters...), oneOf(g, filters...)}}
		g.maybe(2, body, "up_to_seq", min(g.seq(), g.lastSeq)) // past the end, nats-server's two storages disagree
		g.send("$JS.API.DIRECT.GET.S", body.String(), nil, toTheEnd)
	}
}

func (g *game) remove() {
	if !g.removes {
		return
	}
	if g.IntN(3) > 0 {
		var ignored []*regexp.Regexp
		if g.config["storage"] == "memory" { // dotbus has the codes of a file stream for both
			ignored = append(ignored, errorCodes)
		}
		g.call("STREAM.MSG.DELETE.S", object{"seq": g.seq(), "no_erase": g.IntN(8) > 0}, ignored...)
		return
	}
	body := object{}
	g.maybe(2, body, "filter", "s.a.x", "s.b.*", "s.none")
	g.maybe(3, body, "seq", g.seq())
	g.maybe(3, body, "keep", 1, 3)
	g.call("STREAM.PURGE.S", body)
	g.purged()
}

// purged stops answering earlier deliveries. After a purge of some subjects,
// nats-server may forget deliveries on others, and dotbus does not.
func (g *game) purged() {
	if g.removes {
		clear(g.unacked)
	}
}

// push reads all that is left through a push consumer.
func (g *game) push() {
	if g.config["retention"] != nil {
		return
	}
	config := object{"name": "P", "deliver_subject": nats.NewInbox(), "ack_policy": "none", "filter_subject": oneOf(g, filters...), "mem_storage": true}
	g.maybe(2, config, "deliver_policy", "last_per_subject")
	g.maybe(4, config, "headers_only", true)
	var got [2]facts
	for i, s := range []*side{g.ours, g.theirs} {
		info := s.answer("CONSUMER.CREATE.S.P", object{"stream_name": "S", "config": config}.String())
		pending, _ := strconv.Atoi(info["0.num_pending"])
		sub, err := s.nc.SubscribeSync(fmt.Sprint(config["deliver_subject"]))
		s.must(err)
		got[i], _ = s.collect(sub, pending)
		got[i].add("refusal", info["0.error.err_code"])
		s.answer("CONSUMER.DELETE.S.P", "")
	}
	g.agree("a push consumer "+config.String(), got[0], got[1])
}

func (g *game) manage() {
	switch name := oneOf(g, consumerNames...); g.IntN(5) {
	case 0:
		g.call("CONSUMER.DELETE.S."+name, nil)
		delete(g.consumers, name)
		delete(g.unacked, name)
	case 1:
		if c := g.consumers[name]; c != nil && c["deliver_policy"] != "last_per_subject" && g.call("CONSUMER.RESET.S."+name, oneOf(g, nil, object{"seq": g.seq()})) {
			delete(g.unacked, name)
		}
	case 2:
		g.call(oneOf(g, "CONSUMER.NAMES.S", "STREAM.NAMES"), nil)
	default:
		config := maps.Clone(g.config)
		if g.limits(config); g.call("STREAM.UPDATE.S", config) {
			g.config = config
		}
	}
}
