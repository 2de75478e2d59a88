//go:build !unix

package transport

import "net"

// descriptors knows of no limit here.
func descriptors(net.Conn) (next, limit int) { return 0, 0 }
