package jetstream

// Inspection is what one node knows of an account's streams.
type Inspection struct {
	AccountReport          // with the use of the whole cluster, and the streams that this node leads
	Leaderless    []string // streams that have a replica here and no leader
}

// Inspect describes one account's streams with their consumers. It is zero if the account has none.
func (s *Service) Inspect(name string) (in Inspection) {
	s.reconciling.Lock()
	a := s.accounts[name]
	s.reconciling.Unlock()
	if a == nil || !a.enabled() {
		return in
	}
	in.AccountInfo = a.info()
	for _, h := range a.hostedStreams() {
		if h.serving.Load() {
			in.StreamDetails = append(in.StreamDetails, h.report(WithConsumers))
		} else if h.leaderless() {
			in.Leaderless = append(in.Leaderless, h.name)
		}
	}
	return in
}

func (h *hosted) leaderless() bool {
	return h.placedHere() && h.door.abandoned() && !h.setup.Load().Restoring
}

// DiskFree returns how many bytes are left where the streams are stored.
func (s *Service) DiskFree() (int64, error) { return s.node.DiskFree() }
