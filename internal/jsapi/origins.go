package jsapi

import (
	"cmp"
	"crypto/sha256"
	"strings"

	"github.com/dotbus/dotbus/internal/subject"
)

// Where a source asks for its consumer and gets its deliveries, unless it says otherwise.
const (
	APIPrefix            = "$JS.API"
	DefaultDeliverPrefix = "$JS"
)

// Origins returns the streams that c copies from: its mirror, or its sources.
func (c *StreamConfig) Origins() []StreamSource {
	if c.Mirror != nil {
		return []StreamSource{*c.Mirror}
	}
	return c.Sources
}

// ResolveOrigin checks c against a stream that it copies from.
func (c *StreamConfig) ResolveOrigin(origin *StreamConfig, pedantic bool) *Error {
	v := &verdict{pedantic: pedantic}
	tooSmall := ErrSourceMsgSize
	if c.Mirror != nil {
		tooSmall = ErrMirrorMsgSize
		adjust(v, &c.MirrorDirect, c.MirrorDirect && origin.AllowDirect, "origin stream does not allow direct gets, so mirror_direct cannot be set")
	}
	v.refuse(c.MaxMsgSize > 0 && origin.MaxMsgSize > c.MaxMsgSize, tooSmall)
	return v.err
}

// APIPrefix returns what the subjects of the origin's API start with.
func (s *StreamSource) APIPrefix() string {
	if s.External == nil {
		return APIPrefix
	}
	return cmp.Or(s.External.APIPrefix, APIPrefix)
}

// DeliverPrefix returns what the subjects of the origin's deliveries start with.
func (s *StreamSource) DeliverPrefix() string {
	if s.External == nil {
		return DefaultDeliverPrefix
	}
	return cmp.Or(s.External.DeliverPrefix, DefaultDeliverPrefix)
}

// InAccount reports whether the origin is in the same account, on a server of that domain.
func (s *StreamSource) InAccount(domain string) bool {
	return s.APIPrefix() == APIPrefix || s.APIPrefix() == "$JS."+domain+".API"
}

// ConsumerAPI returns the subject of a request about one of the origin's consumers.
func (s *StreamSource) ConsumerAPI(verb, consumer string) string {
	return s.APIPrefix() + ".CONSUMER." + verb + "." + s.Name + "." + consumer
}

// CreateAPI returns the subject that makes the source's consumer. It shows a sole filter, so that an export can bound it.
func (s *StreamSource) CreateAPI(consumer string) string {
	if filters := s.Filters(); len(filters) == 1 {
		consumer += "." + filters[0]
	}
	return s.ConsumerAPI("CREATE", consumer)
}

// TokensAfterName returns how many tokens follow the origin's name in the request that starts the source's consumer.
func (s *StreamSource) TokensAfterName() int {
	if filters := s.Filters(); len(filters) == 1 {
		return 1 + subject.CountTokens(filters[0])
	}
	return 1
}

// Label returns the fields by which a Nats-Stream-Source header names s.
func (s *StreamSource) Label() (index, filters, destinations string) {
	if index = s.Name; s.External != nil && s.External.APIPrefix != "" {
		index += ":" + shortHash(s.External.APIPrefix)
	}
	var from, to []string
	for _, t := range s.SubjectTransforms {
		from, to = append(from, t.Filter()), append(to, cmp.Or(t.Destination, ">"))
	}
	// A destination may have spaces among the arguments of its functions.
	destinations = strings.ReplaceAll(strings.Join(to, "\f"), " ", "")
	return index, cmp.Or(s.FilterSubject, strings.Join(from, "\f"), ">"), cmp.Or(destinations, ">")
}

// Key tells s from the other sources of its stream. It is its label, joined by spaces.
func (s *StreamSource) Key() string {
	index, filters, destinations := s.Label()
	return index + " " + filters + " " + destinations
}

func shortHash(text string) string {
	const digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	sum := sha256.Sum256([]byte(text))
	short := sum[:8]
	for i, b := range short {
		short[i] = digits[int(b)%len(digits)]
	}
	return string(short)
}
