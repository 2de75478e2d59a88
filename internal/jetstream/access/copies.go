package access

import (
	"reflect"
	"slices"

	"github.com/dotbus/dotbus/internal/jsapi"
)

// MayCopy judges the mirror and sources of a stream's new config, given the old one
// or nil. Each is a consumer on its origin, so the caller must be able to make and
// read that consumer. holds returns the subjects that an origin can have.
func (c Caller) MayCopy(config, old *jsapi.StreamConfig, domain string, holds func(*jsapi.StreamSource) []string) *jsapi.Error {
	if c.Policy == nil {
		return nil
	}
	var judged []jsapi.StreamSource
	if old != nil && reflect.DeepEqual(config.SubjectTransform, old.SubjectTransform) && reflect.DeepEqual(config.Republish, old.Republish) {
		judged = old.Origins()
	}
	for _, source := range config.Origins() {
		if slices.ContainsFunc(judged, func(s jsapi.StreamSource) bool { return reflect.DeepEqual(s, source) }) {
			continue
		}
		if refusal := c.mayCopy(config, &source, source.InAccount(domain), holds(&source)); refusal != nil {
			return refusal
		}
	}
	return nil
}

func (c Caller) mayCopy(config *jsapi.StreamConfig, source *jsapi.StreamSource, local bool, holds []string) *jsapi.Error {
	// A copy is read under the subjects it is stored under, so it is safe for the origin
	// to gain subjects later, unless they are renamed or a grant opens the whole copy.
	exposed := config.SubjectTransform != nil || config.Republish != nil || c.hasGrantOn(config.Name)
	for i := range source.SubjectTransforms {
		t, err := source.SubjectTransforms[i].Transform()
		if err != nil || t == nil {
			continue
		}
		exposed = true
		if verdict := c.Policy.Write(t.Pattern()); !verdict.Allowed {
			return jsapi.ErrPermission.Withf("publishing to %q in stream %s: %v", t.Pattern(), config.Name, verdict)
		}
	}
	if t := config.SubjectTransform; t != nil && t.Destination != "" {
		if refusal := c.mayRewrite(config.Name, nil, t.Filter(), t.Destination); refusal != nil {
			return refusal
		}
	}
	if exposed && (bucketOf(source.Name) == "" || !slices.Equal(holds, []string{bucketOf(source.Name)})) {
		holds = []string{">"}
	}

	reader, prefix := c, source.APIPrefix()
	reader.Subject = source.CreateAPI("JS_SRC")
	filters, after := source.Filters(), source.TokensAfterName()
	if own := source.Consumer; own != nil { // that consumer's filter decides what comes, not the source's
		reader.Subject, filters, after = source.ConsumerAPI("RESET", own.Name), nil, 1
	}
	verdict := c.Policy.Publish([]byte(reader.Subject))
	if plain := c.Policy.Publish([]byte(jsapi.APIPrefix + reader.Subject[len(prefix):])); local && plain.Denied() {
		verdict = plain
	}
	if !verdict.Allowed {
		return jsapi.ErrPermission.Withf("copying from stream %s, which takes a consumer on it: %v", source.Name, verdict)
	}
	if local {
		if source.DeliverPrefix() != jsapi.DefaultDeliverPrefix {
			if refusal := c.MayDeliverTo(source.DeliverPrefix()+".>", ""); refusal != nil {
				return refusal
			}
		}
		return reader.Reader(source.Name, after).MayRead(holds, filters)
	}
	// From another account the export is the grant, and the caller must be one who could take it up.
	deliveries := source.DeliverPrefix() + ".S.x"
	if own := source.Consumer; own != nil {
		deliveries = own.DeliverSubject
	}
	if verdict := c.Policy.Read(deliveries); !verdict.Allowed {
		return jsapi.ErrPermission.Withf("taking deliveries from stream %s under %q: %v", source.Name, source.DeliverPrefix(), verdict)
	}
	return nil
}
