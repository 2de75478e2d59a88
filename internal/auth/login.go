package auth

import (
	"cmp"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nkeys"
)

// Credentials are what a client presents.
type Credentials struct {
	User            string
	Password, Token Secret

	NKey      string
	Signature string // of Nonce, in base64
	Nonce     string // what the server sent this connection

	Certificate *x509.Certificate // only if TLS has verified it
	Connection  ConnectionType
}

// method is how a client proved who it is.
type method uint8

const (
	anonymously method = iota
	byToken
	byPassword
	byNKey
	byCertificate
)

// Identity is a client that has logged in.
type Identity struct {
	Name    string // the user's name or nkey; empty with a token or no logins
	Account string
	Policy  *Policy

	method     method
	secret     digest // of the password or token, as configured
	connection ConnectionType
}

// member is a user, ready for logins.
type member struct {
	name, account string
	password      *Verifier // nil if the user cannot log in with one
	policy        *Policy
	connections   []ConnectionType
}

// Authenticator checks logins against one [Config]. It is safe for concurrent use.
type Authenticator struct {
	byName, byNKey  map[string]*member
	bySubject       map[string]*member // of a certificate
	guest           *member            // no_auth_user
	token           *Verifier
	mapCertificates bool

	// decoy is checked for a name that is unknown, so that the time taken does
	// not tell which users exist.
	decoy *Verifier
}

var errNoCredentials = errors.New("the client sent no credentials")

// New checks config and returns its authenticator.
func New(config Config) (*Authenticator, error) {
	a := &Authenticator{
		byName: map[string]*member{}, byNKey: map[string]*member{}, bySubject: map[string]*member{},
		mapCertificates: config.MapCertificates, decoy: &Verifier{},
	}
	policies := map[*Permissions]*Policy{} // users share their defaults
	for _, u := range config.Users {
		if err := a.add(u, config, policies); err != nil {
			return nil, fmt.Errorf("user %q: %w", nameOf(u), err)
		}
	}
	if config.Token != "" {
		var err error
		if a.token, err = NewVerifier(config.Token); err != nil {
			return nil, fmt.Errorf("token: %w", err)
		}
	}
	if name := config.NoAuthUser; name != "" {
		if a.guest = cmp.Or(a.byName[name], a.byNKey[name]); a.guest == nil {
			return nil, fmt.Errorf("no_auth_user %q is not a user", name)
		}
	}
	return a, nil
}

// nameOf keeps a seed, pasted in place of the public key, out of messages.
func nameOf(u User) string {
	if u.NKey != "" && !nkeys.IsValidPublicUserKey(u.NKey) {
		return redacted
	}
	return cmp.Or(u.NKey, u.Name)
}

func (a *Authenticator) add(u User, config Config, policies map[*Permissions]*Policy) (err error) {
	if policies[u.Permissions] == nil {
		if policies[u.Permissions], err = Compile(u.Permissions); err != nil {
			return err
		}
	}
	m := &member{name: nameOf(u), account: u.Account, policy: policies[u.Permissions], connections: u.ConnectionTypes}
	known := a.byName
	switch {
	case u.NKey != "" && !nkeys.IsValidPublicUserKey(u.NKey):
		return errors.New("the nkey is not a public user key, which starts with U")
	case u.NKey != "":
		known = a.byNKey
	case u.Name == "":
		return errors.New("it has neither a name nor an nkey")
	case u.Password != "" || !config.MapCertificates && !config.MappedElsewhere:
		if m.password, err = NewVerifier(u.Password); err != nil {
			return fmt.Errorf("password: %w", err)
		}
		if m.password.hash != "" {
			a.decoy = &Verifier{hash: m.password.hash}
		}
	}
	if known[m.name] != nil {
		return errors.New("it is listed twice")
	}
	known[m.name] = m
	if key, ok := nameKey(u.Name); ok && config.MapCertificates {
		if other := a.bySubject[key]; other != nil {
			return fmt.Errorf("it names the same certificate subject as %q", other.name)
		}
		a.bySubject[key] = m
	}
	return nil
}

func (a *Authenticator) isOpen() bool {
	return len(a.byName) == 0 && len(a.byNKey) == 0 && a.token == nil && !a.mapCertificates
}

// Required reports whether a client without credentials is refused.
func (a *Authenticator) Required() bool { return !a.isOpen() && a.guest == nil }

// NeedsNonce reports whether clients must be sent a nonce to sign.
func (a *Authenticator) NeedsNonce() bool { return len(a.byNKey) > 0 }

