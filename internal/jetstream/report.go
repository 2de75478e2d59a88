package jetstream

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/dotbus/dotbus/internal/catalog"
	"github.com/dotbus/dotbus/internal/jsapi"
)

// Report is the state of JetStream on one node.
type Report struct {
	StoreDir, Domain    string
	SyncInterval        time.Duration
	MaxMemory, MaxStore int64 // negative for no limit
	Accounts            []AccountReport
}

// AccountReport is one account's part of a Report.
type AccountReport struct {
	Name string
	jsapi.AccountInfo
	StreamDetails []StreamReport // those served here, by name
}

// StreamReport is one stream's part of a Report. A consumer's lag is its NumPending.
type StreamReport struct {
	*jsapi.StreamInfo
	Consumers []*jsapi.ConsumerInfo
}

// Detail says how deep a Report goes.
type Detail uint8

// The depths of a Report. Each includes those before it.
const (
	AccountsOnly Detail = iota
	WithStreams
	WithConsumers
)

// Report describes the accounts that may have streams, by name.
func (s *Service) Report(detail Detail) Report {
	settings := s.settings.Load()
	report := Report{
		StoreDir: settings.StoreDir, Domain: s.domain, SyncInterval: settings.SyncInterval,
		MaxMemory: settings.MaxMemory, MaxStore: settings.MaxStore,
	}
	s.reconciling.Lock()
	accounts := slices.SortedFunc(maps.Values(s.accounts), func(a, b *account) int { return cmp.Compare(a.name, b.name) })
	s.reconciling.Unlock()
	for _, a := range accounts {
		if a.enabled() {
			report.Accounts = append(report.Accounts, a.report(detail))
		}
	}
	return report
}

func (a *account) report(detail Detail) AccountReport {
	report := AccountReport{Name: a.name, AccountInfo: a.info()}
	if detail < WithStreams {
		return report
	}
	streams := a.hostedStreams()
	slices.SortFunc(streams, func(a, b *hosted) int { return cmp.Compare(a.name, b.name) })
	for _, h := range streams {
		if h.serving.Load() {
			report.StreamDetails = append(report.StreamDetails, h.report(detail))
		}
	}
	return report
}

func (h *hosted) report(detail Detail) StreamReport {
	report := StreamReport{StreamInfo: h.info()}
	if detail < WithConsumers {
		return report
	}
	names := slices.Clone(h.lock().ConsumerNames())
	h.unlock()
	for _, name := range names { // one at a time, so that thousands do not hold the stream up
		if info, err := h.describeConsumer(name); err == nil {
			report.Consumers = append(report.Consumers, info)
		}
	}
	return report
}

// Healthy returns why some stream cannot be used, or nil.
func (s *Service) Healthy() error {
	for _, h := range s.hostedStreams() {
		if h.account.enabled() && !h.serving.Load() && !h.setup.Load().Restoring && time.Since(h.setup.Load().Created) > patience {
			return fmt.Errorf("stream %s of account %s has no leader", h.name, h.account.name)
		}
	}
	return nil
}

func accountInfo(r *request, _ *noBody) (jsapi.AccountInfo, *jsapi.Error) {
	return r.account.info(), nil
}

func (a *account) info() jsapi.AccountInfo {
	quota, streams := a.quota(), a.hostedStreams()
	reserved := readCatalog(a.service, func(c *catalog.State) catalog.Bytes { return c.Reserved(a.name) })
	info := jsapi.AccountInfo{
		Memory:          uint64(a.usage[jsapi.MemoryStorage].stored.Load()),
		Storage:         uint64(a.usage[jsapi.FileStorage].stored.Load()),
		ReservedMemory:  uint64(reserved[jsapi.MemoryStorage]),
		ReservedStorage: uint64(reserved[jsapi.FileStorage]),
		Streams:         len(streams),
		Domain:          a.service.domain,
		API:             jsapi.APIStats{Level: jsapi.Level, Total: a.requests.Load(), Errors: a.apiErrors.Load()},
		Limits: jsapi.AccountLimits{
			MaxMemory: quota.MaxMemory, MaxStorage: quota.MaxStore,
			MaxStreams: quota.MaxStreams, MaxConsumers: quota.MaxConsumers, MaxAckPending: quota.MaxAckPending,
			MemoryMaxStreamBytes: quota.MemoryMaxStreamBytes, StorageMaxStreamBytes: quota.StoreMaxStreamBytes,
			MaxBytesRequired: quota.MaxBytesRequired,
		},
	}
	for _, h := range streams {
		h.names.RLock()
		info.Consumers += len(h.byName)
		h.names.RUnlock()
	}
	return info
}

// OnSync has observe told how long each sync of the journal takes. It must be quick.
func (s *Service) OnSync(observe func(time.Duration)) { s.onSync.Store(&observe) }

func (s *Service) synced(took time.Duration) {
	if observe := s.onSync.Load(); observe != nil {
		(*observe)(took)
	}
}
