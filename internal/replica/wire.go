package replica

import (
	"encoding/binary"
	"errors"
	"fmt"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/dotbus/dotbus/internal/storage"
)

// A frame carries all that one turn of the loop has for one node on one lane,
// whatever the groups, which is what merges their heartbeats:
//
//	frame   = version, cluster id, the sender's run, message...
//	message = kind, group id, the fields of that kind
//
// Every number is a varint, and bytes follow their length.
const wireVersion = 1

type kind uint64

const (
	kindPing kind = iota + 1
	kindRaft
	kindGone
	kindReport
	kindBehind
	kindFetch
	kindChunk
	kindDigest
	kindRecover
	kindClaim
)

// message is anything that nodes tell each other. Its one method both writes and
// reads its fields, so the two cannot disagree.
type message interface {
	kind() kind
	fields(c *codec)
}

func newMessage(k kind) message {
	switch k {
	case kindPing:
		return new(pingMessage)
	case kindRaft:
		return new(raftMessage)
	case kindGone:
		return new(goneMessage)
	case kindReport:
		return new(report)
	case kindBehind:
		return new(behindMessage)
	case kindFetch:
		return new(fetchMessage)
	case kindChunk:
		return new(chunkMessage)
	case kindDigest:
		return new(digestMessage)
	case kindRecover:
		return new(recoverMessage)
	case kindClaim:
		return new(claimMessage)
	}
	return nil
}

type frame struct {
	cluster, run uint64
	messages     []addressed
}

type addressed struct {
	group GroupID
	message
}

func appendFrameHead(dst []byte, cluster, run uint64) []byte {
	c := codec{data: dst}
	c.numbers(new(uint64(wireVersion)), &cluster, &run)
	return c.data
}

func appendMessage(dst []byte, group GroupID, m message) []byte {
	c := codec{data: dst}
	c.numbers(new(uint64(m.kind())), &group)
	m.fields(&c)
	return c.data
}

// decodeFrame returns messages that point into data.
func decodeFrame(data []byte) (f frame, err error) {
	c := codec{data: data, reading: true}
	var version uint64
	if c.numbers(&version); c.err == nil && version != wireVersion {
		return f, fmt.Errorf("replication protocol version %d is unknown; this server speaks %d", version, wireVersion)
	}
	c.numbers(&f.cluster, &f.run)
	for c.err == nil && len(c.data) > 0 {
		var k, group uint64
		c.numbers(&k, &group)
		m := newMessage(kind(k))
		if m == nil {
			return f, fmt.Errorf("unknown kind of message %d", k)
		}
		m.fields(&c)
		f.messages = append(f.messages, addressed{group, m})
	}
	return f, c.err
}

var errMalformed = errors.New("malformed replication message")

// codec appends fields to data or, if reading, takes them from it.
type codec struct {
	data    []byte
	reading bool
	err     error
}

func (c *codec) require(ok bool) {
	if !ok && c.reading {
		c.err, c.data = errMalformed, nil
	}
}

func (c *codec) numbers(fields ...*uint64) {
	for _, field := range fields {
		if !c.reading {
			c.data = binary.AppendUvarint(c.data, *field)
		} else if v, size := binary.Uvarint(c.data); size > 0 {
			*field, c.data = v, c.data[size:]
		} else {
			c.require(false)
		}
	}
}

func (c *codec) flags(fields ...*bool) {
	var bits uint64
	for i, field := range fields {
		if *field {
			bits |= 1 << i
		}
	}
	if c.numbers(&bits); c.reading {
		for i, field := range fields {
			*field = bits&(1<<i) != 0
		}
	}
}

// length codes the number of things that follow, each of at least minSize bytes.
func (c *codec) length(n, minSize int) int {
	v := uint64(n)
	c.numbers(&v)
	if c.require(v <= uint64(len(c.data)/minSize)); c.err != nil {
		return 0
	}
	return int(v)
}

func (c *codec) bytes(fields ...*[]byte) {
	for _, field := range fields {
		if n := c.length(len(*field), 1); !c.reading {
			c.data = append(c.data, *field...)
		} else if n > 0 {
			*field, c.data = c.data[:n:n], c.data[n:]
		}
	}
}

func (c *codec) text(field *string) {
	b := []byte(*field)
	if c.bytes(&b); c.reading {
		*field = string(b)
	}
}

