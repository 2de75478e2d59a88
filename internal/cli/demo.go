package cli

import (
	"errors"
	"log/slog"
	"net"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/demo"
	"github.com/dotbus/dotbus/internal/server"
)

func (a *app) demoCommand() *cobra.Command {
	var port, httpPort uint16
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Run a broker with a small shop of services, to look at in the console",
		Args:  argsFromUse,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			ctx, stop := untilInterrupted(cmd.Context())
			defer stop()
			dir, err := os.MkdirTemp("", "dotbus-demo-")
			if err != nil {
				return err
			}
			defer os.RemoveAll(dir)
			broker, err := startDemoBroker(dir, int(port), int(httpPort))
			if err != nil {
				return err
			}
			defer func() { err = errors.Join(err, broker.Shutdown()) }()
			shop, err := demo.Open(broker.URL())
			if err != nil {
				return err
			}
			defer shop.Close()

			a.out.line("A small shop is running. Open the console at %s", broker.ConsoleURL())
			a.out.line("It has three mistakes to find: a subject that nobody hears, a consumer with no worker, and a dead letter.")
			a.out.line("Clients connect to %s. Ctrl-C stops it all and deletes its data.", broker.URL())
			if err := a.out.Flush(); err != nil {
				return err
			}
			select {
			case <-ctx.Done():
			case <-broker.Done():
			}
			return nil
		},
	}
	cmd.Flags().Uint16Var(&port, "port", 4222, "`port` for clients; a free one is used if it is taken, or 0")
	cmd.Flags().Uint16Var(&httpPort, "http-port", 8222, "`port` for the console, likewise")
	return cmd
}

func startDemoBroker(dir string, port, httpPort int) (*server.Server, error) {
	options, err := config.Load("", func(o *config.Options) {
		o.ServerName, o.JetStream.StoreDir = "demo", dir
		o.Listen, o.HTTP.Listen = loopbackPreferring(port), loopbackPreferring(httpPort)
	})
	if err != nil {
		return nil, err
	}
	broker, err := server.New(options, slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError})))
	if err != nil {
		return nil, err
	}
	return broker, broker.Start()
}

// loopbackPreferring gives way to a broker that is already running, by asking for any free port.
func loopbackPreferring(port int) config.Address {
	address := config.Address{Host: "127.0.0.1"}
	if l, err := net.Listen("tcp", net.JoinHostPort(address.Host, strconv.Itoa(port))); err == nil && l.Close() == nil {
		address.Port = port
	}
	return address
}
