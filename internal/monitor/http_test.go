package monitor_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/dotbus/dotbus/internal/certtest"
	"github.com/dotbus/dotbus/internal/servertest"
)

// fetch gets a page and checks its status. Each change is applied to the request first.
func fetch(t *testing.T, url string, status int, changes ...func(*http.Request, *http.Transport)) document {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	must(t, err)
	transport := &http.Transport{DisableKeepAlives: true}
	for _, change := range changes {
		change(request, transport)
	}
	response, err := transport.RoundTrip(request)
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	if response.StatusCode != status || strings.Contains(string(body), "hunter2") {
		t.Errorf("%s: got %d, want %d and no password: %s", url, response.StatusCode, status, body)
	}
	return document{t, body}
}

func (d document) hasLines(lines ...string) {
	d.t.Helper()
	for _, line := range lines {
		if !strings.Contains(string(d.text), "\n"+line+"\n") {
			d.t.Errorf("the line %q is missing from:\n%s", line, d.text)
		}
	}
}

func TestPages(t *testing.T) {
	s := servertest.Start(t, teams)
	url, a, b := s.MonitorURL(), as(s, "a"), as(s, "b")
	listen(t, a, "x")
	must(t, b.Publish("x", []byte("123")))
	must(t, b.Flush())

	for page := range strings.FieldsSeq(string(fetch(t, url+"/", 200).text)) {
		for _, query := range []string{"", "?subs=1&offset=-1&limit=-1", "?subs=1&offset=9223372036854775807&limit=9223372036854775807"} {
			fetch(t, url+"/"+page+query, 200)
		}
	}
	fetch(t, url+"/varz", 200).has("server_name", "n1", "connections", "2", "in_bytes", "3", "http_port", url[strings.LastIndex(url, ":")+1:])
	fetch(t, url+"/connz?sort=bytes_from&limit=1", 200).has("total", "2", "connections.#", "1", "connections.0.name", "b-app")
	fetch(t, url+"/connz?offset=-1&subs=detail", 200).has("offset", "0", "connections.0.subscriptions_list_detail.0.subject", "x")
	fetch(t, url+"/connz?offset=many", 400).has("error.description", "offset must be a whole number")
	fetch(t, url+"/subsz?subs=true&test=x", 200).has("subscriptions_list.#", "1", "subscriptions_list.0.account", "A")
	fetch(t, url+"/accountz", 200).has("accounts", "[$G $SYS A B]")
	fetch(t, url+"/accountz?acc=A", 200).has("account_detail.client_connections", "1", "account_detail.exports.0.subject", ">")
	fetch(t, url+"/accountz?acc=X", 404)
	fetch(t, url+"/healthz", 200).has("status", "ok")
	fetch(t, url+"/metrics", 200).hasLines("dotbus_connections 2", `dotbus_account_received_bytes_total{account="B"} 3`)
}

func TestMetricsHaveBoundedLabels(t *testing.T) {
	var accounts strings.Builder
	for i := range 300 {
		fmt.Fprintf(&accounts, "A%d {}\n", i)
	}
	s := servertest.Start(t, "http: -1\naccounts {\n"+accounts.String()+"Z { users: [{user: z, password: hunter2}] } }")
	z := as(s, "z")
	must(t, z.Publish("x", nil))
	must(t, z.Flush())
	page := fetch(t, s.MonitorURL()+"/metrics", 200)
	page.hasLines(`dotbus_series_omitted{kind="account"} 203`, `dotbus_account_connections{account="Z"} 1`)
	if n := strings.Count(string(page.text), "dotbus_account_connections{"); n != 100 {
		t.Errorf("%d accounts have a series, want 100", n)
	}
}

func TestLoopbackPortRefusesOtherHostNames(t *testing.T) {
	url := servertest.Start(t, "http: -1").MonitorURL()
	for host, status := range map[string]int{
		"localhost:8222": 200, "LOCALHOST": 200, "127.0.0.1:1": 200, "[::1]:8222": 200,
		"rebound.example:8222": 403, "localhost.example": 403, "127.0.0.1.example": 403,
	} {
		fetch(t, url+"/varz", status, func(r *http.Request, _ *http.Transport) { r.Host = host })
	}
}

func TestLoginTLSAndBasePath(t *testing.T) {
	ca := certtest.NewAuthority()
	files := ca.Files(t)
	with := func(password string) func(*http.Request, *http.Transport) {
		return func(r *http.Request, transport *http.Transport) {
			transport.TLSClientConfig = ca.Config()
			if password != "" {
				r.SetBasicAuth("ops", password)
			}
		}
	}

	conf := `http { listen: "127.0.0.1:-1", base_path: /bus, user: ops, password: %s, tls { timeout: 20, %s } }`
	s := servertest.Start(t, fmt.Sprintf(conf, "hunter2", files))
	url := s.MonitorURL()
	fetch(t, url+"/varz", 200, with("hunter2")).has("http_base_path", "/bus", "http_port", "0")
	fetch(t, strings.TrimSuffix(url, "/bus")+"/varz", 404, with("hunter2"))
	fetch(t, url+"/varz", 401, with("wrong"))
	fetch(t, url+"/metrics", 401, with(""))
	fetch(t, url+"/healthz?account=X", 200, with("")).has("status", "ok")

	must(t, s.Reconfigure(fmt.Sprintf(conf, "changed", files)))
	fetch(t, url+"/varz", 401, with("hunter2"))
	fetch(t, url+"/varz", 200, with("changed"))
}
