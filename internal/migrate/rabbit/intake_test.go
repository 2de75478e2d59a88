package rabbit

import (
	"net"
	"testing"
	"testing/synctest"
	"time"
)

func TestAFullValveReadsNothingAndForgivesTheSilence(t *testing.T) {
	for name, open := range map[string]func(*valve){"released": func(v *valve) { v.add(-1) }, "closing": (*valve).discard} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				near, far := net.Pipe()
				defer near.Close()
				v := &valve{limit: 10}
				v.room.L = &v.mu
				socket, read := v.around(near), make(chan error, 1)
				v.add(11)
				if err := socket.SetReadDeadline(time.Now().Add(time.Second)); err != nil {
					t.Fatal(err)
				}
				go func() { _, _ = far.Write([]byte("x")) }()
				go func() {
					_, err := socket.Read(make([]byte, 1))
					read <- err
				}()
				if time.Sleep(time.Minute); len(read) > 0 {
					t.Fatal("it read while it was full")
				}
				open(v)
				if err := <-read; err != nil {
					t.Fatal(err)
				}
			})
		})
	}
}
