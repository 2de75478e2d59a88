package jsapi

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/dotbus/dotbus/internal/wire"
)

// Metadata is the user's own labels on a stream or consumer. Keys that start
// with "dotbus." are settings.
type Metadata map[string]string

const settingPrefix = "dotbus."

func (m Metadata) size() (bytes int) {
	for key, value := range m {
		bytes += len(key) + len(value)
	}
	return bytes
}

// unknownSetting returns the first key that looks like a setting and is not among known.
func (m Metadata) unknownSetting(known ...string) (key string, found bool) {
	for _, key := range slices.Sorted(maps.Keys(m)) {
		if strings.HasPrefix(strings.ToLower(strings.TrimSpace(key)), settingPrefix) && !slices.Contains(known, key) {
			return key, true
		}
	}
	return "", false
}

// Portable returns a copy of m without what only says which server is serving it.
func (m Metadata) Portable() Metadata {
	out := maps.Clone(m)
	delete(out, "_nats.ver")
	delete(out, "_nats.level")
	return out
}

// stamped returns a copy of m that says which API serves the asset and which level it needs.
func (m Metadata) stamped(requiredLevel int) Metadata {
	out := make(Metadata, len(m)+3)
	maps.Copy(out, m)
	out["_nats.ver"] = wire.NATSVersion
	out["_nats.level"] = strconv.Itoa(Level)
	out["_nats.req.level"] = strconv.Itoa(requiredLevel)
	return out
}
