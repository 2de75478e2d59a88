package cli_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"time"

	"github.com/nats-io/nkeys"
	"github.com/rogpeppe/go-internal/testscript"
)

// writeCredentials writes ca.pem, a .pem and a .key for server and for client, user.nk and nkey.conf.
func writeCredentials(ts *testscript.TestScript, _ bool, _ []string) {
	save := func(name string, data []byte) { ts.Check(os.WriteFile(ts.MkAbs(name), data, 0o600)) }
	var (
		authority    *x509.Certificate
		authorityKey *ecdsa.PrivateKey
	)
	for _, name := range []string{"ca", "server", "client"} {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		ts.Check(err)
		template := &x509.Certificate{
			Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(time.Hour),
			IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, EmailAddresses: []string{name + "@example.com"},
			IsCA: authority == nil, BasicConstraintsValid: true,
		}
		if authority == nil {
			authority, authorityKey = template, key
		}
		certificate, err := x509.CreateCertificate(rand.Reader, template, authority, key.Public(), authorityKey)
		ts.Check(err)
		private, err := x509.MarshalPKCS8PrivateKey(key)
		ts.Check(err)
		save(name+".pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}))
		save(name+".key", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}))
	}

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
