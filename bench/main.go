// Command bench measures a NATS-compatible server beside a peer, turn by turn in one run.
package main

import (
	"cmp"
	"flag"
	"fmt"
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
	only    = flag.String("only", "", "regular expression that picks workloads by 'group/name'")
	rounds  = flag.Int("rounds", 3, "runs per server and workload; the median is shown")
	period  = flag.Duration("period", 2*time.Second, "length of a timed run")
	payload = flag.Int("size", 0, "payload bytes, in place of each workload's own")
	scale   = flag.Float64("scale", 1, "factor on the counts of subscriptions, connections, keys and stored messages")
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

func main() {
	flag.Parse()
	picked, err := regexp.Compile(*only)
	if err != nil || *server == "" || *peer == "" || *rounds < 1 {
		flag.Usage()
		os.Exit(2)
	}
	if inMemory(os.TempDir()) {
		fmt.Println("the temporary folder is in memory, where a sync costs nothing: point TMPDIR at a disk")
		os.Exit(2)
	}
	fmt.Printf("%-28s %-7s %11s %11s %7s %5s  %s\n", "workload", "unit", "server", "peer", "ratio", "goal", "server CPU ns/op (peer)")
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
	fmt.Printf("%d of %d at goal", ran-len(short), ran)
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
	conf := "jetstream { store_dir: STORE }\n"
	if w.group == "core" {
		conf = ""
	}
	peerConf := conf
	if w.peerSyncs {
		peerConf = "jetstream { store_dir: STORE, sync_interval: always }\n"
	}
	var ours, theirs []result
	for range *rounds {
		a, errA := measure(w, *server, conf)
		b, errB := measure(w, *peer, peerConf)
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
	if w.peerSyncs {
		note += "  peer syncs always"
	}
	fmt.Printf("%-28s %-7s %11.1f %11.1f %6.2fx %4.1fx  %s\n", w.group+"/"+w.name, w.unit, a.value, b.value, ratio, w.goal, note)
	if ratio < w.goal {
		return fmt.Sprintf("%.2fx", ratio)
	}
	return ""
}

func measure(w workload, command, conf string) (result, error) {
	words := strings.Fields(command)
	if *cpus != "" {
		words = append([]string{"taskset", "-c", *cpus}, words...)
	}
	s, err := newSite(words, w.nodes, conf)
	if s != nil {
		defer s.close()
	}
	if err != nil {
		return result{}, err
	}
	return w.run(s)
}

func median(results []result) result {
	slices.SortFunc(results, func(a, b result) int { return cmp.Compare(a.value, b.value) })
	return results[len(results)/2]
}
