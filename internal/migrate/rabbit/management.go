package rabbit

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/dotbus/dotbus/internal/migrate/plan"
)

// Management is the address of the management API, and a login.
type Management struct {
	// URL holds no login.
	URL   *url.URL
	login *url.Userinfo
}

// NewManagement takes a URL such as http://user:password@host:15672. The password is used if the URL has none.
func NewManagement(address, password string) (*Management, error) {
	u, err := parseURL(address, password, "http://user:password@host:15672")
	if err != nil {
		return nil, err
	}
	if u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("the URL of the management API starts with http:// or https://, and usually has port 15672")
	}
	m := &Management{URL: u, login: u.User}
	u.User, u.RawQuery, u.Fragment = nil, "", ""
	return m, nil
}

// ShareLogin makes the API use the broker's login, unless it has its own.
func (m *Management) ShareLogin(b *Broker) {
	if m.login == nil {
		m.login = b.url.User
	}
}

// ErrLogin means that the API refused the user.
var ErrLogin = errors.New("the login was refused")

// Get returns at most limit bytes from an address of the API.
func (m *Management) Get(ctx context.Context, address string, limit int64) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	if m.login != nil {
		password, _ := m.login.Password()
		request.SetBasicAuth(m.login.Username(), password)
	}
	// The login is for this address alone.
	client := http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	response, err := client.Do(request)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer response.Body.Close()
	switch status := response.StatusCode; status {
	case http.StatusOK:
		return io.ReadAll(io.LimitReader(response.Body, limit))
	case http.StatusUnauthorized, http.StatusForbidden:
		return nil, ErrLogin
	default:
		return nil, fmt.Errorf("it answered %d %s; is this the management plugin's address?", status, http.StatusText(status))
	}
}

const (
	listSize = 256 << 20
	listTime = time.Minute
)

// List returns the items of a vhost at a path such as "queues/%s".
func List[T any](ctx context.Context, m *Management, path, vhost string) (items []T, _ error) {
	ctx, cancel := context.WithTimeout(ctx, listTime)
	defer cancel()
	address := strings.TrimSuffix(strings.TrimRight(m.URL.String(), "/"), "/api") + "/api/" + fmt.Sprintf(path, url.PathEscape(vhost))
	text, err := m.Get(ctx, address, listSize)
	if err == nil {
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.UseNumber()
		err = decoder.Decode(&items)
	}
	if errors.Is(err, ErrLogin) {
		err = fmt.Errorf("%w; the user needs the monitoring tag", err)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", address, err)
	}
	return items, nil
}

// Routes returns a vhost's exchanges and bindings as they are now, those of temporary queues included.
func (m *Management) Routes(ctx context.Context, vhost string) (exchanges []plan.Exchange, bindings []plan.Binding, _ error) {
	listed, err := List[struct {
		Source      string         `json:"source"`
		Destination string         `json:"destination"`
		Kind        string         `json:"destination_type"`
		Key         string         `json:"routing_key"`
		Arguments   map[string]any `json:"arguments"`
	}](ctx, m, "bindings/%s", vhost)
	if err != nil {
		return nil, nil, err
	}
	for _, l := range listed {
		b := plan.Binding{Source: l.Source, Key: l.Key, Queue: l.Destination, Arguments: l.Arguments}
		if l.Kind == "exchange" {
			b.Queue, b.Exchange = "", l.Destination
		}
		bindings = append(bindings, b)
	}
	declared, err := List[struct {
		Name       string `json:"name"`
		Type       string `json:"type"`
		AutoDelete bool   `json:"auto_delete"`
	}](ctx, m, "exchanges/%s?disable_stats=true", vhost)
	for _, x := range declared {
		exchanges = append(exchanges, plan.Exchange{Name: x.Name, Type: x.Type, AutoDelete: x.AutoDelete})
	}
	return exchanges, bindings, err
}
