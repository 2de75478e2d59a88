package cli

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"

	"github.com/dotbus/dotbus/internal/jsapi"
)

// message is a received or stored message, as --json prints it.
type message struct {
	Subject    string      `json:"subject"`
	Reply      string      `json:"reply,omitempty"`
	Sequence   uint64      `json:"seq,omitempty"`
	Time       time.Time   `json:"time,omitzero"`
	Deliveries uint64      `json:"deliveries,omitempty"`
	Headers    nats.Header `json:"headers,omitempty"`
	Text       *string     `json:"data,omitempty"`
	Payload    []byte      `json:"data_base64,omitempty"` // in JSON, only if it is not text

	GivenUp *jsapi.DeadMsg `json:"given_up,omitempty"`
}

func liveMessage(m *nats.Msg) message {
	return message{Subject: m.Subject, Reply: m.Reply, Headers: m.Header, Payload: m.Data}
}

func deliveredMessage(m jetstream.Msg, meta *jetstream.MsgMetadata) message {
	return message{Subject: m.Subject(), Sequence: meta.Sequence.Stream, Time: meta.Timestamp.UTC(), Headers: m.Headers(), Payload: m.Data()}
}

// printer shows messages for people, as JSON lines, or as bare payloads.
type printer struct {
	out       *output
	json, raw bool
	single    bool // only one message is asked for, so a raw payload needs no separator
	printed   uint64
}

func (a *app) newPrinter(cmd *cobra.Command) *printer {
	p := &printer{out: a.out}
	cmd.Flags().BoolVar(&p.json, "json", false, "print each message as one line of JSON")
	cmd.Flags().BoolVar(&p.raw, "raw", false, "print payloads only; unchanged, unless the output is a terminal")
	cmd.MarkFlagsMutuallyExclusive("json", "raw")
	return p
}

func (p *printer) print(m message) error {
	p.printed++
	text := p.out.AvailableBuffer()
	switch {
	case p.json:
		if utf8.Valid(m.Payload) {
			m.Text, m.Payload = new(string(m.Payload)), nil
		}
		return printJSON(p.out, &m, "")
	case p.raw && p.out.terminal:
		text = appendPayload(text, m.Payload, "")
	case p.raw && p.single:
		text = m.Payload
	case p.raw:
		text = append(append(text, m.Payload...), '\n')
	default:
		text = p.appendReadable(text, m)
	}
	_, err := p.out.Write(text)
	return err
}

// appendReadable puts a simple message on one line. Headers and longer payloads
// go below, indented, so that only the start of a message is ever at the margin.
func (p *printer) appendReadable(dst []byte, m message) []byte {
	position := p.printed
	if m.Sequence > 0 {
		position = m.Sequence
	}
	dst = append(p.out.appendStyled(dst, faint, "["+strconv.FormatUint(position, 10)+"]"), ' ')
	if !m.Time.IsZero() {
		dst = append(p.out.appendStyled(dst, faint, timestamp(m.Time)), ' ')
	}
	dst = p.out.appendStyled(dst, accent, m.Subject)
	if m.Reply != "" {
		dst = p.out.appendStyled(dst, faint, " (reply to "+m.Reply+")")
	}
	if m.Deliveries > 1 {
		dst = p.out.appendStyled(dst, faint, " (delivery "+number(m.Deliveries)+")")
	}
	oneLine := bytes.IndexByte(bytes.TrimSuffix(m.Payload, newline), '\n') < 0
	if len(m.Headers) == 0 && len(m.Payload) > 0 && oneLine {
		return appendPayload(dst, m.Payload, " ")
	}
	dst = append(dst, '\n')
	for _, name := range slices.Sorted(maps.Keys(m.Headers)) {
		for _, value := range m.Headers[name] {
			dst = append(p.out.appendStyled(dst, faint, "    "+name+": "+value), '\n')
		}
	}
	return appendPayload(dst, m.Payload, "  | ")
}

var newline = []byte("\n")

// appendPayload appends each line of a text after prefix, or a summary of binary data.
func appendPayload(dst, payload []byte, prefix string) []byte {
	if !utf8.Valid(payload) {
		const shown = 24
		more := ""
		if len(payload) > shown {
			more = " ..."
		}
		return fmt.Appendf(dst, "%s(%s of binary data: % x%s)\n", prefix, byteSize(len(payload)), payload[:min(shown, len(payload))], more)
	}
	for line := range bytes.Lines(payload) {
		if text, ended := bytes.CutSuffix(line, newline); ended {
			line = bytes.TrimSuffix(text, []byte("\r"))
		}
		dst = append(appendEscaped(append(dst, prefix...), line, true), '\n')
	}
	return dst
}
