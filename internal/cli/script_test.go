package cli_test

import (
	"bufio"
	"bytes"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/dotbus/dotbus/internal/cli"
)

// patience bounds every wait. Only a failing test waits that long.
const patience = time.Minute

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"dotbus": func() { os.Exit(cli.Main(os.Args[1:])) }})
}

func TestScripts(t *testing.T) { runScripts(t, "testdata") }

// runScripts runs a folder of scripts against real dotbus processes. They may use:
//
//	start NAME ARGS...    run dotbus in the background, into NAME.out and NAME.err, and set $NAME to its pid
//	serve ARGS...         start "server" on a free port, wait until it is ready, and set $NATS_URL and $PORT
//	await FILE REGEXP     wait until the file matches, and set $MATCH to the first group
//	eventually RE ARGS... run dotbus again and again, until what it prints matches
//	finish NAME           wait until the process ends, successfully unless negated
//	signal NAME SIGNAL    send it a signal
//	write FILE TEXT [N]   write TEXT, with Go's escapes, N times; %d in it counts from 1
//	send TEXT             speak the protocol to the server, as no client library would
//	credentials           write certificates, an nkey and a config for it, and set $SEED
//	follow PAGE           do what a page of the manual says
//	ports                 set $PORT and $CLUSTER_PORT to ports that are free, each with the two after it
func runScripts(t *testing.T, dir string) {
	testscript.Run(t, testscript.Params{
		Dir: dir,
		Setup: func(env *testscript.Env) error {
			env.Values[processesKey{}] = processes{}
			env.Values[testKey{}] = env.T()
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			env.Setenv("TZ", "UTC")
			env.Setenv("NATS_TIMEOUT", patience.String())
			env.Setenv("NATS_URL", "nats://127.0.0.1:0") // until a script has a server of its own
			if home, err := os.UserHomeDir(); err == nil && runtime.GOOS != "linux" {
				env.Setenv("HOME", home) // the control socket lives there, and its path must be short
				env.Setenv("LocalAppData", os.Getenv("LocalAppData"))
			}
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"start": start, "serve": serve, "await": await, "eventually": eventually, "finish": finish,
			"signal": sendSignal, "write": write, "send": send, "credentials": writeCredentials, "ports": findPorts, "follow": follow,
		},
	})
}

type (
	testKey      struct{}
	processesKey struct{}
	processes    map[string]*process
	process      struct {
		cmd  *exec.Cmd
		done chan struct{}
	}
)

func processesOf(ts *testscript.TestScript) processes { return ts.Value(processesKey{}).(processes) }

func start(ts *testscript.TestScript, _ bool, args []string) {
	spawn(ts, args[0], exec.Command("dotbus", args[1:]...))
}

func spawn(ts *testscript.TestScript, name string, cmd *exec.Cmd) {
	cmd.Dir = ts.MkAbs(".")
	for _, variable := range []string{"PATH", "TMPDIR", "NATS_URL", "NATS_TIMEOUT", "GORACE", "GOCOVERDIR", "TZ", "HOME", "LocalAppData", "SYSTEMROOT"} {
		cmd.Env = append(cmd.Env, variable+"="+ts.Getenv(variable))
	}
	stdout, err := os.Create(ts.MkAbs(name + ".out"))
	ts.Check(err)
	defer stdout.Close()
	stderr, err := os.Create(ts.MkAbs(name + ".err"))
	ts.Check(err)
	defer stderr.Close()
	cmd.Stdout, cmd.Stderr = stdout, stderr
	ts.Check(cmd.Start())

	p := &process{cmd, make(chan struct{})}
	go func() {
		_ = cmd.Wait() // finish reads the state
		close(p.done)
	}()
	processesOf(ts)[name] = p
	ts.Setenv(name, strconv.Itoa(cmd.Process.Pid))
	ts.Defer(func() {
		_ = cmd.Process.Kill()
		<-p.done
		if log := ts.ReadFile(name + ".err"); strings.Contains(log, "DATA RACE") || strings.Contains(log, "\npanic: ") {
			ts.Fatalf("%s:\n%s", name, log)
		}
	})
}

