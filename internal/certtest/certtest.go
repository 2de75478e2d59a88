// Package certtest makes certificates for tests.
package certtest

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// Authority is a certificate authority of its own.
type Authority struct{ root tls.Certificate }

// NewAuthority returns an authority that nothing trusts yet.
func NewAuthority() *Authority {
	return &Authority{sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "test authority"},
		IsCA:    true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil)}
}

// Issue returns a certificate with the subject CN=name, good for a client and for a
// server on loopback.
func (a *Authority) Issue(name string) tls.Certificate {
	return sign(&x509.Certificate{
		Subject:     pkix.Name{CommonName: name},
		DNSNames:    []string{"localhost"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}, &a.root)
}

// Config trusts the authority's servers on loopback, and presents the certificates.
func (a *Authority) Config(certificates ...tls.Certificate) *tls.Config {
	roots := x509.NewCertPool()
	roots.AddCert(a.root.Leaf)
	return &tls.Config{RootCAs: roots, ServerName: "127.0.0.1", Certificates: certificates, MinVersion: tls.VersionTLS12}
}

// Files writes a server's files, and returns the lines of a tls block that name them.
func (a *Authority) Files(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	if err := a.Write(dir, "server"); err != nil {
		t.Fatal(err)
	}
	return fmt.Sprintf("ca_file: \"%s/ca.pem\"\ncert_file: \"%[1]s/server.pem\"\nkey_file: \"%[1]s/server.key\"\n", filepath.ToSlash(dir))
}

// Write issues a certificate, and saves NAME.pem, NAME.key and the authority's ca.pem in dir.
func (a *Authority) Write(dir, name string) error {
	issued := a.Issue(name)
	for file, block := range map[string]*pem.Block{
		"ca.pem":      {Type: "CERTIFICATE", Bytes: a.root.Leaf.Raw},
		name + ".pem": {Type: "CERTIFICATE", Bytes: issued.Leaf.Raw},
		name + ".key": {Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(issued.PrivateKey))},
	} {
		if err := os.WriteFile(filepath.Join(dir, file), pem.EncodeToMemory(block), 0o600); err != nil {
			return err
		}
	}
	return nil
}

// sign makes a key and its certificate, which is self-signed if issuer is nil.
func sign(template *x509.Certificate, issuer *tls.Certificate) tls.Certificate {
	public, private, _ := ed25519.GenerateKey(nil) // the default source of randomness cannot fail
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: private}
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	der := must(x509.CreateCertificate(rand.Reader, template, issuer.Leaf, public, issuer.PrivateKey))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private, Leaf: must(x509.ParseCertificate(der))}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
