package config

import (
	"fmt"
	"time"
)

// Defaults that are needed in more than one place.
const (
	loopback      = "127.0.0.1"
	allInterfaces = "0.0.0.0"

	defaultClusterPort       = 6222
	defaultMaxConnections    = 65536
	defaultResponseThreshold = 2 * time.Minute
)

// DefaultHandshakeTimeout bounds a login or a handshake whose block sets no timeout.
const DefaultHandshakeTimeout = 2 * time.Second

// defaults returns the options that a file starts from.
func defaults() *Options {
	return &Options{
		Listen: Address{Port: 4222},
		Limits: Limits{
			MaxPayload:     1 << 20,
			MaxControlLine: 4096,
			MaxPending:     64 << 20,
			PingInterval:   2 * time.Minute,
			PingMax:        2,
			WriteDeadline:  10 * time.Second,
		},
		LameDuck:      LameDuck{Duration: 2 * time.Minute, GracePeriod: 10 * time.Second},
		Log:           Log{Time: true},
		AuthTimeout:   DefaultHandshakeTimeout,
		Accounts:      []*Account{{Name: GlobalAccount}},
		SystemAccount: DefaultSystemAccount,
		JetStream: JetStream{
			StoreDir:     "./dotbus-data",
			MaxMemory:    Unlimited,
			MaxStore:     Unlimited,
			SyncInterval: 2 * time.Minute,
		},
		WebSocket: WebSocket{HandshakeTimeout: DefaultHandshakeTimeout},
		HTTP:      HTTP{Listen: Address{Port: 8222}},
		Cluster:   Cluster{Listen: Address{Port: defaultClusterPort}, AuthTimeout: DefaultHandshakeTimeout},
	}
}

// Load reads the configuration file at path. An empty path gives the options of
// a server without a file, which has streams and HTTP monitoring on.
//
// If override is not nil it runs after the file is read and before anything is
// derived from it or checked, so that command-line flags behave as keys do.
//
// If the configuration is wrong, the error is an [Error] that lists every fault.
func Load(path string, override func(*Options)) (*Options, error) {
	if path == "" {
		d := newDecoder()
		d.o.JetStream.Enabled, d.o.HTTP.Enabled = true, true
		return d.finish(override)
	}
	return newDecoder().load(path, override)
}

func (d *decoder) load(path string, override func(*Options)) (*Options, error) {
	text, err := readFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the configuration: %w", err)
	}
	o, err := d.parse(path, text, override)
	if err != nil {
		return nil, err
	}
	o.File = path
	return o, nil
}

// Parse is [Load] for the text of a file. Includes are relative to the working directory.
func Parse(text string, override func(*Options)) (*Options, error) {
	return newDecoder().parse("config", text, override)
}

func (d *decoder) parse(file, text string, override func(*Options)) (*Options, error) {
	p := parser{report: d.report}
	root := p.parse(file, text)
	if p.lost {
		return nil, Error(inFileOrder(d.errors))
	}
	if len(root.entries) == 0 {
		d.warnf(Position{}, "%s holds no settings", file)
	}
	d.block(root, d.topLevel())
	return d.finish(override)
}

func newDecoder() *decoder {
	return &decoder{report: &report{}, o: defaults(), places: map[any]Position{}}
}
