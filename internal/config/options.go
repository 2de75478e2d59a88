// Package config reads configuration files in nats-server's syntax into typed,
// validated Options.
//
// A file goes through three steps: the parser turns text into a tree of values,
// with includes and variables resolved; tables of keys decode the tree into
// Options; and finish applies the defaults and rules that span several keys.
// Every key in those tables is either honoured or refused by name.
package config

import (
	"crypto/tls"
	"net"
	"net/url"
	"strconv"
	"time"

	"github.com/dotbus/dotbus/internal/auth"
	"github.com/dotbus/dotbus/internal/subject"
)

// Names of the accounts that always exist.
const (
	GlobalAccount        = "$G"   // holds the users that name no account
	DefaultSystemAccount = "$SYS" // receives system events unless system_account names another
)

// Unlimited is the value of a stream quota that sets no bound.
const Unlimited = -1

// Options is the whole configuration of one server. Load and Parse return it
// validated and with every default filled in; treat it as read-only after that.
type Options struct {
	ServerName string   // empty: the server's id serves as its name
	ServerTags []string // lower case; streams are placed by them

	Listen          Address // the client port
	ClientAdvertise string  // host or host:port told to clients in place of Listen
	TLS             *TLS    // nil: plain TCP
	AllowNonTLS     bool    // with TLS, accept plain clients too
	NoHeaderSupport bool

	Limits   Limits
	LameDuck LameDuck
	Log      Log
	PIDFile  string

	// Users holds every login, each with its effective permissions and the name
	// of its account, which is never empty.
	Users       []auth.User
	Token       auth.Secret // a login to the global account; excludes Users
	NoAuthUser  string      // the user that a client without credentials becomes
	AuthTimeout time.Duration

	// Accounts is sorted by name and always holds GlobalAccount and SystemAccount.
	Accounts      []*Account
	SystemAccount string

	JetStream JetStream
	WebSocket WebSocket
	HTTP      HTTP
	Cluster   Cluster

	File     string    // the file these options came from, if any
	Warnings []Problem // things to log at start-up

	override func(*Options) // applied again on reload
}

// Address is where a listener binds.
type Address struct {
	// Host left empty by the file and the override becomes loopback, or all
	// interfaces if the listener has a login.
	Host string
	Port int // 0 picks a free port
	// LoopbackByDefault reports that Host is loopback only because none was given
	// and the listener has no login. The server should log how to open it up.
	LoopbackByDefault bool

	openByDefault bool // no host was given, and the listener has a login
}

// String returns the address in the form net.Listen takes.
func (a Address) String() string { return net.JoinHostPort(a.Host, strconv.Itoa(a.Port)) }

// Limits bounds what clients may use.
type Limits struct {
	MaxPayload       int // bytes of headers and payload in one message
	MaxControlLine   int // bytes in one protocol line
	MaxPending       int // bytes queued for one connection
	MaxConnections   int
	MaxSubscriptions int // per connection; 0 is unlimited
	PingInterval     time.Duration
	PingMax          int           // unanswered pings before a connection is stale
	WriteDeadline    time.Duration // how long a client may take no bytes at all
}

// LameDuck paces a gradual shutdown.
type LameDuck struct {
	Duration    time.Duration // the whole shutdown, GracePeriod included
	GracePeriod time.Duration // the wait before the first client is closed
}

// Log says what is logged, and where.
type Log struct {
	File  string // empty: standard error
	Debug bool
	Trace bool // also log protocol operations
	Time  bool // put a timestamp on each line
	UTC   bool
}

// TLS secures one listener.
type TLS struct {
	CertFile, KeyFile string
	CAFile            string // authorities that peers' certificates are checked against
	Verify            bool   // require a client certificate
	VerifyAndMap      bool   // and take the user's name from it; implies Verify
	MinVersion        uint16 // 0 is TLS 1.2
	CipherSuites      []uint16
	Curves            []tls.CurveID
	Timeout           time.Duration // for the handshake
	HandshakeFirst    bool          // shake hands before sending INFO
	// HandshakeFallback, with HandshakeFirst, is how long to wait for the client's
	// hello before sending INFO in the clear after all. Zero never falls back.
	HandshakeFallback time.Duration

	// Config is built from the fields above, with the files loaded. CAFile fills
	// both ClientCAs and RootCAs.
	Config *tls.Config
}

