package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/pflag"
)

// dialOptions says where the server is and how to log in.
type dialOptions struct {
	flags *pflag.FlagSet

	servers               string
	user, password, token string
	nkeyFile              string
	certFile, keyFile     string
	caFile                string
	tlsFirst              bool
	inboxPrefix           string
	timeout               time.Duration
}

// environment names the variable that stands in for each flag. It is read after
// parsing, and not given as the flag's default, because help prints defaults.
var environment = []struct{ flag, variable string }{
	{"server", "NATS_URL"},
	{"user", "NATS_USER"},
	{"password", "NATS_PASSWORD"},
	{"token", "NATS_TOKEN"},
	{"nkey", "NATS_NKEY"},
	{"tlscert", "NATS_CERT"},
	{"tlskey", "NATS_KEY"},
	{"tlsca", "NATS_CA"},
	{"tlsfirst", "NATS_TLSFIRST"},
	{"inbox-prefix", "NATS_INBOX_PREFIX"},
	{"timeout", "NATS_TIMEOUT"},
}

// loginKinds lists the flags of each way to log in.
var loginKinds = [][]string{{"user", "password"}, {"token"}, {"nkey"}}

func (o *dialOptions) register(f *pflag.FlagSet) {
	o.flags = f
	f.StringVarP(&o.servers, "server", "s", nats.DefaultURL, "server `URL`s, separated by commas")
	f.StringVar(&o.user, "user", "", "user `name`")
	f.StringVar(&o.password, "password", "", "the user's `password`")
	f.StringVar(&o.token, "token", "", "login `token`")
	f.StringVar(&o.nkeyFile, "nkey", "", "`file` that holds an nkey seed")
	f.StringVar(&o.certFile, "tlscert", "", "client certificate `file`")
	f.StringVar(&o.keyFile, "tlskey", "", "client private key `file`")
	f.StringVar(&o.caFile, "tlsca", "", "`file` of certificate authorities to trust")
	f.BoolVar(&o.tlsFirst, "tlsfirst", false, "start TLS before the server's greeting")
	f.StringVar(&o.inboxPrefix, "inbox-prefix", "", "subject `prefix` for replies, in place of _INBOX")
	f.DurationVar(&o.timeout, "timeout", 5*time.Second, "how long to wait for each answer")
	for _, e := range environment {
		f.Lookup(e.flag).Usage += " [$" + e.variable + "]"
	}
}

// readEnvironment fills in the flags that were not given. A login on the
// command line puts aside the environment's logins of the other kinds.
func (o *dialOptions) readEnvironment() error {
	var putAside []string
	if slices.ContainsFunc(slices.Concat(loginKinds...), o.flags.Changed) {
		for _, kind := range loginKinds {
			if !slices.ContainsFunc(kind, o.flags.Changed) {
				putAside = append(putAside, kind...)
			}
		}
	}
	for _, e := range environment {
		value := os.Getenv(e.variable)
		if value == "" || o.flags.Changed(e.flag) || slices.Contains(putAside, e.flag) {
			continue
		}
		if err := o.flags.Lookup(e.flag).Value.Set(value); err != nil {
			return usagef("$%s: %w", e.variable, err)
		}
	}
	return nil
}

func (o *dialOptions) natsOptions() ([]nats.Option, error) {
	switch {
	case o.timeout <= 0:
		return nil, usagef("--timeout must be positive")
	case o.password != "" && o.user == "":
		return nil, usagef("--password needs --user")
	case o.user != "" && o.token != "", o.nkeyFile != "" && o.user+o.token != "":
		return nil, usagef("give only one of --user, --token and --nkey")
	case (o.certFile == "") != (o.keyFile == ""):
		return nil, usagef("--tlscert and --tlskey go together")
	}
	options := []nats.Option{
		nats.Name("dotbus CLI"), nats.Timeout(o.timeout),
		nats.UserInfo(o.user, o.password), nats.Token(o.token),
	}
	if o.nkeyFile != "" {
		if _, err := os.Stat(o.nkeyFile); err != nil && strings.HasPrefix(o.nkeyFile, "SU") {
			// The usual error would print the seed.
			return nil, usagef("--nkey takes the name of a file that holds the seed, not the seed")
		}
		login, err := nats.NkeyOptionFromSeed(o.nkeyFile)
		if err != nil {
			return nil, fmt.Errorf("--nkey: %w", err)
		}
		options = append(options, login)
	}
	if o.certFile != "" {
		options = append(options, nats.ClientCert(o.certFile, o.keyFile))
	}
	if o.caFile != "" {
		options = append(options, nats.RootCAs(o.caFile))
	}
	if o.tlsFirst {
		options = append(options, nats.TLSHandshakeFirst())
	}
	if o.inboxPrefix != "" {
		options = append(options, nats.CustomInboxPrefix(o.inboxPrefix))
	}
	return options, nil
}

