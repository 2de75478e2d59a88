// Package access decides what a user may have the JetStream API read or publish
// on their behalf. Being allowed to call the API is not enough: what a user may
// not publish or subscribe to, the API does not publish or hand over for them.
//
// Reading needs subscribe rights on the subjects read, or a grant that names the
// stream or its bucket. A subscribe deny always wins. A request that would read
// more than that is refused whole; messages are never skipped silently.
package access

import (
	"slices"
	"strings"

	"github.com/dotbus/dotbus/internal/auth"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/subject"
)

// Caller is whoever made a request. The zero value may do anything.
type Caller struct {
	Policy *auth.Policy
	User   string // empty if the request came with no login of this account
	// Subject is the request's, as the policy judged it.
	Subject string
}

// Nobody may do nothing.
var Nobody = func() Caller {
	none := &auth.Rules{HasAllow: true}
	policy, _ := auth.Compile(&auth.Permissions{Publish: none, Subscribe: none}) // there is no rule to be wrong
	return Caller{Policy: policy}
}()

// Reader is a caller's right to read one stream. A nil Reader may read it all.
type Reader struct {
	policy *auth.Policy
	stream string
	named  bool     // the grant that admitted the request names the stream
	bucket []string // publish grants that lie within the stream's bucket
}

// Reader returns the caller's rights in a stream. after is the number of tokens
// that follow the stream's name in the request's subject.
func (c Caller) Reader(stream string, after int) *Reader {
	if c.Policy == nil {
		return nil
	}
	r := &Reader{policy: c.Policy, stream: stream}
	at, bucket := subject.CountTokens(c.Subject)-after-1, bucketOf(stream)
	for _, grant := range c.Policy.PublishGrants() {
		// A grant to see a stream's info, say, names it too, but is no leave to read it.
		if subject.Contains(grant, c.Subject) && token(grant, at) == stream {
			r.named = true
		}
		if bucket != "" && subject.Contains(bucket, grant) {
			r.bucket = append(r.bucket, grant)
		}
	}
	return r
}

func token(pattern string, at int) string {
	for t := range strings.SplitSeq(pattern, ".") {
		if at--; at < 0 {
			return t
		}
	}
	return ""
}

// bucketOf returns the subjects of the key-value or object bucket that a stream
// of this name is, or "".
func bucketOf(stream string) string {
	if name, ok := strings.CutPrefix(stream, "KV_"); ok {
		return "$KV." + name + ".>"
	}
	if name, ok := strings.CutPrefix(stream, "OBJ_"); ok {
		return "$O." + name + ".>"
	}
	return ""
}

// MayRead judges a request for the messages that match any of the filters, or for
// all if there are none. holds covers every subject that the stream can have.
func (r *Reader) MayRead(holds, filters []string) *jsapi.Error {
	if r == nil {
		return nil
	}
	if len(filters) == 0 {
		filters = []string{">"}
	}
	for _, filter := range filters {
		if r.judge(filter) == nil {
			continue
		}
		for _, held := range holds {
			if both, ok := subject.Intersect(filter, held); ok {
				if refusal := r.judge(both); refusal != nil {
					return refusal
				}
			}
		}
	}
	return nil
}

// MayHave judges one message. Its refusal does not give the subject away.
func (r *Reader) MayHave(subj []byte) *jsapi.Error {
	if r == nil {
		return nil
	}
	verdict := r.policy.Receive(subj, "")
	if verdict.Allowed || !verdict.Denied() && r.granted(string(subj)) {
		return nil
	}
	return r.refusal("this message", verdict)
}

func (r *Reader) judge(pattern string) *jsapi.Error {
	verdict := r.policy.Read(pattern)
	if verdict.Allowed || !verdict.Denied() && r.granted(pattern) {
		return nil
	}
	return r.refusal(`"`+pattern+`"`, verdict)
}

func (r *Reader) granted(pattern string) bool {
	return r.named || slices.ContainsFunc(r.bucket, func(grant string) bool { return subject.Contains(grant, pattern) })
}

func (r *Reader) refusal(what string, verdict auth.Verdict) *jsapi.Error {
	if verdict.Denied() {
		return jsapi.ErrPermission.Withf("reading %s from stream %s: %v", what, r.stream, verdict)
	}
	return jsapi.ErrPermission.Withf("reading %s from stream %s: %v, and no publish rule for this request names the stream", what, r.stream, verdict)
}
