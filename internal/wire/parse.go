// Package wire encodes and decodes the NATS client protocol. It does no I/O and,
// on the message path, no allocation: commands point into the bytes they came from.
package wire

// Verb names a client command.
type Verb uint8

// The commands a client may send.
const (
	None Verb = iota // a blank line, or a line that is not yet whole
	Pub
	HPub
	Sub
	Unsub
	Ping
	Pong
	Connect
)

var verbNames = [...]string{None: "", Pub: "PUB", HPub: "HPUB", Sub: "SUB", Unsub: "UNSUB", Ping: "PING", Pong: "PONG", Connect: "CONNECT"}

func (v Verb) String() string { return verbNames[v] }

// Command is one client command. Only the fields of its verb are set; the others
// keep whatever they held. The slices point into the parsed bytes.
type Command struct {
	Verb    Verb
	Subject []byte // PUB, HPUB, SUB
	Reply   []byte // PUB, HPUB; may be empty
	Header  []byte // HPUB; empty for PUB
	Payload []byte // PUB, HPUB; the JSON of CONNECT
	// Tail is all of a PUB or HPUB that follows the subject, if it can end a MSG or HMSG
	// as it stands. Otherwise it is nil.
	Tail  []byte
	Queue []byte // SUB; may be empty
	SID   []byte // SUB, UNSUB
	Max   int    // UNSUB: messages in all after which the subscription ends; 0 is at once
}

// Parser decodes client commands within limits. It keeps no state between calls.
type Parser struct {
	MaxControlLine int // bytes in a line, without its ending
	MaxPayload     int // bytes of header and payload
}

// Parse decodes the command at the start of buf and returns its length. If that is
// more than len(buf), the command is not whole yet: call again with at least that
// many bytes. Its Verb is already set if its first line is whole. Limits are
// enforced from the first line alone. An error is a Violation.
func (p *Parser) Parse(buf []byte, c *Command) (int, error) {
	if n := p.parseTidyPub(buf, c); n > 0 {
		return n, nil
	}
	return p.parseAny(buf, c)
}

func (p *Parser) parseAny(buf []byte, c *Command) (int, error) {
	c.Verb, c.Tail = None, nil
	var (
		args  [maxArgs]span
		count int
	)
	line := buf[:min(len(buf), p.MaxControlLine+len(crlf))]
	verb, at, ok := parseVerb(line)
	if !ok {
		return 0, UnknownOperation
	}
	first := at
	for {
		if at >= len(line) {
			if len(line) == p.MaxControlLine+len(crlf) {
				return 0, ControlLineTooLong
			}
			return len(buf) + 1, nil
		}
		if b := line[at]; b == '\n' {
			break
		} else if isSpace(b) {
			at++
			continue
		}
		end := fieldEnd(line, at)
		if count < maxArgs {
			args[count] = span{at, end}
		}
		count++
		at = end
	}
	at++
	c.Verb = verb

	if verb != Pub && verb != HPub {
		if !c.setArgs(buf, span{first, at}, &args, count) {
			return 0, UnknownOperation
		}
		return at, nil
	}

	sizes := 1
	if verb == HPub {
		sizes = 2
	}
	if count != sizes+1 && count != sizes+2 {
		return 0, UnknownOperation
	}
	total, header := parseSize(args[count-1].in(buf)), 0
	if verb == HPub {
		header = parseSize(args[count-2].in(buf))
	}
	if total > p.MaxPayload {
		return 0, PayloadTooLarge
	}
	if header < 0 || total < header {
		return 0, UnknownOperation
	}
	end := at + total + len(crlf)
	if end > len(buf) {
		return end, nil
	}
	if buf[end-2] != '\r' || buf[end-1] != '\n' {
		return 0, UnknownOperation
	}
	c.Subject, c.Reply = args[0].in(buf), nil
	if count == sizes+2 {
		c.Reply = args[1].in(buf)
	}
	c.Header, c.Payload = span{at, at + header}.in(buf), span{at + header, at + total}.in(buf)
	return end, nil
}

const maxArgs = 4

type span struct{ start, end int }

// in caps the slice, so that appending to it cannot overwrite what follows.
func (s span) in(buf []byte) []byte { return buf[s.start:s.end:s.end] }

// setArgs fills in a command that has no payload, and reports whether it is well formed.
func (c *Command) setArgs(buf []byte, rest span, args *[maxArgs]span, count int) bool {
	switch c.Verb {
	case Sub:
		if count != 2 && count != 3 {
			return false
		}
		c.Subject, c.Queue, c.SID = args[0].in(buf), nil, args[count-1].in(buf)
		if count == 3 {
			c.Queue = args[1].in(buf)
		}
	case Unsub:
		if count != 1 && count != 2 {
			return false
		}
		c.SID, c.Max = args[0].in(buf), 0
		if count == 2 {
			c.Max = max(0, parseSize(args[1].in(buf)))
		}
	case Connect:
		c.Payload = rest.in(buf)
	}
	return true
}

// parseVerb reads the leading word in any letter case. If line ends inside what may
// still become a verb, it returns None and len(line).
func parseVerb(line []byte) (verb Verb, end int, ok bool) {
	var word [len("CONNECT")]byte
	for ; end < len(line) && line[end]|0x20 >= 'a' && line[end]|0x20 <= 'z'; end++ {
		if end == len(word) {
			return None, 0, false
		}
		word[end] = line[end] &^ 0x20
	}
	if end == len(line) {
		return None, end, true
	}
	next := line[end]
	if end == 0 { // only an empty line may lack a verb
		return None, 0, next == '\n' || next == '\r' && (len(line) == 1 || line[1] == '\n')
	}
	for v := Pub; v <= Connect; v++ {
		if string(word[:end]) == verbNames[v] {
			return v, end, isSpace(next) || next == '\n' || v == Connect && next == '{'
		}
	}
	return None, 0, false
}

// isSpace counts a carriage return as a separator, so that no field can carry one
// into a line sent to another client.
func isSpace(b byte) bool { return b == ' ' || b == '\r' || b == '\t' }

// fieldEnd returns the index of the first separator or line feed from at, or len(line).
func fieldEnd(line []byte, at int) int {
	for at < len(line) && !isSpace(line[at]) && line[at] != '\n' {
		at++
	}
	return at
}

// parseSize returns -1 for anything but digits, and stops counting above any real size.
func parseSize(digits []byte) int {
	const huge = 1<<31 - 1
	n := int64(0)
	for _, d := range digits {
		if d -= '0'; d > 9 {
			return -1
		}
		n = min(n*10+int64(d), huge)
	}
	return int(n)
}
