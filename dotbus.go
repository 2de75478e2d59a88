// Package dotbus runs a NATS-compatible message broker inside a Go program.
//
// Clients reach it at [Server.URL] or, without a socket, through
// nats.InProcessServer(server) of github.com/nats-io/nats.go.
package dotbus

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"

	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/server"
)

// Options configures an embedded server. The zero value gives core messaging on a free
// loopback port, with no files and no log.
type Options struct {
	// ConfigFile is the path of a config file, and Config is the text of one. Give at
	// most one of them. The fields below override it.
	ConfigFile, Config string

	// Listen is the host:port for clients; port 0 picks a free one. If it is empty, the
	// config decides as it does for "dotbus serve"; without a config, it is 127.0.0.1:0.
	Listen string
	// InProcessOnly opens no client port.
	InProcessOnly bool
	// StoreDir turns streams on and keeps them in that directory.
	StoreDir string
	// Logger receives the server's log. Nil discards it.
	Logger *slog.Logger
}

// Server is a running broker.
type Server struct{ node *server.Server }

// Start returns a server that is ready for clients. Call Stop when done with it.
func Start(o Options) (*Server, error) {
	opts, err := o.load()
	if err != nil {
		return nil, err
	}
	if err := checkEmbeddable(opts); err != nil {
		return nil, err
	}
	if o.Logger == nil {
		o.Logger = slog.New(slog.DiscardHandler)
	}
	node, err := server.New(opts, o.Logger)
	if err != nil {
		return nil, err
	}
	start := node.Start
	if o.InProcessOnly {
		start = node.StartInProcess
	}
	if err := start(); err != nil {
		return nil, err
	}
	return &Server{node}, nil
}

func (o Options) load() (*config.Options, error) {
	bare := o.Config == "" && o.ConfigFile == ""
	switch {
	case o.Config != "" && o.ConfigFile != "":
		return nil, errors.New("dotbus: give Config or ConfigFile, not both")
	case o.Listen != "" && o.InProcessOnly:
		return nil, errors.New("dotbus: give Listen or InProcessOnly, not both")
	case o.Listen == "" && bare:
		o.Listen = "127.0.0.1:0"
	}
	listen, err := parseAddress(o.Listen)
	if err != nil {
		return nil, fmt.Errorf("dotbus: Listen %q is not host:port: %w", o.Listen, err)
	}
	override := func(opts *config.Options) {
		if bare {
			opts.JetStream.Enabled, opts.HTTP.Enabled = false, false
		}
		if o.Listen != "" {
			opts.Listen = listen
		}
		if o.StoreDir != "" {
			opts.JetStream.Enabled, opts.JetStream.StoreDir = true, o.StoreDir
		}
	}
	if o.Config != "" {
		return config.Parse(o.Config, override)
	}
	return config.Load(o.ConfigFile, override)
}

// checkEmbeddable refuses the settings that only "dotbus serve" can honour.
func checkEmbeddable(opts *config.Options) error {
	switch {
	case opts.Log.File != "":
		return errors.New("dotbus: an embedded server takes no log_file; give it a Logger")
	case opts.PIDFile != "":
		return errors.New("dotbus: an embedded server takes no pid_file")
	}
	return nil
}

func parseAddress(text string) (config.Address, error) {
	if text == "" {
		return config.Address{}, nil
	}
	host, digits, err := net.SplitHostPort(text)
	if err != nil {
		return config.Address{}, err
	}
	port, err := strconv.ParseUint(digits, 10, 16)
	return config.Address{Host: host, Port: int(port)}, err
}

// URL returns where clients connect, or "" with InProcessOnly.
func (s *Server) URL() string { return s.node.URL() }

// InProcessConn returns a client connection that uses no socket. Logins and permissions
// apply to it as to any other.
func (s *Server) InProcessConn() (net.Conn, error) { return s.node.Connect() }

// Reload reads ConfigFile again. After an error, the old config stays in force.
func (s *Server) Reload() error {
	return s.node.ReloadWith(func(current *config.Options) (*config.Options, error) {
		next, err := current.Reload()
		if err != nil {
			return nil, err
		}
		return next, checkEmbeddable(next)
	})
}

// Done is closed when the server has stopped.
func (s *Server) Done() <-chan struct{} { return s.node.Done() }

// Stop writes out what is buffered, closes every connection and file, and returns when
// all that the server started has ended. It may be called more than once.
func (s *Server) Stop() error { return s.node.Shutdown() }
