package storage

import (
	"bytes"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
)

// command is an entry of the tests' state machine: it publishes a message of
// some size, or removes the messages in a range.
type command struct {
	group       Group
	size        int
	first, last uint64
}

// liveSet is the state of one stream: the size of each live message's payload.
type liveSet struct {
	last  uint64
	sizes map[uint64]int
}

func (l *liveSet) apply(c command) (published uint64) {
	if c.last != 0 {
		maps.DeleteFunc(l.sizes, func(seq uint64, _ int) bool { return c.first <= seq && seq <= c.last })
		return 0
	}
	l.last++
	l.sizes[l.last] = c.size
	return l.last
}

func (l *liveSet) Usage(first, last uint64) (msgs, bytes uint64) {
	for seq, size := range l.sizes {
		if first <= seq && seq <= last {
			msgs, bytes = msgs+1, bytes+uint64(size+len(testSubject)+len(testHeader))
		}
	}
	return msgs, bytes
}

func (l *liveSet) AppendLive(dst []uint64, first, last uint64) []uint64 {
	return append(dst, slices.DeleteFunc(slices.Sorted(maps.Keys(l.sizes)), func(seq uint64) bool { return seq < first || seq > last })...)
}

type streams map[Group]*liveSet

func (s streams) get(g Group) *liveSet {
	if s[g] == nil {
		s[g] = &liveSet{sizes: map[uint64]int{}}
	}
	return s[g]
}

const testSubject, testHeader = "orders.new", "NATS/1.0\r\n\r\n"

// testMessage returns a message whose every byte follows from the arguments.
func testMessage(g Group, seq uint64, size int) Message {
	word := fmt.Appendf(nil, "<%d:%d>", g, seq)
	payload := bytes.Repeat(word, size/len(word)+1)[:size]
	return Message{Seq: seq, Time: int64(seq) * 7, Subject: []byte(testSubject), Header: []byte(testHeader), Payload: payload, CRC: Checksum(payload)}
}

func sameMessage(a, b Message) bool {
	return a.Seq == b.Seq && a.Time == b.Time && a.CRC == b.CRC &&
		bytes.Equal(a.Subject, b.Subject) && bytes.Equal(a.Header, b.Header) && bytes.Equal(a.Payload, b.Payload)
}

// node uses a Store as a server does.
type node struct {
	*Store
	streams streams
	applied uint64 // commands
	damage  []Damage
}

const metaGroup = 1 << 40

func openNode(fs FS, seed uint64) (*node, error) {
	n := &node{streams: streams{}}
	var err error
	n.Store, err = Open(fs, Options{Rand: rand.New(rand.NewPCG(seed, 1)), OnDamage: func(d Damage) { n.damage = append(n.damage, d) }})
	if err != nil {
		return nil, err
	}
	for g, parts := range n.TakeParts() {
		d := decoder{rest: parts[0].Data}
		if g == metaGroup {
			n.applied = d.uvarint()
			continue
		}
		l := n.streams.get(g)
		for l.last = d.uvarint(); d.more(); {
			l.sizes[d.uvarint()] = int(d.uvarint())
		}
	}
	return n, n.Journal().Replay(func(r Record) error {
		for _, e := range r.Entries {
			d := decoder{rest: e.Data}
			n.applied = e.Index - 1
			n.apply(command{group: r.Group, first: d.uvarint(), last: d.uvarint(), size: len(d.rest)})
		}
		return nil
	})
}

