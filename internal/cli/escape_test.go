package cli

import (
	"bufio"
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/nats-io/nats.go"
)

// FuzzPrint checks that no message reaches a terminal as anything but text, that it
// cannot pass for two messages, and that JSON gives its payload back.
func FuzzPrint(f *testing.F) {
	for _, hostile := range []string{"", "plain", "\x1b]0;title\a", "a\rb", "x\n[2] forged y", "\u009b2J", "\u202egpj.exe", "\xff\xfe", "\x7f", "\U000e0041", "\u2028"} {
		f.Add(hostile, hostile, []byte(hostile))
		f.Add("orders", "", []byte(hostile))
	}
	f.Fuzz(func(t *testing.T, subject, header string, payload []byte) {
		m := message{Subject: subject, Reply: subject, Payload: payload}
		if header != "" {
			m.Headers = nats.Header{header: {header}}
		}
		show := func(p printer) string {
			var shown bytes.Buffer
			p.out = &output{Writer: bufio.NewWriter(&shown), terminal: true}
			if err := p.print(m); err != nil || p.out.Flush() != nil {
				t.Fatal(err)
			}
			dangerous := func(r rune) bool {
				return r != '\n' && r != '\t' && unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
			}
			if !utf8.Valid(shown.Bytes()) || bytes.ContainsFunc(shown.Bytes(), dangerous) {
				t.Fatalf("printed %q", &shown)
			}
			return shown.String()
		}
		show(printer{raw: true})
		if text := show(printer{}); strings.Count(text, "\n") != strings.Count(text, "\n  ")+1 {
			t.Errorf("more than one line at the margin: %q", text)
		}
		var back message
		if err := json.Unmarshal([]byte(show(printer{json: true})), &back); err != nil {
			t.Fatal(err)
		}
		if back.Text != nil {
			back.Payload = []byte(*back.Text)
		}
		if !bytes.Equal(back.Payload, payload) {
			t.Errorf("JSON gave back %q for %q", back.Payload, payload)
		}
	})
}

func TestEscapeKeepsText(t *testing.T) {
	for _, text := range []string{`C:\temp "x"`, "naïve 注文 مرحبا", "👩\u200d💻"} {
		if got := escape(text); got != text {
			t.Errorf("escape(%q) = %q", text, got)
		}
	}
}

func TestSizesAndSpans(t *testing.T) {
	for text, want := range map[string]size{"1": 1, "10B": 10, "2k": 2000, "2KB": 2048, "3 MiB": 3 << 20, "1Ti": 1 << 40, "0": 0, "-1": 0, "1.5G": 0, "9999999T": 0, "": 0} {
		var got size
		if err := got.Set(text); got != want || (err == nil) != (want > 0) {
			t.Errorf("size %q = %d, %v; want %d", text, got, err, want)
		}
	}
	for text, want := range map[string]time.Duration{"2m": 2 * time.Minute, "7d": 168 * time.Hour, "0.5d": 12 * time.Hour, "1h2d": 0, "5": 0, "-1s": 0, "999999d": 0} {
		var got span
		if err := got.Set(text); time.Duration(got) != want || (err == nil) != (want > 0) {
			t.Errorf("span %q = %v, %v; want %v", text, time.Duration(got), err, want)
		}
	}
}
