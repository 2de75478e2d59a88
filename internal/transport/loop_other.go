//go:build !linux

package transport

import "net"

// eventLoops exist only on Linux. Elsewhere each connection has a goroutine.
type eventLoops struct{}

func (*eventLoops) serve(*Hub, net.Conn, Accept) (*Conn, bool) { return nil, false }
func (*eventLoops) stop()                                      {}
