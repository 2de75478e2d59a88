package definitions

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"github.com/tailscale/hujson"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Limits on a file.
const (
	MaxSize   = 64 << 20
	maxName   = 255 // bytes, as in AMQP
	maxDepth  = 64
	maxErrors = 20
)

// Parse reads JSON that may have comments and trailing commas. Each line of an error starts with
// its place in the file, and none quotes a value that could be a secret.
func Parse(file string, text []byte) (*Definitions, error) {
	if len(text) > MaxSize {
		return nil, fmt.Errorf("%s: definitions may have at most %d MiB", file, MaxSize>>20)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	if len(bytes.TrimSpace(text)) == 0 {
		return nil, fmt.Errorf("%s: it is empty", file)
	}
	text = append(text, '\n') // ends a comment on the last line
	if at := tooDeep(text); at >= 0 {
		return nil, fmt.Errorf("%s:%d: lists and objects nest more than %d deep", file, 1+bytes.Count(text[:at], []byte{'\n'}), maxDepth)
	}
	root, err := hujson.Parse(text)
	if err != nil {
		return nil, syntaxError(file, err)
	}
	root.Standardize() // blanks comments and commas, and so keeps every offset
	r := reader{Definitions: &Definitions{File: file}, text: root.Pack(), line: 1}
	sections := 0
	if top, ok := root.Value.(*hujson.Object); ok {
		for _, m := range top.Members {
			if r.member(m.Name.Value.(hujson.Literal).String(), m.Value) {
				sections++
			}
		}
	}
	if sections == 0 {
		return nil, fmt.Errorf(`%s:1: these are not RabbitMQ definitions, which are an object with lists such as "queues" and "bindings"`, file)
	}
	if len(r.errs) > 0 {
		return nil, errors.Join(r.errs...)
	}
	return r.Definitions, nil
}

// tooDeep returns the offset at which brackets pass maxDepth, or -1. The parser recurses without a bound.
func tooDeep(text []byte) int {
	depth, until := 0, "" // what ends the string or comment being skipped
	for i := 0; i < len(text); i++ {
		switch c, next := text[i], string(text[i:min(i+2, len(text))]); {
		case until == `"` && c == '\\':
			i++
		case until != "":
			if strings.HasPrefix(next, until) {
				i, until = i+len(until)-1, ""
			}
		case c == '"':
			until = `"`
		case next == "//":
			until = "\n"
		case next == "/*":
			i, until = i+1, "*/"
		case c == ']' || c == '}':
			depth--
		case c == '[' || c == '{':
			if depth++; depth > maxDepth {
				return i
			}
		}
	}
	return -1
}

var (
	syntaxPlace = regexp.MustCompile(`(?s)^hujson: line (\d+), column (\d+): (.*)`)
	quotedChar  = regexp.MustCompile(`invalid character '(\\.[^']*|.)'`)
)

// syntaxError drops the text that the library quotes, which may be a password.
func syntaxError(file string, err error) error {
	parts := syntaxPlace.FindStringSubmatch(err.Error())
	if parts == nil {
		return fmt.Errorf("%s: it is not JSON", file)
	}
	cause := quotedChar.ReplaceAllString(parts[3], "unexpected character")
	if strings.HasPrefix(parts[3], "invalid literal") {
		cause = "a value lacks its double quotes, or has a bad escape or a line break in them"
	}
	return fmt.Errorf("%s:%s:%s: %s", file, parts[1], parts[2], cause)
}

type reader struct {
	*Definitions
	text         []byte
	offset, line int // how far lines have been counted
	errs         []error
}

func (r *reader) lineOf(v hujson.Value) int {
	r.line += bytes.Count(r.text[r.offset:v.StartOffset], []byte{'\n'})
	r.offset = v.StartOffset
	return r.line
}

func (r *reader) fail(line int, section string, err error) {
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		want := map[reflect.Kind]string{reflect.Struct: "an object", reflect.String: "a string"}[wrong.Type.Kind()]
		err = fmt.Errorf("%s must be %s", cmp.Or(strings.ToLower(wrong.Field), "each item"), want)
	}
	if len(r.errs) < maxErrors {
		r.errs = append(r.errs, fmt.Errorf("%s:%d: %s: %w", r.File, line, section, err))
	}
}

