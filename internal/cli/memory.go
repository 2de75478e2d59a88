package cli

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/dotbus/dotbus/internal/jetstream"
)

const (
	restInterval = 400 * time.Millisecond
	burstBytes   = 8 << 20  // allocated since memory was last given back
	restBytes    = 64 << 10 // allocated in one interval
)

// limitHeap has the collector work harder near the end of the machine's memory, where it
// would otherwise let garbage grow to the size of all that is live. GOMEMLIMIT overrides it.
func limitHeap() {
	_, _ = memlimit.Set(memlimit.WithProvider(jetstream.MachineMemory)) // without a figure there is no limit
}

// returnMemory gives the system back what a burst of work left behind, once the
// burst is over. The runtime collects as a program allocates, and a server at
// rest does not, so it would keep that garbage for minutes. This is the command's
// and not the server's, since a program that embeds one owns its own heap.
func returnMemory(done <-chan struct{}) {
	ticker := time.NewTicker(restInterval)
	defer ticker.Stop()
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	var before, returned uint64
	for {
		select {
		case <-done:
			return
		case <-ticker.C:
		}
		metrics.Read(sample)
		allocated := sample[0].Value.Uint64()
		if allocated-returned >= burstBytes && allocated-before < restBytes {
			runtime.GC() // pools let go of their buffers at the second collection
			debug.FreeOSMemory()
			returned = allocated
		}
		before = allocated
	}
}
