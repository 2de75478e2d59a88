package config

import (
	"cmp"
	"math"
	"strings"

	"github.com/nats-io/nkeys"

	"github.com/dotbus/dotbus/internal/auth"
	"github.com/dotbus/dotbus/internal/subject"
)

func (d *decoder) authorization(v *value) {
	o := d.o
	d.hasAuthorization = len(v.entries) > 0
	var (
		users    []auth.User
		single   auth.User
		defaults *auth.Permissions
	)
	d.block(v, keys{
		{"user username", credential(d, &single.Name)},
		{"password pass", credential(d, &single.Password)},
		{"token", d.placed(&o.Token, credential(d, &o.Token))},
		{"timeout", d.duration(&o.AuthTimeout)},
		{"users", appendTo(&users, d.user)},
		{"default_permissions default_permission permissions", d.permissions(&defaults)},
		{"auth_callout auth_hook", d.refuse("dotbus has no auth callout yet; list users here or under accounts")},
		{"proxy_required", d.refuseOn(noProxies)},
	})
	switch {
	case single.Name != "":
		users = append(users, single)
	case single.Password != "":
		d.failf(v, "authorization has a password but no user")
	}
	if defaults != nil && len(users) == 0 {
		d.failf(v, "default_permissions applies to the users of this block, and it has none")
	}
	d.addUsers(users, GlobalAccount, defaults)
}

func (d *decoder) addUsers(users []auth.User, account string, defaults *auth.Permissions) {
	for _, u := range users {
		u.Account, u.Permissions = account, cmp.Or(u.Permissions, defaults)
		d.o.Users = append(d.o.Users, u)
	}
}

// loginName is what tells one user from the others.
func loginName(u auth.User) string { return cmp.Or(u.NKey, u.Name) }

func (d *decoder) user(u *auth.User) setter {
	return func(v *value) {
		d.block(v, keys{
			{"user username", credential(d, &u.Name)},
			{"password pass", func(v *value) {
				if v.kind != quoted || v.text != "" { // "" is no accident, and is warned of like no password at all
					credential(d, &u.Password)(v)
				}
			}},
			{"nkey", scalar(d, &u.NKey, "a public user key, which starts with U", func(s string) (string, bool) {
				return s, nkeys.IsValidPublicUserKey(s)
			})},
			{"permissions permission authorization", d.permissions(&u.Permissions)},
			{"allowed_connection_types connection_types clients", appendTo(&u.ConnectionTypes, d.connectionType)},
			{"proxy_required", d.refuseOn(noProxies)},
		})
		switch {
		case u.NKey != "" && (u.Name != "" || u.Password != ""):
			d.failf(v, "a user has an nkey, or a name and password, not both")
		case loginName(*u) == "" && v.kind == block:
			d.failf(v, "a user needs a name (user) or an nkey")
		}
		d.places[named{"user", loginName(*u)}] = v.at
	}
}

func (d *decoder) connectionType(to *auth.ConnectionType) setter {
	return oneOf(d, to, "from STANDARD, WEBSOCKET and IN_PROCESS, the ways that dotbus can be reached", map[string]auth.ConnectionType{
		"standard": auth.Standard, "websocket": auth.WebSocket, "in_process": auth.InProcess,
	})
}

func (d *decoder) permissions(to **auth.Permissions) setter {
	return func(v *value) {
		p := &auth.Permissions{}
		*to = p
		d.block(v, keys{
			{"publish pub import", d.rules(&p.Publish, d.pattern)},
			{"subscribe sub export", d.rules(&p.Subscribe, d.subscribeRule)},
			{"allow_responses publish_allow_responses", d.responses(&p.Responses)},
		})
	}
}

// rules decodes one pattern or a list, which are allowed, or a block of allow and deny.
func (d *decoder) rules(to **auth.Rules, rule func(*string) setter) setter {
	return func(v *value) {
		r := &auth.Rules{}
		*to = r
		allow := func(v *value) {
			r.HasAllow = true
			appendTo(&r.Allow, rule)(v)
		}
		if v.kind != block {
			allow(v)
			return
		}
		d.block(v, keys{{"allow", allow}, {"deny", appendTo(&r.Deny, rule)}})
	}
}

func (d *decoder) pattern(to *string) setter {
	return func(v *value) {
		if v.kind != bare && v.kind != quoted {
			d.expect(v, "a subject")
		} else if d.checkPattern(v.at, v.text) {
			*to = v.text
		}
	}
}

func (d *decoder) checkPattern(at Position, pattern string) bool {
	err := subject.CheckPattern(pattern)
	if err != nil {
		d.errorf(at, "%q is not a valid subject: %v", pattern, err)
	}
	return err == nil
}

// subscribeRule decodes "subject" or "subject queue".
func (d *decoder) subscribeRule(to *string) setter {
	return func(v *value) {
		parts := strings.Fields(v.text)
		if len(parts) != 2 {
			d.pattern(to)(v)
		} else if d.checkPattern(v.at, parts[0]) && d.checkPattern(v.at, parts[1]) {
			*to = parts[0] + " " + parts[1]
		}
	}
}

func (d *decoder) responses(to **auth.Responses) setter {
	return func(v *value) {
		r, on := &auth.Responses{}, true
		if v.kind == block {
			d.block(v, keys{
				{"max max_msgs max_messages max_responses", number(d, &r.Max, -1, math.MaxInt32)},
				{"expires expiration ttl", func(v *value) {
					if r.Expires = -1; !strings.HasPrefix(v.text, "-") {
						d.duration(&r.Expires)(v)
					}
				}},
			})
		} else {
			scalar(d, &on, "true, false or a block", parseBool)(v)
		}
		if on {
			*to = r
		}
	}
}
