// Package codec writes an AMQP message's properties and typed headers as NATS headers, and reads
// them back. It does no I/O.
//
// A consumer that knows nothing of this sees what it would expect: a header has its own name, and
// its value as text. What is needed to restore the types stands apart, in one more header:
//
//	Content-Type: application/json
//	Amqp-Message-Id: 42
//	tenant: acme
//	retries: 3
//	Amqp-Types: retries=int32
package codec

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	amqp "github.com/rabbitmq/amqp091-go"
)

// The headers that other packages look at.
const (
	MessageID     = "Amqp-Message-Id"
	CorrelationID = "Amqp-Correlation-Id"
)

const (
	typesHeader = "Amqp-Types"
	expiration  = "Amqp-Expiration"
	// MaxName is the most bytes that AMQP allows a name, a routing key or a property.
	MaxName = 255
)

// A property is a header's name and the field of a message that it stands for.
type property[T any] struct {
	header string
	field  *T
}

func textProperties(p *amqp.Publishing) [9]property[string] {
	return [...]property[string]{
		{"Content-Type", &p.ContentType}, {"Content-Encoding", &p.ContentEncoding},
		{MessageID, &p.MessageId}, {CorrelationID, &p.CorrelationId}, {"Amqp-Reply-To", &p.ReplyTo},
		{expiration, &p.Expiration}, {"Amqp-Type", &p.Type}, {"Amqp-User-Id", &p.UserId}, {"Amqp-App-Id", &p.AppId},
	}
}

func byteProperties(p *amqp.Publishing) [2]property[uint8] {
	return [...]property[uint8]{{"Amqp-Delivery-Mode", &p.DeliveryMode}, {"Amqp-Priority", &p.Priority}}
}

const timestampHeader = "Amqp-Timestamp"

// Encode returns the headers for all of a message but its body. Equal messages give equal headers.
func Encode(p amqp.Publishing) nats.Header {
	h := make(nats.Header, len(p.Headers)+4)
	values := make([]string, 0, len(p.Headers)+4) // one allocation for them all
	set := func(name, text string) {
		values = append(values, text)
		h[name] = slices.Clip(values[len(values)-1:])
	}
	put := func(name, kind, text string) {
		set(name, text)
		if kind != kindString {
			h.Add(typesHeader, name+"="+kind)
		}
	}
	for _, property := range textProperties(&p) {
		if *property.field != "" {
			kind, text := formatString(*property.field)
			put(property.header, kind, text)
		}
	}
	for _, property := range byteProperties(&p) {
		if *property.field != 0 {
			set(property.header, strconv.Itoa(int(*property.field)))
		}
	}
	if !p.Timestamp.IsZero() {
		set(timestampHeader, formatTime(p.Timestamp))
	}
	for name, value := range p.Headers {
		kind, text := format(value)
		put(Name(name), kind, text)
	}
	slices.Sort(h[typesHeader])
	return h
}

// Decode undoes [Encode], and takes any other headers too. One that does not fit its type or its
// property stays a header, as text; one with several values becomes an array. The only error is a
// name that is too long for AMQP.
func Decode(h nats.Header) (amqp.Publishing, error) {
	kinds := map[string]string{}
	for _, entry := range h[typesHeader] {
		name, kind, _ := strings.Cut(entry, "=")
		kinds[name] = kind
	}
	values := make(map[string]any, len(h))
	for name, texts := range h {
		if name != typesHeader {
			values[name] = decodeValue(name, kinds[name], texts)
		}
	}
	var p amqp.Publishing
	takeProperties(&p, values)
	for _, header := range slices.Sorted(maps.Keys(values)) {
		name := unescapeName(header)
		if len(name) > MaxName {
			return p, fmt.Errorf("the name of header %.40q... has more than %d bytes", name, MaxName)
		}
		if p.Headers == nil {
			p.Headers = make(amqp.Table, len(values))
		}
		p.Headers[name] = values[header]
	}
	return p, nil
}

func decodeValue(name, kind string, texts []string) any {
	routes := name == "CC" || name == "BCC" // RabbitMQ closes the channel unless these are arrays
	if len(texts) == 1 && (!routes || kind == kindArray) {
		if value, err := parse(kind, texts[0]); err == nil {
			return value
		}
	}
	if len(texts) == 1 && !routes {
		return texts[0]
	}
	items := make([]any, len(texts))
	for i, text := range texts {
		items[i] = text
	}
	return items
}

// takeProperties moves the values that are fit to be properties into p.
func takeProperties(p *amqp.Publishing, values map[string]any) {
	take := func(header string, set func(text string) bool) {
		if text, ok := values[header].(string); ok && set(text) {
			delete(values, header)
		}
	}
	for _, property := range textProperties(p) {
		take(property.header, func(text string) bool {
			if len(text) > MaxName || property.header == expiration && !validExpiration(text) {
				return false
			}
			*property.field = text
			return true
		})
	}
	for _, property := range byteProperties(p) {
		take(property.header, func(text string) bool {
			n, err := strconv.ParseUint(text, 10, 8)
			if err == nil {
				*property.field = uint8(n)
			}
			return err == nil
		})
	}
	take(timestampHeader, func(text string) bool {
		t, err := parseTime(text)
		if err == nil {
			p.Timestamp = t
		}
		return err == nil
	})
}

// validExpiration reports whether RabbitMQ takes text as a number of milliseconds. It closes the channel otherwise.
func validExpiration(text string) bool {
	const tenYears = 10 * 365 * 24 * time.Hour
	n, err := strconv.ParseInt(text, 10, 64)
	return err == nil && n >= 0 && n <= tenYears.Milliseconds()
}

const emptyName = "%"

// Name returns the NATS header that an AMQP header becomes. Bytes that a name cannot hold are written
// as %XX. So is the first letter of a name that a property, a server or a client would act on.
func Name(name string) string {
	if name == "" {
		return emptyName
	}
	guarded := reserved(name)
	return escapeBytes(name, func(i int) bool {
		c := name[i]
		alphanumeric := c|0x20 >= 'a' && c|0x20 <= 'z' || c >= '0' && c <= '9'
		return i == 0 && guarded || !alphanumeric && strings.IndexByte("-_.!#$&'*+^`|~", c) < 0
	})
}

func reserved(name string) bool {
	switch name {
	case "Content-Type", "Content-Encoding", "Status", "Description":
		return true
	}
	family, _, found := strings.Cut(name, "-")
	return found && (family == "Amqp" || strings.EqualFold(family, "Nats") || strings.EqualFold(family, "Dotbus"))
}

func unescapeName(header string) string {
	if name, _ := url.PathUnescape(header); Name(name) == header { // a bad escape gives "", which is right for emptyName alone
		return name
	}
	return header
}

// escapeBytes writes the chosen bytes of s as %XX.
func escapeBytes(s string, chosen func(i int) bool) string {
	var out []byte
	done := 0
	for i := range len(s) {
		if chosen(i) {
			out, done = fmt.Appendf(append(out, s[done:i]...), "%%%02X", s[i]), i+1
		}
	}
	if done == 0 {
		return s
	}
	return string(out) + s[done:]
}
