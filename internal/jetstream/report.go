package jetstream

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/dotbus/dotbus/internal/catalog"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/replica"
)

// Report is the state of JetStream on one node.
type Report struct {
	StoreDir, Domain    string
	SyncInterval        time.Duration
	MaxMemory, MaxStore int64 // negative for no limit
	Accounts            []AccountReport
	Node                replica.Stats
}

// AccountReport is one account's part of a Report.
type AccountReport struct {
	Name string
	jsapi.AccountInfo
	StreamDetails []StreamReport // those served here, by name
	Followed      []StreamReport // those led elsewhere that have a replica here, likewise
}

// StreamReport is one stream's part of a Report. A consumer's lag is its NumPending.
type StreamReport struct {
	*jsapi.StreamInfo
	Consumers []*jsapi.ConsumerInfo
	Losses    []jsapi.Losses // of each of Consumers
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
		MaxMemory: settings.MaxMemory, MaxStore: settings.MaxStore, Node: s.node.Stats(),
	}
	if free, err := s.DiskFree(); report.MaxStore < 0 && err == nil { // the disk is the limit
		report.MaxStore = s.usage[jsapi.FileStorage].stored.Load() + free
	}
	accounts := s.allAccounts()
	slices.SortFunc(accounts, func(a, b *account) int { return cmp.Compare(a.name, b.name) })
	for _, a := range accounts {
		if a.enabled() {
			report.Accounts = append(report.Accounts, a.report(detail))
		}
	}
	return report
}

func (a *account) report(detail Detail) AccountReport {
	report := AccountReport{Name: a.name, AccountInfo: a.info()}
	streams := a.hostedStreams()
	if a.service.clustered() {
		report.countOwn(streams)
	}
	if detail < WithStreams {
		return report
	}
	slices.SortFunc(streams, func(a, b *hosted) int { return cmp.Compare(a.name, b.name) })
	for _, h := range streams {
		if h.serving.Load() {
			report.StreamDetails = append(report.StreamDetails, h.report(detail))
		} else if a.service.clustered() && len(h.group.Status().Replicas) > 0 {
			report.Followed = append(report.Followed, h.report(detail))
		}
	}
	return report
}

// countOwn replaces the account's use of the cluster with its use of this node.
func (r *AccountReport) countOwn(streams []*hosted) {
	var stored, reserved [2]uint64
	for _, h := range streams {
		if stored[h.storage] += uint64(h.bytes.Load()); h.placedHere() {
			reserved[h.storage] += uint64(max(h.config().MaxBytes, 0))
		}
	}
	r.Memory, r.Storage = stored[jsapi.MemoryStorage], stored[jsapi.FileStorage]
	r.ReservedMemory, r.ReservedStorage = reserved[jsapi.MemoryStorage], reserved[jsapi.FileStorage]
}

func (h *hosted) report(detail Detail) StreamReport {
	report := StreamReport{StreamInfo: h.info()}
	if detail < WithConsumers {
		return report
	}
	names := slices.Clone(h.lock().ConsumerNames())
	h.unlock()
	for _, name := range names { // one at a time, so that thousands do not hold the stream up
		if sc := h.lock().Consumer(name); sc != nil {
			report.Consumers, report.Losses = append(report.Consumers, h.consumerInfo(sc, time.Now())), append(report.Losses, h.lossesOf(sc))
		}
		h.unlock()
	}
	return report
}

// Healthy returns why some stream cannot be used, or nil.
func (s *Service) Healthy() error {
	if err := s.Joined(); err != nil {
		return err
	}
	for _, h := range s.hostedStreams() {
		if h.account.enabled() && h.leaderless() {
			return fmt.Errorf("stream %s of account %s has no leader", h.name, h.account.name)
		}
	}
	return s.caughtUp()
}

func accountInfo(r *request, _ *noBody) (jsapi.AccountInfo, *jsapi.Error) {
	a := r.account
	info := a.info()
	for node, c := range r.service.surveyFor(a.name) {
		if part := c.Accounts[a.name]; node != r.service.name {
			info.Memory += uint64(part.Stored[jsapi.MemoryStorage])
			info.Storage += uint64(part.Stored[jsapi.FileStorage])
			info.Consumers += part.Consumers
		}
	}
	return info, nil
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
	info.Consumers = a.consumers()
	return info
}

// OnSync has observe told how long each sync of the journal takes. It must be quick.
func (s *Service) OnSync(observe func(time.Duration)) { s.onSync.Store(&observe) }

func (s *Service) synced(took time.Duration) {
	if observe := s.onSync.Load(); observe != nil {
		(*observe)(took)
	}
}
