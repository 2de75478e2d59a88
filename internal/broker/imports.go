package broker

import "github.com/dotbus/dotbus/internal/config"

// crossing is one import, seen as a subscription in the account that messages leave:
// the exporter's for a stream, the importer's for a service.
type crossing struct {
	config.Import
	from, to *Account
}

// enter returns a frame with m as it appears beyond c, or nil if it may not cross.
// A request may pass through a chain of services, each once. What a stream import
// brings in goes no further: an account cannot pass on what was only lent to it.
func (b *Batch) enter(c *crossing, m *Message) *frame {
	if m.final {
		return nil
	}
	for f := m.via; f != nil; f = f.before {
		if f.crossed == c {
			return nil
		}
	}
	f := b.push(m)
	if f == nil {
		return nil
	}
	f.crossed, f.before = c, m.via
	f.via, f.final, f.Imported = f, !c.Service, true
	f.rename(c.Transform, m)
	return f
}

// cross takes m into another account.
func (b *Batch) cross(c *crossing, m *Message) int {
	f := b.enter(c, m)
	if f == nil {
		return 0
	}
	defer b.pop()
	if !c.Service {
		return b.send(c.to, &f.Message)
	}
	return b.request(c.to, f, asker{account: c.from, many: c.ManyResponses, patience: c.ResponseThreshold})
}

// request sends f's message in account to, under a reply subject that leads back to
// the asker and nowhere else. The service never learns the real one.
func (b *Batch) request(to *Account, f *frame, from asker) int {
	send := b.sendMapped
	if f.final { // an answer goes to the very subject that was asked for
		send = b.send
	}
	if len(f.Reply) == 0 || isAcknowledgement(f.Reply) {
		return send(to, &f.Message)
	}
	from.reply = string(f.Reply)
	id := to.replies.open(from)
	f.reply = appendReplyID(append(f.reply[:0], b.broker.replyPrefix...), id)
	f.Reply, f.tail = f.reply, nil
	n := send(to, &f.Message)
	if n == 0 {
		to.replies.close(id)
	}
	return n
}

func (b *Batch) enterBack(to asker, m *Message) *frame {
	f := b.push(m)
	if f != nil {
		f.subject = append(f.subject[:0], to.reply...)
		f.Subject, f.Imported = f.subject, true
		// It may have come from another node, where the asker is not known. From here
		// on it is only an answer: the asker's imports do not apply to it.
		f.final, f.fromFar = true, false
	}
	return f
}

// crossBack takes an answer published in account a to whoever asked.
func (b *Batch) crossBack(a *Account, m *Message) int {
	to, ok := a.replies.find(m.Subject, true)
	if !ok {
		return 0
	}
	f := b.enterBack(to, m)
	if f == nil {
		return 0
	}
	defer b.pop()
	return b.request(to.account, f, asker{account: a, patience: to.patience})
}
