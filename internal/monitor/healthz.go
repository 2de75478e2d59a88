package monitor

import (
	"errors"
	"net/http"
	"slices"

	"github.com/dotbus/dotbus/internal/jetstream"
	"github.com/dotbus/dotbus/internal/jsapi"
)

type health struct {
	Status string `json:"status"`
	Code   int    `json:"status_code"`
	Error  string `json:"error,omitempty"`
}

func (m *Monitor) healthz(p *params) (any, error) {
	verdict := m.health(p)
	return verdict, p.err
}

func (m *Monitor) health(p *params) health {
	if err := m.checkHealth(p); err != nil {
		if f, ok := errors.AsType[*failure](err); ok {
			return health{"error", f.Code, f.Description}
		}
		return health{"unavailable", http.StatusServiceUnavailable, err.Error()}
	}
	return health{Status: "ok", Code: http.StatusOK}
}

func (m *Monitor) checkHealth(p *params) error {
	switch {
	case !m.server.Ready():
		return errors.New("the server is starting")
	case m.draining.Load():
		return errors.New("the server is in lame duck mode")
	case p.text("account", "stream", "consumer") != "":
		return m.checkServed(p.text("account"), p.text("stream"), p.text("consumer"))
	case m.server.Streams == nil, p.flag("js-enabled-only"), p.flag("js-enabled"), p.flag("js-server-only"):
		return nil // a liveness probe, which one stream's trouble must not fail
	case p.flag("js-meta-only"):
		return m.server.Streams.Joined()
	}
	return m.server.Streams.Healthy()
}

// checkServed reports whether an account, or its stream, or that stream's consumer, is served here.
func (m *Monitor) checkServed(account, stream, consumer string) error {
	if account == "" || stream == "" && consumer != "" {
		return failf(http.StatusBadRequest, "a consumer needs its stream, and a stream its account")
	}
	a, err := m.streamsOf(account, streamQuery{consumers: consumer != ""}.depth())
	if err != nil || stream == "" {
		return err
	}
	a.StreamDetails = append(a.StreamDetails, a.Followed...)
	i := slices.IndexFunc(a.StreamDetails, func(s jetstream.StreamReport) bool { return s.Config.Name == stream })
	if i < 0 {
		return notFound("stream %q is not served here", stream)
	}
	if consumer != "" && !slices.ContainsFunc(a.StreamDetails[i].Consumers, func(c *jsapi.ConsumerInfo) bool { return c.Name == consumer }) {
		return notFound("consumer %q is not served here", consumer)
	}
	return nil
}
