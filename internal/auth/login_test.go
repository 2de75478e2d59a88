package auth

import (
	"bytes"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"testing"

	"github.com/nats-io/nkeys"
	"golang.org/x/crypto/bcrypt"
)

func hashed(password string) Secret {
	return Secret(must(bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)))
}

const refused = "refused"

func nameOrRefused(id *Identity, err error) string {
	if err != nil {
		return refused
	}
	return id.Name
}

func TestLogin(t *testing.T) {
	key := must(nkeys.CreateUser())
	public, signature := must(key.PublicKey()), must(key.Sign([]byte("nonce")))
	var (
		users = []User{
			{Name: "plain", Password: "one"},
			{Name: "hashed", Password: hashed("two")},
			{Name: "web", Password: "three", ConnectionTypes: []ConnectionType{WebSocket}},
			{Name: "bare"},
			{NKey: public},
		}
		strict  = must(New(Config{Users: users}))
		lenient = must(New(Config{Users: users, NoAuthUser: "plain"}))
		beside  = must(New(Config{Users: users, MappedElsewhere: true}))
		token   = must(New(Config{Token: hashed("four")}))
		signed  = base64.RawURLEncoding.EncodeToString(signature)
	)
	for i, c := range []struct {
		by   *Authenticator
		with Credentials
		want string
	}{
		{must(New(Config{})), Credentials{User: "anyone"}, ""},
		{strict, Credentials{}, refused},
		{strict, Credentials{User: "plain", Password: "one"}, "plain"},
		{strict, Credentials{User: "plain", Password: "on"}, refused},
		{strict, Credentials{User: "plain"}, refused},
		{strict, Credentials{User: "hashed", Password: "two"}, "hashed"},
		{strict, Credentials{User: "hashed", Password: "two"}, "hashed"},
		{strict, Credentials{User: "hashed", Password: "one"}, refused},
		{strict, Credentials{User: "hashed", Password: users[1].Password}, refused},
		{strict, Credentials{User: "nobody", Password: "two"}, refused},
		{strict, Credentials{User: "web", Password: "three", Connection: Standard}, refused},
		{strict, Credentials{User: "web", Password: "three", Connection: WebSocket}, "web"},
		{strict, Credentials{User: "bare"}, "bare"},
		{beside, Credentials{User: "bare"}, refused},
		{strict, Credentials{NKey: public, Nonce: "nonce", Signature: signed}, public},
		{strict, Credentials{NKey: public, Nonce: "nonce", Signature: base64.StdEncoding.EncodeToString(signature)}, public},
		{strict, Credentials{NKey: public, Nonce: "other", Signature: signed}, refused},
		{strict, Credentials{NKey: public, Signature: base64.RawURLEncoding.EncodeToString(must(key.Sign(nil)))}, refused},
		{strict, Credentials{User: public}, refused},
		{lenient, Credentials{}, "plain"},
		{lenient, Credentials{User: "plain", Password: "wrong"}, refused},
		{lenient, Credentials{Token: "stray"}, refused},
		{token, Credentials{Token: "four"}, ""},
		{token, Credentials{Token: "five"}, refused},
		{token, Credentials{}, refused},
	} {
		if got := nameOrRefused(c.by.Login(c.with)); got != c.want {
			t.Errorf("case %d: %q, want %q", i, got, c.want)
		}
	}
}