// list codes a slice whose items take at least minSize bytes each.
func list[T any](c *codec, items *[]T, minSize int, item func(*T)) {
	if n := c.length(len(*items), minSize); c.reading && n > 0 {
		*items = make([]T, n)
	}
	for i := range *items {
		item(&(*items)[i])
	}
}

func newEntry(index, term uint64, kind pb.EntryType, data []byte) *pb.Entry {
	e := &struct {
		pb.Entry
		index, term uint64
		kind        pb.EntryType
	}{index: index, term: term, kind: kind}
	e.Index, e.Term, e.Type, e.Data = &e.index, &e.term, &e.kind, data
	return &e.Entry
}

// entries codes a run of log entries, which must follow one another.
func (c *codec) entries(entries *[]*pb.Entry) {
	var previous *pb.Entry
	list(c, entries, 4, func(e **pb.Entry) {
		index, term, kind, data := (*e).GetIndex(), (*e).GetTerm(), uint64((*e).GetType()), (*e).GetData()
		c.numbers(&index, &term, &kind)
		if c.bytes(&data); c.reading {
			c.require(kind <= uint64(pb.EntryConfChangeV2))
			c.require(previous == nil || index == previous.GetIndex()+1 && term >= previous.GetTerm())
			*e = newEntry(index, term, pb.EntryType(kind), data)
			previous = *e
		}
	})
}

func (c *codec) parts(parts *[]storage.Part) {
	list(c, parts, 2, func(p *storage.Part) {
		c.text(&p.Key)
		c.bytes(&p.Data)
	})
}

// raftMessage is a message of Raft's, with what rides along.
type raftMessage struct {
	*pb.Message
	epoch  uint64
	floor  uint64 // from a leader: every member has the log up to here
	sleep  bool   // on a heartbeat: expect no more
	flawed bool   // the sender is not whole
}

func (*raftMessage) kind() kind { return kindRaft }

func (m *raftMessage) fields(c *codec) {
	type numbers struct {
		to, from, term, logTerm, index, commit, hint uint64
		reject                                       bool
	}
	v := numbers{m.GetTo(), m.GetFrom(), m.GetTerm(), m.GetLogTerm(), m.GetIndex(), m.GetCommit(), m.GetRejectHint(), m.GetReject()}
	kind, context, entries := uint64(m.GetType()), m.GetContext(), m.GetEntries()
	c.numbers(&m.epoch, &m.floor, &kind, &v.to, &v.from, &v.term, &v.logTerm, &v.index, &v.commit, &v.hint)
	c.flags(&v.reject, &m.sleep, &m.flawed)
	c.bytes(&context)
	if c.entries(&entries); !c.reading {
		return
	}
	kept := new(v)
	m.Message = &pb.Message{
		Type: pb.MessageType(kind).Enum(), To: &kept.to, From: &kept.from, Term: &kept.term, LogTerm: &kept.logTerm,
		Index: &kept.index, Commit: &kept.commit, RejectHint: &kept.hint, Reject: &kept.reject, Context: context, Entries: entries,
	}
	c.require(kind < 1<<8 && m.wellFormed())
}

// wellFormed checks what Raft takes for granted of a message from a peer.
func (m *raftMessage) wellFormed() bool {
	from, entries := m.GetFrom(), m.Entries
	if from != randomID(from<<2) || from == m.GetTo() {
		return false
	}
	switch m.GetType() {
	case pb.MsgApp:
		return m.GetTerm() != 0 && (len(entries) == 0 ||
			entries[0].GetIndex() == m.GetIndex()+1 && entries[len(entries)-1].GetTerm() <= m.GetTerm())
	case pb.MsgReadIndex, pb.MsgReadIndexResp:
		return len(entries) == 1 && len(entries[0].Data) == 8
	case pb.MsgHeartbeat, pb.MsgHeartbeatResp:
		return m.GetTerm() != 0 && (len(m.Context) == 0 || len(m.Context) == 8)
	case pb.MsgAppResp, pb.MsgVote, pb.MsgVoteResp, pb.MsgPreVote, pb.MsgPreVoteResp, pb.MsgTimeoutNow:
		return m.GetTerm() != 0
	}
	return false
}

// goneMessage answers a message for a replica that does not exist, or is lost.
type goneMessage struct{ replica uint64 }

func (*goneMessage) kind() kind        { return kindGone }
func (m *goneMessage) fields(c *codec) { c.numbers(&m.replica) }
