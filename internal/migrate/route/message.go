// Package route holds the rules by which a message crosses between RabbitMQ and dotbus: what to
// listen to, where a copy goes, and what must not be copied. It does no I/O.
package route

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/dotbus/dotbus/internal/migrate/codec"
	"github.com/dotbus/dotbus/internal/migrate/naming"
)

// The headers that the bridge adds.
const (
	// StampHeader marks a copy, which is then never copied back. Its value names the subject and the body,
	// so that it does not hold for a new message to which a service has passed on its incoming headers.
	StampHeader = "Dotbus-Bridged"
	// RepeatHeader marks a copy that may have been sent before.
	RepeatHeader = "Dotbus-Bridge-Repeat"
	// OriginHeader is the subject that a message would have had, on a copy that is for one queue alone.
	OriginHeader = "Dotbus-Bridge-Subject"
	// UserHeader takes the place of user_id, which RabbitMQ accepts only from that user.
	UserHeader = "x-original-user-id"
)

// Message is a message as it was published to RabbitMQ.
type Message struct {
	Exchange, Key string
	amqp.Publishing
}

// Read returns the message that a delivery is, or that it wraps if it comes from the firehose or [Message.Wrap].
func Read(d *amqp.Delivery) Message {
	if d.Exchange == Firehose || Wrapped(d) {
		return unwrap(d)
	}
	return Message{d.Exchange, d.RoutingKey, amqp.Publishing{
		Headers: d.Headers, ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, DeliveryMode: d.DeliveryMode,
		Priority: d.Priority, CorrelationId: d.CorrelationId, ReplyTo: d.ReplyTo, Expiration: d.Expiration, MessageId: d.MessageId,
		Timestamp: d.Timestamp, Type: d.Type, UserId: d.UserId, AppId: d.AppId, Body: d.Body,
	}}
}

const wrapped = Prefix + ".wrapped"

// Wrapped reports whether a delivery was made by [Message.Wrap].
func Wrapped(d *amqp.Delivery) bool { return d.Exchange == "" && d.Type == wrapped }

func (m *Message) textFields() map[string]*string {
	return map[string]*string{
		"content_type": &m.ContentType, "content_encoding": &m.ContentEncoding, "correlation_id": &m.CorrelationId,
		"reply_to": &m.ReplyTo, "expiration": &m.Expiration, "message_id": &m.MessageId, "type": &m.Type,
		"user_id": &m.UserId, "app_id": &m.AppId,
	}
}

// Wrap describes the message as the firehose would, so that a queue can hold it without acting on its
// keys, expiration or user.
func (m Message) Wrap() amqp.Publishing {
	properties := amqp.Table{"headers": m.Headers, "delivery_mode": int32(m.DeliveryMode), "priority": int32(m.Priority)}
	for name, field := range m.textFields() {
		properties[name] = *field
	}
	if !m.Timestamp.IsZero() {
		properties["timestamp"] = m.Timestamp.Unix()
	}
	return amqp.Publishing{Type: wrapped, DeliveryMode: amqp.Persistent, Body: m.Body, Headers: amqp.Table{
		"exchange_name": m.Exchange, "routing_keys": []any{m.Key}, "properties": properties,
	}}
}

func unwrap(d *amqp.Delivery) (m Message) {
	m.Body = d.Body
	m.Exchange, _ = d.Headers["exchange_name"].(string)
	m.Key = firstText(d.Headers["routing_keys"])
	properties, _ := d.Headers["properties"].(amqp.Table)
	for name, field := range m.textFields() {
		*field, _ = properties[name].(string)
	}
	m.Headers, _ = properties["headers"].(amqp.Table)
	delete(m.Headers, "BCC") // no consumer may see it
	m.DeliveryMode, m.Priority = uint8(whole(properties["delivery_mode"])), uint8(whole(properties["priority"]))
	if seconds, given := properties["timestamp"]; given {
		m.Timestamp = time.Unix(whole(seconds), 0)
	}
	return m
}

func texts(array any) (all []string) {
	items, _ := array.([]any)
	for _, item := range items {
		if text, ok := item.(string); ok {
			all = append(all, text)
		}
	}
	return all
}

func firstText(array any) string {
	if all := texts(array); len(all) > 0 {
		return all[0]
	}
	return ""
}

func whole(value any) int64 {
	if n, ok := value.(int32); ok {
		return int64(uint32(n))
	}
	n, _ := value.(int64)
	return n
}

// Keys returns the routing key and those in the CC header.
func (m Message) Keys() []string { return append([]string{m.Key}, texts(m.Headers["CC"])...) }

// Subject returns the message's subject on dotbus.
func (m Message) Subject() string { return naming.Subject(m.Exchange, m.Key) }

func stamp(subject string, body []byte) string {
	var sum [4]byte
	binary.BigEndian.PutUint32(sum[:], crc32.ChecksumIEEE(body))
	return subject + " " + hex.EncodeToString(sum[:])
}

// Bridged reports whether the message is the bridge's copy of one from dotbus.
func (m Message) Bridged() bool {
	value, stamped := m.Headers[StampHeader].(string)
	return stamped && value == stamp(m.Subject(), m.Body)
}

// Bridged reports whether a message on dotbus is a copy of one from RabbitMQ.
func Bridged(subject string, h nats.Header, body []byte) bool {
	value := h.Get(StampHeader)
	return value != "" && value == stamp(subject, body)
}

// deaths returns the message's history as a dead letter, latest first.
func (m Message) deaths() (all []amqp.Table) {
	entries, _ := m.Headers["x-death"].([]any)
	for _, entry := range entries {
		if death, ok := entry.(amqp.Table); ok {
			all = append(all, death)
		}
	}
	return all
}

