package storage

// Group identifies a Raft group, and with it a stream's files and checkpoint parts.
type Group uint64

// Entry is a Raft log entry. The journal does not look into it.
type Entry struct {
	Index, Term uint64
	Type        uint8
	Data        []byte
}

// HardState is the part of a Raft node's state that must survive a crash.
type HardState struct {
	Term, Vote, Commit uint64
}

// Record is one group's write to the journal. It survives a crash whole or not at all.
//
// It is stored as varints: group, term, vote, commit and the number of entries,
// then for each entry its index, term, type and length, and its data.
type Record struct {
	Group   Group
	State   HardState // zero if unchanged
	Entries []Entry
}

// encode writes r to a frame. It returns scratch for reuse.
func (r Record) encode(to *frameBuilder, scratch []byte) []byte {
	scratch = appendUvarints(scratch[:0], uint64(r.Group), r.State.Term, r.State.Vote, r.State.Commit, uint64(len(r.Entries)))
	to.write(scratch)
	for _, e := range r.Entries {
		scratch = appendUvarints(scratch[:0], e.Index, e.Term, uint64(e.Type), uint64(len(e.Data)))
		to.write(scratch)
		to.write(e.Data)
	}
	return scratch
}

// decodeRecords passes on the records of one frame. Their data points into it.
func decodeRecords(data []byte, visit func(Record) error) error {
	for d := (decoder{rest: data}); d.more(); {
		r := Record{Group: Group(d.uvarint()), State: HardState{Term: d.uvarint(), Vote: d.uvarint(), Commit: d.uvarint()}}
		for n := d.count(); n > 0 && d.err == nil; n-- {
			r.Entries = append(r.Entries, Entry{Index: d.uvarint(), Term: d.uvarint(), Type: uint8(d.uvarint()), Data: d.bytes()})
		}
		if d.err != nil {
			return d.err
		}
		if err := visit(r); err != nil {
			return err
		}
	}
	return nil
}
