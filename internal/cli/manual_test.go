package cli_test

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
)

const projectRoot = "../.."

// TestManual follows each page at the top of the project and under docs, as its reader would.
func TestManual(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the manual's commands are for sh")
	}
	scripts := t.TempDir()
	for _, page := range manualPages(t) {
		script := fmt.Sprintf("credentials\nfollow '%s'\n", page)
		name := strings.TrimSuffix(filepath.Base(page), ".md") + ".txtar"
		if err := os.WriteFile(filepath.Join(scripts, name), []byte(script), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	runScripts(t, scripts)
}

func manualPages(t *testing.T) []string {
	pages, err := filepath.Glob(projectRoot + "/*.md")
	if err != nil || len(pages) == 0 {
		t.Fatal("there is no README:", err)
	}
	if err := filepath.WalkDir(projectRoot+"/docs", func(path string, _ fs.DirEntry, err error) error {
		if filepath.Ext(path) == ".md" {
			pages = append(pages, path)
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}
	return pages
}

var (
	// A server command starts a broker, and a listener waits for messages. Each has a terminal of its own.
	serverCommand = regexp.MustCompile(`^dotbus (serve|demo|cluster up)\b`)
	endsAtOnce    = regexp.MustCompile(` (-t|--help|--signal|-sl)\b`)
	listener      = regexp.MustCompile(`^(dotbus|nats) (sub|reply|events)\b`)
	// A look changes nothing, and is repeated until it shows what it should: a person types more slowly than a test.
	look = regexp.MustCompile(`^(curl|dotbus (topology|explain|doctor|health|\w+ (ls|info|show|view|status)))\b`)
	// This would reach whichever server is running on the machine.
	aimlessSignal = regexp.MustCompile(`-(signal|sl) \w+( |$)`)
	shellState    = regexp.MustCompile(`^(cd|export) `)
	variable      = regexp.MustCompile(`\$([A-Z_]+(?:PASSWORD|TOKEN))\b`)
	anyTime       = regexp.MustCompile(`\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ`)
)

// reader follows one page, in an empty directory. Its brokers take free ports, which stand in for the usual ones.
type reader struct {
	*testscript.TestScript
	page    string
	prelude string            // what earlier commands did to the shell
	broker  string            // the process that clients talk to
	ports   *strings.Replacer // from the page's to the broker's
	atEnd   []func()
}

func follow(ts *testscript.TestScript, _ bool, args []string) {
	page, err := os.ReadFile(args[0])
	ts.Check(err)
	steps, err := readPage(string(page))
	if err != nil {
		ts.Fatalf("%s: %v", args[0], err)
	}
	r := &reader{TestScript: ts, page: args[0]}
	for _, name := range variable.FindAllStringSubmatch(string(page), -1) {
		r.prelude += "export " + name[1] + "=secret\n"
	}
	for _, s := range steps {
		if s.file != "" {
			r.save(s)
		} else {
			r.typeIn(s)
		}
	}
	for _, check := range r.atEnd {
		check()
	}
}

func (r *reader) save(s step) {
	r.Check(os.WriteFile(r.MkAbs(s.file), []byte(s.content), 0o600))
	if s.config {
		r.run(step{line: s.line, command: "dotbus serve -t -c " + s.file})
	}
}

func (r *reader) typeIn(s step) {
	s.command = strings.Replace(s.command, "go run ./cmd/dotbus ", "dotbus ", 1)
	command, background := strings.CutSuffix(s.command, " &")
	switch s.command = command; {
	case r.isCIStep(command):
	case aimlessSignal.MatchString(command):
		r.Fatalf("%s:%d: name the server to signal", r.page, s.line)
	case strings.Contains(command, "sudo "):
		r.Fatalf("%s:%d: a test must not change the machine; mark the block as not run", r.page, s.line)
	case shellState.MatchString(command):
		r.prelude += command + "\n"
	case serverCommand.MatchString(command) && !endsAtOnce.MatchString(command):
		r.startBroker(s)
	default:
		r.needProgram(strings.Fields(command)[0])
		if r.broker == "" {
			r.startBroker(step{command: "dotbus serve"})
		}
		s.command, s.shown = r.ports.Replace(s.command), r.ports.Replace(s.shown)
		if listener.MatchString(command) {
			r.awaitEither(r.leaveRunning(s), "Listening|Subscribing")
		} else if background {
			r.leaveRunning(s)
		} else {
			r.run(s)
		}
	}
}

// isCIStep reports whether .ci/run runs this very command, as it does those that build and test.
func (r *reader) isCIStep(command string) bool {
	script, err := os.ReadFile(projectRoot + "/.ci/run")
	r.Check(err)
	return regexp.MustCompile(`(?m)^step (env (\w+=\S+ )+)?` + regexp.QuoteMeta(command) + `( #.*)?$`).Match(script)
}

// needProgram skips the rest of the page for want of a program that does not come with Go. CI has them all.
func (r *reader) needProgram(name string) {
	t := r.Value(testKey{}).(testscript.T)
	switch name {
	case "nats":
		program := os.Getenv("DOTBUS_NATS")
		if program == "" {
			t.Skip("the rest of the page needs the nats CLI; set DOTBUS_NATS to its path")
		}
		r.Setenv("PATH", r.Getenv("PATH")+":"+filepath.Dir(program))
	case "curl":
		if _, err := exec.LookPath(name); err != nil {
			t.Skip("the rest of the page needs curl")
		}
	}
}

// startBroker stops the broker that is running and starts another. A demo gives way to it instead, as it does for a reader.
func (r *reader) startBroker(s step) {
	kind := serverCommand.FindStringSubmatch(s.command)[1]
	beside := kind == "demo" && r.broker != ""
	if r.broker != "" && !beside {
		r.stop(r.broker)
		finish(r.TestScript, false, []string{r.broker})
	}
	var name, clients, web string
	switch kind {
	case "serve":
		s.command += " -a 127.0.0.1 -p -1 -m -1 -sd dotbus-data"
		name = r.leaveRunning(s)
		clients = r.awaitEither(name, `(?s)listening for clients.*?127\.0\.0\.1:(\d+).*server is ready`)
		web = r.awaitEither(name, `https?://127\.0\.0\.1:(\d+)`)
	case "demo":
		s.command += " --port 0 --http-port 0"
		name = r.leaveRunning(s)
		clients, web = r.awaitEither(name, `nats://127\.0\.0\.1:(\d+)`), r.awaitEither(name, `http://127\.0\.0\.1:(\d+)`)
	default:
		findPorts(r.TestScript, false, nil)
		clients, web = r.Getenv("PORT"), "0"
		s.command += " --port " + clients + " --cluster-port " + r.Getenv("CLUSTER_PORT")
		name = r.leaveRunning(s)
		r.awaitEither(name, "The cluster is ready")
	}
	if !beside {
		r.broker, r.ports = name, strings.NewReplacer(":4222", ":"+clients, ":8222", ":"+web, "dotbus health", "dotbus health 127.0.0.1:"+web)
		r.Setenv("NATS_URL", "nats://127.0.0.1:"+clients)
	}
}

// shell starts a command, and returns the name of its process and its output files.
func (r *reader) shell(s step, how string) string {
	name := fmt.Sprint(".line", s.line)
	r.Logf("%s:%d: %s", r.page, s.line, s.command)
	spawn(r.TestScript, name, exec.Command("sh", "-ec", r.prelude+how+s.command))
	return name
}

// leaveRunning starts a command that goes on to the end of the page, by when it must have printed what is shown.
func (r *reader) leaveRunning(s step) string {
	name := r.shell(s, "exec ")
	r.Defer(func() { r.stop(name) })
	r.atEnd = append(r.atEnd, func() { r.insist(s, name, func() bool { return r.printed(s, name) }) })
	return name
}

// stop is Ctrl-C. A kill would leave a cluster's nodes behind.
func (r *reader) stop(name string) {
	p := processesOf(r.TestScript)[name]
	_ = p.cmd.Process.Signal(syscall.SIGTERM) // it may have ended
	select {
	case <-p.done:
	case <-time.After(patience):
	}
}

// run runs a command to its end. It must succeed, unless the page shows an error as its last line.
func (r *reader) run(s step) {
	shown := strings.Split(strings.TrimSpace(s.shown), "\n")
	fails := strings.HasPrefix(shown[len(shown)-1], "dotbus: ")
	name := fmt.Sprint(".line", s.line)
	attempt := func() bool { return wait(r.TestScript, r.shell(s, "")).Success() != fails && r.printed(s, name) }
	if look.MatchString(s.command) {
		r.insist(s, name, attempt)
	} else if !attempt() {
		r.fail(s, name)
	}
}

// printed reports whether the output is as shown, whatever its times. A page may leave out the remarks on standard error.
func (r *reader) printed(s step, name string) bool {
	plain := func(text string) string { return anyTime.ReplaceAllString(strings.TrimSpace(text), "TIME") }
	out, remarks := r.ReadFile(name+".out"), r.ReadFile(name+".err")
	return s.shown == "" || s.varies || slices.Contains([]string{plain(out), plain(remarks + out), plain(out + remarks)}, plain(s.shown))
}

// awaitEither waits for a match in a process's output or remarks, and returns its last group.
func (r *reader) awaitEither(name, pattern string) string {
	var groups []string
	wanted := regexp.MustCompile(pattern)
	r.insist(step{command: "waiting for " + pattern}, name, func() bool {
		groups = wanted.FindStringSubmatch(r.ReadFile(name+".out") + r.ReadFile(name+".err"))
		return groups != nil
	})
	return groups[len(groups)-1]
}

func (r *reader) insist(s step, name string, done func() bool) {
	for end := time.Now().Add(patience); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(end) {
			r.fail(s, name)
		}
	}
}

func (r *reader) fail(s step, name string) {
	r.Fatalf("%s:%d: %s\nthe page shows:\n%s\nit printed:\n%s%s", r.page, s.line, s.command, s.shown, r.ReadFile(name+".out"), r.ReadFile(name+".err"))
}