func serve(ts *testscript.TestScript, _ bool, args []string) {
	start(ts, false, append([]string{"server", "serve", "-a", "127.0.0.1", "-p", "-1", "-m", "0"}, args...))
	await(ts, false, []string{"server.err", `(?s)listening for clients.*?127\.0\.0\.1:(\d+).*server is ready`})
	ts.Setenv("PORT", ts.Getenv("MATCH"))
	ts.Setenv("NATS_URL", "nats://127.0.0.1:"+ts.Getenv("MATCH"))
}

func await(ts *testscript.TestScript, _ bool, args []string) {
	wanted, err := regexp.Compile("(?m)" + args[1])
	ts.Check(err)
	for end := time.Now().Add(patience); ; time.Sleep(5 * time.Millisecond) {
		text, _ := os.ReadFile(ts.MkAbs(args[0]))
		if groups := wanted.FindSubmatch(text); groups != nil {
			ts.Setenv("MATCH", string(groups[min(1, len(groups)-1)]))
			return
		}
		if time.Now().After(end) {
			ts.Fatalf("%s never matched %s; it holds:\n%.4000s", args[0], args[1], text)
		}
	}
}

func eventually(ts *testscript.TestScript, _ bool, args []string) {
	wanted, err := regexp.Compile("(?m)" + args[0])
	ts.Check(err)
	for end := time.Now().Add(patience); ; time.Sleep(100 * time.Millisecond) {
		err := ts.Exec("dotbus", args[1:]...)
		if wanted.MatchString(ts.ReadFile("stdout")) {
			return
		}
		if time.Now().After(end) {
			ts.Fatalf("the output never matched %s (%v)", args[0], err)
		}
	}
}

func finish(ts *testscript.TestScript, negated bool, args []string) {
	if state := wait(ts, args[0]); state.Success() == negated {
		ts.Fatalf("%s ended with %v:\n%s", args[0], state, ts.ReadFile(args[0]+".err"))
	}
}

func wait(ts *testscript.TestScript, name string) *os.ProcessState {
	p := processesOf(ts)[name]
	select {
	case <-p.done:
	case <-time.After(patience):
		ts.Fatalf("%s is still running:\n%s", name, ts.ReadFile(name+".err"))
	}
	return p.cmd.ProcessState
}

func sendSignal(ts *testscript.TestScript, _ bool, args []string) {
	ts.Check(ts.Exec("sh", "-c", "kill -s "+args[1]+" "+strconv.Itoa(processesOf(ts)[args[0]].cmd.Process.Pid)))
}

func send(ts *testscript.TestScript, _ bool, args []string) {
	text, err := strconv.Unquote(`"` + args[0] + `"`)
	ts.Check(err)
	conn, err := net.Dial("tcp", "127.0.0.1:"+ts.Getenv("PORT"))
	ts.Check(err)
	defer conn.Close()
	ts.Check(conn.SetDeadline(time.Now().Add(patience)))
	fmt.Fprintf(conn, "CONNECT {\"verbose\":false,\"headers\":true}\r\n%sPING\r\n", text)
	for replies := bufio.NewScanner(conn); replies.Scan(); {
		if replies.Text() == "PONG" {
			return
		}
	}
	ts.Fatalf("the server did not take %q", text)
}

func write(ts *testscript.TestScript, _ bool, args []string) {
	text, err := strconv.Unquote(`"` + args[1] + `"`)
	ts.Check(err)
	times := 1
	if len(args) > 2 {
		times, err = strconv.Atoi(args[2])
		ts.Check(err)
	}
	var all bytes.Buffer
	for i := range times {
		all.WriteString(strings.ReplaceAll(text, "%d", fmt.Sprint(i+1)))
	}
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), all.Bytes(), 0o600))
}

func findPorts(ts *testscript.TestScript, _ bool, _ []string) {
	first := 0
	for free := 0; free < 6; free++ {
		if free == 0 {
			first = 10000 + rand.IntN(20000) // below those that the system hands out
		}
		if l, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", first+free)); err != nil {
			free = -1
		} else {
			ts.Check(l.Close())
		}
	}
	ts.Setenv("PORT", strconv.Itoa(first))
	ts.Setenv("CLUSTER_PORT", strconv.Itoa(first+3))
}
