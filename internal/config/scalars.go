package config

import (
	"errors"
	"math"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// scalar returns a setter that stores what parse makes of a value's text.
func scalar[T any](d *decoder, to *T, what string, parse func(string) (T, bool)) setter {
	return func(v *value) {
		if parsed, ok := parse(v.text); ok && (v.kind == bare || v.kind == quoted) {
			*to = parsed
		} else {
			d.expect(v, what)
		}
	}
}

// appendTo returns the setter of a list whose items are decoded by item.
func appendTo[T any](to *[]T, item func(*T) setter) setter {
	return each(func(v *value) {
		var t T
		item(&t)(v)
		*to = append(*to, t)
	})
}

func (d *decoder) text(to *string) setter {
	return scalar(d, to, "a string", func(s string) (string, bool) { return s, true })
}

// credential refuses the empty string, which an empty variable would otherwise turn into no login at all.
func credential[T ~string](d *decoder, to *T) setter {
	return func(v *value) {
		*to = "-" // the key was given, whatever is wrong with it
		scalar(d, to, "a string that is not empty", func(s string) (T, bool) { return T(s), s != "" })(v)
	}
}

func isName(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) })
}

// isToken reports whether s can stand as one literal token of a subject.
func isToken(s string) bool { return isName(s) && !strings.ContainsAny(s, ".*>") }

// name decodes a word. Templates write "" for one that is not set.
func (d *decoder) name(to *string) setter {
	return scalar(d, to, "a name without spaces", func(s string) (string, bool) { return s, s == "" || isName(s) })
}

func (d *decoder) path(to *string) setter {
	return scalar(d, to, `a path; put a Windows path in single quotes, or \t in it is a tab`, func(s string) (string, bool) {
		return s, s != "" && !strings.ContainsFunc(s, unicode.IsControl)
	})
}

// optionalPath is path for a file that "" does without.
func (d *decoder) optionalPath(to *string) setter {
	return func(v *value) {
		if v.kind != quoted || v.text != "" {
			d.path(to)(v)
		}
	}
}

func parseBool(s string) (on, ok bool) {
	switch strings.ToLower(s) {
	case "true", "yes", "on", "enabled", "enable":
		return true, true
	case "false", "no", "off", "disabled", "disable":
		return false, true
	}
	return false, false
}

func (d *decoder) flag(to *bool) setter { return scalar(d, to, "true or false", parseBool) }

// oneOf decodes a word from a fixed set, in any case.
func oneOf[T any](d *decoder, to *T, what string, words map[string]T) setter {
	return scalar(d, to, what, func(s string) (T, bool) {
		t, ok := words[strings.ToLower(s)]
		return t, ok
	})
}

var sizeSyntax = regexp.MustCompile(`^(-?\d+)(?:([kmgtpe])(b|i|ib)?)?$`)

// parseSize reads an integer with an optional unit. A lone letter is a power of
// 1000, except in quotes, where nats-server takes it as a power of 1024.
func parseSize(s string, inQuotes bool) (int64, bool) {
	m := sizeSyntax.FindStringSubmatch(strings.ToLower(s))
	if m == nil {
		return 0, false
	}
	n, err := strconv.ParseInt(m[1], 10, 64)
	if err != nil || m[2] == "" {
		return n, err == nil
	}
	base := int64(1000)
	if m[3] != "" || inQuotes {
		base = 1024
	}
	for range strings.Index("kmgtpe", m[2]) + 1 {
		if n < 0 || n > math.MaxInt64/base {
			return 0, false
		}
		n *= base
	}
	return n, true
}

// number decodes a count or size from least to most.
func number[T int | int64](d *decoder, to *T, least, most T) setter {
	return func(v *value) {
		n, ok := parseSize(v.text, v.kind == quoted)
		switch {
		case !ok:
			d.expect(v, "a whole number, such as 4096 or 64MB")
		case n < int64(least) || n > int64(most):
			d.failf(v, "%q must be from %d to %d", d.key, least, most)
		default:
			*to = T(n)
		}
	}
}

func (d *decoder) positive(to *int) setter { return number(d, to, 1, math.MaxInt32) }

