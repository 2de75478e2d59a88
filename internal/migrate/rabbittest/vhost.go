//go:build rabbitmq

package rabbittest

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// VHost is an empty vhost, which is deleted when its test ends.
type VHost struct {
	Name string // needs no escaping in a URL
	Addr string // host:port for AMQP
	// URL is for AMQP clients, and ManagementURL is the root of the HTTP server. Both hold the login.
	URL, ManagementURL string

	t      testing.TB
	broker *broker
}

var vhosts atomic.Int64

// New makes a vhost, and first starts the broker if need be.
func New(t testing.TB) *VHost {
	t.Helper()
	b, name := sharedBroker(t), fmt.Sprint("test", vhosts.Add(1))
	const login = User + ":" + Password + "@"
	v := &VHost{
		Name: name, Addr: b.amqpAddr, t: t, broker: b,
		URL: "amqp://" + login + b.amqpAddr + "/" + name, ManagementURL: "http://" + login + b.manageAddr,
	}
	v.API("PUT", "vhosts/"+name, "{}")
	v.API("PUT", "permissions/"+name+"/"+User, `{"configure":".*","write":".*","read":".*"}`)
	t.Cleanup(func() { v.API("DELETE", "vhosts/"+name, "") })
	return v
}

// Channel opens a connection with one channel, which last until the test ends.
func (v *VHost) Channel() *amqp.Channel {
	v.t.Helper()
	conn, err := amqp.Dial(v.URL)
	if err != nil {
		v.t.Fatal(err)
	}
	v.t.Cleanup(func() { conn.Close() })
	ch, err := conn.Channel()
	if err != nil {
		v.t.Fatal(err)
	}
	return ch
}

// API calls the management API at a path under /api/, and fails the test on an error.
func (v *VHost) API(method, path, body string) []byte {
	v.t.Helper()
	reply, err := v.broker.call(method, path, body)
	if err != nil {
		v.t.Fatal(err)
	}
	return reply
}

// Definitions exports the vhost's exchanges, queues, bindings and policies.
func (v *VHost) Definitions() []byte {
	v.t.Helper()
	return v.API("GET", "definitions/"+v.Name, "")
}

var client = &http.Client{Timeout: time.Minute, Transport: &http.Transport{DisableKeepAlives: true}}

func (b *broker) call(method, path, body string) ([]byte, error) {
	request, err := http.NewRequest(method, "http://"+b.manageAddr+"/api/"+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.SetBasicAuth(User, Password)
	request.Header.Set("Content-Type", "application/json")
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s %s: %s: %s", method, path, response.Status, reply)
	}
	return reply, err
}
