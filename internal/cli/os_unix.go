//go:build unix

package cli

import (
	"os"
	"syscall"
)

// signalOrders says what each signal tells a server.
var signalOrders = map[os.Signal]order{
	syscall.SIGHUP:  orderReload,
	syscall.SIGUSR1: orderReopen,
	syscall.SIGUSR2: orderLameDuck,
	syscall.SIGINT:  orderQuit,
	syscall.SIGTERM: orderTerm,
}

// enableColour has nothing to do where terminals always interpret escape sequences.
func enableColour(*os.File) bool { return true }