// Account is one subject space.
type Account struct {
	Name      string
	Limits    AccountLimits
	JetStream *Quota  // nil: the account has no streams
	Schema    *Schema // nil: any subject may be published
	Mappings  []Mapping
	Exports   []Export
	Imports   []Import // each is known to be covered by an export open to this account
}

// AccountLimits bounds an account's clients. Zero is unlimited.
type AccountLimits struct {
	MaxConnections   int
	MaxSubscriptions int // per connection
	MaxPayload       int
}

// Quota bounds an account's streams. A limit that was not given is Unlimited.
type Quota struct {
	MaxMemory            int64
	MaxStore             int64
	MaxStreams           int
	MaxConsumers         int // per stream
	MaxAckPending        int
	MemoryMaxStreamBytes int64
	StoreMaxStreamBytes  int64
	MaxBytesRequired     bool // every stream must set max_bytes
}

// Mapping rewrites the subject of messages published in an account.
type Mapping struct {
	Source       string
	Destinations []Destination
}

// Destination is one target of a Mapping. The weights of those that are not
// copies add up to at most 100; the remaining share keeps its subject.
type Destination struct {
	Subject   string             // as written, with its functions
	Transform *subject.Transform // from the mapping's Source to Subject
	Weight    int                // per cent of messages, 0 to 100
	Copy      bool               // gets a copy, and the message goes on as well
}

// Export offers subjects to other accounts.
type Export struct {
	Service  bool // requests and their replies; otherwise a stream of messages
	Subject  string
	Accounts []string // who may import it; nil is everyone

	// For services: whether one request may get several replies, and how long
	// its reply subject stays open.
	ManyResponses     bool
	ResponseThreshold time.Duration
}

// Import brings another account's export into this account.
type Import struct {
	Service bool
	Account string // the exporter
	Subject string // in the exporter's account
	Local   string // in this account, as a pattern; prefix and to are applied

	// Transform follows the message: from Subject to Local for a stream, from
	// Local to Subject for a service. It is nil if the two are the same.
	Transform *subject.Transform

	// Copied from the export, for services.
	ManyResponses     bool
	ResponseThreshold time.Duration
}

// JetStream configures streams.
type JetStream struct {
	Enabled      bool
	StoreDir     string
	MaxMemory    int64 // bytes in memory streams; Unlimited leaves it to the size of the machine
	MaxStore     int64 // bytes in file streams; Unlimited leaves it to the disk
	Domain       string
	SyncInterval time.Duration // for persist_mode async streams only; 0 is always

	// Server-wide bounds on what streams and consumers may ask for; 0 sets none.
	MaxAckPending      int
	MaxRequestBatch    int
	MaxDuplicateWindow time.Duration
}

// WebSocket configures the listener for WebSocket clients.
type WebSocket struct {
	Enabled          bool
	Listen           Address
	Advertise        string
	TLS              *TLS // nil only if the file says no_tls
	Compression      bool
	SameOrigin       bool
	AllowedOrigins   []string // each scheme://host[:port]
	HandshakeTimeout time.Duration
	NoAuthUser       string // Options.NoAuthUser unless the block names its own
}

// HTTP configures the monitoring listener.
type HTTP struct {
	Enabled  bool
	Listen   Address
	BasePath string // empty, or "/prefix" with no slash at the end
	TLS      *TLS
	// UseServerTLS takes the certificate from Options.TLS, as https_port asks.
	// Loading resolves it into TLS.
	UseServerTLS bool
	// User and Password are a basic-authentication login; Password may be a bcrypt hash.
	User     string
	Password auth.Secret
}

// Cluster configures the links to other servers.
type Cluster struct {
	Enabled     bool
	Name        string
	Listen      Address
	Advertise   string
	NoAdvertise bool       // do not tell clients about the other servers
	Routes      []*url.URL // each has a port; may carry a login, so log with Redacted
	User        string
	Password    auth.Secret
	AuthTimeout time.Duration
	TLS         *TLS
}

// Account returns the named account, or nil.
func (o *Options) Account(name string) *Account {
	for _, a := range o.Accounts {
		if a.Name == name {
			return a
		}
	}
	return nil
}

// HasLogins reports whether any user or token is configured.
func (o *Options) HasLogins() bool { return len(o.Users) > 0 || o.Token != "" }
