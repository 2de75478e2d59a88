package cli_test

import (
	"os"

	"github.com/nats-io/nkeys"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/dotbus/dotbus/internal/certtest"
)

// writeCredentials writes ca.pem, a .pem and a .key for server and for client, user.nk and nkey.conf.
func writeCredentials(ts *testscript.TestScript, _ bool, _ []string) {
	save := func(name string, data []byte) { ts.Check(os.WriteFile(ts.MkAbs(name), data, 0o600)) }
	authority := certtest.NewAuthority()
	ts.Check(authority.Write(ts.MkAbs("."), "server"))
	ts.Check(authority.Write(ts.MkAbs("."), "client"))

	user, err := nkeys.CreateUser()
	ts.Check(err)
	seed, err := user.Seed()
	ts.Check(err)
	public, err := user.PublicKey()
	ts.Check(err)
	save("user.nk", append(seed, "\r\n"...))
	save("nkey.conf", []byte("authorization { timeout: 60, users: [{nkey: "+public+"}] }"))
	ts.Setenv("SEED", string(seed))
}
