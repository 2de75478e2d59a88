package insight

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/dotbus/dotbus/internal/jetstream"
	"github.com/dotbus/dotbus/internal/jsapi"
)

const (
	// A consumer, mirror or replica with this many messages or entries to go is behind.
	farBehind = 10_000
	// nearlyFull is the share of a limit from which it is worth a warning.
	nearlyFull = 0.9
)

func (x *exam) checkStreams() {
	var leaderless []string
	for _, p := range x.parts {
		leaderless = append(leaderless, p.Streams.Leaderless...)
	}
	x.checkQuota(slices.MaxFunc(x.parts, func(a, b *part) int {
		return cmp.Compare(a.Streams.Storage+a.Streams.Memory, b.Streams.Storage+b.Streams.Memory)
	}).Streams.AccountInfo)
	for _, r := range x.streams.all {
		name := r.Config.Name
		leaderless = slices.DeleteFunc(leaderless, func(other string) bool { return other == name })
		if x.mayCall("STREAM.INFO." + name) {
			x.checkStream(r)
			x.checkCopies(r)
		}
	}
	slices.Sort(leaderless)
	for _, name := range slices.Compact(leaderless) {
		if x.mayCall("STREAM.INFO." + name) {
			x.add(Finding{Stream: name}, Error, "no-leader", 0, fmt.Sprintf("Stream %s has no leader, so it neither stores nor delivers.", name),
				"Bring back the nodes that hold it: more than half of its replicas must be up.")
		}
	}
}

// fullness judges how much of a limit is used. The level is empty if there is room.
func fullness(used uint64, limit int64) (level Level, percent int) {
	share := float64(used) / float64(limit)
	switch {
	case limit <= 0 || share < nearlyFull:
		return "", 0
	case share < 0.99:
		return Warning, int(100 * share)
	}
	return Error, int(100 * share)
}

func (x *exam) checkQuota(info jsapi.AccountInfo) {
	check := func(key string, used uint64, limit int64) {
		if level, percent := fullness(used, limit); level != "" && x.mayCall("INFO") {
			x.add(Finding{}, level, "quota", 0,
				fmt.Sprintf("The account uses %d%% of its %s. Its streams refuse messages at the limit.", percent, key),
				fmt.Sprintf("Raise %s in the account's jetstream block, or purge or limit its streams.", key))
		}
	}
	check("max_file", info.Storage, info.Limits.MaxStorage)
	check("max_mem", info.Memory, info.Limits.MaxMemory)
}

func (x *exam) checkStream(r jetstream.StreamReport) {
	about := Finding{Stream: r.Config.Name}
	if lost := r.State.Lost; lost != nil && len(lost.Msgs) > 0 {
		x.add(about, Error, "damaged", int64(len(lost.Msgs)), fmt.Sprintf("Stream %s lost %s to damage on disk.", about.Stream, counted(len(lost.Msgs), "message")),
			"The stream's info lists their sequences. Check the disk, and restore from a backup or publish them again.")
	}
	if r.Config.Discard != jsapi.DiscardNew {
		return // reaching a limit is then its normal state
	}
	check := func(key string, used uint64, limit int64) {
		if level, percent := fullness(used, limit); level != "" {
			x.add(about, level, "stream-full", 0, fmt.Sprintf("Stream %s is at %d%% of its %s, and refuses new messages when it is full.", about.Stream, percent, key),
				fmt.Sprintf("Add workers to drain it, raise %s, or purge it.", key))
		}
	}
	check("max_msgs", r.State.Msgs, r.Config.MaxMsgs)
	check("max_bytes", r.State.Bytes, r.Config.MaxBytes)
}

// checkCopies looks at a stream's replicas, and at the streams that it copies.
func (x *exam) checkCopies(r jetstream.StreamReport) {
	name := r.Config.Name
	if r.Cluster != nil {
		for _, peer := range r.Cluster.Replicas {
			switch about := (Finding{Stream: name, Node: peer.Name}); {
			case peer.Offline:
				x.add(about, Warning, "replica", int64(peer.Lag), fmt.Sprintf("The replica of stream %s on node %q is offline.", name, peer.Name),
					"Bring the node back. The stream stops once half of its replicas are away.")
			case !peer.Current && peer.Lag > 0:
				x.add(about, Warning, "replica", int64(peer.Lag), fmt.Sprintf("The replica of stream %s on node %q is behind by %s.", name, peer.Name, counted(peer.Lag, "write")),
					"It catches up by itself. If the number grows, check that node's disk and the network to it.")
			}
		}
	}
	sources := slices.Clip(r.Sources)
	if r.Mirror != nil {
		sources = append(sources, *r.Mirror)
	}
	for _, source := range sources {
		switch about := (Finding{Stream: name}); {
		case source.Error != nil:
			x.add(about, Error, "source", int64(source.Lag), fmt.Sprintf("Stream %s cannot copy from %s: %v.", name, source.Name, source.Error),
				"Check that the origin exists and can be reached from this account.")
		case source.Lag >= farBehind:
			x.add(about, Warning, "source", int64(source.Lag), fmt.Sprintf("Stream %s is %s behind its origin %s.", name, counted(source.Lag, "message"), source.Name),
				"It catches up by itself. If the number grows, check its disk and the network to the origin.")
		}
	}
}
