// Package stream is the state machine of one stream and its consumers.
//
// A leader gathers commands in a [Batch] and seals it into a log entry. Every
// replica, and recovery, passes that entry to [State.Apply], which changes
// memory only and reports in [Effects] what the caller must store, answer and
// deliver. The package touches no disk, socket, clock or lock: time arrives in
// the entry, and the state knows a message's subject, size and time but never
// its bytes.
//
// Two states that have applied the same entries give the same effects and the
// same answers, whether or not either was restored from a checkpoint on the
// way. Hash seeds, map order, subject numbers and caches differ between them,
// and so never decide anything.
package stream
