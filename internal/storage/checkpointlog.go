package storage

import (
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
)

// The frames of the checkpoint file hold operations. Each is its kind and a
// group as varints, then a key and data with their lengths before them. A commit
// has the journal position in place of the group, ends its frame, and makes
// the operations since the last one count.
type checkpointOp struct {
	kind  opKind
	group Group
	key   string
	data  []byte
	frame uint64 // where it was written or read
}

type opKind uint64

const (
	opPut opKind = iota + 1
	opDelete
	opDrop
	opCommit
)

const checkpointFrame = 1 << 20 // a frame is written once it has this much

// size is about what the operation takes in the file.
func (op checkpointOp) size() int { return 16 + len(op.key) + len(op.data) }

func decodeOps(fr frame) ([]checkpointOp, error) {
	var ops []checkpointOp
	d := decoder{rest: fr.data}
	for d.more() {
		op := checkpointOp{kind: opKind(d.uvarint()), group: Group(d.uvarint()), key: string(d.bytes()), data: d.bytes(), frame: fr.number}
		if op.kind < opPut || op.kind > opCommit || op.kind == opCommit && d.more() {
			d.fail()
		}
		ops = append(ops, op)
	}
	return ops, d.err
}

// checkpointWriter appends commits to a checkpoint file. After the first error
// it does nothing, and commit returns that error.
type checkpointWriter struct {
	file     File
	log      logFile
	next     uint64 // frame number
	frame    frameBuilder
	ops      []checkpointOp // of the commit under way
	unsynced bool
	err      error
}

func (w *checkpointWriter) encode(op checkpointOp) {
	var scratch [64]byte
	head := append(appendUvarints(scratch[:0], uint64(op.kind), uint64(op.group), uint64(len(op.key))), op.key...)
	w.frame.write(appendUvarints(head, uint64(len(op.data))))
	w.frame.write(op.data)
}

func (w *checkpointWriter) add(op checkpointOp) {
	w.encode(op)
	op.frame = w.next
	w.ops = append(w.ops, op)
	if w.frame.length >= checkpointFrame {
		w.writeFrame()
	}
}

func (w *checkpointWriter) writeFrame() {
	if w.err == nil {
		blocks := w.frame.seal(w.log.salt, w.next, 0)
		_, w.err = w.file.WriteAt(blocks, w.log.size)
		w.log.size += int64(len(blocks))
	}
	w.frame.reset()
	w.next++
	w.unsynced = true
}

func (w *checkpointWriter) sync() {
	if w.err == nil && w.unsynced {
		w.err, w.unsynced = w.file.Sync(), false
	}
}

// commit finishes a commit and returns its operations. The earlier frames are
// synced before the last is written. So a commit that is found proves all
// before it, and a gap there is damage rather than a tear.
func (w *checkpointWriter) commit(replayFrom Position) ([]checkpointOp, error) {
	w.sync()
	w.encode(checkpointOp{kind: opCommit, group: Group(replayFrom)})
	w.writeFrame()
	w.sync()
	ops := w.ops
	w.ops = nil
	return ops, w.err
}

// cutTail removes what follows the last commit, so that none of it can mix with the next.
func (w *checkpointWriter) cutTail() error {
	if err := w.file.Truncate(w.log.size); err != nil {
		return err
	}
	return w.file.Sync()
}

// scan reads the operations in the checkpoint file's frames below a limit.
func (c *checkpoints) scan(log logFile, limit uint64, visit func(frame, []checkpointOp) error) error {
	scanner := frameScanner{
		file: c.out.file, log: log, report: c.store.report,
		from: log.first, limit: limit, synced: c.store.marks.get(checkpointMark),
	}
	return scanner.scan(func(fr frame) error {
		ops, err := decodeOps(fr)
		if err != nil {
			return err
		}
		return visit(fr, ops)
	})
}

// load reads the last checkpoint and returns its groups' encoded manifests.
func (c *checkpoints) load() (map[Group][]byte, error) {
	s := c.store
	c.staged, c.index, c.manifests = map[Group]*groupChanges{}, map[Group]map[string]partPlace{}, map[Group]*manifest{}
	files, leftovers, err := listLogFiles(s.fs, checkpointDir)
	if err != nil {
		return nil, err
	}
	if len(files) == 0 {
		return nil, c.lost(Damage{File: checkpointDir})
	}
	log := files[len(files)-1]
	file, err := s.fs.Open(log.name(), 0)
	if err != nil {
		return nil, err
	}
	c.out = checkpointWriter{file: file, log: log, next: log.first}
	c.out.log.size = 0
	parts, err := c.readCommits(log)
	if err != nil {
		return nil, err
	}
	c.dirtyTail = log.size != c.out.log.size
	s.marks.set(checkpointMark, c.out.next)

	leftovers = slices.DeleteFunc(leftovers, func(name string) bool { return !strings.HasSuffix(name, tempSuffix) })
	for _, old := range files[:len(files)-1] {
		if err := s.discard(old.name(), old.size, c.erased); err != nil {
			return nil, err
		}
	}
	for _, name := range leftovers {
		if err := s.remove(name); err != nil {
			return nil, err
		}
	}

	manifests := map[Group][]byte{}
	c.loaded = map[Group][]Part{}
	for g, byKey := range parts {
		for _, key := range slices.Sorted(maps.Keys(byKey)) {
			if own, ok := strings.CutPrefix(key, partPrefix); ok {
				c.loaded[g] = append(c.loaded[g], Part{Key: own, Data: byKey[key]})
			} else {
				manifests[g] = byKey[key]
			}
		}
	}
	return manifests, nil
}

