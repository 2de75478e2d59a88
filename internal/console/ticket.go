package console

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/json"
	"time"
)

// ticketLife is how long a tab can come back without the password.
const ticketLife = 12 * time.Hour

// tickets seals logins, so that a tab survives a refresh without storing a password. The
// key ends with the process, and the broker checks the login inside at every use.
type tickets struct{ sealer cipher.AEAD }

type ticket struct {
	Login   credentials
	Expires time.Time
}

func newTickets() (tickets, error) {
	key := make([]byte, 32)
	_, _ = rand.Read(key) // it never fails
	block, err := aes.NewCipher(key)
	if err != nil {
		return tickets{}, err
	}
	sealer, err := cipher.NewGCMWithRandomNonce(block)
	return tickets{sealer}, err
}

func (t tickets) seal(login credentials, now time.Time) []byte {
	plain, _ := json.Marshal(ticket{login, now.Add(ticketLife)}) // strings and a time
	return t.sealer.Seal(nil, nil, plain, nil)
}

// open returns no credentials for a ticket that is stale or not ours.
func (t tickets) open(sealed []byte, now time.Time) credentials {
	var opened ticket
	plain, err := t.sealer.Open(nil, nil, sealed, nil)
	if err != nil || json.Unmarshal(plain, &opened) != nil || now.After(opened.Expires) {
		return credentials{}
	}
	return opened.Login
}
