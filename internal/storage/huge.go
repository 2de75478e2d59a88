package storage

import (
	"sync"
	"unsafe"
)

// hugePage is the size from which buffers are worth mapping in huge pages.
//
// A direct write from ordinary memory reaches the device as a list of scattered
// pages, and can run at half the speed of one from contiguous memory. Mapped
// buffers also go back to the system the moment they are freed.
const hugePage = 2 << 20

// allocator makes buffers fit for direct I/O. A buffer must not be touched after free.
type allocator struct {
	mu     sync.Mutex
	mapped map[*byte][]byte
}

// alloc returns a buffer of at least the given size.
func (a *allocator) alloc(size int) []byte {
	if a == nil || size < hugePage {
		return alignedBuffer(size)
	}
	buf := mapHuge((size + hugePage - 1) &^ (hugePage - 1))
	if buf == nil {
		return alignedBuffer(size)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.mapped[unsafe.SliceData(buf)] = buf
	return buf
}

func (a *allocator) free(buf []byte) {
	if a == nil || cap(buf) < hugePage {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if mapping, ok := a.mapped[unsafe.SliceData(buf)]; ok {
		delete(a.mapped, unsafe.SliceData(buf))
		unmap(mapping)
	}
}

// freeAll runs once nothing can reach the store, and so its buffers.
func (a *allocator) freeAll() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, mapping := range a.mapped {
		unmap(mapping)
	}
}
