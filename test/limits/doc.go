// Package limits holds tests that go up to and far past the limits which the
// docs state, against a real dotbus process with capped memory. Each expects a
// clear refusal, and a server that still serves. They need Linux, and are left
// out under the race detector, whose own memory would break the caps.
package limits
