package broker

import (
	"reflect"
	"strings"
)

// ledger records who has had a message that a mapping copies to several subjects, so
// that nobody gets it twice.
type ledger struct {
	recipients map[recipient]struct{}
	forwarded  []forwarded
}

// recipient is a client's subscription, a Receiver, or a queue group of an account.
type recipient struct {
	who   any
	queue string
}

// forwarded is a subject under which a link has had the message. The subscribers behind
// a link are not known one by one, so the link gets every copy that one of them wants,
// with a note of the earlier subjects, and the other node leaves out those they reached.
type forwarded struct {
	link    Link
	account *Account
	note    string
}

// notePrefix tells such a note from the names of the queue groups that it travels among.
const notePrefix = " "

func (s *Subscription) recipient() recipient {
	if s.kind == kindInProcess && reflect.TypeOf(s.receiver).Kind() == reflect.Pointer {
		return recipient{who: s.receiver}
	}
	return recipient{who: s}
}

// add notes that r gets the message, and reports whether that is the first time.
func (l *ledger) add(r recipient) bool {
	if l.recipients == nil {
		l.recipients = map[recipient]struct{}{}
	}
	n := len(l.recipients)
	l.recipients[r] = struct{}{}
	return len(l.recipients) > n
}

func (l *ledger) has(r recipient) bool {
	_, ok := l.recipients[r]
	return ok
}

func (l *ledger) reset() {
	clear(l.recipients)
	l.forwarded = l.forwarded[:0]
}

// forward records that link gets the message as subj, and appends the notes to send with it.
func (l *ledger) forward(notes []string, link Link, a *Account, subj []byte) []string {
	for _, f := range l.forwarded {
		if f.link == link && f.account == a {
			notes = append(notes, f.note)
		}
	}
	l.forwarded = append(l.forwarded, forwarded{link, a, notePrefix + string(subj)})
	return notes
}

// recall returns the ledger that the notes among queues describe, or nil if there are none.
func (b *Batch) recall(a *Account, queues []string) (l *ledger) {
	for _, entry := range queues {
		subj, isNote := strings.CutPrefix(entry, notePrefix)
		if !isNote {
			continue
		}
		if l == nil {
			l = &b.recalled
			l.reset()
		}
		for _, s := range b.routes.lookup(a, nil, []byte(subj)).subs {
			if !s.local {
				l.add(s.recipient())
			}
		}
	}
	return l
}
