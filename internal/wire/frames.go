package wire

import "strconv"

const crlf = "\r\n"

// Lines that never vary.
const (
	PingLine = "PING" + crlf
	PongLine = "PONG" + crlf
	OKLine   = "+OK" + crlf
)

// Line returns the -ERR line for v.
func (v Violation) Line() string { return "-ERR '" + string(v) + "'" + crlf }

// MsgOverhead is the most that AppendMsg writes besides its arguments.
const MsgOverhead = len("HMSG    2147483647 2147483647") + 2*len(crlf)

// AppendMsg appends a MSG frame, or an HMSG frame if there is a header.
func AppendMsg(dst, subject []byte, sid string, reply, header, payload []byte) []byte {
	dst = append(AppendRelayed(dst, subject, sid, len(header) > 0, nil), ' ')
	if len(reply) > 0 {
		dst = append(append(dst, reply...), ' ')
	}
	if len(header) > 0 {
		dst = append(appendSize(dst, uint(len(header))), ' ')
	}
	dst = append(appendSize(dst, uint(len(header)+len(payload))), crlf...)
	if len(header) > 0 {
		dst = append(dst, header...)
	}
	return append(append(dst, payload...), crlf...)
}

// AppendRelayed is AppendMsg for a message whose Command.Tail is at hand.
func AppendRelayed(dst, subject []byte, sid string, hasHeader bool, tail []byte) []byte {
	if hasHeader {
		dst = append(dst, 'H')
	}
	dst = append(append(dst, "MSG "...), subject...)
	if len(sid) == 1 {
		dst = append(dst, ' ', sid[0])
	} else {
		dst = append(append(dst, ' '), sid...)
	}
	return append(dst, tail...)
}

// appendSize spells out the common sizes, for which strconv costs as much as the
// rest of the frame.
func appendSize(dst []byte, n uint) []byte {
	switch {
	case n < 10:
		return append(dst, '0'+byte(n))
	case n < 100:
		return append(dst, '0'+byte(n/10), '0'+byte(n%10))
	case n < 1000:
		return append(dst, '0'+byte(n/100), '0'+byte(n/10%10), '0'+byte(n%10))
	}
	return strconv.AppendUint(dst, uint64(n), 10)
}
