package broker

import (
	"github.com/dotbus/dotbus/internal/transport"
	"github.com/dotbus/dotbus/internal/wire"
)

// info returns what the server says of itself to this client.
func (s *Session) info() wire.Info {
	br := s.broker
	br.mu.Lock()
	info := br.info
	br.mu.Unlock()
	set := br.settings.Load()
	info.Headers, info.MaxPayload = !set.NoHeaderSupport, set.Limits.MaxPayload
	info.JetStream, info.Domain = set.JetStream.Enabled, set.JetStream.Domain
	info.AuthRequired = set.authenticator(s.conn.Kind()).Required()
	set.describeTLS(s.conn, &info)
	info.ClientID, info.Nonce = s.id, s.nonce
	if addr := s.conn.RemoteAddr(); addr.IsValid() {
		info.ClientIP = addr.Addr().Unmap().String()
	}
	if s.conn.Kind() == transport.WebSocket {
		info.ConnectURLs = info.WSConnectURLs
	}
	info.WSConnectURLs = nil
	if in := s.login.Load(); in != nil {
		info.MaxPayload = in.parser.MaxPayload
	}
	return info
}

// greet follows the first PONG with an INFO, which has the account's limits and
// whatever has changed since the client connected.
func (s *Session) greet(b *Batch) {
	s.mu.Lock()
	due := !s.greeted && s.client.takesInfo
	s.greeted = true
	s.mu.Unlock()
	if due {
		a, info := s.login.Load().Account, s.info()
		info.ConnectInfo, info.Account, info.SystemAccount = true, a.name, a == s.broker.SystemAccount()
		s.send(b, info.Line())
	}
}

// announce sends a fresh INFO, if the client can take one.
func (s *Session) announce() {
	s.mu.Lock()
	due := s.greeted && s.client.takesInfo
	s.mu.Unlock()
	if due {
		info := s.info()
		s.sendNow(info.Line())
	}
}
