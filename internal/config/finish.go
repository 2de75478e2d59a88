package config

import (
	"cmp"
	"crypto/rand"
	"crypto/tls"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/dotbus/dotbus/internal/auth"
)

// finish applies the override, then the defaults and rules that span several keys.
func (d *decoder) finish(override func(*Options)) (*Options, error) {
	o := d.o
	if o.override = override; override != nil {
		override(o)
	}
	d.finishLimits()
	d.finishAccounts()
	d.finishUsers()
	d.finishTLS()
	d.finishListeners()
	d.finishCluster()
	if len(d.errors) == 0 {
		d.checkLogins()
	}
	if len(d.errors) > 0 {
		return nil, Error(inFileOrder(d.errors))
	}
	o.Warnings = inFileOrder(d.warnings)
	return o, nil
}

func (d *decoder) finishLimits() {
	limits, duck := &d.o.Limits, &d.o.LameDuck
	limits.MaxConnections = cmp.Or(limits.MaxConnections, defaultMaxConnections)
	if limits.MaxPayload > limits.MaxPending {
		d.errorf(d.places[&limits.MaxPayload], "max_payload (%d) may not exceed max_pending (%d)", limits.MaxPayload, limits.MaxPending)
	}
	if duck.GracePeriod >= duck.Duration {
		d.errorf(d.places[duck], "lame_duck_grace_period (%v) must be shorter than lame_duck_duration (%v)", duck.GracePeriod, duck.Duration)
	}
}

func (d *decoder) finishAccounts() {
	o := d.o
	system := o.Account(o.SystemAccount)
	if system == nil || o.SystemAccount == GlobalAccount {
		if o.SystemAccount != DefaultSystemAccount {
			d.errorf(d.places[&o.SystemAccount], "system_account %q is not listed under accounts", o.SystemAccount)
		}
		system = &Account{Name: o.SystemAccount}
		o.Accounts = append(o.Accounts, system)
	}
	if system.JetStream != nil {
		d.errorf(d.places[named{"account", system.Name}], "the system account cannot have jetstream")
	}
	if d.onlyBuiltInAccounts() {
		o.Account(GlobalAccount).JetStream = unlimitedQuota()
	}
	byName := make(map[string]*Account, len(o.Accounts))
	for _, a := range o.Accounts {
		byName[a.Name] = a
		if !o.JetStream.Enabled {
			a.JetStream = nil
		}
	}
	d.linkImports(byName)
	slices.SortFunc(o.Accounts, func(a, b *Account) int { return strings.Compare(a.Name, b.Name) })
}

func (d *decoder) onlyBuiltInAccounts() bool { return len(d.o.Accounts) == 2 }

// AnonymousUser is the user of clients without credentials, when the only logins
// are those of the system account.
const AnonymousUser = "$anonymous"

// anonymousPassword is known to no one. It stays the same across reloads.
var anonymousPassword = sync.OnceValue(func() auth.Secret { return auth.Secret(rand.Text()) })

func (d *decoder) finishUsers() {
	o := d.o
	// As in nats-server, a login for the system account alone does not lock other clients out.
	isClient := func(u auth.User) bool { return u.Account != o.SystemAccount }
	if len(o.Users) > 0 && !slices.ContainsFunc(o.Users, isClient) && d.onlyBuiltInAccounts() &&
		!d.hasAuthorization && o.Token == "" && o.NoAuthUser == "" {
		o.Users = append(o.Users, auth.User{Name: AnonymousUser, Password: anonymousPassword()})
		o.NoAuthUser = AnonymousUser
	}

	mapsCertificates := o.MapsCertificates()
	if mapsCertificates && len(o.Users) == 0 {
		d.errorf(d.places[cmp.Or(o.TLS, o.WebSocket.TLS)], "verify_and_map needs users to map certificates to")
	}
	known := make(map[string]bool, len(o.Users))
	for i := range o.Users {
		u := &o.Users[i]
		u.Account = cmp.Or(u.Account, GlobalAccount)
		name := loginName(*u)
		at := d.places[named{"user", name}]
		switch {
		case known[name] && name != "":
			d.errorf(at, "user %q is listed twice", name)
		case u.NKey == "" && u.Password == "" && !mapsCertificates && name != o.NoAuthUser && name != o.WebSocket.NoAuthUser:
			d.warnf(at, "user %q has no password, so the name alone logs in", name)
		}
		known[name] = true
	}
	if o.Token != "" && len(o.Users) > 0 {
		d.errorf(d.places[&o.Token], "a token cannot be combined with users")
	}
	for _, name := range []*string{&o.NoAuthUser, &o.WebSocket.NoAuthUser} {
		if *name != "" && !known[*name] {
			d.errorf(d.places[name], "no_auth_user %q is not a configured user", *name)
		}
	}
	o.WebSocket.NoAuthUser = cmp.Or(o.WebSocket.NoAuthUser, o.NoAuthUser)

	if (o.HTTP.User == "") != (o.HTTP.Password == "") {
		d.errorf(d.places[&o.HTTP], "the http login needs both a user and a password")
	}
}

// checkLogins finds what only the authenticator can judge, such as a damaged bcrypt hash.
func (d *decoder) checkLogins() {
	o := d.o
	check := func(at Position, what string, secret auth.Secret) {
		if _, err := auth.NewVerifier(secret); err != nil {
			d.errorf(at, "%s: %v", what, err)
		}
	}
	for _, u := range o.Users {
		check(d.places[named{"user", loginName(u)}], "password", u.Password)
	}
	check(d.places[&o.Token], "token", o.Token)
	check(d.places[&o.HTTP], "password", o.HTTP.Password)
	check(d.places[&o.Cluster], "password", o.Cluster.Password)
	if len(d.errors) > 0 {
		return
	}
	if _, err := auth.New(auth.Config{Users: o.Users, MapCertificates: o.MapsCertificates()}); err != nil {
		d.errorf(Position{}, "%v", err)
	}
}

