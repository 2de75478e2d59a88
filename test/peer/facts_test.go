//go:build peer

package peer

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// facts is an answer as paths and values. A zero value is left out, since clients
// cannot tell it from a missing field.
type facts map[string]string

// unshared matches the paths of what two servers cannot agree on: clocks, names and free text.
var unshared = regexp.MustCompile(`\.(created|ts|first_ts|last_ts|time|last_active|pause_remaining|Nats-Time-Stamp|_nats\.ver|cluster|error\.description)(\.|$)`)

func (f facts) add(path string, value any) {
	switch v := value.(type) {
	case map[string]any:
		for key, inner := range v {
			f.add(path+"."+key, inner)
		}
	case []any:
		for i, inner := range v {
			f.add(fmt.Sprint(path, ".", i), inner)
		}
	default:
		text := fmt.Sprint(v)
		if strings.HasSuffix(path, ".hdrs") { // nats.go sends a message's headers in any order
			header, _ := base64.StdEncoding.DecodeString(text)
			text = strings.Join(slices.Sorted(strings.Lines(string(header))), "")
		}
		if !slices.Contains([]string{"", "0", "false", "<nil>", "0001-01-01T00:00:00Z"}, text) {
			f[path] = text
		}
	}
}

func (f facts) addMessage(path string, m *nats.Msg) {
	for name, values := range m.Header {
		f.add(path+"."+name, strings.Join(values, ","))
	}
	if tokens := strings.Split(m.Reply, "."); len(tokens) == 9 { // of an acknowledgement
		for name, at := range map[string]int{"deliveries": 4, "stream_seq": 5, "consumer_seq": 6, "pending": 8} {
			f.add(path+"."+name, tokens[at])
		}
		f.add(path+".subject", m.Subject)
	}
	decoder := json.NewDecoder(bytes.NewReader(m.Data))
	decoder.UseNumber()
	var body any
	if decoder.Decode(&body) != nil {
		body = string(m.Data)
	}
	f.add(path, body)
}

// differences lists where two answers differ, on paths that no pattern matches.
func differences(ours, theirs facts, ignored ...*regexp.Regexp) (lines []string) {
	all := maps.Clone(ours)
	maps.Copy(all, theirs)
	for _, path := range slices.Sorted(maps.Keys(all)) {
		if ours[path] != theirs[path] && !slices.ContainsFunc(ignored, func(p *regexp.Regexp) bool { return p.MatchString(path) }) {
			lines = append(lines, fmt.Sprintf("%s: dotbus %q, nats-server %q", path, ours[path], theirs[path]))
		}
	}
	return lines
}

// answers returns up to limit answers to a request; a status is the last.
func (s *side) answers(subject, body string, header nats.Header, limit int) (facts, []*nats.Msg) {
	s.t.Helper()
	return s.collect(s.ask(subject, body, header), limit)
}

func (s *side) collect(sub *nats.Subscription, limit int) (facts, []*nats.Msg) {
	s.t.Helper()
	defer func() { s.must(sub.Unsubscribe()) }()
	f, msgs := facts{}, []*nats.Msg(nil)
	for i := range limit {
		m, err := sub.NextMsg(*settling + time.Second)
		if errors.Is(err, nats.ErrNoResponders) || errors.Is(err, nats.ErrTimeout) {
			f[fmt.Sprint(i, ".failure")] = err.Error()
			break
		}
		s.must(err)
		if f.addMessage(fmt.Sprint(i), m); m.Header.Get("Status") != "" {
			break
		}
		msgs = append(msgs, m)
	}
	return f, msgs
}

func (s *side) answer(subject, body string) facts {
	s.t.Helper()
	f, _ := s.answers("$JS.API."+subject, body, nil, 1)
	if f["0.state.messages"] == "" { // nats-server counts a deletion in a file stream that never had a message
		delete(f, "0.state.num_deleted")
		delete(f, "0.state.deleted.0")
		delete(f, "0.limit") // and gives no page size for an empty page
	}
	if f["0.state.last_seq"] == "" { // a purge takes this from 0 to 1 in its memory streams
		delete(f, "0.state.first_seq")
	}
	return f
}
