package wire

import (
	"encoding/json"
	"fmt"
)

// What clients are told, since they switch features on by it.
const (
	NATSVersion = "2.15.3" // the nats-server release whose behaviour dotbus matches
	APILevel    = 5        // the JetStream API level of that release
)

// Info is what a server says about itself.
type Info struct {
	ServerID      string   `json:"server_id"`
	ServerName    string   `json:"server_name"`
	Version       string   `json:"version"`
	DotbusVersion string   `json:"dotbus_version"`
	Proto         int      `json:"proto"`
	Go            string   `json:"go"`
	Host          string   `json:"host"`
	Port          int      `json:"port"`
	Headers       bool     `json:"headers"`
	MaxPayload    int      `json:"max_payload"`
	APILevel      int      `json:"api_lvl"`
	JetStream     bool     `json:"jetstream,omitempty"`
	Domain        string   `json:"domain,omitempty"`
	AuthRequired  bool     `json:"auth_required,omitempty"`
	TLSRequired   bool     `json:"tls_required,omitempty"`
	TLSVerify     bool     `json:"tls_verify,omitempty"`
	TLSAvailable  bool     `json:"tls_available,omitempty"`
	Nonce         string   `json:"nonce,omitempty"`
	ClientID      uint64   `json:"client_id,omitempty"`
	ClientIP      string   `json:"client_ip,omitempty"`
	Cluster       string   `json:"cluster,omitempty"`
	ConnectURLs   []string `json:"connect_urls,omitempty"`
	WSConnectURLs []string `json:"ws_connect_urls,omitempty"`
	LameDuck      bool     `json:"ldm,omitempty"`

	// Sent once, after the first PONG, to tell a client which account it is in.
	ConnectInfo   bool   `json:"connect_info,omitempty"`
	Account       string `json:"remote_account,omitempty"`
	SystemAccount bool   `json:"acc_is_sys,omitempty"`
}

// Line returns the INFO line.
func (i *Info) Line() string {
	body, _ := json.Marshal(i) // strings, numbers and booleans always encode
	return "INFO " + string(body) + crlf
}

// Hello is the body of a CONNECT command.
type Hello struct {
	Verbose      bool   `json:"verbose"`
	Echo         bool   `json:"echo"`
	Headers      bool   `json:"headers"`
	NoResponders bool   `json:"no_responders"`
	Protocol     int    `json:"protocol"` // 1: the client accepts INFO at any time
	Name         string `json:"name"`
	Lang         string `json:"lang"`
	Version      string `json:"version"`

	User      string `json:"user"`
	Password  string `json:"pass"`
	Token     string `json:"auth_token"`
	NKey      string `json:"nkey"`
	Signature string `json:"sig"`
}

// ParseHello decodes the body of a CONNECT command. It has no use for "pedantic":
// subjects are checked for every client.
func ParseHello(body []byte) (Hello, error) {
	h := Hello{Verbose: true, Echo: true}
	if err := json.Unmarshal(body, &h); err != nil {
		return Hello{}, fmt.Errorf("CONNECT is not valid: %w", err)
	}
	return h, nil
}
