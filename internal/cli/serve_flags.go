package cli

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/dotbus/dotbus/internal/auth"
	"github.com/dotbus/dotbus/internal/config"
)

// serveFlags is serve's command line. It follows nats-server's, where -js and
// -sd have one dash, so the standard flag package parses it and not cobra.
type serveFlags struct {
	configFile     string
	testOnly       bool
	signal         string
	showVersion    bool
	jsonLog        bool
	profilePort    *int
	user, password string
	token          string
	edits          []edit

	set      *flag.FlagSet
	help     table
	problems []error
}

// An edit is what a flag does to the options, at start and again at every reload.
type edit = func(*config.Options)

func parseServeFlags(args []string) (*serveFlags, error) {
	f := newServeFlags()
	if err := f.set.Parse(args); err != nil {
		return f, usageError{err}
	}
	switch {
	case len(f.problems) > 0:
		return f, usageError{errors.Join(f.problems...)}
	case f.set.NArg() > 0:
		return f, usagef("serve takes only flags; name a config file with -c")
	case (f.user == "") != (f.password == ""):
		return f, usagef("--user and --pass go together")
	case f.user != "" && f.token != "":
		return f, usagef("give --user or --auth, not both")
	case f.testOnly && f.configFile == "":
		return f, usagef("-t needs a config file: name it with -c")
	}
	return f, nil
}

// load reads the configuration, with the flags in place of what it says.
func (f *serveFlags) load() (*config.Options, error) {
	return config.Load(f.configFile, func(o *config.Options) {
		for _, apply := range f.edits {
			apply(o)
		}
		if f.user == "" && f.token == "" {
			return
		}
		o.Users = slices.DeleteFunc(o.Users, func(u auth.User) bool { return u.Account == "" || u.Account == config.GlobalAccount })
		if o.Token = auth.Secret(f.token); f.user != "" {
			o.Users = append(o.Users, auth.User{Name: f.user, Password: auth.Secret(f.password)})
		}
	})
}

func newServeFlags() *serveFlags {
	f := &serveFlags{set: flag.NewFlagSet("serve", flag.ContinueOnError)}
	f.set.SetOutput(io.Discard)
	f.serverFlags()
	f.logFlags()
	f.securityFlags()
	f.clusterFlags()
	for _, refused := range []struct{ names, instead string }{
		{"s syslog r remote_syslog", "log to standard error or to a file, and let the service manager forward it"},
		{"log_size_limit", "rotate the file and run 'dotbus serve --signal reopen'"},
		{"max_traced_msg_len", "traces hold no payloads"},
		{"ports_file_dir", "the log names each port"},
		{"connect_retries", "routes are retried until they answer"},
		{"help_tls", "--help lists the TLS flags"},
	} {
		for name := range strings.FieldsSeq(refused.names) {
			f.set.BoolFunc(name, "", func(string) error {
				f.problems = append(f.problems, fmt.Errorf("%s is not supported: %s", dashed(name), refused.instead))
				return nil
			})
		}
	}
	return f
}

