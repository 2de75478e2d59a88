package transport

import (
	"math/bits"
	"sync"
)

// Pooled chunks come in the powers of two between these.
const (
	minChunkShift = 10
	maxChunkShift = 22
	minChunk      = 1 << minChunkShift
	maxChunk      = 1 << maxChunkShift
)

// chunk is a borrowed buffer. buf[sent:used] is still to be passed on.
type chunk struct {
	buf        []byte
	sent, used int
	next       *chunk
}

var chunkPools [maxChunkShift - minChunkShift + 1]sync.Pool

func chunkClass(size int) int { return bits.Len(uint(max(size, minChunk)-1)) - minChunkShift }

// borrow returns an empty chunk of at least size bytes.
func borrow(size int) *chunk {
	if size > maxChunk {
		return &chunk{buf: make([]byte, size)}
	}
	class := chunkClass(size)
	if k, ok := chunkPools[class].Get().(*chunk); ok {
		return k
	}
	return &chunk{buf: make([]byte, minChunk<<class)}
}

func (k *chunk) release() {
	if len(k.buf) <= maxChunk {
		k.sent, k.used, k.next = 0, 0, nil
		chunkPools[chunkClass(len(k.buf))].Put(k)
	}
}

func (k *chunk) room() int     { return len(k.buf) - k.used }
func (k *chunk) bytes() []byte { return k.buf[k.sent:k.used] }

// resized moves what k holds to a chunk of at least size bytes.
func (k *chunk) resized(size int) *chunk {
	other := borrow(size)
	other.used = copy(other.buf, k.bytes())
	k.release()
	return other
}
