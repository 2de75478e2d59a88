package jetstream

import (
	"slices"

	"github.com/dotbus/dotbus/internal/jsapi"
)

// indexMirror adds a stream to the mirrors of its origin, or takes it out. It needs a.mu.
func (a *account) indexMirror(h *hosted, present bool) {
	if h.mirrorOf == "" {
		return
	}
	mirrors := slices.DeleteFunc(slices.Clone(a.mirrors[h.mirrorOf]), func(m *hosted) bool { return m == h })
	if present {
		mirrors = append(mirrors, h)
	}
	if a.mirrors[h.mirrorOf] = mirrors; len(mirrors) == 0 {
		delete(a.mirrors, h.mirrorOf)
	}
}

// mirrorsOf returns the streams that were made as mirrors of that name. Some may have been promoted since.
func (a *account) mirrorsOf(origin []byte) []*hosted {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.mirrors[string(origin)]
}

// alternates lists a stream and its mirrors, if it has any.
func (h *hosted) alternates(cluster string) (list []jsapi.StreamAlternate) {
	domain := h.service.domain
	for _, m := range h.account.mirrorsOf([]byte(h.name)) {
		if source := m.config().Mirror; source != nil && source.InAccount(domain) {
			list = append(list, jsapi.StreamAlternate{Name: m.name, Domain: domain, Cluster: cluster})
		}
	}
	if len(list) == 0 {
		return nil
	}
	return slices.Insert(list, 0, jsapi.StreamAlternate{Name: h.name, Domain: domain, Cluster: cluster})
}

// directSource returns the stream that is to answer a direct get for name, or nil.
// A mirror lags, so it answers only when its origin cannot: a client that has written
// a key would otherwise read the old value back.
func (a *account) directSource(name []byte) *hosted {
	origin := a.stream(name)
	if origin != nil && (origin.serving.Load() || origin.group.Leader() != "") {
		return origin
	}
	for _, m := range a.mirrorsOf(name) {
		config := m.config()
		if !config.MirrorDirect || m.group.Leader() == "" {
			continue
		}
		if origin == nil || config.Mirror.InAccount(a.service.domain) && len(config.Mirror.Filters()) == 0 && config.SubjectTransform == nil {
			return m
		}
	}
	return origin
}
