package monitor

import (
	"slices"
	"time"

	"github.com/dotbus/dotbus/internal/auth"
	"github.com/dotbus/dotbus/internal/broker"
)

type userInfo struct {
	User        string           `json:"user"`
	Account     string           `json:"account"`
	Permissions *userPermissions `json:"permissions,omitempty"`
}

type userPermissions struct {
	Publish   *userRules     `json:"publish"`
	Subscribe *userRules     `json:"subscribe"`
	Responses *userResponses `json:"responses,omitempty"`
}

type userRules struct {
	Allow []string `json:"allow,omitempty"`
	Deny  []string `json:"deny,omitempty"`
}

type userResponses struct {
	Max     int           `json:"max"`
	Expires time.Duration `json:"ttl"`
}

func (m *Monitor) userInfo(who *broker.Origin) userInfo {
	info := userInfo{User: who.User, Account: who.Account.Name()}
	users := m.settings.Load().Users
	i := slices.IndexFunc(users, func(u auth.User) bool { return who.User != "" && (u.Name == who.User || u.NKey == who.User) })
	if i < 0 || users[i].Permissions == nil {
		return info
	}
	p := users[i].Permissions
	info.Permissions = &userPermissions{Publish: describeRules(p.Publish), Subscribe: describeRules(p.Subscribe)}
	if p.Responses != nil {
		info.Permissions.Responses = &userResponses{p.Responses.Max, p.Responses.Expires}
	}
	return info
}

func describeRules(r *auth.Rules) *userRules {
	switch {
	case r == nil:
		return nil
	case r.HasAllow && len(r.Allow) == 0: // clients would read an empty list as allowing everything
		return &userRules{Deny: []string{">"}}
	}
	return &userRules{r.Allow, r.Deny}
}
