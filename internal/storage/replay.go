package storage

import (
	"cmp"
	"errors"
	"math"
)

// Replay passes on, in order, every record from the last checkpoint's position
// to the end. It must run once, before the first Sync. The records' data may be kept.
//
// A torn last frame was never acknowledged, and is dropped without a word. If
// frames that were synced are beyond repair or missing, Replay passes on all
// the others and then returns an error that wraps ErrDamaged; the journal can
// be written all the same. Any group may have had records in those frames.
func (j *Journal) Replay(visit func(Record) error) error {
	files, _, err := listLogFiles(j.store.fs, journalDir)
	if err != nil {
		return err
	}
	r := replay{store: j.store, visit: visit, next: uint64(j.store.checkpoints.position())}
	r.synced = max(r.next, j.store.marks.get(journalMark))
	if len(files) > 0 {
		r.synced = max(r.synced, files[len(files)-1].first)
	}
	closed := make([]*journalFile, len(files))
	for i, f := range files {
		// A file's frames end where the next file's begin. Whatever it holds
		// from there on is left from a write that failed or was torn.
		limit := uint64(math.MaxUint64)
		for _, later := range files[i+1:] {
			if later.first > f.first {
				limit = later.first
				break
			}
		}
		closed[i] = &journalFile{logFile: f, end: limit}
		if limit > r.next {
			if err := r.file(f, limit); err != nil {
				return err
			}
		}
	}
	r.skipTo(r.synced)
	for _, f := range closed {
		f.end = min(f.end, r.next)
	}
	j.addClosed(closed...)
	j.end.Store(r.next)
	j.store.marks.set(journalMark, r.next)
	// The spares of the last run are spares again, or each start would add a file.
	if err := j.release(j.End(), math.MaxInt64); err != nil {
		return err
	}

	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	j.ready = true
	return r.lost
}

// Lost returns how many frames Replay has had to pass over so far. It is for Replay's caller.
func (j *Journal) Lost() uint64 { return j.lost }

type replay struct {
	store  *Store
	visit  func(Record) error
	next   uint64 // the frame that should come next
	synced uint64 // frames below this were synced
	at     Damage // where the next frame should have been
	lost   error
}

func (r *replay) file(log logFile, limit uint64) error {
	f, err := r.store.fs.Open(log.name(), 0)
	if err != nil {
		return err
	}
	r.skipTo(log.first)
	r.at = Damage{File: log.name()}
	scanner := frameScanner{file: f, log: log, report: r.store.report, from: r.next, limit: limit, synced: r.synced}
	err = scanner.scan(func(fr frame) error {
		r.skipTo(fr.number)
		r.next, r.at.Offset = fr.number+1, fr.end
		r.store.journal.bytes.Add(int64(frameSize(len(fr.data))))
		return decodeRecords(fr.data, r.visit)
	})
	// Any trace of a frame proves that the one before it was synced.
	r.synced = max(r.synced, scanner.highest)
	return errors.Join(err, f.Close())
}

// skipTo reports the frames below a number as lost, unless they have been read.
func (r *replay) skipTo(number uint64) {
	if number <= r.next {
		return
	}
	r.at.File = cmp.Or(r.at.File, journalDir)
	r.store.report(r.at)
	r.store.journal.lost += number - r.next
	r.next, r.lost = number, cmp.Or(r.lost, r.at.err())
}
