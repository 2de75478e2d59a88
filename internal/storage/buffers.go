package storage

import (
	"math/bits"
	"sync"
	"sync/atomic"
	"unsafe"
)

// misalignment returns how far p starts past a multiple of the block size.
func misalignment(p []byte) int {
	return int(uintptr(unsafe.Pointer(unsafe.SliceData(p))) % blockSize)
}

// alignedBuffer returns a buffer fit for direct I/O.
func alignedBuffer(size int) []byte {
	p := make([]byte, size)
	if misalignment(p) != 0 { // rare: the allocator aligns most multiples of a page
		p = make([]byte, size+blockSize)
		p = p[blockSize-misalignment(p):]
	}
	return p[:size:size]
}

// sized returns a buffer of a given length, reusing p if it can. The contents are undefined.
func sized(p []byte, length int) []byte {
	if length > cap(p) {
		return make([]byte, length, max(length, 2*cap(p)))
	}
	return p[:length]
}

const (
	// writeBudget bounds the buffers of all streams' unwritten messages.
	writeBudget  = 32 << 20
	minChunk     = blockSize
	chunkClasses = 10
	maxChunk     = minChunk << (chunkClasses - 1)
)

// bufferPool lends write buffers whose sizes are powers of two.
type bufferPool struct {
	memory *allocator
	lent   atomic.Int64

	mu   sync.Mutex
	free [chunkClasses][][]byte
	idle int
}

func chunkClass(size int) int { return bits.Len(uint(size/minChunk)) - 1 }

func (p *bufferPool) get(size int) []byte {
	p.lent.Add(int64(size))
	p.mu.Lock()
	defer p.mu.Unlock()
	free := &p.free[chunkClass(size)]
	if n := len(*free); n > 0 {
		buf := (*free)[n-1]
		(*free)[n-1], *free = nil, (*free)[:n-1]
		p.idle -= size
		return buf
	}
	return p.memory.alloc(size)
}

func (p *bufferPool) put(buf []byte) {
	p.lent.Add(-int64(cap(buf)))
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.idle+cap(buf) <= writeBudget {
		free := &p.free[chunkClass(cap(buf))]
		*free = append(*free, buf)
		p.idle += cap(buf)
	} else {
		p.memory.free(buf)
	}
}

func (p *bufferPool) trim() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, buf := range p.free[chunkClass(hugePage)] {
		p.memory.free(buf)
	}
	clear(p.free[:])
	p.idle = 0
}
