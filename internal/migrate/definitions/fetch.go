package definitions

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/dotbus/dotbus/internal/migrate/rabbit"
)

const apiPath = "/api/definitions"

// Fetch gets the definitions from a management URL, such as http://user:password@host:15672.
// The password is used if the URL has none. No error repeats either.
func Fetch(ctx context.Context, address, password string) (*Definitions, error) {
	api, err := rabbit.NewManagement(address, password)
	if err != nil {
		return nil, err
	}
	u := api.URL
	_, vhost, complete := strings.Cut(u.Path, apiPath)
	if !complete {
		u.Path = strings.TrimSuffix(strings.TrimRight(u.Path, "/"), "/api") + apiPath
	}
	text, err := api.Get(ctx, u.String(), MaxSize+1)
	if errors.Is(err, rabbit.ErrLogin) {
		err = fmt.Errorf("%w; the URL must name a user with the administrator tag", err)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", u, err)
	}
	d, err := Parse(u.String(), text)
	if err == nil {
		d.Vhost = cmp.Or(d.Vhost, strings.TrimPrefix(vhost, "/"))
	}
	return d, err
}
