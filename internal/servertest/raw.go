package servertest

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"
)

// Raw is a client that speaks the protocol as text, for what a client library hides
// or will not send.
type Raw struct {
	net.Conn
	Info string // the line that the server greeted it with
	t    testing.TB
	in   *bufio.Reader
}

// Dial connects and reads the server's INFO. It sends nothing.
func (s *Server) Dial() *Raw {
	s.t.Helper()
	conn, err := net.Dial("tcp", s.Addr().String())
	s.must(err)
	s.t.Cleanup(func() { _ = conn.Close() })
	r := &Raw{Conn: conn, t: s.t, in: bufio.NewReader(conn)}
	r.Info = r.Line()
	return r
}

// Login dials and logs in, with header support. The user may be empty; every
// password is "secret".
func (s *Server) Login(user string) *Raw {
	s.t.Helper()
	r, login := s.Dial(), ""
	if user != "" {
		login = fmt.Sprintf(`,"user":%q,"pass":"secret"`, user)
	}
	r.Expect(`CONNECT {"verbose":false,"headers":true,"no_responders":true` + login + "}\r\n")
	return r
}

// Send writes text as it is.
func (r *Raw) Send(text string) {
	r.t.Helper()
	_ = r.SetWriteDeadline(time.Now().Add(Patience))
	if _, err := io.WriteString(r, text); err != nil {
		r.t.Fatal(err)
	}
}

// Read gives each read its own deadline, and returns first what Line has read ahead.
func (r *Raw) Read(p []byte) (int, error) {
	_ = r.SetReadDeadline(time.Now().Add(Patience))
	return r.in.Read(p)
}

// ReadSlowly reads a text so many times over, with a pause after each. The server may
// give up on a reader that stops, so the test is skipped if the machine made this one stop.
func (r *Raw) ReadSlowly(want string, times int, pause time.Duration) {
	r.t.Helper()
	got, longest := make([]byte, len(want)), time.Duration(0)
	for i := range times {
		began := time.Now()
		if _, err := io.ReadFull(r, got); err == nil && string(got) == want {
			time.Sleep(pause)
		} else if longest > 250*time.Millisecond {
			r.t.Skipf("the reader did not run for %v", longest)
		} else {
			r.t.Fatalf("read %d of %d: %v", i+1, times, err)
		}
		if i > 0 { // the first waits for the publisher to begin
			longest = max(longest, time.Since(began))
		}
	}
}

// Line returns the next line, without its ending.
func (r *Raw) Line() string {
	r.t.Helper()
	_ = r.SetReadDeadline(time.Now().Add(Patience))
	line, err := r.in.ReadString('\n')
	if err != nil {
		r.t.Fatalf("after %q: %v", line, err)
	}
	return strings.TrimSuffix(line, "\r\n")
}

// Do sends text and a PING, and returns the lines that come before the PONG, leaving
// out empty ones. Whatever another client's Do has published is among them.
func (r *Raw) Do(text string) []string {
	r.t.Helper()
	r.Send(text + "PING\r\n")
	var lines []string
	for line := r.Line(); line != "PONG"; line = r.Line() {
		if line != "" {
			lines = append(lines, line)
		}
	}
	return lines
}

// Expect fails the test unless Do(text) returns want.
func (r *Raw) Expect(text string, want ...string) {
	r.t.Helper()
	if got := r.Do(text); strings.Join(got, "\n") != strings.Join(want, "\n") {
		r.t.Fatalf("after %q:\n got %q\nwant %q", text, got, want)
	}
}

// Rest waits until the server closes the connection, and returns what came before.
func (r *Raw) Rest() string {
	r.t.Helper()
	rest, err := io.ReadAll(r)
	if err != nil {
		r.t.Fatalf("after %.200q: %v", rest, err)
	}
	return strings.TrimSpace(string(rest))
}
