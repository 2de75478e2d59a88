package main

import (
	"fmt"
	"net"
	"strings"
)

// setup is how a workload's servers are configured and reached.
type setup struct {
	nodes int
	// config is added to each server's file. STORE stands for its data folder,
	// and IDENTITY for a file with its certificate and key.
	config      string
	open        func(s *site, node int) (net.Conn, error)
	user        string // who new connections log in as
	descriptors int    // limit on the open files of the server under test
	peerSyncs   bool   // the peer runs with sync_interval: always, not with its lazy default
	view        string // of the console, to keep open
	noPeer      bool   // the peer lacks the feature
}

const withStore = "jetstream { store_dir: STORE }"

var (
	core    = setup{nodes: 1, open: openTCP}
	streams = setup{nodes: 1, open: openTCP, config: withStore}
	frugal  = setup{nodes: 1, open: openTCP, config: withStore, descriptors: 1024}
	cluster = setup{nodes: 3, open: openTCP, config: withStore}

	overTLS       = setup{nodes: 1, open: openTLS, config: "tls { cert_file: IDENTITY, key_file: IDENTITY }"}
	overWebSocket = setup{nodes: 1, open: openWebSocket, config: fmt.Sprintf(`websocket { listen: "127.0.0.1:%d", no_tls: true }`, webSocketPort)}
	withPassword  = setup{nodes: 1, open: openTCP, user: "app", config: "authorization { user: app, password: app }"}
	withMapping   = setup{nodes: 1, open: openTCP, config: `mappings { "legacy.*.created": "orders.v1.{{wildcard(1)}}.created" }`}

	withSharedService = setup{nodes: 1, open: openTCP, user: "service", config: `accounts {
  SERVICE { users: [{user: service, password: service}], exports: [{service: "echo.v1.call"}] }
  CALLER { users: [{user: caller, password: caller}], imports: [{service: {account: SERVICE, subject: "echo.v1.call"}}] }
}`}
)

// withPermissions gives the user n rules for publishing and n for subscribing. A
// fifth of them deny, and the one that allows the load comes last.
func withPermissions(n int) setup {
	var allow, deny []string
	for i := range n - 1 {
		if i%5 == 0 {
			deny = append(deny, fmt.Sprintf(`"orders.*.secret-%d.>"`, i))
		} else {
			allow = append(allow, fmt.Sprintf(`"team-%d.*.events.>"`, i))
		}
	}
	rules := fmt.Sprintf(`{ allow: [%s, "orders.>"], deny: [%s] }`, strings.Join(allow, ", "), strings.Join(deny, ", "))
	s := withPassword
	s.config = fmt.Sprintf("authorization { users: [{user: app, password: app, permissions: {publish: %s, subscribe: %[1]s}}] }", rules)
	return s
}

func (s setup) peerSyncing() setup {
	s.peerSyncs = true
	return s
}

func (s setup) withoutPeer() setup {
	s.noPeer = true
	return s
}

func (s setup) forPeer() setup {
	if s.descriptors = 0; s.peerSyncs {
		s.config = "jetstream { store_dir: STORE, sync_interval: always }"
	}
	return s
}