// member reads a top-level key, and reports whether it is one of the lists.
func (r *reader) member(key string, v hujson.Value) bool {
	scalar, _ := v.Value.(hujson.Literal)
	switch key = strings.ToLower(key); key {
	case "vhosts":
		list(r, key, v, &r.Vhosts, func(v *Vhost, _ []byte) error { return named("name", v.Name) })
	case "exchanges":
		list(r, key, v, &r.Exchanges, (*Exchange).finish)
	case "queues":
		list(r, key, v, &r.Queues, func(q *Queue, _ []byte) error { return named("name", q.Name) })
	case "bindings":
		list(r, key, v, &r.Bindings, (*Binding).finish)
	case "policies":
		list(r, key, v, &r.Policies, (*Policy).finish)
	case "parameters":
		list(r, key, v, &r.Parameters, r.finishParameter)
	case "global_parameters":
		list(r, key, v, &r.GlobalParameters, func(p *Parameter, _ []byte) error { return named("name", p.Name) })
	case "users":
		list(r, key, v, &r.Users, func(u *User, _ []byte) error { return named("name", u.Name) })
	case "permissions":
		list(r, key, v, &r.Permissions, (*Permission).finish)
	case "topic_permissions":
		list(r, key, v, &r.TopicPermissions, (*Permission).finish)
	case "rabbit_version", "rabbitmq_version":
		r.Version = scalar.String()
		return false
	case "original_vhost_name":
		r.Vhost = scalar.String()
		return false
	case "product_name", "product_version", "rabbitmq_definition_format", "original_cluster_name", "explanation", "description", "metadata", "limits":
		return false
	default:
		r.Unknown = append(r.Unknown, key)
		return false
	}
	return true
}

type placed[T any] interface {
	*T
	place(line int)
}

func list[T any, P placed[T]](r *reader, section string, v hujson.Value, into *[]T, finish func(*T, []byte) error) {
	items, ok := v.Value.(*hujson.Array)
	if !ok {
		if v.Value.Kind() != 'n' {
			r.fail(r.lineOf(v), section, errors.New("it must be a list"))
		}
		return
	}
	for _, element := range items.Elements {
		var item T
		line, text := r.lineOf(element), r.text[element.StartOffset:element.EndOffset]
		P(&item).place(line)
		err := json.Unmarshal(text, &item)
		if err == nil {
			err = finish(&item, text)
		}
		if err != nil {
			r.fail(line, section, err)
		} else {
			*into = append(*into, item)
		}
	}
}

func named(field, name string) error {
	if name == "" {
		return fmt.Errorf("%s is missing", field)
	}
	return short(field, name)
}

func short(field, name string) error {
	if len(name) > maxName {
		return fmt.Errorf("%s has more than %d bytes", field, maxName)
	}
	return nil
}

func (e *Exchange) finish([]byte) error {
	e.Type = cmp.Or(strings.ToLower(strings.TrimSpace(e.Type)), "direct")
	return short("name", e.Name)
}

func (b *Binding) finish([]byte) error {
	b.DestinationType = cmp.Or(strings.ToLower(strings.TrimSpace(b.DestinationType)), "queue")
	if b.DestinationType != "queue" && b.DestinationType != "exchange" {
		return errors.New(`destination_type must be "queue" or "exchange"`)
	}
	return cmp.Or(named("destination", b.Destination), short("source", b.Source), short("routing_key", string(b.Key)))
}

func (p *Policy) finish([]byte) (err error) {
	if p.Rank, err = strconv.Atoi(cmp.Or(strings.TrimSuffix(strings.TrimSpace(string(p.Priority)), ".0"), "0")); err != nil {
		return errors.New("priority must be a number without a fraction")
	}
	return named("name", p.Name)
}

func (p *Permission) finish([]byte) error { return named("user", p.User) }

func (r *reader) finishParameter(p *Parameter, text []byte) error {
	switch p.Component {
	case "operator_policy":
		with := struct{ Value Policy }{Policy{Place: p.Place}}
		if err := json.Unmarshal(text, &with); err != nil {
			return err
		}
		with.Value.Vhost, with.Value.Name, with.Value.Operator = p.Vhost, p.Name, true
		if err := with.Value.finish(nil); err != nil {
			return err
		}
		r.Policies = append(r.Policies, with.Value)
	case "vhost-limits", "shovel":
		var with struct{ Value Table }
		if err := json.Unmarshal(text, &with); err != nil {
			return err
		}
		if p.Component == "vhost-limits" {
			p.Limits = with.Value
		} else {
			p.From, p.To = shovelEnd(with.Value, "src"), shovelEnd(with.Value, "dest")
		}
	}
	return nil
}

func shovelEnd(value Table, side string) string {
	for _, kind := range []string{"queue", "exchange"} {
		if name, ok := value[side+"-"+kind].(string); ok {
			return kind + " " + name
		}
	}
	return "its " + side + "-uri"
}
