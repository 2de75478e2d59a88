package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

type verdict int

const (
	failed verdict = iota
	passed
	leftOut
)

type result struct {
	test    test
	verdict verdict
	reason  string
	crashed bool // a server exited by itself
	elapsed time.Duration
	dir     string // the test's output and its servers' files
}

// runAll runs the tests o.jobs at a time and reports whether none failed.
func runAll(ctx context.Context, o *options, tests []test) (bool, error) {
	if o.keep != "" {
		if err := os.MkdirAll(o.keep, 0o755); err != nil {
			return false, err
		}
	}
	root, err := os.MkdirTemp(o.keep, "clientsuite-")
	if err != nil {
		return false, err
	}
	if o.keep == "" {
		defer os.RemoveAll(root)
	} else {
		fmt.Println("keeping files in", root)
	}

	rep := newReport(tests, o.verbose)
	var (
		mu    sync.Mutex
		again []test
	)
	err = runEach(ctx, o, tests, o.jobs, root, func(res result) {
		if !o.retry || res.verdict != failed || res.crashed {
			rep.add(res)
			return
		}
		rep.willRetry(res)
		mu.Lock()
		defer mu.Unlock()
		again = append(again, res.test)
	})
	if err != nil {
		return false, err
	}
	if err := runEach(ctx, o, again, 1, filepath.Join(root, "retried"), rep.add); err != nil {
		return false, err
	}
	return rep.summary(), nil
}

// runEach runs the tests, jobs at a time, in folders under root, and hands each result to done.
func runEach(ctx context.Context, o *options, tests []test, jobs int, root string, done func(result)) error {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	queue := make(chan test, len(tests))
	for _, t := range tests {
		queue <- t
	}
	close(queue)

	var workers sync.WaitGroup
	for range jobs {
		workers.Go(func() {
			for t := range queue {
				dir := filepath.Join(root, strings.NewReplacer("/", "_", " ", "-").Replace(t.String()))
				res, err := runOne(ctx, o, t, dir)
				if err != nil {
					abort(err)
					return
				}
				done(res)
				if o.keep == "" {
					_ = os.RemoveAll(dir)
				}
			}
		})
	}
	workers.Wait()
	return context.Cause(ctx)
}

// runOne returns an error only when the test could not be tried at all.
func runOne(ctx context.Context, o *options, t test, dir string) (result, error) {
	start := time.Now()
	out, err := runSandboxed(ctx, job{
		Server: o.server, Binary: t.pkg.binary, SourceDir: t.pkg.dir,
		Test: t.name, Timeout: o.timeout, Dir: dir,
	})
	if err != nil {
		return result{}, fmt.Errorf("%s: %w", t, err)
	}
	output, err := os.ReadFile(filepath.Join(dir, outputFile))
	if err != nil {
		return result{}, err
	}
	said := func(word string) bool {
		return strings.Contains(string(output), "--- "+word+": "+t.name+" (")
	}

	res := result{test: t, elapsed: time.Since(start), dir: dir}
	meaningless := leftOut
	if t.listed {
		meaningless = failed
	}
	switch {
	case len(out.Crashes) > 0:
		res.reason, res.crashed = strings.Join(out.Crashes, "; "), true
	case out.TimedOut:
		res.reason = fmt.Sprintf("timed out after %v", o.timeout)
	case out.Failed || said("FAIL"):
	case said("SKIP"):
		res.verdict, res.reason = meaningless, "skips itself"
	case !said("PASS"):
		res.reason = "no such test"
	case out.Launches == 0:
		res.verdict, res.reason = meaningless, "starts no server"
	default:
		res.verdict = passed
	}
	return res, nil
}
