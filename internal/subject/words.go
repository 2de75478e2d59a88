package subject

// Subjects are scanned eight bytes at a time, as one word in which the high bit of a
// byte marks a find.
const (
	lowBits  = 0x0101010101010101
	highBits = 0x8080808080808080
)

// word returns s[i:i+8], with the first byte lowest.
func word(s string, i int) uint64 {
	s = s[i : i+8]
	return uint64(s[0]) | uint64(s[1])<<8 | uint64(s[2])<<16 | uint64(s[3])<<24 |
		uint64(s[4])<<32 | uint64(s[5])<<40 | uint64(s[6])<<48 | uint64(s[7])<<56
}

// bytesBelow marks the first byte of w that is below c, and perhaps later ones that are not.
func bytesBelow(w, c uint64) uint64 { return (w - lowBits*c) &^ w & highBits }

// bytesEqual does the same for bytes equal to c.
func bytesEqual(w, c uint64) uint64 { return bytesBelow(w^lowBits*c, 1) }

// isOrdinary reports whether s is plainly a valid literal: it has no blank, control
// character, "*" or ">", and no dot at an end or beside another. False says nothing.
func isOrdinary(s string) bool {
	if len(s) < 8 || s[0] == '.' || s[len(s)-1] == '.' {
		return false
	}
	// The words overlap by a byte, so that any two neighbours share one.
	for i, last := 0, len(s)-8; ; i += 7 {
		w := word(s, min(i, last))
		dots := bytesEqual(w, '.')
		if bytesBelow(w, '!')|bytesEqual(w, '*')|bytesEqual(w, '>')|dots&(dots>>8) != 0 {
			return false
		}
		if i >= last {
			return true
		}
	}
}