// MayBlock reports whether Login can take long, because a secret is a bcrypt hash.
func (a *Authenticator) MayBlock() bool {
	return a.decoy.hash != "" || a.token != nil && a.token.hash != ""
}

// NewNonce returns a challenge for one connection.
func NewNonce() string { return rand.Text() }

// Login says who presented the credentials. It may block, to check a bcrypt
// hash. The error is for the log: a client must learn only that it was refused.
func (a *Authenticator) Login(c Credentials) (*Identity, error) {
	switch {
	case a.isOpen():
		return &Identity{connection: c.Connection}, nil
	case a.mapCertificates && c.Certificate != nil:
		m, err := a.userOf(c.Certificate)
		if err != nil {
			return nil, err
		}
		return m.admit(byCertificate, c.Connection)
	case c.NKey == "" && c.User == "" && c.Password == "" && c.Token == "":
		return a.admitGuest(c.Connection)
	case a.mapCertificates && c.Connection != InProcess:
		return nil, errors.New("the client sent no certificate")
	case c.NKey != "":
		return a.loginByNKey(c)
	case a.token != nil && c.Token != "":
		if err := a.token.Verify(c.Token); err != nil {
			return nil, err
		}
		return &Identity{method: byToken, secret: a.token.configured, connection: c.Connection}, nil
	}
	m := a.byName[c.User]
	if m == nil || m.password == nil {
		if err := a.decoy.Verify(c.Password); errors.Is(err, ErrBusy) {
			return nil, err
		}
		// The name stays out of the log: people type passwords and tokens there.
		return nil, errors.New("no user of that name has a password")
	}
	if err := m.password.Verify(c.Password); err != nil {
		return nil, fmt.Errorf("user %q: %w", m.name, err)
	}
	return m.admit(byPassword, c.Connection)
}

func (a *Authenticator) admitGuest(connection ConnectionType) (*Identity, error) {
	if a.guest == nil {
		return nil, errNoCredentials
	}
	return a.guest.admit(anonymously, connection)
}

// toURLAlphabet lets a signature come in either base64 alphabet, padded or not.
var toURLAlphabet = strings.NewReplacer("+", "-", "/", "_", "=", "")

func (a *Authenticator) loginByNKey(c Credentials) (*Identity, error) {
	m := a.byNKey[c.NKey]
	if m == nil {
		return nil, errors.New("no user has that nkey")
	}
	key, keyErr := nkeys.FromPublicKey(c.NKey)
	signature, err := base64.RawURLEncoding.DecodeString(toURLAlphabet.Replace(c.Signature))
	if keyErr != nil || err != nil || c.Nonce == "" || key.Verify([]byte(c.Nonce), signature) != nil {
		return nil, fmt.Errorf("user %q: the signature does not match the nonce", m.name)
	}
	return m.admit(byNKey, c.Connection)
}

func (m *member) admit(how method, connection ConnectionType) (*Identity, error) {
	if len(m.connections) > 0 && !slices.Contains(m.connections, connection) {
		return nil, fmt.Errorf("user %q: %s is not among its allowed_connection_types", m.name, connection)
	}
	id := &Identity{Name: m.name, Account: m.account, Policy: m.policy, method: how, connection: connection}
	if how == byPassword {
		id.secret = m.password.configured
	}
	return id, nil
}

// User returns the account and the policy of the user with that name or nkey, if there is one.
func (a *Authenticator) User(name string) (account string, policy *Policy, found bool) {
	if m := cmp.Or(a.byNKey[name], a.byName[name]); m != nil {
		return m.account, m.policy, true
	}
	return "", nil, false
}

// Recheck returns what a client that logged in under an earlier config is
// under this one, or an error if its login is gone or its secret has changed.
// It never blocks.
func (a *Authenticator) Recheck(old *Identity) (*Identity, error) {
	named, keyed := a.byName[old.Name], a.byNKey[old.Name]
	switch {
	case a.isOpen():
		return &Identity{connection: old.connection}, nil
	case old.method == anonymously:
		return a.admitGuest(old.connection)
	case a.mapCertificates != (old.method == byCertificate) && old.connection != InProcess:
	case old.method == byToken && a.token != nil && a.token.configured.equal(old.secret):
		return old, nil
	case old.method == byNKey && keyed != nil:
		return keyed.admit(byNKey, old.connection)
	case old.method == byCertificate && named != nil,
		old.method == byPassword && named != nil && named.password != nil && named.password.configured.equal(old.secret):
		return named.admit(old.method, old.connection)
	}
	return nil, errors.New("the login was removed or changed")
}
