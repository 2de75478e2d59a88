package console

import (
	"cmp"
	"errors"
	"net/http"
	"net/netip"
	"net/url"
	"slices"

	"github.com/dotbus/dotbus/internal/auth"
	"github.com/dotbus/dotbus/internal/config"
)

// credentials are what the login form asks for.
type credentials struct {
	User     string `json:"user"`
	Password string `json:"password"`
	Token    string `json:"token"`
	// Inbox is the prefix of reply subjects, for a user who may not subscribe to _INBOX.
	Inbox string `json:"inbox"`
}

func (c credentials) given() bool { return c.User != "" || c.Password != "" || c.Token != "" }

// visitor is what an HTTP request tells of the browser that made it.
type visitor struct {
	// local: it is on this machine, came through no proxy, and used a name that no
	// other site's DNS records can have led here.
	local bool
	// private: the last hop was encrypted, or stayed on this machine.
	private bool
}

func visitorOf(r *http.Request) visitor {
	peer, _ := netip.ParseAddrPort(r.RemoteAddr) // the zero address is not loopback
	loopback := peer.Addr().IsLoopback()
	proxied := slices.ContainsFunc([]string{"Forwarded", "X-Forwarded-For", "X-Real-Ip", "Via"}, func(name string) bool {
		return r.Header.Get(name) != ""
	})
	return visitor{
		local:   loopback && !proxied && config.IsLoopback((&url.URL{Host: r.Host}).Hostname()),
		private: loopback || r.TLS != nil,
	}
}

// The refusals that another login may get past.
var (
	errLoginNeeded = errors.New("this server needs a login")
	errWrongLogin  = errors.New("the server refused that login")
)

// admit keeps the console from being an easier way in than the client port. The broker
// checks the credentials, but it trusts a connection from inside its process in ways that
// a browser has not earned: it asks for no TLS and no certificate. And people open the
// monitoring port to their network in the belief that it can only be read.
func admit(opts *config.Options, who visitor, login credentials) error {
	name := cmp.Or(login.User, opts.NoAuthUser)
	inProcessOnly := func(u auth.User) bool {
		return u.Name == name && slices.Equal(slices.Compact(slices.Clone(u.ConnectionTypes)), []auth.ConnectionType{auth.InProcess})
	}
	trusted := who.local || opts.HTTP.User != ""
	switch {
	case opts.TLS != nil && opts.TLS.Verify:
		return errors.New("clients of this server need a certificate, which the console cannot present; use the command line")
	case opts.TLS != nil && !opts.AllowNonTLS && !who.private:
		return errors.New("clients of this server need TLS, and so does the console; serve it on https_port")
	case !opts.HasLogins() && !trusted:
		return errors.New("without a login, the console serves only the server's own machine; open it there as localhost, " +
			"or give the server or its http block a user and a password")
	case opts.HasLogins() && !login.given() && (opts.NoAuthUser == "" || !trusted):
		return errLoginNeeded
	case slices.ContainsFunc(opts.Users, inProcessOnly):
		return errWrongLogin
	}
	return nil
}
