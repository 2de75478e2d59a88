package codec

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"
)

// The kinds of value, besides Go's names for booleans and numbers. Values are of type any here
// because that is how the AMQP library holds them.
const (
	kindString    = "string"
	kindEscaped   = "escaped" // a string that a header cannot hold as it is
	kindBytes     = "bytes"
	kindDecimal   = "decimal"
	kindTimestamp = "timestamp"
	kindNull      = "null"
	kindArray     = "array"
	kindTable     = "table"
)

// maxDepth is how deep arrays and tables may nest. The AMQP library reads no deeper.
const maxDepth = 32

// node is a value inside an array or a table, which are written as JSON.
type node struct {
	Kind   string          `json:"type"`
	Text   string          `json:"value,omitempty"`
	Items  []node          `json:"items,omitempty"`
	Fields map[string]node `json:"fields,omitempty"`
}

// format returns a value's kind, and text that is safe in a header.
func format(value any) (kind, text string) {
	n := toNode(value)
	var encoded []byte
	switch n.Kind {
	case kindArray:
		encoded, _ = json.Marshal(n.Items) // it holds only strings
	case kindTable:
		encoded, _ = json.Marshal(n.Fields)
	default:
		return n.Kind, n.Text
	}
	return n.Kind, string(encoded)
}

func formatString(v string) (kind, text string) {
	if utf8.ValidString(v) && v == strings.TrimSpace(v) && !strings.ContainsFunc(v, unicode.IsControl) {
		return kindString, v
	}
	return kindEscaped, escapeBytes(v, func(i int) bool { return v[i] <= ' ' || v[i] > '~' || v[i] == '%' })
}

func parse(kind, text string) (any, error) {
	n := node{Kind: kind, Text: text}
	var err error
	switch kind {
	case "":
		return text, nil
	case kindArray:
		err = json.Unmarshal([]byte(text), &n.Items)
	case kindTable:
		err = json.Unmarshal([]byte(text), &n.Fields)
	}
	if err != nil {
		return nil, err
	}
	return n.value(1)
}

func toNode(value any) node {
	switch v := value.(type) {
	case nil:
		return node{Kind: kindNull}
	case string:
		kind, text := formatString(v)
		return node{Kind: kind, Text: text}
	case int32: // the usual number, spared the reflection below
		return node{Kind: "int32", Text: strconv.Itoa(int(v))}
	case []byte:
		return node{Kind: kindBytes, Text: base64.StdEncoding.EncodeToString(v)}
	case amqp.Decimal:
		return node{Kind: kindDecimal, Text: fmt.Sprintf("%de-%d", v.Value, v.Scale)}
	case time.Time:
		return node{Kind: kindTimestamp, Text: formatTime(v)}
	case []any:
		n := node{Kind: kindArray, Items: make([]node, len(v))}
		for i, item := range v {
			n.Items[i] = toNode(item)
		}
		return n
	case amqp.Table:
		n := node{Kind: kindTable, Fields: make(map[string]node, len(v))}
		for name, field := range v {
			n.Fields[Name(name)] = toNode(field)
		}
		return n
	}
	return node{Kind: fmt.Sprintf("%T", value), Text: fmt.Sprint(value)}
}

func (n node) value(depth int) (any, error) {
	switch n.Kind {
	case kindNull:
		return nil, nil
	case kindString:
		return n.Text, nil
	case kindEscaped:
		return url.PathUnescape(n.Text)
	case kindBytes:
		return base64.StdEncoding.DecodeString(n.Text)
	case kindDecimal:
		digits, places, _ := strings.Cut(n.Text, "e-")
		value, err := integer[int32](digits)
		scale, scaleErr := integer[uint8](places)
		return amqp.Decimal{Value: value, Scale: scale}, errors.Join(err, scaleErr)
	case kindTimestamp:
		return parseTime(n.Text)
	case kindArray, kindTable:
		return n.container(depth)
	case "bool":
		return strconv.ParseBool(n.Text)
	case "int8":
		return integer[int8](n.Text)
	case "uint8":
		return integer[uint8](n.Text)
	case "int16":
		return integer[int16](n.Text)
	case "uint16":
		return integer[uint16](n.Text)
	case "int32":
		return integer[int32](n.Text)
	case "uint32":
		return integer[uint32](n.Text)
	case "int64":
		return integer[int64](n.Text)
	case "float32":
		f, err := strconv.ParseFloat(n.Text, 32)
		return float32(f), err
	case "float64":
		return strconv.ParseFloat(n.Text, 64)
	}
	return nil, fmt.Errorf("unknown type %q", n.Kind)
}

func (n node) container(depth int) (_ any, err error) {
	if depth > maxDepth {
		return nil, errors.New("nested too deep")
	}
	if n.Kind == kindArray {
		items := make([]any, len(n.Items))
		for i, item := range n.Items {
			if items[i], err = item.value(depth + 1); err != nil {
				return nil, err
			}
		}
		return items, nil
	}
	table := make(amqp.Table, len(n.Fields))
	for escaped, field := range n.Fields {
		name := unescapeName(escaped)
		if len(name) > MaxName {
			return nil, errors.New("a name is too long")
		}
		if table[name], err = field.value(depth + 1); err != nil {
			return nil, err
		}
	}
	return table, nil
}

func integer[N int8 | uint8 | int16 | uint16 | int32 | uint32 | int64](text string) (N, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err == nil && int64(N(n)) != n {
		err = strconv.ErrRange
	}
	return N(n), err
}

// Times are whole seconds since 1970, as in AMQP. Some clients put milliseconds there, which no date format holds.
func formatTime(t time.Time) string { return strconv.FormatInt(t.Unix(), 10) }

func parseTime(text string) (time.Time, error) {
	seconds, err := integer[int64](text)
	return time.Unix(seconds, 0), err
}
