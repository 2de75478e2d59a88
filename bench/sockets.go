package main

import (
	"bufio"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/subtle"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"
)

const dialPatience = 15 * time.Second

func openTCP(s *site, node int) (net.Conn, error) {
	return net.DialTimeout("tcp", s.addr(node), dialPatience)
}

// openTLS reads the server's greeting, which comes in the clear, and then starts TLS.
func openTLS(s *site, node int) (net.Conn, error) {
	socket, err := openTCP(s, node)
	if err != nil {
		return nil, err
	}
	_ = socket.SetDeadline(time.Now().Add(dialPatience))
	if _, err := bufio.NewReader(socket).ReadString('\n'); err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return tls.Client(socket, s.trust), nil
}

// writeIdentity saves a new certificate and its key, and returns a client config that trusts it.
func writeIdentity(path string) (*tls.Config, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{DNSNames: []string{"localhost"}, NotAfter: time.Now().Add(24 * time.Hour)}
	certificate, errCertificate := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	private, errKey := x509.MarshalPKCS8PrivateKey(key)
	if err := errors.Join(errCertificate, errKey); err != nil {
		return nil, err
	}
	text := slices.Concat(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(text)
	return &tls.Config{RootCAs: roots, ServerName: "localhost"}, os.WriteFile(path, text, 0o600)
}

// webSocket is a client cut down to binary frames. Libraries mask and send 4 KiB at a
// time, which would make the load the limit.
type webSocket struct {
	net.Conn
	in     *bufio.Reader
	unread int // of the current frame

	mu   sync.Mutex
	out  []byte
	mask [4096]byte // one key, repeated
}

func openWebSocket(*site, int) (net.Conn, error) { return dialWebSocket(webSocketPort, "/") }

func dialWebSocket(port int, path string) (net.Conn, error) {
	socket, err := net.DialTimeout("tcp", fmt.Sprint("127.0.0.1:", port), dialPatience)
	if err != nil {
		return nil, err
	}
	_ = socket.SetDeadline(time.Now().Add(dialPatience))
	fmt.Fprint(socket, "GET "+path+" HTTP/1.1\r\nHost: 127.0.0.1\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"+
		"Sec-WebSocket-Key: ZG90YnVzIGJlbmNobWFyaw==\r\nSec-WebSocket-Version: 13\r\n\r\n")
	w := &webSocket{Conn: socket, in: bufio.NewReaderSize(socket, 128<<10)}
	response, err := http.ReadResponse(w.in, nil)
	if err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusSwitchingProtocols {
		return nil, errors.Join(errors.New(response.Status), socket.Close())
	}
	for i := range w.mask {
		w.mask[i] = "\x37\xfa\x21\x3d"[i%4]
	}
	return w, nil
}

// The parts of a frame's first two bytes.
const (
	finalBinary    = 0x82
	controlFrame   = 0x08
	masked         = 0x80
	twoByteSize    = 126
	eightByteSize  = 127
	largestTwoByte = 1<<16 - 1
)

func (w *webSocket) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	out := w.out[:0]
	out = append(out, finalBinary)
	switch {
	case len(p) < twoByteSize:
		out = append(out, masked|byte(len(p)))
	case len(p) <= largestTwoByte:
		out = binary.BigEndian.AppendUint16(append(out, masked|twoByteSize), uint16(len(p)))
	default:
		out = binary.BigEndian.AppendUint64(append(out, masked|eightByteSize), uint64(len(p)))
	}
	out = slices.Grow(append(out, w.mask[:4]...), len(p))
	for part := range slices.Chunk(p, len(w.mask)) {
		out = out[:len(out)+subtle.XORBytes(out[len(out):cap(out)], part, w.mask[:])]
	}
	w.out = out
	_, err := w.Conn.Write(out)
	return len(p), err
}

func (w *webSocket) Read(p []byte) (int, error) {
	for w.unread == 0 {
		if err := w.startFrame(); err != nil {
			return 0, err
		}
	}
	n, err := w.in.Read(p[:min(len(p), w.unread)])
	w.unread -= n
	return n, err
}

func (w *webSocket) startFrame() error {
	var head [8]byte
	if _, err := io.ReadFull(w.in, head[:2]); err != nil {
		return err
	}
	if head[0]&controlFrame != 0 {
		return fmt.Errorf("WebSocket control frame %#x", head[0])
	}
	var err error
	switch w.unread = int(head[1]); w.unread {
	case twoByteSize:
		_, err = io.ReadFull(w.in, head[:2])
		w.unread = int(binary.BigEndian.Uint16(head[:]))
	case eightByteSize:
		_, err = io.ReadFull(w.in, head[:])
		w.unread = int(binary.BigEndian.Uint64(head[:]))
	}
	return err
}
