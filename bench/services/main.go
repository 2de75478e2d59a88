// Command services runs fifty services with stock clients on RabbitMQ,
// nats-server and dotbus in turn. See ../README.md.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime/debug"
	"strings"
	"time"
)

const rabbitMQ, natsServer, dotbus = "RabbitMQ", "nats-server", "dotbus"

var (
	server  = flag.String("server", "", "command that starts dotbus, with an absolute path; '-c FILE' is appended")
	peer    = flag.String("peer", "", "the same for nats-server")
	rabbit  = flag.String("rabbitmq", "/usr/lib/rabbitmq/bin/rabbitmq-server", "command that starts RabbitMQ as the current user; empty leaves it out")
	rounds  = flag.Int("rounds", 1, "runs on each broker; the median is shown")
	period  = flag.Duration("period", 8*time.Second, "length of the steady phase, and of the burst; 1s or more")
	burst   = flag.Float64("burst", 10, "factor on the rate of tasks and events in the burst")
	backlog = flag.Int("backlog", 200_000, "tasks in the backlog")
	svg     = flag.String("chart", "", "file to write the results to, as SVG")
	cpus    = flag.String("server-cpus", "", "processors to pin the brokers to, as taskset names them")
)

func main() {
	flag.Parse()
	if *server == "" || *peer == "" || *rounds < 1 || *period < time.Second || *burst < 1 || *backlog < queues || flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	debug.SetGCPercent(400) // fifty services would not share one collector
	if err := compare(); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

func compare() error {
	brokers := []broker{natsBroker(natsServer, *peer), natsBroker(dotbus, *server)}
	if *rabbit != "" {
		brokers = append([]broker{rabbitBroker(*rabbit)}, brokers...)
	}
	results := make([]result, len(brokers))
	for range *rounds {
		for i, b := range brokers {
			var f figures
			err := b.run(func() error {
				if err := traffic(b, &f); err != nil {
					return err
				}
				return clearBacklog(b, &f)
			})
			if err != nil {
				return fmt.Errorf("%s failed: %w", b.name, err)
			}
			fmt.Printf("%s: every message arrived once; in the burst the services took %.0f%% of a processor\n", b.name, 100*f.loadBusy)
			results[i] = result{b.name, append(results[i].runs, f)}
		}
	}
	var err error
	if short := printTable(results); len(short) > 0 {
		err = errors.New("short: " + strings.Join(short, "; "))
	}
	if *svg != "" {
		err = errors.Join(err, os.WriteFile(*svg, []byte(draw(results).SVG()), 0o644))
	}
	return err
}
