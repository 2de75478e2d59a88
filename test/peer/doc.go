// Package peer tests dotbus beside nats-server, which runs as a separate program:
//
//	DOTBUS_PEER=/path/to/nats-server go test -tags peer ./test/peer
//
// Backups go both ways, and seeded random requests must get the same answers from
// both. -seeds and -first choose the sequences; a failure prints the one that led to it.
package peer