func (f *serveFlags) serverFlags() {
	f.heading("Server")
	f.word("c config", "FILE", "config file; flags override it", &f.configFile)
	f.define("t", "", "check the config file and exit", setBool(&f.testOnly))
	f.text("a addr net", "HOST", "address for clients (default: loopback, or all if there is a login)", func(o *config.Options, v string) { o.Listen.Host = v })
	f.port("p port", "port for clients (default 4222; -1 picks a free one)", func(o *config.Options, port int) { o.Listen.Port = max(0, port) })
	f.text("n name server_name", "NAME", "the server's name", func(o *config.Options, v string) { o.ServerName = v })
	f.text("client_advertise", "HOST:PORT", "address that clients are told", func(o *config.Options, v string) { o.ClientAdvertise = v })
	f.toggle("js jetstream", "turn streams on (they are, without a config file)", func(o *config.Options, on bool) { o.JetStream.Enabled = on })
	f.text("sd store_dir", "DIRECTORY", "where streams live (default ./dotbus-data)", func(o *config.Options, v string) { o.JetStream.StoreDir = v })
	monitor := func(secure bool) func(*config.Options, int) {
		return func(o *config.Options, port int) {
			o.HTTP.Enabled, o.HTTP.Listen.Port, o.HTTP.UseServerTLS = port != 0, max(0, port), secure && port != 0
		}
	}
	f.port("m http_port", "port for monitoring (8222 without a config file; 0 turns it off)", monitor(false))
	f.port("ms https_port", "port for monitoring over TLS", monitor(true))
	f.text("P pid", "FILE", "write the process id to this file", func(o *config.Options, v string) { o.PIDFile = v })
	f.word("sl signal", "NAME[=PID]", "tell a running server to: "+strings.Join(orderNames(), ", ")+"; PID may be a pid file", &f.signal)
	f.define("profile", "PORT", "serve Go's profiler on 127.0.0.1 at /debug/pprof/", func(text string) error {
		port, err := parsePort(text)
		f.profilePort = new(max(0, port))
		return err
	})
	f.define("v version", "", "print the version and exit", setBool(&f.showVersion))
}

func (f *serveFlags) logFlags() {
	f.heading("Logging")
	f.text("l log", "FILE", "log to this file, not to standard error", func(o *config.Options, v string) { o.Log.File = v })
	f.define("log_format", "FORMAT", "text (the default) or json", func(text string) error {
		if f.jsonLog = text == "json"; !f.jsonLog && text != "text" {
			return errors.New("want text or json")
		}
		return nil
	})
	f.toggle("D debug", "log details", func(o *config.Options, on bool) { o.Log.Debug = on })
	f.toggle("V trace VV", "log protocol operations", func(o *config.Options, on bool) { o.Log.Trace = on })
	f.toggle("DV DVV", "both", func(o *config.Options, on bool) { o.Log.Debug, o.Log.Trace = on, on })
	f.toggle("T logtime", "put the time on each line (default; -T=false leaves it out)", func(o *config.Options, on bool) { o.Log.Time = on })
	f.toggle("logtime_utc", "give times in UTC", func(o *config.Options, on bool) { o.Log.UTC = on })
}

func (f *serveFlags) securityFlags() {
	f.heading("Logins and TLS")
	f.word("user", "NAME", "the user that clients must log in as", &f.user)
	f.word("pass", "PASSWORD", "its password, plain or as a bcrypt hash", &f.password)
	f.word("auth", "TOKEN", "the token that clients must log in with", &f.token)
	secured := func(o *config.Options) *config.TLS {
		if o.TLS == nil {
			o.TLS = &config.TLS{}
		}
		return o.TLS
	}
	f.toggle("tls", "require TLS", func(o *config.Options, on bool) {
		if secured(o); !on {
			o.TLS = nil
		}
	})
	f.text("tlscert", "FILE", "the server's certificate", func(o *config.Options, v string) { secured(o).CertFile = v })
	f.text("tlskey", "FILE", "its private key", func(o *config.Options, v string) { secured(o).KeyFile = v })
	f.text("tlscacert", "FILE", "authorities that clients' certificates are checked against", func(o *config.Options, v string) { secured(o).CAFile = v })
	f.toggle("tlsverify", "require a certificate of each client", func(o *config.Options, on bool) {
		if on || o.TLS != nil {
			secured(o).Verify = on
		}
	})
}

