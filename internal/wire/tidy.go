package wire

import (
	"encoding/binary"
	"math/bits"
)

// parseTidyPub decodes a whole, valid PUB or HPUB as client libraries write it: in
// capitals, with single spaces and CRLF. For anything else it returns 0 and leaves the
// verdict to parseAny, so this is only a shorter way to the same result.
func (p *Parser) parseTidyPub(buf []byte, c *Command) int {
	if len(buf) < 8 {
		return 0
	}
	verb, start := Pub, len("PUB ")
	if string(buf[:4]) != "PUB " {
		if verb, start = HPub, len("HPUB "); string(buf[:5]) != "HPUB " {
			return 0
		}
	}
	subjectEnd := wordEnd(buf, start)
	if subjectEnd == 0 {
		return 0
	}
	var reply []byte
	header, total, body := sizesAt(buf, subjectEnd+1, verb)
	if body == 0 {
		replyEnd := wordEnd(buf, subjectEnd+1)
		if replyEnd == 0 {
			return 0
		}
		reply = buf[subjectEnd+1 : replyEnd : replyEnd]
		if header, total, body = sizesAt(buf, replyEnd+1, verb); body == 0 {
			return 0
		}
	}
	end := body + total + len(crlf)
	if total > p.MaxPayload || body-len(crlf) > p.MaxControlLine || end > len(buf) || string(buf[end-2:end]) != crlf {
		return 0
	}
	c.Verb, c.Subject, c.Reply, c.Tail = verb, buf[start:subjectEnd:subjectEnd], reply, buf[subjectEnd:end]
	c.Header, c.Payload = span{body, body + header}.in(buf), span{body + header, body + total}.in(buf)
	return end
}

// wordEnd returns the index of the space that ends the word at start, or 0 if there is
// no such word. It looks at eight bytes at a time for the first that is below '!'.
func wordEnd(buf []byte, start int) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for at := start; at+8 <= len(buf); at += 8 {
		w := binary.LittleEndian.Uint64(buf[at:])
		if low := (w - ones*'!') &^ w & highs; low != 0 {
			if at += bits.TrailingZeros64(low) / 8; at > start && buf[at] == ' ' {
				return at
			}
			break
		}
	}
	return 0
}

// sizesAt reads the sizes that end a line, and returns where the next line starts, or
// 0 if they are not there.
func sizesAt(buf []byte, at int, verb Verb) (header, total, next int) {
	if verb == HPub {
		if header, at = numberAt(buf, at); header <= 0 || buf[at] != ' ' {
			return 0, 0, 0
		}
		at++
	}
	if total, at = numberAt(buf, at); total < header || at+2 > len(buf) || string(buf[at:at+2]) != crlf {
		return 0, 0, 0
	}
	return header, total, at + 2
}

// numberAt reads up to eight digits that something follows, or returns -1.
func numberAt(buf []byte, start int) (n, end int) {
	for end = start; end < len(buf) && end <= start+8; end++ {
		d := buf[end] - '0'
		if d > 9 {
			if end == start {
				break
			}
			return n, end
		}
		n = n*10 + int(d)
	}
	return -1, start
}
