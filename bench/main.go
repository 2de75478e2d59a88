// Command bench measures a NATS-compatible server beside a peer, turn by turn in one run.
package main

import (
	"cmp"
	"flag"
	"fmt"
	"math"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
)

var (
	server  = flag.String("server", "", "command that starts the server under test; '-c FILE' is appended")
	peer    = flag.String("peer", "", "command that starts the peer")
	alone   = flag.Bool("alone", false, "leave the peer out, for tuning; ratios are then not judged")
	syncs   = flag.Bool("peer-syncs", false, "have the peer sync each write on every row, for equal durability")
	only    = flag.String("only", "", "regular expression that picks workloads by 'group/name'")
	rounds  = flag.Int("rounds", 3, "runs per server and workload; the median is shown")
	period  = flag.Duration("period", 2*time.Second, "length of a timed run")
	payload = flag.Int("size", 0, "payload bytes, in place of each workload's own")
	scale   = flag.Float64("scale", 1, "factor on the counts of subscriptions, connections, keys and stored messages")
	console = flag.String("console", "", "view of the console to keep open on the server under test: overview, topology or tail")
	cpus    = flag.String("server-cpus", "", "processors to pin the servers to, as taskset names them")
)

type result struct {
	value    float64
	ops      int
	cpuPerOp float64 // server nanoseconds
}

func sized(size int) int {
	if *payload > 0 {
		return *payload
	}
	return size
}

func scaled(n int) int { return max(1, int(float64(n)**scale)) }

// stored is scaled for messages that a row keeps. With --size, they are no more than fit in 2 GiB.
func stored(n int) int { return scaled(min(n, (2<<30)/sized(128))) }

func main() {
	flag.Parse()
	picked, err := regexp.Compile(*only)
	if err != nil || *server == "" || *peer == "" || *rounds < 1 || *console != "" && views[*console] == nil {
		flag.Usage()
		os.Exit(2)
	}
	if inMemory(os.TempDir()) {
		fmt.Println("the temporary folder is in memory, where a sync costs nothing: point TMPDIR at a disk")
		os.Exit(2)
	}
	fmt.Printf("%-28s %-7s %11s %11s %7s %6s  %s\n", "workload", "unit", "server", "peer", "ratio", "goal", "server CPU ns/op (peer)")
	var ran int
	var short []string
	for _, w := range workloads {
		if !picked.MatchString(w.group + "/" + w.name) {
			continue
		}
		ran++
		if verdict := compare(w); verdict != "" {
			short = append(short, w.name+" "+verdict)
		}
	}
	if *alone {
		fmt.Printf("%d run without the peer", ran)
	} else {
		fmt.Printf("%d of %d at goal", ran-len(short), ran)
	}
	if len(short) > 0 {
		fmt.Printf("; short: %s", strings.Join(short, ", "))
	}
	fmt.Println()
	if ran == 0 || len(short) > 0 {
		os.Exit(1)
	}
}

func inMemory(dir string) bool {
	const tmpfs = 0x01021994
	var fs syscall.Statfs_t
	return syscall.Statfs(dir, &fs) == nil && fs.Type == tmpfs
}

// compare prints one row and returns how it falls short of its goal, if it does.
func compare(w workload) (verdict string) {
	if *syncs && w.setup.config == withStore {
		w.setup = w.setup.peerSyncing()
	}
	var ours, theirs []result
	for range *rounds {
		a, errA := measure(w, *server, w.setup.showing(*console))
		b, errB := result{value: math.NaN()}, error(nil)
		if !*alone && !w.setup.noPeer {
			b, errB = measure(w, *peer, w.setup.forPeer())
		}
		if errA != nil || errB != nil {
			fmt.Printf("%-28s failed: server: %v; peer: %v\n", w.group+"/"+w.name, errA, errB)
			return "failed"
		}
		ours, theirs = append(ours, a), append(theirs, b)
	}
	a, b := median(ours), median(theirs)
	ratio := a.value / b.value
	if !strings.HasSuffix(w.unit, "/s") {
		ratio = 1 / ratio
	}
	note := ""
	if a.cpuPerOp > 0 {
		note = fmt.Sprintf("%.0f (%.0f)", a.cpuPerOp, b.cpuPerOp)
	}
	if w.setup.peerSyncs {
		note += "  peer syncs always"
	}
	shown := fmt.Sprintf("%.2fx", ratio)
	if math.IsNaN(ratio) || math.IsInf(ratio, 0) {
		shown = "-"
	}
	fmt.Printf("%-28s %-7s %11.1f %11.1f %7s %6s  %s\n", w.group+"/"+w.name, w.unit, a.value, b.value, shown, w.goal, note)
	return w.goal.shortfall(a.value, ratio, w.unit)
}

func measure(w workload, command string, with setup) (result, error) {
	words := strings.Fields(command)
	if *cpus != "" {
		words = append([]string{"taskset", "-c", *cpus}, words...)
	}
	if with.descriptors > 0 {
		words = append([]string{"prlimit", fmt.Sprint("--nofile=", with.descriptors)}, words...)
	}
	s, err := newSite(words, with)
	if s != nil {
		defer s.close()
	}
	if err != nil {
		return result{}, err
	}
	if with.view != "" {
		return whileShowing(s, w.run)
	}
	return w.run(s)
}

func median(results []result) result {
	slices.SortFunc(results, func(a, b result) int { return cmp.Compare(a.value, b.value) })
	return results[len(results)/2]
}
