package access

import (
	"github.com/dotbus/dotbus/internal/jsapi"
)

// MayFill judges a restore, which stores messages on these subjects without their
// being published. As with reading, that needs the right itself or a grant that
// names the stream or its bucket, and a deny always wins.
func (c Caller) MayFill(stream string, patterns []string) *jsapi.Error {
	if c.Policy == nil {
		return nil
	}
	reader := c.Reader(stream, 0)
	for _, pattern := range patterns {
		verdict := c.Policy.Write(pattern)
		if !verdict.Allowed && (verdict.Denied() || !reader.granted(pattern)) {
			return jsapi.ErrPermission.Withf("restoring messages on %q into stream %s: %v", pattern, stream, verdict)
		}
	}
	return nil
}
