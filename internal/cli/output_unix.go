//go:build unix

package cli

import "os"

// enableColour has nothing to do where terminals always interpret escape sequences.
func enableColour(*os.File) bool { return true }
