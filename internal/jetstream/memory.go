package jetstream

import (
	"sync/atomic"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream"
)

// MachineMemory returns the bytes of memory of the container or of the machine, whichever has less.
var MachineMemory memlimit.Provider = func() (uint64, error) {
	machine, err := memlimit.FromSystem()
	if container, none := memlimit.FromCgroup(); none == nil && (err != nil || container < machine) {
		return container, nil
	}
	return machine, err
}

// defaultMaxMemory is three quarters of MachineMemory.
func defaultMaxMemory() int64 {
	total, err := MachineMemory()
	if err != nil {
		return config.Unlimited
	}
	return int64(total / 4 * 3)
}

// Quotas count a message's bytes as clients see them, and that leaves out the index,
// which for tiny messages is several times as large. The default limit is there to keep
// the process alive, so it counts the index too, at these measured costs.
const (
	indexBytesPerMessage = 48
	indexBytesPerSubject = 80
)

// memoryIndexes is the size of the indexes of all memory streams.
type memoryIndexes struct {
	bytes   atomic.Int64
	counted atomic.Bool // toward the server's limit
}

func indexSize(st *stream.State) int64 {
	return int64(st.Msgs())*indexBytesPerMessage + int64(st.NumSubjects())*indexBytesPerSubject
}

// beside returns what the server's limit must have room for beside the messages.
func (m *memoryIndexes) beside(kind jsapi.Storage) int64 {
	if kind == jsapi.MemoryStorage && m.counted.Load() {
		return m.bytes.Load()
	}
	return 0
}