func mustOpen(t testing.TB, fs FS) *node {
	t.Helper()
	n, err := openNode(fs, rand.Uint64())
	must(t, err)
	t.Cleanup(func() { n.Close() })
	return n
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (n *node) apply(c command) {
	n.applied++
	if seq := n.streams.get(c.group).apply(c); seq != 0 {
		n.Messages(c.group).Append(testMessage(c.group, seq, c.size))
	}
}

func (n *node) propose(commands []command) {
	for i, c := range commands {
		data := appendUvarints(nil, c.first, c.last)
		data = append(data, testMessage(c.group, n.streams.get(c.group).last+uint64(i)+1, c.size).Payload...)
		n.Journal().Append(Record{Group: c.group, Entries: []Entry{{Index: n.applied + uint64(i) + 1, Data: data}}})
	}
}

// write journals commands and, once they are acknowledged, applies them.
func (n *node) write(commands ...command) error {
	n.propose(commands)
	if err := n.Journal().Sync(); err != nil {
		return err
	}
	for _, c := range commands {
		n.apply(c)
	}
	return nil
}

func (n *node) checkpoint() error {
	at := n.Journal().End()
	n.PutPart(metaGroup, "applied", binary.AppendUvarint(nil, n.applied))
	for _, g := range slices.Sorted(maps.Keys(n.streams)) {
		l := n.streams[g]
		if err := n.Messages(g).Compact(l); err != nil {
			return err
		}
		state := appendUvarints(nil, l.last)
		for _, seq := range slices.Sorted(maps.Keys(l.sizes)) {
			state = appendUvarints(state, seq, uint64(l.sizes[seq]))
		}
		n.PutPart(g, "state", state)
		n.PutMessages(n.Messages(g))
	}
	if err := n.Commit(at); err != nil {
		return err
	}
	return n.Journal().Release(at)
}

// unreadable counts the live messages that cannot be read. None may be wrong.
func (n *node) unreadable(t testing.TB) (lost int) {
	t.Helper()
	for g, l := range n.streams {
		r := n.Messages(g).Reader()
		for _, seq := range slices.Sorted(maps.Keys(l.sizes)) {
			got, err := r.Read(seq)
			switch {
			case errors.Is(err, ErrDamaged) || errors.Is(err, ErrNotFound):
				lost++
			case err != nil:
				t.Fatal(err)
			case !sameMessage(got, testMessage(g, seq, l.sizes[seq])):
				t.Fatalf("message %d of group %d came back changed", seq, g)
			}
		}
		r.Close()
	}
	return lost
}

// expect checks that the node's state is what the commands lead to.
func (n *node) expect(t testing.TB, history []command) {
	t.Helper()
	if n.applied != uint64(len(history)) {
		t.Fatalf("%d commands applied, want %d", n.applied, len(history))
	}
	want := streams{}
	for _, c := range history {
		want.get(c.group).apply(c)
	}
	for g, w := range want {
		if got := n.streams.get(g); got.last != w.last || !maps.Equal(got.sizes, w.sizes) {
			t.Fatalf("group %d has %d messages up to %d, want %d up to %d", g, len(got.sizes), got.last, len(w.sizes), w.last)
		}
	}
}

func (n *node) expectWhole(t testing.TB, history []command) {
	t.Helper()
	n.expect(t, history)
	if lost := n.unreadable(t); lost > 0 || len(n.damage) > 0 {
		t.Fatalf("%d messages lost; damage: %v", lost, n.damage)
	}
}

func publishes(g Group, count, size int) []command {
	return slices.Repeat([]command{{group: g, size: size}}, count)
}

// filesIn returns the paths and sizes of the files in some directories.
func filesIn(t testing.TB, fs FS, dirs ...string) (files []DirEntry) {
	t.Helper()
	for _, dir := range dirs {
		entries, err := fs.List(dir)
		must(t, err)
		for _, e := range entries {
			if dir != "." {
				e.Name = dir + "/" + e.Name
			}
			if !e.IsDir {
				files = append(files, e)
			}
		}
	}
	return files
}

func bytesIn(t testing.TB, fs FS, dir string) (size int64) {
	t.Helper()
	for _, f := range filesIn(t, fs, dir) {
		size += f.Size
	}
	return size
}

var seedFactor = flag.Int("seeds", 1, "run the seeded tests on so many times more seeds")

func seeds(n int) int { return n * *seedFactor }
