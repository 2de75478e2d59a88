package config

import (
	"errors"
	"fmt"
	"path/filepath"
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
	{"listen (without a host, it follows whether there are logins)", func(o *Options) any { return o.Listen.String() }},
	{"no_header_support", func(o *Options) any { return o.NoHeaderSupport }},
	{"pid_file", func(o *Options) any { return o.PIDFile }},
	{"system_account", func(o *Options) any { return o.SystemAccount }},
	{"jetstream (on or off)", func(o *Options) any { return o.JetStream.Enabled }},
	{"jetstream.store_dir", func(o *Options) any { return filepath.Clean(o.JetStream.StoreDir) }},
	{"jetstream.domain", func(o *Options) any { return o.JetStream.Domain }},
	{"jetstream.sync_interval", func(o *Options) any { return o.JetStream.SyncInterval }},
	{"http.listen", func(o *Options) any { return fmt.Sprint(o.HTTP.Listen.when(o.HTTP.Enabled)) }},
	{"http.tls (on or off)", func(o *Options) any { return o.HTTP.TLS != nil }},
	{"websocket.listen", func(o *Options) any { return fmt.Sprint(o.WebSocket.Listen.when(o.WebSocket.Enabled)) }},
	{"websocket.handshake_timeout", func(o *Options) any { return o.WebSocket.HandshakeTimeout }},
	{"cluster.name", func(o *Options) any { return o.Cluster.Name }},
	{"cluster.listen", func(o *Options) any { return fmt.Sprint(o.Cluster.Listen.when(o.Cluster.Enabled)) }},
}

// listeners returns the address of each kind of listener, or nil for one that is off.
func (o *Options) listeners() [4]*Address {
	return [...]*Address{
		&o.Listen,
		o.WebSocket.Listen.when(o.WebSocket.Enabled),
		o.HTTP.Listen.when(o.HTTP.Enabled),
		o.Cluster.Listen.when(o.Cluster.Enabled),
	}
}

func (a *Address) when(enabled bool) *Address {
	if !enabled {
		return nil
	}
	return a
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
	// A login added to a listener that fell back to loopback applies at once, and
	// the listener stays where it is. The reverse would leave an open port, so
	// NeedsRestart refuses it.
	now := o.listeners()
	for i, a := range next.listeners() {
		if now[i] != nil && a != nil && now[i].LoopbackByDefault && a.openByDefault {
			*a = Address{Host: now[i].Host, Port: a.Port, LoopbackByDefault: true}
			next.Warnings = append(next.Warnings, Problem{Text: fmt.Sprintf("%s now has a login, and stays on loopback until a restart", a)})
		}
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
