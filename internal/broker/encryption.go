package broker

import (
	"crypto/x509"
	"slices"
	"time"

	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/transport"
	"github.com/dotbus/dotbus/internal/wire"
)

// encryption returns the TLS options of the port that a kind of connection comes
// through, or nil, and whether a client may do without.
func (set *settings) encryption(kind transport.Kind) (tls *config.TLS, optional bool) {
	switch kind {
	case transport.TCP:
		return set.TLS, set.AllowNonTLS
	case transport.WebSocket:
		return set.WebSocket.TLS, false
	default:
		return nil, false
	}
}

// describeTLS tells a client whether to start a handshake.
func (set *settings) describeTLS(conn *transport.Conn, info *wire.Info) {
	if tls, optional := set.encryption(conn.Kind()); tls != nil {
		info.TLSRequired = !optional || conn.TLS() != nil && tls.HandshakeFirst
		info.TLSAvailable, info.TLSVerify = !info.TLSRequired, tls.Verify
	}
}

// loginTime is how long a new connection has to log in, its handshake included.
func (set *settings) loginTime(conn *transport.Conn) time.Duration {
	if tls, _ := set.encryption(conn.Kind()); tls != nil && conn.TLS() == nil {
		return set.AuthTimeout + tls.Timeout
	}
	return set.AuthTimeout
}

// secureEnough reports whether conn has the encryption that a new connection would
// need. The transport sees to that for new ones, so only a reload makes it false.
func (set *settings) secureEnough(conn *transport.Conn) bool {
	tls, optional := set.encryption(conn.Kind())
	if state := conn.TLS(); tls != nil && state != nil {
		return !tls.Verify || stillTrusted(state.VerifiedChains, tls.Config.ClientCAs)
	}
	return tls == nil || optional
}

// stillTrusted reports whether a client's certificate leads to one of roots, or for nil
// to the system's. Starting from its old root mostly spares checking any signature.
func stillTrusted(chains [][]*x509.Certificate, roots *x509.CertPool) bool {
	options := x509.VerifyOptions{Roots: roots, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}
	for _, chain := range chains {
		for _, link := range slices.Backward(chain) {
			if _, err := link.Verify(options); err == nil {
				return true
			}
		}
	}
	return false
}
