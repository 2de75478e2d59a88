package dotbus_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"

	"github.com/dotbus/dotbus"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestInProcessOnlyWithLoginsAndReload(t *testing.T) {
	file := filepath.Join(t.TempDir(), "server.conf")
	check(os.WriteFile(file, []byte("authorization { token: first, timeout: 60 }"), 0o600))
	server, err := dotbus.Start(dotbus.Options{ConfigFile: file, InProcessOnly: true})
	check(err)
	defer func() { check(server.Stop()) }()
	login := func(token string) error {
		nc, err := nats.Connect("", nats.InProcessServer(server), nats.Token(token), nats.Timeout(time.Minute))
		if err == nil {
			nc.Close()
		}
		return err
	}
	if server.URL() != "" || login("first") != nil || !errors.Is(login("second"), nats.ErrAuthorization) {
		t.Fatal("the config is not in force")
	}
	check(os.WriteFile(file, []byte("authorization { token: second, timeout: 60 }"), 0o600))
	check(server.Reload())
	check(login("second"))
}

func TestBadOptionsAreNamed(t *testing.T) {
	for want, o := range map[string]dotbus.Options{
		"Config or ConfigFile":    {Config: "port: 1", ConfigFile: "f"},
		"Listen or InProcessOnly": {Listen: "127.0.0.1:0", InProcessOnly: true},
		"not host:port":           {Listen: "4222"},
		"log_file":                {Config: "log_file: f"},
		"max_payload":             {Config: "max_paylod: 1"},
	} {
		if _, err := dotbus.Start(o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v", o, err)
		}
	}
}