// MapsCertificates reports whether any port takes users' names from certificates.
func (o *Options) MapsCertificates() bool {
	return o.TLS != nil && o.TLS.VerifyAndMap || o.WebSocket.TLS != nil && o.WebSocket.TLS.VerifyAndMap
}

func (d *decoder) finishTLS() {
	o := d.o
	if o.Cluster.TLS != nil {
		o.Cluster.TLS.Verify = true // servers always check each other's certificates
	}
	for _, t := range []*TLS{o.TLS, o.WebSocket.TLS, o.HTTP.TLS, o.Cluster.TLS} {
		if t == nil {
			continue
		}
		if err := t.load(); err != nil {
			d.errorf(d.places[t], "%v", err)
		}
		if t.Verify && t.CAFile == "" {
			d.warnf(d.places[t], "without ca_file, a certificate from any authority that this machine trusts is accepted")
		}
		if t.HandshakeFallback > 0 && t != o.TLS {
			d.errorf(d.places[t], "only the client port can fall back from handshake_first; this one always starts with TLS")
		}
		if t.VerifyAndMap && (t == o.HTTP.TLS || t == o.Cluster.TLS) {
			d.errorf(d.places[t], "verify_and_map is for client and WebSocket listeners; use verify")
		}
	}
	if o.AllowNonTLS && o.TLS != nil && o.TLS.HandshakeFirst && o.TLS.HandshakeFallback == 0 {
		d.errorf(d.places[o.TLS], "with allow_non_tls, handshake_first needs a fallback: set it to auto or a duration")
	}
	if !o.HTTP.UseServerTLS {
		return
	}
	at := d.places[&o.HTTP.Listen]
	if _, both := d.places[named{"http", "plain"}]; both {
		d.errorf(at, "monitoring has one port: give http or https, not both")
	}
	if o.TLS == nil {
		d.errorf(at, "https takes its certificate from the top-level tls block, which is missing")
	} else if o.TLS.Config != nil {
		o.HTTP.TLS = &TLS{Timeout: o.TLS.Timeout, Config: o.TLS.Config.Clone()}
		o.HTTP.TLS.Config.ClientAuth = tls.NoClientCert
	}
}

// finishListeners gives each listener without an address its host.
func (d *decoder) finishListeners() {
	o := d.o
	for _, advertise := range []*string{&o.ClientAdvertise, &o.WebSocket.Advertise, &o.Cluster.Advertise} {
		if host, portText, err := net.SplitHostPort(*advertise); err == nil || strings.Contains(*advertise, "/") {
			if port, ok := parsePort(portText); !ok || port == 0 || host == "" {
				d.errorf(d.places[advertise], "an address to advertise must be a host or host:port")
			}
		}
	}
	// Monitoring never opens wider than a client host that was given.
	o.HTTP.Listen.bind(o.HTTP.User != "" || o.HTTP.TLS.verifiesPeers(), cmp.Or(o.Listen.Host, allInterfaces))
	o.Listen.bind(o.HasLogins() && o.NoAuthUser == "" || o.TLS.verifiesPeers() && !o.AllowNonTLS, allInterfaces)
	o.WebSocket.Listen.bind(o.HasLogins() && o.WebSocket.NoAuthUser == "" || o.WebSocket.TLS.verifiesPeers(), allInterfaces)
	o.Cluster.Listen.bind(o.Cluster.hasLogin(), allInterfaces)
}

func (a *Address) bind(hasLogin bool, open string) {
	switch {
	case a.Host != "":
	case hasLogin:
		a.Host, a.openByDefault = open, true
	default:
		a.Host, a.LoopbackByDefault = loopback, true
	}
}

func (c *Cluster) hasLogin() bool { return c.User != "" || c.TLS.verifiesPeers() }

func (d *decoder) finishCluster() {
	o, c := d.o, &d.o.Cluster
	at := d.places[c]
	if (c.User == "") != (c.Password == "") {
		d.errorf(at, "the cluster login needs both a user and a password")
	}
	if !c.Enabled {
		if len(c.Routes) > 0 {
			d.errorf(at, "routes need a cluster port: set port or listen in the cluster block")
		}
		return
	}
	for _, route := range c.Routes {
		if c.Listen.LoopbackByDefault && !IsLoopback(route.Hostname()) {
			d.errorf(at, "a route names %q, but the cluster port has no address and no login, so it would bind loopback and "+
				"no other host could join; add cluster.authorization, or set cluster.listen to %q", route.Hostname(), Address{Host: allInterfaces, Port: c.Listen.Port})
			break
		}
	}
	if (o.HasLogins() || o.TLS.verifiesPeers()) && !IsLoopback(c.Listen.Host) && !c.hasLogin() {
		d.errorf(at, "clients must log in, but anyone could go around that through the cluster port on %s; "+
			"add cluster.authorization with a user and password, or cluster.tls with a ca_file", c.Listen)
	}
}

// IsLoopback reports whether host is known, without a lookup, to be this machine alone.
func IsLoopback(host string) bool {
	return strings.EqualFold(strings.TrimSuffix(host, "."), "localhost") || net.ParseIP(host).IsLoopback()
}
