package cli

import (
	"os"
	"syscall"

	"golang.org/x/sys/windows"
)

// signalOrders says what each signal tells a server.
var signalOrders = map[os.Signal]order{os.Interrupt: orderQuit, syscall.SIGTERM: orderTerm}

// enableColour asks the console to interpret escape sequences.
func enableColour(f *os.File) bool {
	console, mode := windows.Handle(f.Fd()), uint32(0)
	return windows.GetConsoleMode(console, &mode) == nil &&
		windows.SetConsoleMode(console, mode|windows.ENABLE_VIRTUAL_TERMINAL_PROCESSING) == nil
}