// limit decodes a bound where -1 and 0 both mean none, and stores 0 for that.
func (d *decoder) limit(to *int) setter {
	return func(v *value) {
		number(d, to, -1, math.MaxInt32)(v)
		*to = max(*to, 0)
	}
}

// quotaBytes decodes a size where -1 is Unlimited and 0 allows nothing.
func (d *decoder) quotaBytes(to *int64) setter { return number(d, to, Unlimited, math.MaxInt64) }

// quotaCount decodes a bound where -1 and 0 both mean Unlimited.
func quotaCount[T int | int64](d *decoder, to *T, most T) setter {
	return func(v *value) {
		if number(d, to, Unlimited, most)(v); *to == 0 {
			*to = Unlimited
		}
	}
}

// parseDuration reads a positive duration. A plain number is seconds.
func parseDuration(s string) (time.Duration, bool) {
	if _, err := strconv.ParseFloat(s, 64); err == nil {
		s += "s"
	}
	t, err := time.ParseDuration(strings.ToLower(s))
	return t, err == nil && t > 0
}

func (d *decoder) duration(to *time.Duration) setter {
	return scalar(d, to, "a duration above zero, such as 500ms, 30s or 2m", parseDuration)
}

// parsePort reads a port number; -1, like 0, asks for a free one.
func parsePort(s string) (int, bool) {
	n, err := strconv.Atoi(s)
	return max(n, 0), err == nil && n >= -1 && n <= math.MaxUint16
}

func (d *decoder) port(to *int) setter { return scalar(d, to, "a port from 1 to 65535", parsePort) }

// optionalPort decodes the port of a listener that port 0 turns off.
func (d *decoder) optionalPort(to *Address, enabled *bool) setter {
	return d.placed(to, func(v *value) {
		d.port(&to.Port)(v)
		*enabled = v.text != "0"
	})
}

func (d *decoder) host(to *Address) setter {
	return scalar(d, &to.Host, "a host name or IP address, without a port", func(s string) (string, bool) {
		_, _, err := net.SplitHostPort(s)
		return strings.Trim(s, "[]"), err != nil && (s == "" || isName(s))
	})
}

// ParseAddress reads "host:port" or a port alone. ":port" is every interface.
func ParseAddress(s string) (Address, error) {
	if port, ok := parsePort(s); ok {
		return Address{Port: port}, nil
	}
	host, portText, err := net.SplitHostPort(s)
	if host == "" {
		host = allInterfaces
	}
	port, ok := parsePort(portText)
	if err != nil || !ok || !isName(host) {
		return Address{}, errors.New("an address must be host:port, or a port")
	}
	return Address{Host: host, Port: port}, nil
}

// listen decodes an address. A port alone leaves the host as it is.
func (d *decoder) listen(to *Address) setter {
	return d.placed(to, scalar(d, to, "host:port, or a port", func(s string) (Address, bool) {
		a, err := ParseAddress(s)
		if a.Host == "" {
			a.Host = to.Host
		}
		return a, err == nil
	}))
}

// optionalListen decodes the address of a listener that is off unless it has one.
func (d *decoder) optionalListen(to *Address, enabled *bool) setter {
	return func(v *value) {
		d.listen(to)(v)
		*enabled = v.text != "0"
	}
}

// ParseRoute reads the URL of another server's cluster port. The scheme and the
// port may be left out. The error does not repeat s, which may hold a password.
func ParseRoute(s string) (*url.URL, error) {
	if s = strings.TrimSpace(s); !strings.Contains(s, "://") {
		s = "nats://" + s
	}
	u, err := url.Parse(s)
	if err != nil || u.Hostname() == "" || strings.Trim(u.Path, "/")+u.RawQuery+u.Fragment != "" {
		return nil, errors.New("a route must be a URL such as nats://host:6222")
	}
	if u.Port() == "" {
		u.Host = net.JoinHostPort(u.Hostname(), strconv.Itoa(defaultClusterPort))
	}
	if port, ok := parsePort(u.Port()); !ok || port == 0 {
		return nil, errors.New("a route's port must be from 1 to 65535")
	}
	return u, nil
}
