package cluster_test

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/bcrypt"

	"github.com/dotbus/dotbus/internal/certtest"
	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/servertest"
)

func TestFiveNodesMeshFromOneSeedAndHealAfterARestart(t *testing.T) {
	c := servertest.StartCluster(t, 5, "")
	must(c[1].Client().SubscribeSync("kept"))
	c[3].Restart()
	waitInterest(t, c[3], config.GlobalAccount, "kept", true)
	c.WaitLinked()
	servertest.Eventually(t, "its route is reached", c[3].Mesh().Complete)
	_ = c[0].Shutdown()
	servertest.Eventually(t, "its route is not", func() bool { return !c[3].Mesh().Complete() })
}

func TestARouteToItselfCountsAsReached(t *testing.T) {
	c := servertest.StartCluster(t, 1, "")
	if err := c[0].Reconfigure(c.NodeConfig(0, "", fmt.Sprintf(`routes: ["nats://%s"]`, c[0].Mesh().Addr()))); err != nil {
		t.Fatal(err)
	}
	servertest.Eventually(t, "the route is reached", c[0].Mesh().Complete)
	if nodes := c[0].Mesh().Nodes(); len(nodes) > 0 {
		t.Errorf("linked to %v", nodes)
	}
}

func TestNodesLogInOverTLSWithAHashedPassword(t *testing.T) {
	hash := must(bcrypt.GenerateFromPassword([]byte("secret"), bcrypt.MinCost))
	guard := fmt.Sprintf("authorization { user: node, password: %q, timeout: 10 }\ntls { %s\ntimeout: 10 }\n", hash, certtest.NewAuthority().Files(t))
	var c servertest.Cluster
	c = append(c, servertest.Start(t, c.NodeConfig(0, "", guard)))
	for i := 1; i < 3; i++ {
		route := fmt.Sprintf(`routes: ["nats://node:secret@%s"]`, c[0].Mesh().Addr())
		c = append(c, servertest.Start(t, c.NodeConfig(i, "", guard+route)))
	}
	c.WaitLinked()
}

func greeting(json string) string {
	return "DOTBUS\x01\x00" + string(binary.LittleEndian.AppendUint32(nil, uint32(len(json)+1))) + "\x01" + json
}

// knock sends text to the cluster port, and returns all that comes before it closes.
func knock(s *servertest.Server, text string) (string, error) {
	conn := must(net.Dial("tcp", s.Mesh().Addr().String()))
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(servertest.Patience))
	must(io.WriteString(conn, text))
	got, err := io.ReadAll(conn)
	return string(got), err
}

func TestTheClusterPortClosesOnSilence(t *testing.T) {
	s := servertest.Start(t, servertest.Cluster{}.NodeConfig(0, "", "authorization { user: node, password: secret, timeout: 0.05 }"))
	if _, err := knock(s, ""); err != nil {
		t.Error(err)
	}
}

func TestTheClusterPortRefusesStrangers(t *testing.T) {
	var c servertest.Cluster
	conf := "no_auth_user: u\nauthorization { users: [{user: u, password: p}] }"
	s := servertest.Start(t, c.NodeConfig(0, conf, "authorization { user: node, password: secret }"))
	ours := `{"cluster":"` + s.Options().Cluster.Name + `",`
	const login = `"user":"node","password":"secret"`
	for name, tc := range map[string]struct{ send, want string }{
		"a client":         {"CONNECT {}\r\n", "not a dotbus node"},
		"a later version":  {"DOTBUS\x02\x00", "versions differ: 2 and 1"},
		"a huge frame":     {"DOTBUS\x01\x00\xff\xff\xff\x00\x01", "where the limit is 16384"},
		"traffic first":    {"DOTBUS\x01\x00\x01\x00\x00\x00\x09", "expected a greeting"},
		"no login":         {greeting(ours + `"node":{"name":"x","id":"x"}}`), "wrong cluster user"},
		"a client's login": {greeting(ours + `"node":{"name":"x","id":"x"},"user":"u","password":"p"}`), "wrong cluster user"},
		"another cluster":  {greeting(`{"cluster":"prod","node":{"name":"x","id":"x"},` + login + `}`), "cluster names differ"},
		"a name in use":    {greeting(ours + `"node":{"name":"n1","id":"x"},` + login + `}`), `named "n1"`},
	} {
		if got, err := knock(s, tc.send); err != nil || !strings.Contains(got, tc.want) {
			t.Errorf("%s: got %q, %v; want %q and a close", name, got, err, tc.want)
		}
	}
	if nodes := s.Mesh().Nodes(); len(nodes) > 0 {
		t.Errorf("linked to %v", nodes)
	}
}
