package console

import (
	"io"
	"net"
	"slices"
	"testing"
)

type recorder struct {
	net.Conn
	writes []string
}

func (r *recorder) Write(p []byte) (int, error) {
	r.writes = append(r.writes, string(p))
	return len(p), nil
}

func TestASubscriptionAndItsLimitAreOneWrite(t *testing.T) {
	broker := new(recorder)
	conn := &corked{Conn: broker}
	conn.holdUntilPing()
	for _, command := range []string{"SUB > 1\r\n", "UNSUB 1 50\r\n", "PING\r\n", "PONG\r\n"} {
		if n, err := io.WriteString(conn, command); n != len(command) || err != nil {
			t.Fatal(n, err)
		}
	}
	if want := []string{"SUB > 1\r\nUNSUB 1 50\r\nPING\r\n", "PONG\r\n"}; !slices.Equal(broker.writes, want) {
		t.Errorf("the broker read %q", broker.writes)
	}
}
