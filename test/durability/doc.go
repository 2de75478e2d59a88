// Package durability tests, through real clients, what a server has after a
// kill, a power cut, damage or a failing disk, and that data written in each
// released format still opens. The disk is a simulated one, so the tests need
// no privileges; test/faults does the same to real processes and file systems.
package durability
