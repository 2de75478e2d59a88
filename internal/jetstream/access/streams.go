package access

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/subject"
)

// MayConfigure judges a stream's new config, given the old one or nil. A stream
// can be a way to listen to subjects and to publish to others, so whatever the
// change adds of either must be the caller's to do. What it leaves alone is not judged.
func (c Caller) MayConfigure(config, old *jsapi.StreamConfig) *jsapi.Error {
	if c.Policy == nil {
		return nil
	}
	if old == nil {
		old = new(jsapi.StreamConfig)
	}
	added := slices.DeleteFunc(slices.Clone(config.Subjects), func(s string) bool {
		return slices.ContainsFunc(old.Subjects, func(have string) bool { return subject.Contains(have, s) })
	})
	// Messages are read under the subjects they are stored under. A transform
	// renames them, and a grant that names the stream opens it whatever it holds.
	transformed := !reflect.DeepEqual(config.SubjectTransform, old.SubjectTransform)
	if c.hasGrantOn(config.Name) {
		if refusal := c.mayCapture(config.Name, added, func(string) bool { return true }); refusal != nil {
			return refusal
		}
	}
	if t := config.SubjectTransform; t != nil && t.Destination != "" && (transformed || len(added) > 0) {
		if refusal := c.mayRewrite(config.Name, config.Subjects, t.Filter(), t.Destination); refusal != nil {
			return refusal
		}
	}
	r := config.Republish
	if r == nil || reflect.DeepEqual(r, old.Republish) && !transformed && len(added) == 0 {
		return nil
	}
	stored := config.Subjects
	if config.SubjectTransform != nil || config.Mirror != nil || len(config.Sources) > 0 {
		stored = []string{">"}
	}
	return c.mayRewrite(config.Name, stored, cmp.Or(r.Source, ">"), r.Destination)
}

// hasGrantOn reports whether some grant could let the caller read all of the stream.
func (c Caller) hasGrantOn(stream string) bool {
	return slices.ContainsFunc(c.Policy.PublishGrants(), func(grant string) bool {
		return subject.Overlaps(grant, "$JS.>") && slices.Contains(strings.Split(grant, "."), stream)
	})
}

// mayCapture needs subscribe rights on each pattern, unless it is within the
// stream's own bucket and ownsKeys agrees.
func (c Caller) mayCapture(stream string, patterns []string, ownsKeys func(pattern string) bool) *jsapi.Error {
	bucket := bucketOf(stream)
	for _, pattern := range patterns {
		verdict := c.Policy.Read(pattern)
		own := bucket != "" && subject.Contains(bucket, pattern) && !verdict.Denied() && ownsKeys(pattern)
		if !verdict.Allowed && !own {
			return jsapi.ErrPermission.Withf("taking %q into stream %s: %v", pattern, stream, verdict)
		}
	}
	return nil
}

// mayRewrite judges passing on, under new names, those of the subjects that match source.
func (c Caller) mayRewrite(stream string, subjects []string, source, destination string) *jsapi.Error {
	var taken []string
	for _, s := range subjects {
		if both, ok := subject.Intersect(s, source); ok {
			taken = append(taken, both)
		}
	}
	if refusal := c.mayCapture(stream, taken, c.Reader(stream, 0).granted); refusal != nil {
		return refusal
	}
	t, err := subject.NewTransform(source, destination)
	if err != nil {
		return jsapi.ErrStreamConfig.Withf("%v", err)
	}
	if verdict := c.Policy.Write(t.Pattern()); !verdict.Allowed {
		return jsapi.ErrPermission.Withf("publishing to %q from stream %s: %v", t.Pattern(), stream, verdict)
	}
	return nil
}
