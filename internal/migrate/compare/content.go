package compare

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/nats-io/nats.go"

	"github.com/dotbus/dotbus/internal/migrate/codec"
)

// Reader finds a message's id, and the content that counts.
type Reader struct {
	idHeader string
	idField  path
	ignored  []path
	headers  []string
}

// A path leads to fields of a JSON document. It passes through arrays, and * is any field.
type path []string

func parsePath(text string) (path, error) {
	p := strings.Split(strings.TrimPrefix(strings.TrimSpace(text), "$."), ".")
	if slices.Contains(p, "") || strings.ContainsAny(text, "[]") {
		return nil, fmt.Errorf("%q is not a field such as meta.sent_at; a path passes through arrays without brackets", text)
	}
	return p, nil
}

// NewReader takes where the id is ("content", "message-id", "correlation-id", "header:NAME" or "json:PATH"),
// the JSON fields to ignore, and the headers that count as content.
func NewReader(id string, ignore, headers []string) (*Reader, error) {
	r := &Reader{}
	var err error
	switch kind, name, _ := strings.Cut(id, ":"); {
	case id == "content":
	case id == "message-id":
		r.idHeader = codec.MessageID
	case id == "correlation-id":
		r.idHeader = codec.CorrelationID
	case kind == "header" && name != "":
		r.idHeader = name
	case kind == "json":
		r.idField, err = parsePath(name)
	default:
		err = fmt.Errorf("cannot match by %q; want content, message-id, correlation-id, header:NAME or json:FIELD", id)
	}
	if err != nil {
		return nil, err
	}
	for _, text := range ignore {
		p, err := parsePath(text)
		if err != nil {
			return nil, err
		}
		r.ignored = append(r.ignored, p)
	}
	r.headers = headers
	return r, nil
}

// Read returns the id, which is empty if the message has none, and the content. JSON is put in
// one form, so that spacing, the order of fields and a fraction's trailing zeros do not count.
func (r *Reader) Read(h nats.Header, body []byte) (id string, content []byte) {
	if r.idHeader != "" {
		id = h.Get(r.idHeader)
	}
	content = body
	if utf8.Valid(body) && json.Valid(body) {
		var document any
		decoder := json.NewDecoder(bytes.NewReader(body))
		decoder.UseNumber()
		_ = decoder.Decode(&document) // it is valid
		document = trimNumbers(document)
		r.idField.visit(document, func(object map[string]any, name string) {
			if object[name] != nil {
				id = fmt.Sprint(object[name])
			}
		})
		for _, p := range r.ignored {
			p.visit(document, func(object map[string]any, name string) { delete(object, name) })
		}
		content, _ = json.Marshal(document)
	}
	for _, name := range r.headers {
		content = fmt.Appendf(slices.Clip(content), " %s=%q", name, h.Values(name))
	}
	return id, content
}

func (p path) visit(value any, found func(object map[string]any, name string)) {
	if len(p) == 0 {
		return
	}
	switch v := value.(type) {
	case []any:
		for _, item := range v {
			p.visit(item, found)
		}
	case map[string]any:
		for name, field := range v {
			if p[0] != name && p[0] != "*" {
				continue
			}
			if len(p) == 1 {
				found(v, name)
			}
			p[1:].visit(field, found)
		}
	}
}

func trimNumbers(value any) any {
	switch v := value.(type) {
	case json.Number:
		if text := string(v); strings.Contains(text, ".") && !strings.ContainsAny(text, "eE") {
			return json.Number(strings.TrimSuffix(strings.TrimRight(text, "0"), "."))
		}
	case []any:
		for i, item := range v {
			v[i] = trimNumbers(item)
		}
	case map[string]any:
		for name, field := range v {
			v[name] = trimNumbers(field)
		}
	}
	return value
}
