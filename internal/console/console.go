// Package console serves the web page that shows a running broker.
//
// The page holds one WebSocket, and behind each WebSocket is an ordinary client of the
// broker, logged in as the browser's user. The console has no other way to the broker's
// data, so it can show and do only what that user could with the command line. No cookie
// is used, so a browser has no broker login that it could lend to another site.
package console

import (
	"context"
	"embed"
	"io/fs"
	"net"
	"net/http"
	"sync"

	"github.com/coder/websocket"

	"github.com/dotbus/dotbus/internal/config"
)

// Path is where the console is on the monitoring port, below its base path.
const Path = "/console/"

// maxPages bounds the open WebSockets.
const maxPages = 256

// contentPolicy lets the page run its own files, and turn no text into markup or code.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

//go:embed web
var embedded embed.FS

// Server is what a Console shows.
type Server struct {
	// Connect opens a client connection inside the process.
	Connect func() (net.Conn, error)
	// Options returns the options in force.
	Options func() *config.Options
	// Nodes returns how many servers are linked, this one included.
	Nodes func() int
}

// Console is the handler of everything under [Path].
type Console struct {
	server  Server
	files   http.Handler
	tickets tickets

	mu     sync.Mutex
	pages  map[*http.Request]context.CancelFunc // nil once closed
	served sync.WaitGroup
}

// New returns a console, which does nothing until a browser asks.
func New(server Server) (*Console, error) {
	web, err := fs.Sub(embedded, "web")
	if err != nil {
		return nil, err
	}
	tickets, err := newTickets()
	if err != nil {
		return nil, err
	}
	return &Console{
		server: server, files: http.StripPrefix(Path, http.FileServerFS(web)), tickets: tickets,
		pages: map[*http.Request]context.CancelFunc{},
	}, nil
}

// ServeHTTP serves the page's files, which hold no data, and its WebSocket.
func (c *Console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Security-Policy", contentPolicy)
	w.Header().Set("Cross-Origin-Opener-Policy", "same-origin")
	w.Header().Set("Cross-Origin-Resource-Policy", "same-origin")
	w.Header().Set("Referrer-Policy", "no-referrer")
	if r.URL.Path != Path+"socket" {
		c.files.ServeHTTP(w, r)
		return
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	if !c.enter(r, cancel) {
		http.Error(w, "the console takes no more pages", http.StatusServiceUnavailable)
		return
	}
	defer c.leave(r)
	socket, err := websocket.Accept(w, r, nil) // it refuses an Origin other than the Host
	if err != nil {
		return
	}
	defer socket.CloseNow() //nolint:errcheck // the page reconnects, however it was closed
	(&session{console: c, socket: socket, visitor: visitorOf(r)}).serve(ctx)
}

func (c *Console) enter(r *http.Request, cancel context.CancelFunc) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pages == nil || len(c.pages) >= maxPages {
		return false
	}
	c.pages[r] = cancel
	c.served.Add(1)
	return true
}

func (c *Console) leave(r *http.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.pages, r)
	c.served.Done()
}

// PrepareReload has every page connect again, and so be judged by the new options.
func (c *Console) PrepareReload(*config.Options) (apply func(), err error) {
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, cancel := range c.pages {
			cancel()
		}
	}, nil
}

// Close disconnects every page, and waits for their clients to end.
func (c *Console) Close() error {
	c.mu.Lock()
	for _, cancel := range c.pages {
		cancel()
	}
	c.pages = nil
	c.mu.Unlock()
	c.served.Wait()
	return nil
}
