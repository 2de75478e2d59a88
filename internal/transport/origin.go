package transport

import (
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// Origins says which web pages may open a WebSocket. A client that sends no
// Origin header is no browser and is always let in. With no field set, so is
// every page.
type Origins struct {
	// Same admits only pages from the scheme, host and port that were dialled.
	Same bool
	// Allowed, if not empty, admits only pages from these origins, written as
	// "https://app.example.com". With Same, a page must pass both.
	Allowed []string
	// Local admits only pages served from this machine.
	Local bool
}

func (o Origins) allow(header, host string, secure bool) bool {
	if header == "" || !o.Same && !o.Local && len(o.Allowed) == 0 {
		return true
	}
	page, ok := parseOrigin(header)
	is := func(text string) bool {
		other, _ := parseOrigin(text)
		return other == page
	}
	dialled := "http://" + host
	if secure {
		dialled = "https://" + host
	}
	return ok &&
		(!o.Same || is(dialled)) &&
		(!o.Local || page.isLocal()) &&
		(len(o.Allowed) == 0 || slices.ContainsFunc(o.Allowed, is))
}

type origin struct{ scheme, host, port string }

func parseOrigin(text string) (origin, bool) {
	u, err := url.Parse(strings.ToLower(text))
	if err != nil || u.Host == "" {
		return origin{}, false
	}
	o := origin{u.Scheme, u.Hostname(), u.Port()}
	if o.port == "" {
		if o.port = "80"; o.scheme == "https" {
			o.port = "443"
		}
	}
	return o, true
}

func (o origin) isLocal() bool {
	ip, err := netip.ParseAddr(o.host)
	return o.host == "localhost" || strings.HasSuffix(o.host, ".localhost") || err == nil && ip.IsLoopback()
}
