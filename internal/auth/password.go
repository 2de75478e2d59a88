package auth

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/bcrypt"
)

var (
	// ErrBusy means that a password was not checked, because too many others
	// were waiting. The client should try again.
	ErrBusy = errors.New("too many logins are waiting to be checked")

	errWrongSecret = errors.New("wrong password or token")
)

// bcryptTurns keeps a flood of logins to half of the processors.
var bcryptTurns = make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/2))

// endBcryptTurn rests for as long as the turn took, if half of the processors
// is less than one.
func endBcryptTurn(began time.Time) {
	if runtime.GOMAXPROCS(0) > 1 {
		<-bcryptTurns
		return
	}
	time.AfterFunc(time.Since(began), func() { <-bcryptTurns })
}

const maxBcryptWait = 5 * time.Second

// digest stands for a secret. Comparing digests takes the same time whatever
// the secrets' lengths, and the salt makes them useless outside this process.
type digest [sha256.Size]byte

var digestSalt = rand.Text()

func digestOf(s Secret) digest { return sha256.Sum256([]byte(digestSalt + s.Reveal())) }

func (d digest) equal(other digest) bool { return subtle.ConstantTimeCompare(d[:], other[:]) == 1 }

// Verifier checks attempts against one configured password or token.
type Verifier struct {
	configured digest
	hash       Secret // if it is a bcrypt hash
	// accepted is the attempt that last matched the hash, so that a thousand
	// clients of one user reconnect for the price of one.
	accepted atomic.Pointer[digest]
}

// NewVerifier takes a secret in the clear, or its bcrypt hash.
func NewVerifier(configured Secret) (*Verifier, error) {
	v := &Verifier{configured: digestOf(configured)}
	for _, prefix := range []string{"$2a$", "$2b$", "$2x$", "$2y$"} {
		if strings.HasPrefix(configured.Reveal(), prefix) {
			if _, err := bcrypt.Cost([]byte(configured)); err != nil {
				return nil, fmt.Errorf("it starts with %s but is not a whole bcrypt hash", prefix)
			}
			v.hash = configured
		}
	}
	return v, nil
}

// Verify returns nil if attempt is the secret. With a hash, it may block.
func (v *Verifier) Verify(attempt Secret) error {
	d := digestOf(attempt)
	if v.hash == "" && d.equal(v.configured) || v.remembers(d) {
		return nil
	}
	if v.hash == "" {
		return errWrongSecret
	}
	select {
	case bcryptTurns <- struct{}{}:
		defer endBcryptTurn(time.Now())
	case <-time.After(maxBcryptWait):
		return ErrBusy
	}
	if !v.remembers(d) && bcrypt.CompareHashAndPassword([]byte(v.hash), []byte(attempt)) != nil {
		return errWrongSecret
	}
	v.accepted.Store(&d)
	return nil
}

func (v *Verifier) remembers(d digest) bool {
	accepted := v.accepted.Load()
	return accepted != nil && d.equal(*accepted)
}
