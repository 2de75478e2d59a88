package transport

import (
	"crypto/tls"
	"errors"
	"testing"

	"github.com/dotbus/dotbus/internal/certtest"
)

func TestDial(t *testing.T) {
	byAddress := clientTLS.Clone()
	byAddress.ServerName = ""
	for policy, config := range map[*TLS]*tls.Config{nil: nil, {Config: serverTLS, First: true, Timeout: patience}: byAddress} {
		s := newSite(t, Options{})
		l := s.listen(policy)
		serve, _ := greeter(echo)
		l.Serve(serve)

		heard := make(chan string, 1)
		listen, _ := greeter(func(_ *peer, in []byte) (int, int) {
			if len(in) < 2*len(greeting) {
				return 0, 2 * len(greeting)
			}
			heard <- string(in)
			return len(in), 0
		})
		c := must(s.hub.Dial(t.Context(), l.Addr().String(), config, listen))
		if got := within(t, heard); got != greeting+greeting || (c.TLS() != nil) != (config != nil) || c.RemoteAddr() != l.Addr() {
			t.Errorf("heard %q from %v, with TLS state %v", got, c.RemoteAddr(), c.TLS())
		}
	}
}

func TestDialChecksTheCertificate(t *testing.T) {
	s := newSite(t, Options{})
	l := s.listen(&TLS{Config: serverTLS, First: true, Timeout: patience})
	accept, _ := greeter(echo)
	l.Serve(accept)
	if _, err := s.hub.Dial(t.Context(), l.Addr().String(), certtest.NewAuthority().Config(), accept); !errors.Is(err, ErrHandshake) {
		t.Errorf("got %v", err)
	}
}

func TestUnfinishedHandshakesHoldUpNobody(t *testing.T) {
	s := newSite(t, Options{})
	l := s.listen(&TLS{Config: serverTLS, First: true, Timeout: 2 * patience})
	accept, _ := greeter(echo)
	l.Serve(accept)
	for range cap(handshakeTurns) + 1 {
		_, _ = s.dial(l).Write([]byte{handshakeRecord})
	}
	expect(t, tls.Client(s.dial(l), clientTLS), greeting)
}