// hosts returns the servers' addresses without the logins that URLs may hold.
func (o *dialOptions) hosts() (string, error) {
	var hosts []string
	for server := range strings.SplitSeq(o.servers, ",") {
		if server = strings.TrimSpace(server); !strings.Contains(server, "://") {
			server = "nats://" + server
		}
		u, err := url.Parse(server)
		if err != nil || u.Host == "" || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
			return "", usagef("the server's URL should look like nats://host:4222, with any special characters of a password percent-encoded")
		}
		if u.Scheme == "http" || u.Scheme == "https" {
			return "", usagef("%s is an HTTP address; give the client port, as in nats://host:4222", u.Host)
		}
		hosts = append(hosts, u.Host)
	}
	return strings.Join(hosts, ", "), nil
}

// client is a connection to a server.
type client struct {
	*nats.Conn
	// ctx ends when the server reports an error or the connection closes. Waiting
	// on it turns a refusal, which NATS sends on the side, into a prompt failure.
	ctx     context.Context
	timeout time.Duration
}

// withClient connects, runs work and closes the connection. It does not
// reconnect unless extra says so, as messages could be lost unnoticed.
func (a *app) withClient(ctx context.Context, work func(*client) error, extra ...nats.Option) error {
	if err := a.dial.readEnvironment(); err != nil {
		return err
	}
	hosts, err := a.dial.hosts()
	if err != nil {
		return err
	}
	options, err := a.dial.natsOptions()
	if err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	options = append(options, nats.NoReconnect(), nats.NoCallbacksAfterClientClose(),
		nats.ErrorHandler(func(nc *nats.Conn, _ *nats.Subscription, err error) {
			if survivable(nc, err) {
				remark("%v", err)
			} else {
				fail(err)
			}
		}),
		nats.ClosedHandler(func(nc *nats.Conn) { fail(connectionLost(nc)) }))
	nc, err := nats.Connect(a.dial.servers, append(options, extra...)...)
	if err != nil {
		return explainDial(hosts, err)
	}
	defer nc.Close()

	err = work(&client{Conn: nc, ctx: ctx, timeout: a.dial.timeout})
	switch {
	case errors.Is(err, context.Canceled):
		return context.Cause(ctx)
	case errors.Is(err, nats.ErrConnectionClosed):
		return connectionLost(nc)
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, nats.ErrTimeout):
		return fmt.Errorf("no answer within %v (see --timeout)", a.dial.timeout)
	}
	return err
}

// survivable reports whether err is one that another client can bring about with a
// single message, and so must not end a command: headers that cannot be decoded, or
// a reply subject that a long-running command may not publish to.
func survivable(nc *nats.Conn, err error) bool {
	return errors.Is(err, nats.ErrBadHeaderMsg) ||
		nc.Opts.AllowReconnect && errors.Is(err, nats.ErrPermissionViolation) && strings.Contains(err.Error(), "Violation for Publish")
}

func connectionLost(nc *nats.Conn) error {
	return fmt.Errorf("lost the connection to the server: %w", cmp.Or(nc.LastError(), nats.ErrConnectionClosed))
}

func explainDial(hosts string, err error) error {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	netErr, isNet := errors.AsType[*net.OpError](err)
	hint := ""
	switch {
	case errors.Is(err, nats.ErrNoServers), isNet && netErr.Op == "dial":
		return fmt.Errorf("no server answers at %s\nStart one with 'dotbus serve', or name another with --server or $NATS_URL", hosts)
	case errors.Is(err, nats.ErrAuthorization):
		hint = "\nLog in with --user and --password, --token, --nkey, or --tlscert and --tlskey"
	case untrusted:
		hint = "\nName the authority that signed the server's certificate with --tlsca"
	case isNet && netErr.Timeout():
		hint = "\nCheck that this is the client port. If the server expects TLS before its greeting, add --tlsfirst"
	}
	return fmt.Errorf("cannot connect to %s: %w%s", hosts, err, hint)
}

// deadline returns the context for one request.
func (c *client) deadline() (context.Context, context.CancelFunc) {
	return context.WithTimeout(c.ctx, c.timeout)
}

// confirm waits until the server has handled all that was sent, and returns any refusal.
func (c *client) confirm() error {
	ctx, cancel := c.deadline()
	defer cancel()
	if err := cmp.Or(c.FlushWithContext(ctx), c.LastError()); !survivable(c.Conn, err) {
		return err
	}
	return nil
}
