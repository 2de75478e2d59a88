package storage

import (
	"crypto/subtle"
	"fmt"
	"path"
)

// The journal and the checkpoints are both logs of frames. A frame is a byte
// string cut into data blocks, followed by one parity block for every sixteen:
//
//	block:  0  magic "dbf", format version   4
//	        4  CRC32C of bytes 8 to 4096     4
//	        8  salt of the file              8
//	       16  frame number                  8
//	       24  index of the block in frame   4
//	       28  length of the byte string     4
//	       32  body                       4064
//
// With p parity blocks, parity block k is the XOR of the bodies of data blocks
// k, k+p, k+2p and so on. Any one block can be rebuilt, and so can a run of up
// to p neighbours. The smallest frame is a block and its copy.
//
// Every block says where its frame starts and ends, so a reader finds its way
// past damage, and what a client publishes never lies where a header is
// expected. The salt is drawn anew each time a file is recycled and is part of
// its name, so blocks of an earlier lap are never taken for new ones. Frames
// share no block: writing one cannot tear another.
const (
	blockSize   = 4096
	blockHeader = 32
	blockBody   = blockSize - blockHeader
	stripeWidth = 16
	frameMagic  = 'd' | 'b'<<8 | 'f'<<16 | formatVersion<<24
)

// frameShape returns the numbers of data and parity blocks for a byte string.
func frameShape(length int) (data, parity int) {
	data = (length + blockBody - 1) / blockBody
	return data, (data + stripeWidth - 1) / stripeWidth
}

func frameSize(length int) int {
	data, parity := frameShape(length)
	return (data + parity) * blockSize
}

func blockAt(blocks []byte, i int) []byte { return blocks[i*blockSize : (i+1)*blockSize] }
func bodyAt(blocks []byte, i int) []byte  { return blockAt(blocks, i)[blockHeader:] }

// frameID is what all the blocks of one frame have in common.
type frameID struct {
	salt, number uint64
	length       int
}

// parseBlock returns the frame a block belongs to and its place there, if the block is sound.
func parseBlock(block []byte, salt uint64) (id frameID, index int, ok bool) {
	if le.Uint32(block) != frameMagic || le.Uint64(block[8:]) != salt || le.Uint32(block[4:]) != Checksum(block[8:]) {
		return id, 0, false
	}
	id = frameID{salt: salt, number: le.Uint64(block[16:]), length: int(le.Uint32(block[28:]))}
	index = int(le.Uint32(block[24:]))
	return id, index, index >= 0 && index < frameSize(id.length)/blockSize
}

// seal fills in the parity and the headers around a frame's data.
func (id frameID) seal(blocks []byte) {
	data, parity := frameShape(id.length)
	for i := range data + parity {
		block := blockAt(blocks, i)
		le.PutUint32(block, frameMagic)
		le.PutUint64(block[8:], id.salt)
		le.PutUint64(block[16:], id.number)
		le.PutUint32(block[24:], uint32(i))
		le.PutUint32(block[28:], uint32(id.length))
		le.PutUint32(block[4:], Checksum(block[8:]))
		switch sum := bodyAt(blocks, data+i%parity); {
		case i < parity:
			copy(sum, block[blockHeader:])
		case i < data:
			subtle.XORBytes(sum, sum, block[blockHeader:])
		}
	}
}

// repair checks a frame's blocks and rebuilds the bad ones. It returns the
// index of the first bad block, or -1, and whether the frame is now whole.
func (id frameID) repair(blocks []byte) (firstBad int, whole bool) {
	data, parity := frameShape(id.length)
	firstBad = -1
	var badIn map[int]int // by stripe
	for i := range data + parity {
		if got, index, ok := parseBlock(blockAt(blocks, i), id.salt); ok && got == id && index == i {
			continue
		}
		if firstBad < 0 {
			firstBad, badIn = i, map[int]int{}
		}
		stripe := i % parity
		if i >= data {
			stripe = i - data
		}
		if _, twice := badIn[stripe]; twice {
			return firstBad, false
		}
		badIn[stripe] = i
	}
	for stripe, bad := range badIn {
		if bad >= data {
			continue
		}
		body := bodyAt(blocks, bad)
		copy(body, bodyAt(blocks, data+stripe))
		for i := stripe; i < data; i += parity {
			if i != bad {
				subtle.XORBytes(body, body, bodyAt(blocks, i))
			}
		}
	}
	if firstBad >= 0 {
		id.seal(blocks)
	}
	return firstBad, true
}

// frameBuilder lays a byte string out in blocks as it is written.
type frameBuilder struct {
	memory *allocator // nil for the Go heap
	blocks []byte
	length int
}

// grow makes room for so many bytes of blocks.
func (b *frameBuilder) grow(need int) {
	if need <= len(b.blocks) {
		return
	}
	size := max(need, 2*len(b.blocks))
	if b.memory != nil && need > hugePage/8 {
		size = max(size, hugePage)
	}
	grown := b.memory.alloc(size)
	copy(grown, b.blocks)
	b.memory.free(b.blocks)
	b.blocks = grown
}

func (b *frameBuilder) write(p []byte) {
	b.grow(frameSize(b.length + len(p)))
	for len(p) > 0 {
		n := copy(bodyAt(b.blocks, b.length/blockBody)[b.length%blockBody:], p)
		b.length += n
		p = p[n:]
	}
}

// seal returns the finished frame, followed by pad zeros. The builder keeps its
// contents, and can take more, until reset.
func (b *frameBuilder) seal(salt, number uint64, pad int) []byte {
	if used := b.length % blockBody; used > 0 {
		clear(bodyAt(b.blocks, b.length/blockBody)[used:])
	}
	size := frameSize(b.length)
	b.grow(size + pad)
	frameID{salt: salt, number: number, length: b.length}.seal(b.blocks[:size])
	clear(b.blocks[size : size+pad])
	return b.blocks[:size+pad]
}

func (b *frameBuilder) reset() { b.length = 0 }

// trim gives back the memory of an empty builder.
func (b *frameBuilder) trim() {
	if b.length == 0 {
		b.memory.free(b.blocks)
		b.blocks = nil
	}
}

// logFile is a file of frames. Its name holds all that is needed to read it,
// so it has no header to damage.
type logFile struct {
	dir         string
	first, salt uint64 // the number of its first frame
	size        int64
}

const logNameFormat = "%016x-%016x.log"

func (f logFile) name() string { return path.Join(f.dir, fmt.Sprintf(logNameFormat, f.first, f.salt)) }

// listLogFiles returns a directory's log files, oldest first, and the names of its other files.
func listLogFiles(fs FS, dir string) (files []logFile, others []string, err error) {
	entries, err := fs.List(dir)
	for _, e := range entries {
		f, name := logFile{dir: dir, size: e.Size}, path.Join(dir, e.Name)
		if _, err := fmt.Sscanf(e.Name, logNameFormat, &f.first, &f.salt); err == nil && f.name() == name {
			files = append(files, f)
		} else {
			others = append(others, name)
		}
	}
	return files, others, err
}
