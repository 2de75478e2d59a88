package cluster

import (
	"github.com/dotbus/dotbus/internal/broker"
)

// String returns the name of the node behind l.
func (l *link) String() string { return l.name }

// Forward queues m for the node behind l.
func (l *link) Forward(b *broker.Batch, a *broker.Account, m *broker.Message, queues []string) {
	r := routed{
		publisher: m.Origin.ConnID, subject: m.Subject, reply: m.Reply, shown: m.Shown, header: m.Header, payload: m.Payload,
	}
	conn, size := l.conns[Traffic], r.frameSize(a.Name(), queues)
	room := conn.Reserve(size)
	if room == nil {
		return
	}
	l.msgsOut++
	l.bytesOut += int64(len(m.Header) + len(m.Payload))
	conn.Commit(r.appendFrame(room, size, a.Name(), queues))
	b.Forwarded(conn)
	if held := l.flows.held.Load(); held != nil {
		b.Hold((*held)[r.flow()])
	}
}

// inbox delivers the messages of one read of the Traffic lane, as one batch.
type inbox struct {
	batch   *broker.Batch
	account *broker.Account // of the last message in this read
	message broker.Message
	queues  []string
	count   broker.Count
}

func (in *inbox) deliver(l *link, body []byte) error {
	var r routed
	account, queues, err := r.parse(body)
	if err != nil {
		return err
	}
	if err := in.readQueues(queues); err != nil {
		return err
	}
	if in.account == nil || in.account.Name() != string(account) {
		if in.account = l.mesh.broker.Account(string(account)); in.account == nil {
			return nil // a reload has removed it, and the peer has yet to hear
		}
	}
	if in.batch == nil {
		in.batch = l.mesh.broker.NewBatch()
	}
	m := &in.message
	m.Subject, m.Reply, m.Shown, m.Header, m.Payload = r.subject, r.reply, r.shown, r.header, r.payload
	in.count.Msgs++
	in.count.Bytes += int64(len(r.header) + len(r.payload))
	if result := in.batch.PublishRemote(in.account, m, in.queues); result.Resume != nil {
		l.slowDown(&r, result)
	}
	return nil
}

// readQueues reuses the last message's names, which are most often the same.
func (in *inbox) readQueues(list []byte) error {
	f, before := fields{rest: list}, in.queues[:cap(in.queues)]
	in.queues = in.queues[:0]
	for i := 0; len(f.rest) > 0; i++ {
		if name := f.next(); i < len(before) && before[i] == string(name) {
			in.queues = in.queues[:i+1]
		} else {
			in.queues = append(in.queues, string(name))
		}
	}
	return f.err()
}

func (in *inbox) finish(l *link) {
	if in.batch == nil {
		return
	}
	if resume := in.batch.Flush(); resume != nil {
		l.conns[Traffic].HoldUntil(resume)
	}
	in.batch.Close()
	l.msgsIn.Add(in.count.Msgs)
	l.bytesIn.Add(in.count.Bytes)
	*in = inbox{queues: in.queues}
}
