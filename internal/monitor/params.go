package monitor

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
)

// failure is a request that gets an error in place of its report.
type failure struct {
	Code        int    `json:"code"` // an HTTP status
	Description string `json:"description"`
}

func (f *failure) Error() string { return f.Description }

func failf(code int, format string, args ...any) *failure {
	return &failure{code, fmt.Sprintf(format, args...)}
}

func notFound(format string, args ...any) *failure {
	return failf(http.StatusNotFound, format, args...)
}

func asFailure(err error) *failure {
	if f, ok := errors.AsType[*failure](err); ok {
		return f
	}
	return &failure{http.StatusInternalServerError, err.Error()}
}

// params are the options of a request, from a URL's query or a message's JSON body.
// The two often spell an option differently, so each getter takes every spelling.
// A bad value is remembered in err, and reads as zero.
type params struct {
	values url.Values
	// confined, if set, is the only account that the asker may see.
	confined string
	err      error
}

// paramsFromJSON reads an object of scalars and lists of them. An empty body has no options.
func paramsFromJSON(body []byte) (*params, error) {
	p := &params{values: url.Values{}}
	if len(bytes.TrimSpace(body)) == 0 {
		return p, nil
	}
	var fields map[string]any
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	if err := decoder.Decode(&fields); err != nil {
		return p, failf(http.StatusBadRequest, "the request is not a JSON object: %v", err)
	}
	for name, field := range fields {
		switch field := field.(type) {
		case nil:
		case []any:
			for _, item := range field {
				p.values.Add(name, fmt.Sprint(item))
			}
		default:
			p.values.Set(name, fmt.Sprint(field))
		}
	}
	return p, nil
}

func (p *params) text(names ...string) string {
	for _, name := range names {
		if value := p.values.Get(name); value != "" {
			return value
		}
	}
	return ""
}

func (p *params) reject(name, want string) {
	p.err = failf(http.StatusBadRequest, "%s must be %s", name, want)
}

func (p *params) flag(names ...string) bool {
	text := p.text(names...)
	on, err := strconv.ParseBool(text)
	if err != nil && text != "" {
		p.reject(names[0], "true or false")
	}
	return on
}

// number reads a count. One below zero is zero, and one too large is the largest there is.
func (p *params) number(name string) int {
	text := p.text(name)
	n, err := strconv.Atoi(text)
	if errors.Is(err, strconv.ErrSyntax) && text != "" {
		p.reject(name, "a whole number")
	}
	return max(n, 0)
}

// account returns the account that the report is limited to, or "" for all.
func (p *params) account() string {
	if p.confined != "" {
		return p.confined
	}
	return p.text("acc", "account")
}

// defaultPageSize is the length of a listing whose request gives no limit.
const defaultPageSize = 1024

// window is the part of a listing that a request asks for.
type window struct{ offset, limit int }

func (p *params) window() window {
	w := window{p.number("offset"), p.number("limit")}
	if w.limit == 0 {
		w.limit = defaultPageSize
	}
	return w
}