func TestCertificateNamesTheUser(t *testing.T) {
	a := must(New(Config{MapCertificates: true, Users: []User{
		{Name: "ops@example.com"}, {Name: "worker.example.com"}, {Name: "spiffe://example.com/api"},
		{Name: `o=Acme\, Inc., CN=billing`},
	}}))
	named := func(common string, organizations ...string) x509.Certificate {
		names := []pkix.AttributeTypeAndValue{{Type: asn1.ObjectIdentifier{2, 5, 4, 3}, Value: common}}
		for _, o := range organizations {
			names = append(names, pkix.AttributeTypeAndValue{Type: asn1.ObjectIdentifier{2, 5, 4, 10}, Value: o})
		}
		return x509.Certificate{Subject: pkix.Name{Names: names}}
	}
	for i, c := range []struct {
		cert x509.Certificate
		want string
	}{
		{x509.Certificate{EmailAddresses: []string{"ops@example.com"}, DNSNames: []string{"worker.example.com"}}, "ops@example.com"},
		{x509.Certificate{DNSNames: []string{"other", "Worker.example.com"}}, "worker.example.com"},
		{x509.Certificate{URIs: []*url.URL{must(url.Parse("spiffe://example.com/api"))}}, "spiffe://example.com/api"},
		{named("billing", "Acme, Inc."), `o=Acme\, Inc., CN=billing`},
		{named("billing"), refused},
		{named("billing", "Acme, Inc.", "Other"), refused},
		{named(`billing",O="Acme, Inc.`), refused},
		{x509.Certificate{}, refused},
	} {
		if got := nameOrRefused(a.Login(Credentials{Certificate: &c.cert})); got != c.want {
			t.Errorf("case %d: %q, want %q", i, got, c.want)
		}
	}
	for _, via := range []ConnectionType{Standard, InProcess} {
		if _, err := a.Login(Credentials{User: "ops@example.com", Connection: via}); err == nil {
			t.Errorf("%s: a name passed for a certificate", via)
		}
	}
}

func TestRecheck(t *testing.T) {
	user := func(password Secret, p *Permissions) *Authenticator {
		return must(New(Config{Users: []User{{Name: "a", Password: password, Permissions: p}}}))
	}
	id := must(user("one", nil).Login(Credentials{User: "a", Password: "one"}))
	if again := must(user("one", &Permissions{Publish: &Rules{HasAllow: true}}).Recheck(id)); again.Policy.Write("x").Allowed {
		t.Error("the new permissions do not apply")
	}
	anonymous := must(must(New(Config{})).Login(Credentials{}))
	byToken := must(must(New(Config{Token: "one"})).Login(Credentials{Token: "one"}))
	for name, got := range map[string]string{
		"new password": nameOrRefused(user("two", nil).Recheck(id)),
		"user removed": nameOrRefused(must(New(Config{Token: "one"})).Recheck(id)),
		"logins added": nameOrRefused(user("one", nil).Recheck(anonymous)),
		"new token":    nameOrRefused(must(New(Config{Token: "two"})).Recheck(byToken)),
	} {
		if got != refused {
			t.Errorf("%s: the client stays", name)
		}
	}
}

func TestSecretsNeverPrint(t *testing.T) {
	seed := string(must(must(nkeys.CreateUser()).Seed()))
	config := Config{Users: []User{{Name: "a", Password: "$2a$hunter2"}}, Token: "hunter2"}
	var out bytes.Buffer
	_, badHash := New(config)
	_, badKey := New(Config{Users: []User{{NKey: seed}}})
	if badHash == nil || badKey == nil {
		t.Fatalf("bad hash: %v; seed as key: %v", badHash, badKey)
	}
	fmt.Fprintf(&out, "%v %+v %#v %q %s %v %v", config, config, config, config.Token, must(json.Marshal(config)), badHash, badKey)
	slog.New(slog.NewTextHandler(&out, nil)).Info("", "token", config.Token, "config", config)
	if strings.Contains(out.String(), "hunter2") || strings.Contains(out.String(), seed) {
		t.Error(out.String())
	}
}

func FuzzDistinguishedName(f *testing.F) {
	f.Add(`CN=a\,b, O=c+OU=d`)
	f.Fuzz(func(t *testing.T, name string) {
		key, ok := nameKey(name)
		if spaced, _ := nameKey(" " + name); ok && spaced != key {
			t.Fatalf("%q and %q", key, spaced)
		}
	})
}
