//go:build linux && !race

package limits

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/dotbus/dotbus/internal/cli"
)

const (
	kib, mib = 1 << 10, 1 << 20

	// patience caps the time of anything that a test waits for.
	patience = time.Minute
	// A test names the memory that its process may use. At hardCap the kernel refuses it more.
	hardCap = 2048 * mib

	asDotbus = "LIMITS_RUN_DOTBUS"
	// openFiles names a variable with the limit on file descriptors.
	openFiles = "LIMITS_OPEN_FILES"
)

func TestMain(m *testing.M) {
	if os.Getenv(asDotbus) == "" {
		os.Exit(m.Run())
	}
	if err := syscall.Setrlimit(syscall.RLIMIT_DATA, &syscall.Rlimit{Cur: hardCap, Max: hardCap}); err != nil {
		panic(err)
	}
	if files, err := strconv.ParseUint(os.Getenv(openFiles), 10, 64); err == nil {
		if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: files, Max: files}); err != nil {
			panic(err)
		}
	}
	code := cli.Main(os.Args[1:])
	// The parent cannot learn this from wait4, whose figure starts at the parent's own size.
	status, _ := os.ReadFile("/proc/self/status")
	_ = os.WriteFile("status", status, 0o600)
	os.Exit(code)
}

// dotbus prepares a command that runs in dir, and is killed when the test ends or has run too long.
func dotbus(t *testing.T, dir string, args ...string) *exec.Cmd {
	self, err := os.Executable()
	must(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, self, args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), asDotbus+"=1", "GOMAXPROCS=2")
	return cmd
}

// checkPeak judges the most memory that a process had, given its /proc status file.
func checkPeak(t *testing.T, statusFile string, capMiB int) {
	t.Helper()
	status, err := os.ReadFile(statusFile)
	must(t, err)
	peak, err := strconv.Atoi(submatch(`VmHWM:\s*(\d+) kB`, status))
	must(t, err)
	if t.Logf("peak memory: %d MiB", peak/kib); peak/kib > capMiB {
		t.Errorf("that is more than %d MiB", capMiB)
	}
}

type server struct {
	*nats.Conn
	t   *testing.T
	log string
}

// serve starts a server with streams. When the test ends, it must still store a
// message for a new client, and must never have used more than capMiB.
func serve(t *testing.T, capMiB int, config string) *server {
	dir := t.TempDir()
	s := &server{t: t, log: filepath.Join(dir, "log")}
	write(t, dir, "conf", "listen: 127.0.0.1:-1\njetstream { store_dir: data }\nauthorization { timeout: 1m }\n"+config)
	log, err := os.Create(s.log)
	must(t, err)
	defer log.Close()
	cmd := dotbus(t, dir, "serve", "-c", "conf")
	cmd.Stderr = log
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if text, _ := os.ReadFile(s.log); t.Failed() {
			t.Logf("the server's log:\n%.4000s", text)
		}
	})
	s.logged(`(server is ready)`)
	s.Conn = s.connect()
	t.Cleanup(func() {
		checkPeak(t, fmt.Sprintf("/proc/%d/status", cmd.Process.Pid), capMiB)
		s.Conn = s.connect()
		s.stream("ALIVE", "")
		s.expect(`"seq":1`, message("ALIVE.a", ""))
	})
	return s
}

// logged waits for a pattern to show in the log, and returns its first group.
func (s *server) logged(pattern string) string {
	s.t.Helper()
	for end := time.Now().Add(patience); time.Now().Before(end); time.Sleep(5 * time.Millisecond) {
		text, _ := os.ReadFile(s.log)
		if found := submatch(pattern, text); found != "" {
			return found
		}
	}
	s.t.Fatalf("the log never matched %s", pattern)
	return ""
}

// address is where the server listens for "clients", "monitoring" or "WebSocket clients".
func (s *server) address(of string) string {
	return s.logged(`listening for ` + of + `.*?(127\.0\.0\.1:\d+)`)
}

func (s *server) connect(options ...nats.Option) *nats.Conn {
	conn, err := nats.Connect(s.address("clients"), append(options, nats.Timeout(patience), nats.NoReconnect(), nats.SyncQueueLen(maxFlood))...)
	must(s.t, err)
	s.t.Cleanup(conn.Close)
	return conn
}

// stream makes a stream on "NAME.>". Each of the settings ends with a comma.
func (s *server) stream(name, settings string) {
	s.t.Helper()
	s.expect(`"created"`, message("$JS.API.STREAM.CREATE."+name, fmt.Sprintf(`{%s"name":%q,"subjects":["%[2]s.>"]}`, settings, name)))
}

// message takes headers as names and values in turn.
func message(subject, payload string, headers ...string) *nats.Msg {
	m := nats.NewMsg(subject)
	m.Data = []byte(payload)
	for i := 0; i < len(headers); i += 2 {
		m.Header.Set(headers[i], headers[i+1])
	}
	return m
}

// said is a reply's status, if it has one, and its payload.
func said(m *nats.Msg) string {
	return strings.TrimSpace(m.Header.Get("Status") + " " + m.Header.Get("Description") + " " + string(m.Data))
}

// expect makes a request, whose reply must match a pattern.
func (s *server) expect(pattern string, request *nats.Msg) {
	s.t.Helper()
	reply, err := s.RequestMsg(request, patience)
	must(s.t, err)
	match(s.t, pattern, said(reply))
}

// inbox returns a subject, and a function that waits for the next message at or under it.
func (s *server) inbox() (string, func() *nats.Msg) {
	subject := s.NewInbox()
	sub, err := s.SubscribeSync(subject + ".>")
	must(s.t, err)
	must(s.t, sub.SetPendingLimits(-1, -1))
	return subject + ".r", func() *nats.Msg {
		s.t.Helper()
		m, err := sub.NextMsg(patience)
		must(s.t, err)
		return m
	}
}

// maxFlood is how many replies a client can hold unread.
const maxFlood = 1 << 18

// flood sends requests without waiting, and then counts the replies that match a
// pattern. A request's own reply subject, if any, is added to the inbox.
func (s *server) flood(count int, pattern string, request func(i int) *nats.Msg) (matched int) {
	s.t.Helper()
	inbox, next := s.inbox()
	for i := range count {
		m := request(i)
		m.Reply = inbox + m.Reply
		must(s.t, s.PublishMsg(m))
	}
	wanted := regexp.MustCompile(pattern)
	for range count {
		if wanted.MatchString(said(next())) {
			matched++
		}
	}
	return matched
}

// skipIfExpired gives up on counting batches or backups if the machine was so
// slow that the first may have timed out, and made room for more.
func skipIfExpired(t *testing.T, began time.Time) {
	if took := time.Since(began); took > 9*time.Second {
		t.Skipf("they last 10 s, and opening them took %v", took)
	}
}

func submatch(pattern string, text []byte) string {
	if m := regexp.MustCompile(pattern).FindSubmatch(text); m != nil {
		return string(m[1])
	}
	return ""
}

func match(t *testing.T, pattern, text string) {
	t.Helper()
	if !regexp.MustCompile(pattern).MatchString(text) {
		t.Errorf("want %s, got %.400q", pattern, text)
	}
}

func equal(t *testing.T, what string, got, want int) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %d, want %d", what, got, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, dir, name, text string) {
	must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
}

func filler(size int) string { return strings.Repeat("x", size) }

// list joins count items, with %d in each counting from 0.
func list(count int, format, separator string) string {
	var text bytes.Buffer
	for i := range count {
		fmt.Fprintf(&text, format+separator, i)
	}
	return strings.TrimSuffix(text.String(), separator)
}
