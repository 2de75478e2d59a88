package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/jsapi"
)

// localCluster is a cluster whose nodes are processes on this machine.
type localCluster struct {
	dir                      string
	nodes, port, clusterPort int
}

func (a *app) clusterUpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "up", Short: "Run a cluster on this machine, to try things out", Args: argsFromUse,
		Long: "Run a cluster on this machine until Ctrl-C. Each node is a process of its own, with a config file,\n" +
			"a log and its data in the directory. Config files that are there already are used as they are.",
	}
	var c localCluster
	cmd.Flags().StringVar(&c.dir, "dir", "dotbus-cluster", "`directory` for the nodes' files")
	cmd.Flags().IntVar(&c.nodes, "nodes", 3, "`number` of nodes")
	cmd.Flags().IntVar(&c.port, "port", 4222, "client `port` of the first node; the others follow it")
	cmd.Flags().IntVar(&c.clusterPort, "cluster-port", 6222, "cluster `port` of the first node; the others follow it")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		const fewest, most = 3, 15
		if c.nodes < fewest || c.nodes > most {
			return usagef("--nodes must be from %d to %d", fewest, most)
		}
		if c.dir, err = filepath.Abs(c.dir); err != nil {
			return err
		}
		ctx, stop := untilInterrupted(cmd.Context())
		defer stop()
		return c.run(ctx, a.out)
	}
	return cmd
}

func (c *localCluster) file(node int, suffix string) string {
	return filepath.Join(c.dir, fmt.Sprint("n", node+1, suffix))
}

// configure writes a node's config file, unless it has one, and returns the node's client URL.
func (c *localCluster) configure(node int) (string, error) {
	var routes []string
	for other := range c.nodes {
		routes = append(routes, fmt.Sprintf(`"nats://127.0.0.1:%d"`, c.clusterPort+other))
	}
	text := fmt.Sprintf("server_name: n%d\nlisten: \"127.0.0.1:%d\"\nlog_file: %q\npid_file: %q\njetstream { store_dir: %q }\n"+
		"cluster {\n  name: local\n  listen: \"127.0.0.1:%d\"\n  routes: [%s]\n}\n",
		node+1, c.port+node, c.file(node, ".log"), c.file(node, ".pid"), c.file(node, ""), c.clusterPort+node, strings.Join(routes, ", "))
	path := c.file(node, ".conf")
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		if err := errors.Join(os.MkdirAll(c.dir, 0o750), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			return "", err
		}
	}
	opts, err := config.Load(path, nil)
	if err != nil {
		return "", err
	}
	return "nats://" + opts.Listen.String(), nil
}

// stopPatience is how long a node may take to stop before it is killed.
const stopPatience = 15 * time.Second

func (c *localCluster) run(ctx context.Context, out *output) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	ctx, stopAll := context.WithCancel(ctx)
	exits, running := make(chan int, c.nodes), 0
	defer func() {
		for stopAll(); running > 0; running-- {
			<-exits
		}
	}()
	nodes := table{{"NODE", "URL", "PID", "CONFIG"}}
	for node := range c.nodes {
		url, err := c.configure(node)
		if err != nil {
			return err
		}
		process := exec.CommandContext(ctx, self, "serve", "-c", c.file(node, ".conf"))
		process.Stderr, process.WaitDelay = os.Stderr, stopPatience
		process.Cancel = func() error { return process.Process.Signal(syscall.SIGTERM) }
		if err := process.Start(); err != nil {
			return err
		}
		running++
		go func() {
			_ = process.Wait() // it has said why on its own
			exits <- node
		}()
		nodes.row(fmt.Sprint("n", node+1), url, fmt.Sprint(process.Process.Pid), c.file(node, ".conf"))
	}

	poll := time.NewTicker(50 * time.Millisecond)
	defer poll.Stop()
	for ready := false; running > 0; {
		select {
		case <-ctx.Done():
			return nil
		case node := <-exits:
			if running--; ctx.Err() != nil {
				return nil
			} else if !ready {
				return fmt.Errorf("node n%d could not start", node+1)
			}
			remark("n%d has stopped. To bring it back: dotbus serve -c %s", node+1, c.file(node, ".conf"))
		case <-poll.C:
			if ready = formed(nodes[1][1]); ready {
				poll.Stop()
				if err := errors.Join(out.table(nodes), out.Flush()); err != nil {
					return err
				}
				remark("The cluster is ready. Ctrl-C stops it.")
			}
		}
	}
	return nil
}

// formed reports whether the cluster behind url serves streams. One that wants a login is taken to.
func formed(url string) bool {
	nc, err := nats.Connect(url, nats.NoReconnect())
	if err != nil {
		return errors.Is(err, nats.ErrAuthorization)
	}
	defer nc.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	status, err := exchange[jsapi.ClusterStatus](ctx, streams{client: &client{Conn: nc}}, "$JS.API."+jsapi.ClusterStatusAPI, nil)
	return err == nil && status.Leader != ""
}
