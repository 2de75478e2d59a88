package monitor

import (
	"math"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
)

// process measures this process, through the collector that already knows how on each system.
type process struct {
	mu       sync.Mutex
	registry *prometheus.Registry
	sampled  time.Time
	seconds  float64 // of processor time, when it was sampled
	percent  float64
}

// usage returns the resident memory in bytes, and the per cent of one processor used
// since a call at least a second ago, or else since started. What the system does not tell is 0.
func (p *process) usage(started time.Time) (memory int64, percent float64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.registry == nil {
		p.registry, p.sampled = prometheus.NewRegistry(), started
		p.registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	}
	families, _ := p.registry.Gather() // it returns what it could read
	for _, family := range families {
		switch metric := family.GetMetric()[0]; family.GetName() {
		case "process_resident_memory_bytes":
			memory = int64(metric.GetGauge().GetValue())
		case "process_cpu_seconds_total":
			if elapsed := time.Since(p.sampled); elapsed >= time.Second {
				seconds := metric.GetCounter().GetValue()
				p.percent = math.Round((seconds-p.seconds)/elapsed.Seconds()*1000) / 10
				p.sampled, p.seconds = time.Now(), seconds
			}
		}
	}
	return memory, p.percent
}
