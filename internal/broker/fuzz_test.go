package broker_test

import (
	"io"
	"net"
	"testing"
	"time"

	"github.com/dotbus/dotbus/internal/servertest"
)

// FuzzSession feeds a logged-in session anything at all. The server must survive, give
// back all that the session held, and pass nothing to an account that imports nothing.
func FuzzSession(f *testing.F) {
	s := servertest.Start(f, `accounts {
		A { users: [{user: a, password: secret, permissions: {subscribe: {deny: "*.x"}, publish: {deny: x}}}]
		    mappings { "m.*": [{dest: "{{split(1,-)}}.m", copy: true}] }
		    imports: [{service: {account: B, subject: "s.>"}}], exports: [{service: "s.>"}] }
		B { exports: [{service: "s.>"}] }
		C { users: [{user: c, password: secret}] }
	}`)
	bystander := s.Login("c")
	bystander.Expect("SUB > 1\r\n")
	f.Add("SUB > 1\r\nSUB *.* q 2\r\nUNSUB 1 2\r\nPUB m.a-b r 1\r\nx\r\nPUB s.a.* r 0\r\n\r\nPUB m.- 0\r\n\r\n")
	f.Add("SUB a 1\r\nSUB a 2\r\nHPUB a $JS.ACK.1 2 3\r\nabc\r\nHPUB a 2 3\r\nabc\r\nCONNECT {}\r\nPING\r\n")
	f.Fuzz(func(t *testing.T, input string) {
		c, err := net.Dial("tcp", s.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		defer c.Close()
		_ = c.SetDeadline(time.Now().Add(servertest.Patience))
		_, _ = io.WriteString(c, `CONNECT {"user":"a","pass":"secret","headers":true,"no_responders":true}`+"\r\n"+input)
		_ = c.(*net.TCPConn).CloseWrite()
		_, _ = io.Copy(io.Discard, c) // the server may have closed it at any point
		servertest.Eventually(t, "the session is gone", func() bool { return s.Broker().Stats().Connections == 1 })
		if got := s.Broker().Connections(false)[0].Out; got.Msgs > 0 {
			t.Fatalf("another account got %+v", got)
		}
		for _, sub := range s.Broker().Account("A").Subscriptions() {
			if sub.ConnID != 0 {
				t.Fatalf("%+v is left", sub)
			}
		}
	})
}
