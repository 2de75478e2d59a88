package transport

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/coder/websocket"
	"go.uber.org/goleak"

	"github.com/dotbus/dotbus/internal/certtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	patience = 2 * time.Minute
	greeting = "hello\n"
)

var errShutdown = errors.New("shutdown")

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func within[T any](t *testing.T, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(patience):
		t.Fatal("timed out")
		panic("unreachable")
	}
}

func expect(t *testing.T, r io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(r, got); err != nil || string(got) != want {
		t.Fatalf("read %.60q, %v; want %.60q", got, err, want)
	}
}

// peer is the server's side of one test connection.
type peer struct {
	*Conn
	receive func(p *peer, in []byte) (consumed, need int)
	closed  chan error
}

func (p *peer) Receive(in []byte) (int, int) { return p.receive(p, in) }
func (p *peer) Closed(reason error)          { p.closed <- reason }

func echo(p *peer, in []byte) (int, int) {
	n := bytes.LastIndexByte(in, '\n') + 1
	p.Send(in[:n])
	p.FlushAfterRead(p.Conn)
	return n, 0
}

// site is a hub that test clients connect to.
type site struct {
	*testing.T
	hub *Hub
}

func newSite(t *testing.T, o Options) site {
	o.WriteDeadline = patience
	h := NewHub(o)
	t.Cleanup(func() {
		h.Close(errShutdown)
		if held := h.held.Load(); held != 0 {
			t.Errorf("%d bytes of backlog are still accounted for", held)
		}
	})
	return site{t, h}
}

func greeter(receive func(*peer, []byte) (int, int)) (Accept, chan *peer) {
	peers := make(chan *peer, 16)
	return func(c *Conn) Handler {
		p := &peer{c, receive, make(chan error, 1)}
		c.Send([]byte(greeting))
		peers <- p
		return p
	}, peers
}

func (s site) listen(t *TLS) *Listener {
	l := must(s.hub.Listen("127.0.0.1:0"))
	l.SetTLS(t)
	return l
}

func (s site) own(c net.Conn) net.Conn {
	_ = c.SetDeadline(time.Now().Add(patience))
	s.Cleanup(func() { _ = c.Close() })
	return c
}

func (s site) dial(l *Listener) net.Conn { return s.own(must(net.Dial("tcp", l.Addr().String()))) }

// carrier opens a connection of one kind and reads the greeting.
type carrier func(site, Accept) net.Conn

func viaWebSocket(secure, compress bool) carrier {
	return func(s site, accept Accept) net.Conn {
		l, url := s.listen(nil), "ws://"
		if secure {
			l.SetTLS(&TLS{Config: serverTLS, Timeout: patience})
			url = "wss://"
		}
		l.ServeWebSocket(WebSocketOptions{Compression: compress, HandshakeTimeout: patience}, accept)
		ws, _, err := websocket.Dial(s.Context(), url+l.Addr().String(), &websocket.DialOptions{ //nolint:bodyclose // Dial does
			HTTPClient:      &http.Client{Transport: &http.Transport{TLSClientConfig: clientTLS}},
			CompressionMode: websocket.CompressionNoContextTakeover,
		})
		c := s.own(websocket.NetConn(context.Background(), must(ws, err), websocket.MessageBinary))
		s.Cleanup(func() { _ = ws.CloseNow() })
		expect(s.T, c, greeting)
		return c
	}
}

func viaTCP(s site, accept Accept) net.Conn {
	l := s.listen(nil)
	l.Serve(accept)
	c := s.dial(l)
	expect(s.T, c, greeting)
	return c
}

var carriers = map[string]carrier{
	"tcp": viaTCP,
	"tcp with a goroutine": func(s site, accept Accept) net.Conn {
		l := s.listen(&TLS{Config: serverTLS, Optional: true})
		l.Serve(accept)
		c := s.dial(l)
		expect(s.T, c, greeting)
		return c
	},
	"tls": func(s site, accept Accept) net.Conn {
		l := s.listen(&TLS{Config: serverTLS, First: true, Timeout: patience})
		l.Serve(accept)
		c := tls.Client(s.dial(l), clientTLS)
		expect(s.T, c, greeting)
		return c
	},
	"pipe": func(s site, accept Accept) net.Conn {
		c := s.own(must(s.hub.Pipe(accept)))
		expect(s.T, c, greeting)
		return c
	},
	"websocket":                 viaWebSocket(false, false),
	"websocket, tls, deflating": viaWebSocket(true, true),
}

func (s site) connect(via carrier, receive func(*peer, []byte) (int, int)) (net.Conn, *peer) {
	accept, peers := greeter(receive)
	return via(s, accept), within(s.T, peers)
}

func eachCarrier(t *testing.T, o Options, test func(s site, via carrier)) {
	t.Parallel()
	for name, via := range carriers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newSite(t, o), via)
		})
	}
}

var (
	authority = certtest.NewAuthority()
	serverTLS = authority.Config(authority.Issue("server"))
	clientTLS = authority.Config()
)
