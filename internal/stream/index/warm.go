package index

import "runtime"

// WarmRun is how many subjects Warm takes at a time.
const WarmRun = 32

// Cold reports whether the index is too large for the processor's cache, so that Warm pays.
func (x *Index) Cold() bool { return x.NumSubjects() > 128<<10 }

// Warm brings into the processor's cache what storing a message on each of the
// subjects will read. It changes nothing.
//
// One store misses the cache at the hash slot, then at the record that the slot
// names, then at the name and the subject's last message, and each load must wait
// for the one before. Here each step is taken for all the subjects in a tight
// loop, in which the loads do not depend on one another and so overlap.
func (x *Index) Warm(names [][]byte) {
	t := &x.names
	var (
		hashes  [WarmRun]uint32
		ids     [WarmRun]SubjectID
		records [WarmRun]subjectRecord
		lasts   [WarmRun]Ref
		sum     uint32
	)
	for i, name := range names {
		hashes[i] = hashOf(name)
	}
	for _, hash := range hashes[:len(names)] {
		sum += t.table.Touch(hash)
	}
	known := 0
	for _, hash := range hashes[:len(names)] {
		if id, ok := t.table.Find(hash, func(uint32) bool { return true }); ok {
			ids[known] = SubjectID(id)
			known++
		}
	}
	for i, id := range ids[:known] {
		records[i] = *t.record(id)
	}
	for i, id := range ids[:known] {
		sum += uint32(t.pages[id/subjectsPerPage].names[records[i].name-1])
	}
	for i := range known {
		lasts[i].p = x.pages[x.pageOf(records[i].last)]
	}
	for i := range known {
		lasts[i].slot = lasts[i].p.guess(records[i].last)
	}
	for _, m := range lasts[:known] {
		sum += m.p.offset(m.slot) + m.Size() + uint32(m.Subject())
	}
	runtime.KeepAlive(sum) // or the compiler would drop the loads
}