func (f *serveFlags) clusterFlags() {
	f.heading("Cluster")
	f.define("cluster cluster_listen", "URL", "where other servers connect, as nats://[user:password@]host:port", func(text string) error {
		u, err := config.ParseRoute(text)
		if err != nil {
			return err
		}
		address, err := config.ParseAddress(u.Host)
		f.edits = append(f.edits, func(o *config.Options) {
			o.Cluster.Enabled, o.Cluster.Listen = true, address
			if u.User != nil {
				password, _ := u.User.Password()
				o.Cluster.User, o.Cluster.Password = u.User.Username(), auth.Secret(password)
			}
		})
		return err
	})
	f.text("cluster_name", "NAME", "the cluster's name", func(o *config.Options, v string) { o.Cluster.Name = v })
	f.define("routes", "URLS", "other servers' cluster URLs, separated by commas", func(text string) error {
		var routes []*url.URL
		for one := range strings.SplitSeq(text, ",") {
			route, err := config.ParseRoute(strings.TrimSpace(one))
			if err != nil {
				return err
			}
			routes = append(routes, route)
		}
		f.edits = append(f.edits, func(o *config.Options) { o.Cluster.Routes = routes })
		return nil
	})
	f.text("cluster_advertise", "HOST:PORT", "address that other servers are told", func(o *config.Options, v string) { o.Cluster.Advertise = v })
	f.toggle("no_advertise", "do not tell clients about the other servers", func(o *config.Options, on bool) { o.Cluster.NoAdvertise = on })
}

// define adds a flag under each of its names. It takes a value if it has a placeholder.
func (f *serveFlags) define(names, placeholder, usage string, set func(string) error) {
	var shown []string
	for name := range strings.FieldsSeq(names) {
		shown = append(shown, dashed(name))
		// The flag package would quote the value in its error, and it may be a secret.
		collect := func(text string) error {
			err := errors.New("the value is empty") // as an unset shell variable leaves it
			if text != "" {
				err = set(text)
			}
			if err != nil {
				f.problems = append(f.problems, fmt.Errorf("%s: %w", dashed(name), err))
			}
			return nil
		}
		if placeholder == "" {
			f.set.BoolFunc(name, "", collect)
		} else {
			f.set.Func(name, "", collect)
		}
	}
	f.help.row("  "+strings.Join(shown[:min(2, len(shown))], ", ")+" "+placeholder, usage)
}

func (f *serveFlags) heading(title string) {
	f.help.row()
	f.help.row(title + ":")
}

func (f *serveFlags) word(names, placeholder, usage string, to *string) {
	f.define(names, placeholder, usage, func(text string) error {
		*to = text
		return nil
	})
}

func (f *serveFlags) text(names, placeholder, usage string, apply func(*config.Options, string)) {
	f.define(names, placeholder, usage, asEdit(f, func(text string) (string, error) { return text, nil }, apply))
}

func (f *serveFlags) port(names, usage string, apply func(*config.Options, int)) {
	f.define(names, "PORT", usage, asEdit(f, parsePort, apply))
}

func (f *serveFlags) toggle(names, usage string, apply func(*config.Options, bool)) {
	f.define(names, "", usage, asEdit(f, parseBool, apply))
}

// asEdit makes the setter of a flag that changes the options.
func asEdit[T any](f *serveFlags, parse func(string) (T, error), apply func(*config.Options, T)) func(string) error {
	return func(text string) error {
		value, err := parse(text)
		f.edits = append(f.edits, func(o *config.Options) { apply(o, value) })
		return err
	}
}

func setBool(to *bool) func(string) error {
	return func(text string) (err error) {
		*to, err = parseBool(text)
		return err
	}
}

func parseBool(text string) (bool, error) {
	on, err := strconv.ParseBool(text)
	if err != nil {
		return false, errors.New("want true or false")
	}
	return on, nil
}

func parsePort(text string) (int, error) {
	port, err := strconv.Atoi(text)
	if err != nil || port < -1 || port > 65535 {
		return 0, errors.New("want a port number up to 65535")
	}
	return port, nil
}

func dashed(name string) string {
	if len(name) <= 2 || name == strings.ToUpper(name) {
		return "-" + name
	}
	return "--" + name
}
