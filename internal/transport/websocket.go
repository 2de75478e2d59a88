package transport

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/coder/websocket"
)

// WebSocketOptions says which WebSocket clients a listener takes.
type WebSocketOptions struct {
	Origins Origins
	// Compression offers permessage-deflate.
	Compression bool
	// HandshakeTimeout bounds the TLS handshake and the HTTP request. The
	// default is two seconds. It is read once, by ServeWebSocket.
	HandshakeTimeout time.Duration
}

const maxUpgradeHeader = 32 << 10

// SetWebSocket changes the options for connections accepted from now on.
func (l *Listener) SetWebSocket(o WebSocketOptions) { l.web.Store(&o) }

// ServeWebSocket is [Listener.Serve] for WebSocket clients. The payloads of
// their messages form the connection's bytes, wherever the messages are cut.
// Of the listener's [TLS], only Config and Timeout apply.
func (l *Listener) ServeWebSocket(o WebSocketOptions, accept Accept) {
	l.SetWebSocket(o)
	timeout := cmp.Or(o.HandshakeTimeout, 2*time.Second)
	server := &http.Server{
		Handler:        http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { l.upgradeHTTP(w, r, accept) }),
		ReadTimeout:    timeout,
		WriteTimeout:   timeout,
		MaxHeaderBytes: maxUpgradeHeader,
		ErrorLog:       slog.NewLogLogger(l.hub.options().Logger.Handler(), slog.LevelWarn),
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return context.WithValue(ctx, carrierKey{}, c)
		},
	}
	server.SetKeepAlivesEnabled(false)
	l.hub.spawn(func() {
		_ = server.Serve(httpListener{l.socket, l}) // ends when the listener is closed
		_ = server.Close()
	})
}

type carrierKey struct{}

// httpListener puts a stream under each request.
type httpListener struct {
	net.Listener
	owner *Listener
}

func (l httpListener) Accept() (net.Conn, error) {
	raw, err := l.owner.accept()
	if err != nil {
		return nil, err
	}
	w := newWire(raw)
	return &httpConn{Conn: w, hub: l.owner.hub, stream: newStream(w), policy: l.owner.tls.Load()}, nil
}

// httpConn is a stream as the HTTP server sees it. If it has a policy, its
// first use shakes hands.
type httpConn struct {
	net.Conn // the wire, for addresses, deadlines and closing
	hub      *Hub
	stream   *stream
	policy   *TLS

	once sync.Once
	top  io.ReadWriter
	err  error
}

func (c *httpConn) ready() error {
	c.once.Do(func() {
		if c.policy != nil {
			ctx, cancel := context.WithTimeout(c.hub.ctx, c.policy.timeout())
			defer cancel()
			c.err = c.stream.handshake(ctx, tls.Server(c.stream.wire, c.policy.Config))
			c.hub.logHandshake(c.stream, c.err)
		}
		c.top = c.stream.top
	})
	return c.err
}

func (c *httpConn) Read(p []byte) (int, error) {
	if err := c.ready(); err != nil {
		return 0, err
	}
	return c.top.Read(p)
}

func (c *httpConn) Write(p []byte) (int, error) {
	if err := c.ready(); err != nil {
		return 0, err
	}
	return c.top.Write(p)
}

func (l *Listener) upgradeHTTP(w http.ResponseWriter, r *http.Request, accept Accept) {
	carrier, _ := r.Context().Value(carrierKey{}).(*httpConn)
	s := carrier.stream
	o := l.web.Load()
	if origin := r.Header.Get("Origin"); !o.Origins.allow(origin, r.Host, s.tls != nil) {
		l.hub.options().Logger.Warn("refused a WebSocket client for its origin; list it in allowed_origins to let it in",
			"remote", r.RemoteAddr, "origin", origin)
		http.Error(w, "this origin is not allowed", http.StatusForbidden)
		return
	}
	options := &websocket.AcceptOptions{InsecureSkipVerify: true} // of the origin, which was checked above
	if o.Compression {
		options.CompressionMode = websocket.CompressionNoContextTakeover
	}
	conn, err := websocket.Accept(w, r, options)
	if err != nil {
		return // Accept has answered the request
	}
	conn.SetReadLimit(-1) // messages are streamed, never held whole

	s.web = &webSocket{conn: conn}
	s.top = s.web
	l.hub.serveStream(s, WebSocket, nil, accept)
}

// webSocket reads text and binary messages as one run of bytes, and writes
// binary ones.
type webSocket struct {
	conn    *websocket.Conn
	message io.Reader
	goodbye sync.WaitGroup
}

func (w *webSocket) Read(p []byte) (n int, err error) {
	for n == 0 && err == nil {
		if w.message == nil {
			if _, w.message, err = w.conn.Reader(context.Background()); err != nil {
				break
			}
		}
		if n, err = w.message.Read(p); err == io.EOF { //nolint:errorlint // a wrapped EOF is the socket's, not the message's
			w.message, err = nil, nil
		}
	}
	if err != nil && (errors.Is(err, io.EOF) || websocket.CloseStatus(err) != -1) {
		err = io.EOF
	}
	return n, err
}

func (w *webSocket) Write(p []byte) (int, error) {
	if err := w.conn.Write(context.Background(), websocket.MessageBinary, p); err != nil {
		return 0, err
	}
	return len(p), nil
}

// sayGoodbye sends the closing frame. The wait for the peer's answer ends at
// the latest when the socket is closed.
func (w *webSocket) sayGoodbye() {
	w.goodbye.Go(func() { _ = w.conn.Close(websocket.StatusNormalClosure, "") })
}

func (w *webSocket) close() {
	_ = w.conn.CloseNow()
	w.goodbye.Wait()
}
