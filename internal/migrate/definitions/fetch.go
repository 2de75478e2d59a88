package definitions

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
)

const apiPath = "/api/definitions"

// Fetch gets the definitions from a management URL, such as http://user:password@host:15672.
// The password is used if the URL has none. No error repeats either.
func Fetch(ctx context.Context, address, password string) (*Definitions, error) {
	u, err := url.Parse(address)
	// An unescaped / ? or # ends the login early, and what follows would be shown as a path.
	if err != nil || u.Host == "" || strings.Contains(u.EscapedPath()+u.RawQuery+u.Fragment, "@") {
		return nil, errors.New("the URL must look like http://user:password@host:15672, with any / ? # or % in the password written as %2F %3F %23 %25")
	}
	if u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("definitions come from the management API, whose URL starts with http:// or https:// and usually has port 15672")
	}
	login := u.User
	u.User, u.RawQuery, u.Fragment = nil, "", ""
	_, vhost, complete := strings.Cut(u.Path, apiPath)
	if !complete {
		u.Path = strings.TrimSuffix(strings.TrimRight(u.Path, "/"), "/api") + apiPath
	}
	text, err := get(ctx, u.String(), login, password)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", u, err)
	}
	d, err := Parse(u.String(), text)
	if err == nil {
		d.Vhost = cmp.Or(d.Vhost, strings.TrimPrefix(vhost, "/"))
	}
	return d, err
}

func get(ctx context.Context, address string, login *url.Userinfo, password string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	if login != nil {
		given, _ := login.Password()
		request.SetBasicAuth(login.Username(), cmp.Or(given, password))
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
		return io.ReadAll(io.LimitReader(response.Body, MaxSize+1))
	case http.StatusUnauthorized, http.StatusForbidden:
		return nil, errors.New("the login was refused; the URL must name a user with the administrator tag")
	default:
		return nil, fmt.Errorf("it answered %d %s; is this the management plugin's address?", status, http.StatusText(status))
	}
}
