package cli

import (
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/http/pprof"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"

	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/server"
)

func (a *app) serveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:                "serve",
		Short:              "Run the broker",
		DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			f, err := parseServeFlags(args)
			switch {
			case errors.Is(err, flag.ErrHelp):
				return cmd.Help()
			case err != nil:
				return err
			case f.showVersion:
				a.out.line("%s", version())
				return nil
			case f.signal != "":
				return sendOrder(f)
			}
			options, err := f.load()
			if err != nil {
				return err
			}
			if !f.testOnly {
				return serve(f, options)
			}
			for _, warning := range options.Warnings {
				remark("%s", warning)
			}
			a.out.line("%s is valid", f.configFile)
			return nil
		},
	}
	cmd.SetHelpFunc(func(*cobra.Command, []string) {
		fmt.Fprint(a.out, "Run the broker. Flags take one dash or two.\n\nUsage:\n  dotbus serve [flags]\n")
		_ = a.out.table(newServeFlags().help) // a failed write shows when the output is flushed
	})
	return cmd
}

// process is a running server with what surrounds it: the log, signals and orders.
type process struct {
	server   *server.Server
	sink     logSink
	log      *slog.Logger
	stopping []request // answered once the server has stopped
}

func serve(f *serveFlags, options *config.Options) (err error) {
	// Catch signals first: one that comes during start-up waits until it is over.
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, slices.Collect(maps.Keys(signalOrders))...)
	signal.Ignore(syscall.SIGPIPE) // losing the log's reader is no reason to stop

	p := &process{}
	if err := p.sink.open(options.Log); err != nil {
		return err
	}
	p.log = p.sink.logger(f.jsonLog)
	defer func() {
		if err != nil && p.sink.settings.Load().File != "" {
			p.log.Error("cannot go on", "error", err)
		}
		for _, r := range p.stopping {
			r.answer(err)
		}
	}()

	if f.profilePort != nil {
		if err := p.serveProfiler(*f.profilePort); err != nil {
			return fmt.Errorf("--profile: %w", err)
		}
	}
	requests := make(chan request)
	if control, err := listenControl(); err != nil {
		p.log.Warn("--signal cannot reach this server; ordinary signals still do", "error", err)
	} else {
		defer control.Close()
		go acceptOrders(control, requests)
	}

	limitHeap()
	if p.server, err = server.New(options, p.log); err != nil {
		return err
	}
	p.server.FollowReloads(p.sink.prepare)
	if err := p.server.Start(); err != nil {
		return err
	}
	go returnMemory(p.server.Done())
	// Only now, so that a second server that fails to start leaves the first one's file alone.
	if options.PIDFile != "" {
		if err := os.WriteFile(options.PIDFile, []byte(strconv.Itoa(os.Getpid())), 0o644); err != nil {
			return errors.Join(fmt.Errorf("cannot write the pid file: %w", err), p.server.Shutdown())
		}
		defer os.Remove(options.PIDFile)
	}
	if _, err := daemon.SdNotify(false, daemon.SdNotifyReady); err != nil {
		p.log.Warn("cannot tell systemd that the server is ready", "error", err)
	}
	for {
		select {
		case s := <-signals:
			p.obey(request{signalOrders[s], func(error) {}})
		case r := <-requests:
			p.obey(r)
		case <-p.server.Done():
			return p.server.Err()
		}
	}
}

func (p *process) obey(r request) {
	var err error
	switch r.order {
	case orderReload:
		err = p.server.Reload()
	case orderReopen:
		if err = p.sink.open(p.server.Options().Log); err == nil {
			p.log.Info("reopened the log")
		} else {
			p.log.Error("still writing to the old log", "error", err)
		}
	case orderLameDuck:
		p.server.LameDuck()
	case orderQuit, orderTerm:
		p.stopping = append(p.stopping, r)
		if r.order == orderQuit || !p.server.InLameDuck() {
			signal.Reset(os.Interrupt) // a second Ctrl-C does not wait
			_ = p.server.Shutdown()    // its error comes again with Done
		}
		return
	default:
		err = fmt.Errorf("unknown order %q", r.order)
	}
	r.answer(err)
}

// serveProfiler serves pprof until the process ends. Profiles show memory, so it binds loopback only.
func (p *process) serveProfiler(port int) error {
	listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(port)))
	if err != nil {
		return err
	}
	// The command line is left out: it may hold a password.
	mux := http.NewServeMux()
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	p.log.Info("profiler is on", "url", "http://"+listener.Addr().String()+"/debug/pprof/")
	go func() {
		err := (&http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}).Serve(listener)
		p.log.Warn("profiler stopped", "error", err)
	}()
	return nil
}
