// Command clientsuite runs the official NATS Go client's integration tests
// against any server binary. Start it through ./run; see README.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"
)

type options struct {
	server   []string
	groups   []string
	filter   *regexp.Regexp
	skip     string
	jobs     int
	timeout  time.Duration
	retry    bool
	verbose  bool
	keep     string
	module   string
	packages []string

	dir   string // holds go.mod and groups/
	cache string
}

func main() {
	if len(os.Args) == 3 && os.Args[1] == sandboxArg {
		os.Exit(sandboxMain(os.Args[2]))
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	ok, err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "clientsuite:", err)
		os.Exit(2)
	}
	if !ok {
		os.Exit(1)
	}
}

func (o *options) picks(test string) bool { return test != o.skip && o.filter.MatchString(test) }

// run reports whether every selected test passed.
func run(ctx context.Context) (bool, error) {
	o, err := parseFlags()
	if err != nil {
		return false, err
	}
	b, err := newBuilder(ctx, o)
	if err != nil {
		return false, err
	}
	var tests []test
	if len(o.packages) > 0 {
		tests, err = packageTests(ctx, o, b)
	} else {
		tests, err = groupTests(ctx, o, b)
	}
	if err != nil {
		return false, err
	}
	if len(tests) == 0 {
		return false, errors.New("no test matches")
	}
	return runAll(ctx, o, tests)
}

func parseFlags() (*options, error) {
	o := &options{dir: os.Getenv("CLIENTSUITE_DIR"), cache: os.Getenv("CLIENTSUITE_CACHE")}
	server := flag.String("server", "", "server `command`, split at spaces; \"-c FILE\" is appended")
	groups := flag.String("group", strings.Join(allGroups, ","), "comma-separated group `names`")
	filter := flag.String("run", "", "run only the tests whose name matches `regexp`")
	flag.StringVar(&o.skip, "skip", "", "leave out the test of this `name`")
	packages := flag.String("packages", "", "ignore the groups and run every test in these comma-separated `dirs` of the module")
	flag.StringVar(&o.module, "module", "", "with --packages: take the tests from `path@version` instead of the Go client")
	flag.IntVar(&o.jobs, "jobs", 4, "tests to run at once")
	flag.DurationVar(&o.timeout, "timeout", 90*time.Second, "time limit for each test")
	flag.BoolVar(&o.retry, "retry", false, "run each failed test once more, alone, and say so; a server crash is never retried")
	flag.StringVar(&o.keep, "keep", "", "keep each test's output, configs, logs and stores in a new folder under `dir`")
	flag.BoolVar(&o.verbose, "v", false, "also list passing tests, and print a failing test's whole output")
	flag.Parse()

	o.server = strings.Fields(*server)
	o.groups = splitList(*groups)
	o.packages = splitList(*packages)
	switch {
	case o.dir == "" || o.cache == "":
		return nil, errors.New("start this program through the run script")
	case flag.NArg() > 0:
		return nil, fmt.Errorf("unexpected argument %q (quote the whole server command)", flag.Arg(0))
	case len(o.server) == 0:
		return nil, errors.New("--server is required")
	case o.jobs < 1 || o.timeout <= 0:
		return nil, errors.New("--jobs and --timeout must be positive")
	case o.module != "" && (len(o.packages) == 0 || !strings.Contains(o.module, "@")):
		return nil, errors.New("--module takes path@version and needs --packages")
	}
	var err error
	if o.filter, err = regexp.Compile(*filter); err != nil {
		return nil, fmt.Errorf("--run: %w", err)
	}
	if _, err = exec.LookPath(o.server[0]); err != nil {
		return nil, fmt.Errorf("--server: %w", err)
	}
	if o.keep != "" {
		if o.keep, err = filepath.Abs(o.keep); err != nil {
			return nil, err
		}
	}
	return o, nil
}

func splitList(s string) []string {
	return strings.FieldsFunc(s, func(r rune) bool { return r == ',' || r == ' ' })
}