// Retried reports whether RabbitMQ has passed the message on because a consumer gave up on it, which
// dotbus's consumer decides for itself. One that has only waited out a TTL is arriving for the first time.
func (m Message) Retried() bool {
	return slices.ContainsFunc(m.deaths(), func(d amqp.Table) bool { return d["reason"] != "expired" || whole(d["count"]) > 1 })
}

// FirstIn returns the message as it first came to a queue, and whether a retry loop has brought it back there.
func (m Message) FirstIn(queue string) (first Message, returned bool) {
	deaths := m.deaths()
	for i, death := range slices.Backward(deaths) {
		if death["queue"] == queue {
			m.Exchange, _ = death["exchange"].(string)
			m.Key = firstText(death["routing-keys"])
			m.Headers = maps.Clone(m.Headers)
			m.Headers["x-death"] = m.Headers["x-death"].([]any)[i+1:]
			return m, true
		}
	}
	return m, false
}

// without leaves out the unwanted headers. If there are none, as is usual, it returns the same table.
func without(headers amqp.Table, unwanted func(name string) bool) amqp.Table {
	for name := range headers {
		if unwanted(name) {
			headers = maps.Clone(headers)
			maps.DeleteFunc(headers, func(name string, _ any) bool { return unwanted(name) })
			break
		}
	}
	return headers
}

func addedByBridge(name string) bool {
	return name == StampHeader || name == RepeatHeader || name == OriginHeader
}

func addedByQueue(name string) bool {
	return name == "x-delivery-count" || name == "x-acquired-count" || name == "x-death" ||
		strings.HasPrefix(name, "x-first-death-") || strings.HasPrefix(name, "x-last-death-")
}

// Copy returns the message for dotbus, stamped.
func (m Message) Copy(subject string, repeat bool) *nats.Msg {
	m.Headers = without(m.Headers, addedByBridge)
	return m.copyWith(codec.Encode(m.Publishing), subject, repeat)
}

// CopyAndFingerprint is [Message.Copy] and [Message.Fingerprint], which for most messages can share their encoding.
func (m Message) CopyAndFingerprint(subject string, repeat bool) (*nats.Msg, Fingerprint) {
	same := m.Expiration == "" && (m.Timestamp.IsZero() || m.Timestamp.Unix() == int64(uint32(m.Timestamp.Unix())))
	for name := range m.Headers {
		same = same && !addedByBridge(name) && !addedByQueue(name)
	}
	if !same {
		return m.Copy(subject, repeat), m.Fingerprint()
	}
	h := codec.Encode(m.Publishing)
	p := m.fingerprintWith(h)
	return m.copyWith(h, subject, repeat), p
}

func (m Message) copyWith(h nats.Header, subject string, repeat bool) *nats.Msg {
	h.Set(StampHeader, stamp(subject, m.Body))
	if own := m.Subject(); own != subject {
		h.Set(OriginHeader, own)
	}
	if repeat {
		h.Set(RepeatHeader, "true")
	}
	return &nats.Msg{Subject: subject, Header: h, Data: m.Body}
}

// Back returns a message of dotbus for an exchange of RabbitMQ, stamped.
func Back(exchange, key string, h nats.Header, body []byte, repeat bool) (Message, error) {
	if max(len(exchange), len(key)) > codec.MaxName {
		return Message{}, fmt.Errorf("its routing key has more than %d bytes", codec.MaxName)
	}
	p, err := codec.Decode(h)
	m := Message{exchange, key, p}
	if m.Headers, m.Body = without(m.Headers, addedByBridge), body; m.Headers == nil {
		m.Headers = amqp.Table{}
	}
	m.Headers[StampHeader] = stamp(m.Subject(), body)
	if repeat {
		m.Headers[RepeatHeader] = "true"
	}
	if m.UserId != "" {
		m.Headers[UserHeader], m.UserId = m.UserId, ""
	}
	return m, err
}

// Fingerprint stands for a message. It is the same in every queue that the message reaches.
type Fingerprint [16]byte

// Fingerprint covers the route, the properties, the headers and the body, except for what queues change.
func (m Message) Fingerprint() Fingerprint {
	m.Headers, m.Expiration = without(m.Headers, addedByQueue), ""
	if !m.Timestamp.IsZero() {
		m.Timestamp = time.Unix(int64(uint32(m.Timestamp.Unix())), 0) // all that the firehose keeps
	}
	return m.fingerprintWith(codec.Encode(m.Publishing))
}

func (m Message) fingerprintWith(h nats.Header) Fingerprint {
	names := make([]string, 0, 16)
	for name := range h {
		names = append(names, name)
	}
	slices.Sort(names)
	text := append(make([]byte, 0, 512), m.Subject()...)
	for _, name := range names {
		for _, value := range h[name] {
			text = append(append(append(append(text, '\n'), name...), ':'), value...)
		}
	}
	sum := sha256.New()
	sum.Write(append(text, "\n\n"...))
	sum.Write(m.Body)
	return Fingerprint(sum.Sum(text[:0]))
}

// HeaderSize returns at least the bytes that a header's value takes in a frame.
func HeaderSize(value any) int {
	size := 9
	switch v := value.(type) {
	case string:
		size += len(v)
	case []byte:
		size += len(v)
	case []any:
		for _, item := range v {
			size += HeaderSize(item)
		}
	case amqp.Table:
		for name, field := range v {
			size += 1 + len(name) + HeaderSize(field)
		}
	}
	return size
}
