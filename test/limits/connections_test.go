//go:build linux && !race

package limits

import (
	"bufio"
	"bytes"
	"compress/flate"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/nats-io/nats.go"
)

const (
	allPorts  = "http: 127.0.0.1:-1\nwebsocket { listen: 127.0.0.1:-1, no_tls: true, compression: true, handshake_timeout: 1m }\n"
	hello     = "CONNECT {\"verbose\":false}\r\n"
	webSocket = "GET / HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n" +
		"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Extensions: permessage-deflate\r\n\r\n"
)

func (s *server) dial(port string) net.Conn {
	conn, err := net.Dial("tcp", s.address(port))
	must(s.t, err)
	s.t.Cleanup(func() { conn.Close() })
	must(s.t, conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

// raw sends commands, and returns once the server has acted on them. It reads nothing after that.
func (s *server) raw(commands string) net.Conn {
	s.t.Helper()
	conn := s.dial("clients")
	_, err := io.WriteString(conn, commands+"PING\r\n")
	must(s.t, err)
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		if lines.Text() == "PONG" {
			return conn
		}
	}
	s.t.Fatalf("no PONG after %.100q", commands)
	return nil
}

// frame is the head of a client's WebSocket frame, with a mask that changes nothing.
func frame(flags byte, size int) string {
	return string(binary.BigEndian.AppendUint64([]byte{flags, 0x80 | 127}, uint64(size))) + "\x00\x00\x00\x00"
}

func TestEndlessInputIsCutOff(t *testing.T) {
	var packed bytes.Buffer
	packer, _ := flate.NewWriter(&packed, flate.BestSpeed)
	_, _ = io.WriteString(packer, filler(64*mib))
	must(t, packer.Flush())

	s := serve(t, 150, allPorts)
	for name, c := range map[string]struct{ port, start, repeated string }{
		"login":              {"clients", "CONNECT ", filler(mib)},
		"control line":       {"clients", hello + "SUB ", filler(mib)},
		"payload":            {"clients", hello + "PUB a 1048577\r\n", filler(mib)},
		"huge payload":       {"clients", hello + "PUB a 9223372036854775807\r\n", filler(mib)},
		"huge header":        {"clients", hello + "HPUB a 4294967297 4294967298\r\n", filler(mib)},
		"HTTP header":        {"monitoring", "GET /varz HTTP/1.1\r\nX: ", filler(mib)},
		"WebSocket upgrade":  {"WebSocket clients", "GET / HTTP/1.1\r\nX: ", filler(mib)},
		"WebSocket frame":    {"WebSocket clients", webSocket + frame(0x82, 1<<62), filler(mib)},
		"compressed message": {"WebSocket clients", webSocket + frame(0xc2, 1<<40), packed.String()},
	} {
		conn := s.dial(c.port)
		_, err := io.WriteString(conn, c.start)
		for sent := 0; err == nil && sent < 1024*mib; sent += len(c.repeated) {
			_, err = io.WriteString(conn, c.repeated)
		}
		if err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%s: the connection stayed open: %v", name, err)
		}
	}
	s.logged(`(maximum control line exceeded)`)
	s.logged(`(?i)(maximum payload)`)

	inbox, next := s.inbox()
	must(t, s.Publish(inbox, make([]byte, mib)))
	equal(t, "the largest payload", len(next().Data), mib)
}

// Each subscriber stays under max_pending, so only the bound on all queues together can stop them.
func TestSlowSubscribersShareABound(t *testing.T) {
	s := serve(t, 750, "")
	const subscribers = 40
	for i := range subscribers {
		s.raw(fmt.Sprintf("%sSUB slow.%d 1\r\n", hello, i))
	}
	payload := make([]byte, mib)
	for i := range 24 * subscribers {
		must(t, s.Publish(fmt.Sprint("slow.", i%subscribers), payload))
	}
	must(t, s.FlushTimeout(patience))
	s.logged(`(slow consumer)`)
}

// The server remembers the reply subject of each request that crosses accounts,
// or that goes to a user with allow_responses.
func TestUnansweredRequestsWithLongReplySubjects(t *testing.T) {
	for _, user := range []string{"importer", "neighbour"} {
		t.Run(user, func(t *testing.T) {
			s := serve(t, 250, `no_auth_user: `+user+`
accounts {
  CALLER {
    jetstream: enabled
    users: [{user: importer, password: p}]
    imports: [{service: {account: SERVICE, subject: "ask.*"}}]
  }
  SERVICE {
    jetstream: enabled
    users: [{user: neighbour, password: p}, {user: service, password: p, permissions: {allow_responses: true}}]
    exports: [{service: "ask.*"}]
  }
}`)
			service := s.connect(nats.UserInfo("service", "p"))
			_, err := service.Subscribe("ask.*", func(m *nats.Msg) {
				if m.Subject == "ask.last" {
					_ = m.Respond([]byte("answered"))
				}
			})
			must(t, err)
			must(t, service.FlushTimeout(patience))
			long := filler(3900)
			for round := range 80 {
				for i := range 1000 {
					must(t, s.PublishRequest("ask.more", fmt.Sprint(long, round*1000+i), nil))
				}
				s.expect("answered", message("ask.last", ""))
			}
		})
	}
}

