package wire

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
)

var testParser = Parser{MaxControlLine: 64, MaxPayload: 200}

func describe(c *Command) string {
	switch c.Verb {
	case Pub, HPub:
		return fmt.Sprintf("%v %s|%s|%s|%s", c.Verb, c.Subject, c.Reply, c.Header, c.Payload)
	case Sub:
		return fmt.Sprintf("SUB %s|%s|%s", c.Subject, c.Queue, c.SID)
	case Unsub:
		return fmt.Sprintf("UNSUB %s|%d", c.SID, c.Max)
	case Connect:
		return "CONNECT " + string(bytes.TrimSpace(c.Payload))
	}
	return c.Verb.String()
}

// parseAll feeds input step bytes at a time, as a connection would.
func parseAll(input []byte, step int) (commands []string, err error) {
	var c Command
	start, need := 0, 0
	for end := 0; end < len(input); {
		end = min(end+step, len(input))
		for start < end && end-start >= need {
			n, err := testParser.Parse(input[start:end], &c)
			if err != nil {
				return commands, err
			}
			if need = n; n > end-start {
				break
			}
			if start, need = start+n, 0; c.Verb != None {
				commands = append(commands, describe(&c))
			}
		}
	}
	return commands, nil
}

var parseCases = []struct {
	input, want string
	err         error
}{
	{input: "PUB a.b 2\r\nhi\r\n", want: "PUB a.b|||hi"},
	{input: "pub\ta.b  reply \t2 \r\nhi\r\n", want: "PUB a.b|reply||hi"},
	{input: "PUB a 0\r\n\r\n\r\nPING\r\npong\n", want: "PUB a|||;PING;PONG"},
	{input: "PUB a 6\r\nPING\r\n\r\n", want: "PUB a|||PING\r\n"},
	{input: "PUB größer.als.acht\x01bytes 1\r\nx\r\n", want: "PUB größer.als.acht\x01bytes|||x"},
	{input: "HPUB a r 3 5\r\nhdrhi\r\nPUB b 1\r\nx\r\n", want: "HPUB a|r|hdr|hi;PUB b|||x"},
	{input: "SUB a.* q 2\r\nsUb a 1\r\n", want: "SUB a.*|q|2;SUB a||1"},
	{input: "UNSUB 1 5\r\nUNSUB 2\r\n", want: "UNSUB 1|5;UNSUB 2|0"},
	{input: "CONNECT {\"name\": \"a b c d e f\"}\r\nCONNECT{}\r\n", want: `CONNECT {"name": "a b c d e f"};CONNECT {}`},
	{input: "SUB " + strings.Repeat("a", 58) + " 1\r\n", want: "SUB " + strings.Repeat("a", 58) + "||1"},

	{input: "SUB " + strings.Repeat("a", 59) + " 1\r\n", err: ControlLineTooLong},
	{input: "CONNECT " + strings.Repeat("x", 5000), err: ControlLineTooLong},
	{input: strings.Repeat("x", 5000), err: UnknownOperation},
	{input: "PUB a 201\r\n", err: PayloadTooLarge},
	{input: "PUB a 4294967297\r\n", err: PayloadTooLarge},
	{input: "PUB a 99999999999999999999\r\n", err: PayloadTooLarge},
	{input: "PUB a -1\r\n", err: UnknownOperation},
	{input: "HPUB a 5 4\r\n", err: UnknownOperation},
	{input: "HPUB a -1 4\r\n", err: UnknownOperation},
	{input: "PUB a 1\r\ntoo long\r\n", err: UnknownOperation},
	{input: "PUB a\r\n", err: UnknownOperation},
	{input: "PUB a b c d e 1\r\n", err: UnknownOperation},
	{input: "SUB a\r\n", err: UnknownOperation},
	{input: "UNSUB\r\n", err: UnknownOperation},
	{input: "PING\r\nGET / HTTP/1.1\r\n", want: "PING", err: UnknownOperation},
	{input: "\x16\x03\x01", err: UnknownOperation},
}

func TestParse(t *testing.T) {
	for _, c := range parseCases {
		for _, step := range []int{1, 3, len(c.input)} {
			got, err := parseAll([]byte(c.input), step)
			if strings.Join(got, ";") != c.want || !errors.Is(err, c.err) {
				t.Errorf("%.80q in steps of %d: got %q, %v; want %q, %v", c.input, step, got, err, c.want, c.err)
			}
		}
	}
}

// FuzzParse checks that how the input is cut into reads never changes what it means.
func FuzzParse(f *testing.F) {
	for _, c := range parseCases {
		f.Add([]byte(c.input), uint8(2))
	}
	f.Fuzz(func(t *testing.T, input []byte, step uint8) {
		whole, wholeErr := parseAll(input, len(input))
		cut, cutErr := parseAll(input, int(step)+1)
		if fmt.Sprint(whole, wholeErr) != fmt.Sprint(cut, cutErr) {
			t.Fatalf("whole: %q, %v\ncut: %q, %v", whole, wholeErr, cut, cutErr)
		}
		var c, slow Command
		if n := testParser.parseTidyPub(input, &c); n > 0 {
			if m, err := testParser.parseAny(input, &slow); m != n || err != nil || describe(&c) != describe(&slow) {
				t.Fatalf("the short way gave %s, and the long way %s, %v", describe(&c), describe(&slow), err)
			}
		}
		if n, err := testParser.Parse(input, &c); err == nil && n <= len(input) {
			if fields := string(c.Subject) + string(c.Reply) + string(c.Queue) + string(c.SID); !FieldSafe(fields) {
				t.Fatalf("a field holds a separator: %s", describe(&c))
			}
		}
	})
}

func TestAppendMsg(t *testing.T) {
	for _, size := range []int{0, 9, 10, 99, 100, 999, 1000, 1 << 20} {
		payload := strings.Repeat("x", size)
		if got, want := AppendMsg(nil, []byte("a"), "1", nil, nil, []byte(payload)), fmt.Sprintf("MSG a 1 %d\r\n%s\r\n", size, payload); string(got) != want {
			t.Errorf("got %.40q, want %.40q", got, want)
		}
	}
	if got, want := AppendMsg(nil, []byte("a"), "12", []byte("r"), []byte("hdr"), []byte("hi")), "HMSG a 12 r 3 5\r\nhdrhi\r\n"; string(got) != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestHeaderValuesStayOnOneLine(t *testing.T) {
	header := append(AppendField(AppendStatus(nil, 409, "a\r\nB: c"), "Name", "x\r\nForged: y"), HeaderEnd...)
	if got := string(Field(header, "Name")); got != "x  Forged: y" {
		t.Errorf("Name is %q", got)
	}
	if Field(header, "Forged") != nil || Field(header, "B") != nil {
		t.Errorf("text became a field in %q", header)
	}
}

func BenchmarkParse(b *testing.B) {
	frame := []byte("PUB orders.v1.us.created 128\r\n" + strings.Repeat("x", 128) + "\r\n")
	var c Command
	for b.Loop() {
		if n, err := testParser.Parse(frame, &c); n != len(frame) {
			b.Fatal(n, err)
		}
	}
}
