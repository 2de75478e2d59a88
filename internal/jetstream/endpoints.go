package jetstream

import (
	"bytes"
	"cmp"
	"maps"
	"strings"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/subject"
)

const (
	apiPrefix    = jsapi.APIPrefix + "."
	pullEndpoint = "CONSUMER.MSG.NEXT"
)

// endpoints is the API, by what follows apiPrefix up to the first name.
var endpoints = map[string]*endpoint{
	"INFO":          {kind: "account_info", run: handle(accountInfo)},
	"ACCOUNT.PURGE": {kind: "account_purge", tail: true, operator: true, audited: true, run: handle(purgeAccount)},

	"STREAM.NAMES":      {kind: "stream_names", run: handle(streamNames)},
	"STREAM.LIST":       {kind: "stream_list", listing: true, run: handle(streamList)},
	"STREAM.CREATE":     {kind: "stream_create", names: 1, audited: true, run: handle(createStream)},
	"STREAM.UPDATE":     {kind: "stream_update", names: 1, audited: true, run: handle(updateStream)},
	"STREAM.DELETE":     {kind: "stream_delete", names: 1, audited: true, run: handle(deleteStream)},
	"STREAM.INFO":       {kind: "stream_info", names: 1, atLeader: true, run: handle(streamInfo)},
	"STREAM.PURGE":      {kind: "stream_purge", names: 1, atLeader: true, audited: true, logged: true, run: handle(purgeStream)},
	"STREAM.MSG.DELETE": {kind: "stream_msg_delete", names: 1, atLeader: true, audited: true, logged: true, run: handle(deleteMessage)},
	"STREAM.MSG.GET":    {kind: "stream_msg_get", names: 1, atLeader: true, run: handle(getMessage)},
	"STREAM.SNAPSHOT":   {kind: "stream_snapshot", names: 1, atLeader: true, audited: true, run: handle(snapshotStream)},
	"STREAM.RESTORE":    {kind: "stream_restore", names: 1, audited: true, run: handle(restoreStream)},
	"DIRECT.GET":        {names: 1, tail: true, atLeader: true, quick: directGet},

	"CONSUMER.NAMES":          {kind: "consumer_names", names: 1, atLeader: true, run: handle(consumerNames)},
	"CONSUMER.LIST":           {kind: "consumer_list", names: 1, atLeader: true, listing: true, run: handle(consumerList)},
	"CONSUMER.CREATE":         {kind: "consumer_create", names: 1, tail: true, atLeader: true, audited: true, logged: true, run: handle(createConsumer)},
	"CONSUMER.DURABLE.CREATE": {kind: "consumer_create", names: 2, atLeader: true, audited: true, logged: true, run: handle(createDurable)},
	"CONSUMER.INFO":           {kind: "consumer_info", names: 2, atLeader: true, run: handle(consumerInfo)},
	"CONSUMER.DELETE":         {kind: "consumer_delete", names: 2, atLeader: true, audited: true, run: handle(deleteConsumer)},
	"CONSUMER.PAUSE":          {kind: "consumer_pause", names: 2, atLeader: true, audited: true, run: handle(pauseConsumer)},
	"CONSUMER.RESET":          {kind: "consumer_reset", names: 2, atLeader: true, audited: true, run: handle(resetConsumer)},
	"CONSUMER.UNPIN":          {kind: "consumer_unpin", names: 2, atLeader: true, audited: true, run: handle(unpinConsumer)},
	pullEndpoint:              {names: 2, atLeader: true, quick: pullMessages},

	"CONSUMER.DIAGNOSE": {kind: "consumer_diagnose", names: 2, atLeader: true, like: "CONSUMER.INFO", run: handle(diagnoseConsumer)},
	"DEAD.LIST":         {kind: "dead_list", names: 1, tail: true, atLeader: true, like: "CONSUMER.INFO", run: handle(listDead)},
	"DEAD.GET":          {kind: "dead_get", names: 1, tail: true, atLeader: true, like: "STREAM.MSG.GET", run: handle(getDead)},
	"DEAD.RETRY":        {kind: "dead_retry", names: 1, tail: true, atLeader: true, audited: true, like: "CONSUMER.RESET", run: handle(retryDead)},
	"DEAD.DROP":         {kind: "dead_drop", names: 1, tail: true, atLeader: true, audited: true, like: "CONSUMER.RESET", run: handle(dropDead)},
}

// routes is endpoints, set late because a request that has waited is routed again.
var routes map[string]*endpoint

func init() {
	routes = maps.Clone(endpoints)
	maps.Copy(routes, clusterEndpoints)
}

// endpoint is one kind of request.
type endpoint struct {
	kind     string // names the type of its reply
	names    int    // how many follow it in the subject: none, a stream, or a stream and a consumer
	tail     bool   // more tokens may follow the names
	atLeader bool   // it runs where the stream's leader is
	logged   bool   // it goes through the stream's log, so need not wait for what is ahead of it there
	audited  bool   // it changes something, so each call is told in an advisory
	listing  bool   // its reply holds a page of configs, each of which may be a megabyte
	// like marks an endpoint that NATS does not have, which is served under
	// jsapi.DotbusPrefix alone. It names the nearest one that NATS has.
	like string

	operator      bool // it manages the whole cluster
	withoutQuorum bool // it does not need a current catalog

	// run handles a request on a goroutine of its own, and returns a JSON object.
	run func(r *request) ([]byte, *jsapi.Error)
	// quick, in place of run, handles it on the client's goroutine, and answers with
	// messages and statuses. It must not wait.
	quick func(h *hosted, out *broker.Batch, m *broker.Message, to address)
}

// nearest returns the subject of the request of NATS that is most like one of our own.
func (e *endpoint) nearest(to address) string {
	name := apiPrefix + e.like + "." + string(to.stream)
	if consumer := string(to.consumer) + string(to.tail); strings.HasPrefix(e.like, "CONSUMER.") {
		name += "." + cmp.Or(consumer, "_")
	}
	return name
}

// address is the part of a request's subject that follows the endpoint.
type address struct{ stream, consumer, tail []byte }

// after returns the number of tokens that follow the stream's name.
func (a *address) after() (n int) {
	if len(a.tail) > 0 {
		n = subject.CountTokens(a.tail)
	}
	return n + min(len(a.consumer), 1)
}

// route finds the endpoint of a subject without its prefix, or returns nil.
func route(path []byte) (*endpoint, address) {
	rest := path
	for tokens := range 3 {
		_, rest = cutToken(rest)
		if tokens == 0 && len(rest) > 0 {
			continue // an endpoint of one token takes no names
		}
		e := routes[string(bytes.TrimSuffix(path[:len(path)-len(rest)], []byte{'.'}))]
		if e == nil {
			continue
		}
		var to address
		if e.names > 0 {
			to.stream, rest = cutToken(rest)
		}
		if e.names > 1 {
			to.consumer, rest = cutToken(rest)
		}
		if to.tail = rest; len(rest) > 0 && !e.tail || e.names > 0 && len(to.stream) == 0 || e.names > 1 && len(to.consumer) == 0 {
			break
		}
		return e, to
	}
	return nil, address{}
}