func TestATraceListsAThousandEvents(t *testing.T) {
	s := serve(t, 200, "")
	s.raw(hello + list(50_000, "SUB traced %d\r\n", ""))
	inbox, next := s.inbox()
	must(t, s.PublishMsg(message("traced", "", "Nats-Trace-Dest", inbox, "Nats-Trace-Only", "true")))
	report := said(next())
	equal(t, "deliveries listed", strings.Count(report, `"type":"eg"`), 999)
	match(t, `"omitted":49001\b`, report)
}

func TestRequestsForReports(t *testing.T) {
	s := serve(t, 200, "")
	for _, subject := range []string{"$SYS.REQ.SERVER.PING.CONNZ", "$DOTBUS.INSIGHT.TOPOLOGY"} {
		padded := func(size int) *nats.Msg { return message(subject, "{"+strings.Repeat(" ", size-2)+"}") }
		s.expect(`"connections"|"nodes"`, padded(16*kib))
		s.expect("larger than 16384 bytes", padded(16*kib+1))
		equal(t, "refusals", s.flood(20, "larger than", func(int) *nats.Msg { return padded(mib) }), 20)
		equal(t, "answers", s.flood(2000, `"connections"|"nodes"|"code":(429|503)`, func(int) *nats.Msg { return padded(16 * kib) }), 2000)
	}
}

// greeted dials the client port so many times, and returns the connections that were not turned away.
func (s *server) greeted(count int) (open []net.Conn) {
	for range count {
		conn := s.dial("clients")
		_, _ = io.WriteString(conn, hello+"PING\r\n") // the server may have closed it
		for lines := bufio.NewScanner(conn); lines.Scan(); {
			if lines.Text() == "PONG" {
				open = append(open, conn)
				break
			}
		}
	}
	return open
}

func (s *server) hangUp(conns []net.Conn) {
	for _, conn := range conns {
		conn.Close()
	}
	s.await(`"num_connections":1,`, message("$SYS.REQ.SERVER.PING.CONNZ", ""))
}

func TestConnections(t *testing.T) {
	s := serve(t, 100, "max_connections: 200")
	open := s.greeted(800)
	equal(t, "connections", 1+len(open), 200)
	s.hangUp(open)
}

func TestClientsLeaveDescriptorsForStreamsAndProbes(t *testing.T) {
	t.Setenv(openFiles, "1024")
	s := serve(t, 500, allPorts)
	open := s.greeted(1200)
	if len(open) < 400 || len(open) > 512 {
		t.Errorf("%d clients got in", len(open))
	}
	s.logged(`(raise the limit on open files)`)
	s.streams(300, "")
	equal(t, "stored", s.flood(300, `"seq":1`, func(i int) *nats.Msg { return message(fmt.Sprint("S", i, ".a"), filler(256*kib)) }), 300)
	s.hangUp(open)
}

func TestProbesAreAnsweredWhenClientsAreTurnedAway(t *testing.T) {
	t.Setenv(openFiles, "1024")
	s := serve(t, 100, allPorts)
	open := s.greeted(600)
	health, err := http.Get("http://" + s.address("monitoring") + "/healthz")
	must(t, err)
	defer health.Body.Close()
	equal(t, "status", health.StatusCode, http.StatusOK)
	s.hangUp(open)
}

func TestConsolePages(t *testing.T) {
	s := serve(t, 200, allPorts)
	began, refused := time.Now(), 0
	for range 400 {
		socket, response, err := websocket.Dial(t.Context(), "http://"+s.address("monitoring")+"/console/socket", nil) //nolint:bodyclose // the socket owns it
		if response != nil && response.StatusCode == http.StatusServiceUnavailable {
			refused++
			continue
		}
		must(t, err)
		t.Cleanup(func() { _ = socket.CloseNow() })
		must(t, socket.Write(t.Context(), websocket.MessageText, []byte("{}")))
	}
	skipIfExpired(t, began)
	equal(t, "pages", 400-refused, 256)
}

func TestSubjectsInATopology(t *testing.T) {
	s := serve(t, 300, "")
	word := func(i int) string { return string([]byte{'w', 'a' + byte(i/26), 'a' + byte(i%26)}) }
	for i := range 500_000 {
		must(t, s.Publish(word(i%200)+"."+word(i/200%200)+"."+word(i/40_000)+strings.Repeat(".x", i%30), nil))
	}
	for limit, want := range map[int]int{0: 1000, 20_000: 16_384 + 1000} {
		reply, err := s.Request("$DOTBUS.INSIGHT.TOPOLOGY", fmt.Appendf(nil, `{"limit":%d}`, limit), patience)
		must(t, err)
		var topology struct{ Subjects []struct{} }
		if must(t, json.Unmarshal(reply.Data, &topology)); len(topology.Subjects) == 0 || len(topology.Subjects) > want {
			t.Errorf("%d subjects under the limit %d", len(topology.Subjects), limit)
		}
	}
	s.expect("from 1 to 20000", message("$DOTBUS.INSIGHT.TOPOLOGY", `{"limit":20001}`))
	s.expect(`"findings"`, message("$DOTBUS.INSIGHT.DOCTOR", ""))
}
