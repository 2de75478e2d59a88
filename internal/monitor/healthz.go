package monitor

import (
	"errors"
	"net/http"
)

type health struct {
	Status string `json:"status"`
	Code   int    `json:"status_code"`
	Error  string `json:"error,omitempty"`
}

func (m *Monitor) healthz(p *params) (any, error) { return m.health(p), p.err }

func (m *Monitor) health(p *params) health {
	if err := m.checkHealth(p); err != nil {
		if f, ok := errors.AsType[*failure](err); ok {
			return health{"error", f.Code, f.Description}
		}
		return health{"unavailable", http.StatusServiceUnavailable, err.Error()}
	}
	return health{Status: "ok", Code: http.StatusOK}
}

func (m *Monitor) checkHealth(*params) error {
	if m.draining.Load() {
		return errors.New("the server is in lame duck mode")
	}
	return nil
}
