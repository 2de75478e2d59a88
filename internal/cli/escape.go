package cli

import (
	"fmt"
	"strconv"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Subjects, headers, payloads, names and error texts all come from other people.
// Everything shown passes through this file, so none of it can move the cursor,
// retitle a window, reverse the text or pass for a line of our own.

// harmless reports whether a terminal just draws r.
func harmless(r rune) bool {
	const zeroWidthNonJoiner, zeroWidthJoiner = '\u200c', '\u200d' // part of Persian, Indic scripts and emoji
	return unicode.IsGraphic(r) || r == zeroWidthNonJoiner || r == zeroWidthJoiner
}

// appendEscaped appends text as one line, with all that is not harmless written
// as in a Go string. Tabs stay if keepTabs is set.
func appendEscaped(dst, text []byte, keepTabs bool) []byte {
	for {
		plain := 0
		for plain < len(text) && (text[plain]-' ' < 0x7f-' ' || keepTabs && text[plain] == '\t') {
			plain++
		}
		dst, text = append(dst, text[:plain]...), text[plain:]
		if len(text) == 0 {
			return dst
		}
		r, size := utf8.DecodeRune(text)
		if size > 1 && harmless(r) {
			dst = append(dst, text[:size]...)
		} else {
			quoted := strconv.QuoteToASCII(string(text[:size]))
			dst = append(dst, quoted[1:len(quoted)-1]...)
		}
		text = text[size:]
	}
}

func escape(text string) string { return string(appendEscaped(nil, []byte(text), false)) }

// appendSafeJSON appends encoded JSON with the same meaning, having escaped
// what encoding/json leaves as it is: DEL, the C1 controls and format characters.
func appendSafeJSON(dst, encoded []byte) []byte {
	for {
		plain := 0
		for plain < len(encoded) && encoded[plain] < 0x7f {
			plain++
		}
		dst, encoded = append(dst, encoded[:plain]...), encoded[plain:]
		if len(encoded) == 0 {
			return dst
		}
		r, size := utf8.DecodeRune(encoded)
		if harmless(r) {
			dst = utf8.AppendRune(dst, r)
		} else {
			for _, unit := range utf16.AppendRune(nil, r) {
				dst = fmt.Appendf(dst, `\u%04x`, unit)
			}
		}
		encoded = encoded[size:]
	}
}
