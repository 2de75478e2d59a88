package config

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
)

// fixed lists the settings that a running server cannot change.
var fixed = []struct {
	name string
	get  func(*Options) any
}{
	{"server_name", func(o *Options) any { return o.ServerName }},
	{"server_tags", func(o *Options) any { return o.ServerTags }},
	{"listen", func(o *Options) any { return o.Listen.String() }},
	{"no_header_support", func(o *Options) any { return o.NoHeaderSupport }},
	{"pid_file", func(o *Options) any { return o.PIDFile }},
	{"system_account", func(o *Options) any { return o.SystemAccount }},
	{"jetstream", func(o *Options) any { return o.JetStream }},
	{"http.listen", func(o *Options) any { return bound(o.HTTP.Enabled, o.HTTP.Listen) }},
	{"http.tls (on or off)", func(o *Options) any { return o.HTTP.TLS != nil }},
	{"websocket.listen", func(o *Options) any { return bound(o.WebSocket.Enabled, o.WebSocket.Listen) }},
	{"cluster.name", func(o *Options) any { return o.Cluster.Name }},
	{"cluster.listen", func(o *Options) any { return bound(o.Cluster.Enabled, o.Cluster.Listen) }},
}

func bound(enabled bool, a Address) string {
	if !enabled {
		return ""
	}
	return a.String()
}

// Reload reads o's file again, with the same override, and returns the new
// options. It fails if they differ from o in a way that needs a restart.
func (o *Options) Reload() (*Options, error) {
	if o.File == "" {
		return nil, errors.New("the server was started without a configuration file")
	}
	next, err := Load(o.File, o.override)
	if err != nil {
		return nil, err
	}
	if changed := o.NeedsRestart(next); len(changed) > 0 {
		return nil, fmt.Errorf("a change to %s needs a restart", strings.Join(changed, ", "))
	}
	return next, nil
}

// NeedsRestart names the differences between o and next that a running server cannot apply.
func (o *Options) NeedsRestart(next *Options) []string {
	var changed []string
	for _, setting := range fixed {
		if !reflect.DeepEqual(setting.get(o), setting.get(next)) {
			changed = append(changed, setting.name)
		}
	}
	return changed
}
