package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/dotbus/dotbus/test/clientsuite/tester"
)

const (
	// sandboxArg makes this program run one job, as the first process of new namespaces.
	sandboxArg = "--sandbox"

	outputFile = "output.txt"
	serversDir = "servers"
)

// job is one test to run in a sandbox.
type job struct {
	Server    []string
	Binary    string
	SourceDir string
	Test      string
	Timeout   time.Duration
	Dir       string
}

// outcome is what a sandbox reports back on its standard output.
type outcome struct {
	Failed   bool
	TimedOut bool
	Launches int
	Crashes  []string
}

func runSandboxed(ctx context.Context, j job) (outcome, error) {
	spec, err := json.Marshal(j)
	if err != nil {
		return outcome{}, err
	}
	cmd := exec.CommandContext(ctx, "/proc/self/exe", sandboxArg, string(spec))
	cmd.SysProcAttr = namespaceAttr()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	reply, err := cmd.Output()
	if errors.Is(err, syscall.EPERM) {
		return outcome{}, fmt.Errorf("cannot create namespaces (need root or unprivileged user namespaces): %w", err)
	}
	if err != nil {
		return outcome{}, fmt.Errorf("sandbox: %w\n%s", err, &stderr)
	}
	var out outcome
	err = json.Unmarshal(reply, &out)
	return out, err
}

func sandboxMain(spec string) int {
	out, err := runJob(spec)
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(out)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 2
	}
	return 0
}

// runJob starts a tester and runs the test against it. It stops nothing:
// whatever still runs dies with the PID namespace.
func runJob(spec string) (outcome, error) {
	var j job
	if err := json.Unmarshal([]byte(spec), &j); err != nil {
		return outcome{}, err
	}
	if err := setUpNamespace(); err != nil {
		return outcome{}, err
	}
	tmp := filepath.Join(j.Dir, "tmp")
	if err := os.MkdirAll(tmp, 0o755); err != nil {
		return outcome{}, err
	}
	os.Setenv("TMPDIR", tmp)
	output, err := os.Create(filepath.Join(j.Dir, outputFile))
	if err != nil {
		return outcome{}, err
	}
	defer output.Close()
	svc, err := tester.Start(j.Server, filepath.Join(j.Dir, serversDir), tmp)
	if err != nil {
		return outcome{}, err
	}

	// The test's own timeout comes first, as it prints where the test hung.
	ctx, cancel := context.WithTimeout(context.Background(), j.Timeout+5*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, j.Binary, "-test.v", "-test.run=^"+j.Test+"$", "-test.timeout="+j.Timeout.String())
	cmd.Dir = j.SourceDir
	cmd.Env = append(os.Environ(), "TESTER_NATS_URL="+svc.URL())
	cmd.Stdout, cmd.Stderr = output, output
	start := time.Now()
	if err := cmd.Start(); err != nil {
		return outcome{}, err
	}
	out := outcome{Failed: cmd.Wait() != nil}
	out.TimedOut = out.Failed && time.Since(start) >= j.Timeout
	out.Launches, out.Crashes = svc.Activity()
	return out, nil
}
