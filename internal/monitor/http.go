package monitor

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/dotbus/dotbus/internal/auth"
	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/transport"
)

// ListenHTTP opens the monitoring port and serves it until Close.
func (m *Monitor) ListenHTTP() (netip.AddrPort, error) {
	opts := m.settings.Load().HTTP
	listener, err := net.Listen("tcp", opts.Listen.String())
	if err != nil {
		return netip.AddrPort{}, fmt.Errorf("cannot open the monitoring port (move it with -m or http_port): %w", err)
	}
	listener = transport.Sparing(listener, transport.SpareForMonitoring, m.server.Log)
	addr := listener.Addr().(*net.TCPAddr)
	m.httpPort.Store(int32(addr.Port))
	headerTimeout := 10 * time.Second
	if opts.TLS != nil {
		headerTimeout = opts.TLS.Timeout // net/http holds the handshake to it too
		listener = tls.NewListener(listener, &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
			return m.settings.Load().HTTP.TLS.Config, nil // a reload may have brought a new certificate
		}})
	}
	m.web = &http.Server{
		Handler:           http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { m.guard(w, r, addr.IP.IsLoopback()) }),
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       30 * time.Second,
		WriteTimeout:      time.Minute,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          slog.NewLogLogger(m.server.Log.Handler(), slog.LevelDebug),
	}
	m.workers.Go(func() {
		if err := m.web.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			m.server.Log.Error("the monitoring port has failed", "reason", err)
		}
	})
	return addr.AddrPort(), nil
}

// Handle adds a page to the monitoring port, behind its login and under its base path.
// The pattern is one of [http.ServeMux].
func (m *Monitor) Handle(pattern string, handler http.Handler) { m.mux.Handle(pattern, handler) }

// SendBrowsersTo redirects browsers from the port's root to a path given to Handle.
func (m *Monitor) SendBrowsersTo(path string) { m.frontPage.Store(&path) }

func (m *Monitor) newMux() *http.ServeMux {
	mux, pages := http.NewServeMux(), map[string]http.Handler{"metrics": m.metricsHandler()}
	for name, build := range reports {
		pages[strings.ToLower(name)] = m.page(build)
	}
	for name, page := range pages {
		mux.Handle("GET /"+name, page)
	}
	mux.Handle("GET /subscriptionsz", pages["subsz"])
	index := strings.Join(slices.Sorted(maps.Keys(pages)), "\n") + "\n"
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) {
		if page := m.frontPage.Load(); page != nil && strings.Contains(r.Header.Get("Accept"), "text/html") {
			http.Redirect(w, r, m.settings.Load().HTTP.BasePath+*page, http.StatusFound)
			return
		}
		_, _ = w.Write([]byte(index))
	})
	return mux
}

// guard lets through the requests that may see the reports.
func (m *Monitor) guard(w http.ResponseWriter, r *http.Request, onLoopback bool) {
	opts := m.settings.Load()
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	switch {
	case opts.login == nil && onLoopback && !namesThisMachine(r.Host, opts.HTTP.Listen.Host):
		// Only loopback protects this port. A web page could get around that by pointing
		// its own host name at 127.0.0.1, but its requests would still carry that name.
		writeFailure(w, failf(http.StatusForbidden, "reach this port as localhost or by its IP address, or give it a login"))
	case opts.login.admits(r):
		http.StripPrefix(opts.HTTP.BasePath, m.mux).ServeHTTP(w, r)
	case r.URL.Path == opts.HTTP.BasePath+"/healthz":
		// A probe has no login. It learns the server's verdict, and nothing of accounts or streams.
		query := r.URL.Query()
		maps.DeleteFunc(query, func(name string, _ []string) bool { return !strings.HasPrefix(name, "js-") })
		verdict := m.health(&params{values: query})
		verdict.Error = ""
		writeJSON(w, verdict.Code, verdict)
	default:
		w.Header().Set("WWW-Authenticate", `Basic realm="dotbus", charset="UTF-8"`)
		writeFailure(w, failf(http.StatusUnauthorized, "this port needs a login"))
	}
}

// namesThisMachine reports whether no one else's DNS records can have led to hostPort.
func namesThisMachine(hostPort, configured string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	_, err := netip.ParseAddr(host)
	return err == nil || host == "" || config.IsLoopback(host) || strings.EqualFold(host, configured)
}

// httpLogin checks basic authentication. A nil one admits everyone.
type httpLogin struct{ users *auth.Authenticator }

func newHTTPLogin(opts config.HTTP) (*httpLogin, error) {
	if opts.User == "" {
		return nil, nil
	}
	users, err := auth.New(auth.Config{Users: []auth.User{{Name: opts.User, Password: opts.Password}}})
	if err != nil {
		return nil, fmt.Errorf("http login: %w", err)
	}
	return &httpLogin{users}, nil
}

func (l *httpLogin) admits(r *http.Request) bool {
	if l == nil {
		return true
	}
	user, password, given := r.BasicAuth()
	if !given {
		return false
	}
	_, err := l.users.Login(auth.Credentials{User: user, Password: auth.Secret(password), Connection: auth.Standard})
	return err == nil
}

func (m *Monitor) page(build report) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		document, err := build(m, &params{values: r.URL.Query()})
		if err != nil {
			writeFailure(w, asFailure(err))
			return
		}
		status := http.StatusOK
		if verdict, ok := document.(health); ok {
			status = verdict.Code
		}
		writeJSON(w, status, document)
	}
}

func writeFailure(w http.ResponseWriter, f *failure) {
	writeJSON(w, f.Code, map[string]*failure{"error": f})
}

func writeJSON(w http.ResponseWriter, status int, document any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false) // subjects are full of ">", and nosniff keeps this from being read as a page
	_ = encoder.Encode(document) // it only fails for a client that has gone
}