// readCommits applies the file's commits, leaves c.out after the last, and returns the parts.
func (c *checkpoints) readCommits(log logFile) (map[Group]map[string][]byte, error) {
	parts := map[Group]map[string][]byte{}
	var pending []checkpointOp
	var frames uint64 // whole ones since the last commit
	err := c.scan(log, math.MaxUint64, func(fr frame, ops []checkpointOp) error {
		pending, frames = append(pending, ops...), frames+1
		last := pending[len(pending)-1]
		if last.kind != opCommit {
			return nil
		}
		if fr.number+1 != c.out.next+frames {
			return c.lost(Damage{File: log.name(), Offset: c.out.log.size})
		}
		pending = pending[:len(pending)-1]
		for _, op := range pending {
			switch {
			case op.kind == opDrop:
				delete(parts, op.group)
			case op.kind == opDelete:
				delete(parts[op.group], op.key)
			case parts[op.group] == nil:
				parts[op.group] = map[string][]byte{op.key: op.data}
			default:
				parts[op.group][op.key] = op.data
			}
		}
		c.out.next, c.out.log.size = fr.number+1, fr.end
		c.committed(pending, Position(last.group))
		pending, frames = nil, 0
		return nil
	})
	// A file that came from a rewrite had a commit before it got its name.
	if err == nil && (c.out.next < c.store.marks.get(checkpointMark) || log.first > 0 && c.out.next == log.first) {
		err = c.lost(Damage{File: log.name(), Offset: c.out.log.size})
	}
	return parts, err
}

func (c *checkpoints) lost(d Damage) error {
	c.store.report(d)
	return d.err()
}

const tempSuffix = ".tmp"

// rewriteIfStale copies the current parts to a new file once they are the
// smaller part of the old one. The cost is thus bounded by what was written since.
func (c *checkpoints) rewriteIfStale() error {
	s, live, size := c.store, c.live.Load(), c.out.log.size
	allowed := live*5/2 + 1<<20
	if s.space.tight() {
		allowed = live*3/2 + 256<<10
	}
	if c.erased {
		allowed = 0
	}
	if size <= max(allowed, c.rewriteAt) || s.space.free.Load() < live*9/8 || s.Err() != nil {
		return nil
	}
	out := checkpointWriter{log: logFile{dir: checkpointDir, first: c.out.next, salt: s.random()}, next: c.out.next}
	temp := out.log.name() + tempSuffix
	var err error
	if out.file, err = s.fs.Open(temp, Create); err != nil {
		return err
	}
	places, err := c.copyParts(&out)
	// Windows cannot rename a file that is open.
	if err = errors.Join(err, out.file.Close()); err == nil {
		err = s.fs.Rename(temp, out.log.name())
	}
	if err != nil {
		c.rewriteAt = size + size/4
		return errors.Join(err, s.remove(temp))
	}
	// From here on a restart may choose the new file, so the old one must get no more commits.
	if err = s.fs.SyncDir(checkpointDir); err == nil {
		out.file, err = s.fs.Open(out.log.name(), 0)
	}
	if err != nil {
		return s.fail(err)
	}
	old, erased := c.out, c.erased
	c.out, c.index, c.dirtyTail, c.rewriteAt, c.erased = out, places, false, 0, false
	s.marks.set(checkpointMark, c.out.next)
	return errors.Join(old.file.Close(), s.discard(old.log.name(), size, erased))
}

// copyParts writes the current parts to out as one commit, and returns their new places.
func (c *checkpoints) copyParts(out *checkpointWriter) (map[Group]map[string]partPlace, error) {
	places := make(map[Group]map[string]partPlace, len(c.index))
	var copied int64
	err := c.scan(c.out.log, c.out.next, func(fr frame, ops []checkpointOp) error {
		for _, op := range ops {
			if place, ok := c.index[op.group][op.key]; ok && op.kind == opPut && place.frame == fr.number {
				if places[op.group] == nil {
					places[op.group] = map[string]partPlace{}
				}
				places[op.group][op.key] = partPlace{frame: out.next, size: place.size}
				out.add(op)
				copied += int64(place.size)
			}
		}
		out.ops = nil // so that the data need not stay in memory
		return out.err
	})
	if err != nil {
		return nil, err
	}
	if copied != c.live.Load() {
		return nil, c.lost(Damage{File: c.out.log.name()})
	}
	_, err = out.commit(c.position())
	return places, err
}
