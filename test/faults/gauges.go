package main

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

const mib = 1 << 20

// A gauge is a resource that must level off, with its readings so far.
type gauge struct {
	name     string
	slack    float64
	read     func() float64
	readings []float64
}

type gauges []*gauge

// newGauges watches one process, and every disk: a restart frees no files.
func (t *trial) newGauges(n *node) gauges {
	all := gauges{
		{name: "rss_mib", slack: 4, read: func() float64 { return float64(n.memoryKiB("VmRSS")) / 1024 }},
		// The collector's next target follows the live heap, without the garbage.
		{name: "heap_goal_mib", slack: 2, read: func() float64 { return n.metric("go_memstats_next_gc_bytes") / mib }},
		{name: "descriptors", slack: 4, read: func() float64 { return float64(n.descriptors()) }},
		{name: "goroutines", slack: 4, read: func() float64 { return n.metric("go_goroutines") }},
	}
	for _, n := range t.nodes {
		all = append(all, &gauge{name: n.name + "_disk_mib", slack: 16, read: func() float64 { return float64(n.diskBytes()) / mib }})
	}
	return all
}

// take reads every gauge, and returns the readings as a line.
func (all gauges) take() string {
	var words []string
	for _, g := range all {
		reading := g.read()
		g.readings = append(g.readings, reading)
		words = append(words, fmt.Sprintf("%s=%.0f", g.name, reading))
	}
	return strings.Join(words, " ")
}

func (t *trial) judgeGauges(all gauges) {
	for _, g := range all {
		if len(g.readings) < 3 {
			t.fatalf("only %d rounds were finished", len(g.readings))
		}
		middle, last, level := levelling(g.readings, g.slack)
		t.figure(g.name, fmt.Sprintf("%.0f..%.0f", middle, last))
		t.failIf(!level, g.name+" keeps growing")
	}
}

func (n *node) httpAddr() string { return fmt.Sprintf("%s:%d", n.host, 8222+n.index) }

// metric reads a Prometheus series that has no labels.
func (n *node) metric(name string) (value float64) {
	n.t.require("read "+name+" from /metrics", func(ctx context.Context) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+n.httpAddr()+"/metrics", nil)
		n.t.must(err)
		reply, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		page, err := io.ReadAll(reply.Body)
		if err != nil {
			return err
		}
		_, rest, _ := strings.Cut(string(page), "\n"+name+" ")
		text, _, _ := strings.Cut(rest, "\n")
		value, err = strconv.ParseFloat(text, 64)
		return err
	})
	return value
}

// diskBytes adds up the blocks of the store, passing over files that vanish meanwhile.
func (n *node) diskBytes() (total int64) {
	_ = filepath.WalkDir(n.store, func(path string, _ fs.DirEntry, _ error) error {
		var stat syscall.Stat_t
		if syscall.Lstat(path, &stat) == nil {
			total += stat.Blocks * 512
		}
		return nil
	})
	return total
}
