package console

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/dotbus/dotbus/internal/auth"
	"github.com/dotbus/dotbus/internal/config"
)

func TestTheConsoleIsNoEasierWayInThanTheClientPort(t *testing.T) {
	const here, elsewhere = "127.0.0.1:5000", "192.0.2.1:5000"
	users, ada := []auth.User{{Name: "ada"}}, credentials{User: "ada", Password: "secret"}
	for _, c := range []struct {
		name      string
		opts      config.Options
		peer, url string
		login     credentials
		refusal   string
	}{
		{name: "open, from here", peer: here, url: "http://localhost:8222"},
		{name: "open, over IPv6", peer: "[::1]:5000", url: "http://[::1]:8222"},
		{name: "open, from elsewhere", peer: elsewhere, url: "http://localhost:8222", refusal: "own machine"},
		{name: "open, by a rebound name", peer: here, url: "http://shop.example:8222", refusal: "own machine"},
		{name: "open, with a needless login", peer: elsewhere, url: "http://bus", login: ada, refusal: "own machine"},
		{name: "an HTTP login", opts: config.Options{HTTP: config.HTTP{User: "ops"}}, peer: elsewhere, url: "http://bus"},
		{name: "an HTTP login is no client login", opts: config.Options{Users: users, HTTP: config.HTTP{User: "ops"}}, peer: here, url: "http://localhost", refusal: "needs a login"},
		{name: "a client login", opts: config.Options{Users: users}, peer: elsewhere, url: "http://bus", login: ada},
		{name: "a guest from here", opts: config.Options{Users: users, NoAuthUser: "ada"}, peer: here, url: "http://localhost"},
		{name: "a guest from elsewhere", opts: config.Options{Users: users, NoAuthUser: "ada"}, peer: elsewhere, url: "http://bus", refusal: "needs a login"},
		{name: "TLS, in the clear", opts: config.Options{Users: users, TLS: &config.TLS{}}, peer: elsewhere, url: "http://bus", login: ada, refusal: "need TLS"},
		{name: "TLS, over HTTPS", opts: config.Options{Users: users, TLS: &config.TLS{}}, peer: elsewhere, url: "https://bus", login: ada},
		{name: "certificates", opts: config.Options{TLS: &config.TLS{Verify: true}}, peer: here, url: "https://localhost", refusal: "certificate"},
	} {
		r := httptest.NewRequest(http.MethodGet, c.url, nil)
		r.RemoteAddr = c.peer
		err := admit(&c.opts, visitorOf(r), c.login)
		if (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%s: got %v, want %q", c.name, err, c.refusal)
		}
	}
}

func TestATicketOpensOnlyHereAndInTime(t *testing.T) {
	ours, _ := newTickets()
	theirs, _ := newTickets()
	now, login := time.Now(), credentials{User: "ada", Password: "secret"}
	sealed := ours.seal(login, now)
	if ours.open(sealed, now.Add(ticketLife-time.Second)) != login {
		t.Error("a fresh ticket did not open")
	}
	if ours.open(sealed, now.Add(ticketLife+time.Second)).given() || theirs.open(sealed, now).given() || strings.Contains(string(sealed), "secret") {
		t.Error("a ticket gave its login away")
	}
}
