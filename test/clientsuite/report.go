package main

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	testTailLines   = 25
	serverTailLines = 6
	serverLogsShown = 3
)

// progressLine matches `go test -v` lines that say nothing about a failure.
var progressLine = regexp.MustCompile(`^\s*(=== (RUN|PAUSE|CONT|NAME)|--- PASS|tester at |FAIL$|$)`)

type report struct {
	verbose bool
	start   time.Time
	groups  []string

	mu      sync.Mutex
	counts  map[string]map[verdict]int
	retried []string
}

func newReport(tests []test, verbose bool) *report {
	r := &report{verbose: verbose, start: time.Now(), counts: map[string]map[verdict]int{}}
	for _, t := range tests {
		if r.counts[t.group] == nil {
			r.groups = append(r.groups, t.group)
			r.counts[t.group] = map[verdict]int{}
		}
	}
	return r
}

func (r *report) add(res result) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.counts[res.test.group][res.verdict]++
	if res.verdict != failed && !r.verbose {
		return
	}
	r.show(map[verdict]string{failed: "FAIL", passed: "ok  ", leftOut: "skip"}[res.verdict], res)
}

// willRetry shows a first failure, which is not counted.
func (r *report) willRetry(res result) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.retried = append(r.retried, res.test.String())
	r.show("RETRY", res)
}

func (r *report) show(label string, res result) {
	line := fmt.Sprintf("%s [%s] %s (%.1fs) %s", label, res.test.group, res.test, res.elapsed.Seconds(), res.reason)
	fmt.Println(strings.TrimSpace(line))
	if res.verdict != failed {
		return
	}
	lines := testTailLines
	if r.verbose {
		lines = math.MaxInt
	}
	printTail("test output", filepath.Join(res.dir, outputFile), lines)
	// Each server has a server.log and a server.out; the latest servers sort last.
	logs, _ := filepath.Glob(filepath.Join(res.dir, serversDir, "*", "*", "server.*"))
	for _, path := range logs[max(0, len(logs)-2*serverLogsShown):] {
		name, _ := filepath.Rel(res.dir, path)
		printTail(name, path, serverTailLines)
	}
}

func printTail(title, path string, n int) {
	data, _ := os.ReadFile(path)
	lines := slices.DeleteFunc(strings.Split(string(data), "\n"), progressLine.MatchString)
	if len(lines) == 0 {
		return
	}
	if len(lines) > n {
		// The start of a Go panic says more than the end of its stack dump.
		from := slices.IndexFunc(lines, func(l string) bool {
			return strings.HasPrefix(l, "panic: ") || strings.HasPrefix(l, "fatal error: ")
		})
		if from < 0 || from > len(lines)-n {
			from = len(lines) - n
		}
		lines = lines[from : from+n]
	}
	fmt.Printf("  %s:\n", title)
	for _, l := range lines {
		fmt.Printf("    %.400s\n", l)
	}
}

// summary prints the closing lines and reports whether the run succeeded.
func (r *report) summary() bool {
	fmt.Printf("took %.0fs\n", time.Since(r.start).Seconds())
	if len(r.retried) > 0 {
		fmt.Println("retried once:", strings.Join(r.retried, ", "))
	}
	var totalPassed, totalFailed int
	for _, g := range r.groups {
		c := r.counts[g]
		fmt.Printf("%s: %d passed, %d failed\n", g, c[passed], c[failed])
		totalPassed += c[passed]
		totalFailed += c[failed]
	}
	if len(r.groups) > 1 {
		fmt.Printf("total: %d passed, %d failed\n", totalPassed, totalFailed)
	}
	return totalFailed == 0 && totalPassed > 0
}
