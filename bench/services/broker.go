package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// address is where each broker listens in its turn.
const address = "127.0.0.1:14222"

// A broker is a product under test: how to start it, and how to talk to it.
type broker struct {
	name  string
	files map[string]string // written to its directory, which is also where it runs
	env   []string          // DIR stands for that directory
	// commands are started in order, and the last one is the broker itself.
	commands [][]string
	dial     func() (client, error)
}

func natsBroker(name, command string) broker {
	return broker{
		name:     name,
		files:    map[string]string{"server.conf": fmt.Sprintf("listen: %q\njetstream { store_dir: store }\n", address)},
		commands: [][]string{append(strings.Fields(command), "-c", "server.conf")},
		dial:     dialNATS,
	}
}

// rabbitBroker keeps RabbitMQ's defaults, but for its files and ports.
func rabbitBroker(command string) broker {
	return broker{
		name:  rabbitMQ,
		files: map[string]string{"rabbitmq.conf": "listeners.tcp.1 = " + address + "\n", "plugins": "[].\n"},
		env: []string{
			"HOME=DIR", "LANG=C.UTF-8", "RABBITMQ_NODENAME=bench@localhost", "RABBITMQ_MNESIA_BASE=DIR/data", "RABBITMQ_LOG_BASE=DIR/log",
			"RABBITMQ_CONFIG_FILE=DIR/rabbitmq.conf", "RABBITMQ_ENABLED_PLUGINS_FILE=DIR/plugins", "RABBITMQ_CONF_ENV_FILE=DIR/none",
			"RABBITMQ_DIST_PORT=16222", "ERL_EPMD_PORT=18222", "ERL_EPMD_ADDRESS=127.0.0.1",
			"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=-kernel inet_dist_use_interface {127,0,0,1}",
		},
		// Unless epmd is running, Erlang starts one that outlives the run.
		commands: [][]string{{"epmd"}, strings.Fields(command)},
		dial:     dialAMQP,
	}
}

// run starts the broker on an empty directory, and ends it after the job.
func (b broker) run(job func() error) error {
	dir, err := os.MkdirTemp("", "dotbus-services-")
	if err != nil {
		return err
	}
	defer syscall.Sync() // so that one run's dirty pages are not charged to the next
	defer os.RemoveAll(dir)
	for name, text := range b.files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			return err
		}
	}
	log, err := os.Create(filepath.Join(dir, "output"))
	if err != nil {
		return err
	}
	defer log.Close()
	for _, words := range b.commands {
		cmd := b.command(dir, words)
		cmd.Stdout, cmd.Stderr = log, log
		if err := cmd.Start(); err != nil {
			return err
		}
		defer func() {
			_ = cmd.Process.Kill()
			_ = cmd.Wait()
		}()
	}
	if err := retry(b.answers); err != nil {
		output, _ := os.ReadFile(log.Name())
		return fmt.Errorf("it did not start: %w\n%s", err, output)
	}
	return job()
}

// command runs in a PID namespace of its own, so that all its processes end with it.
func (b broker) command(dir string, words []string) *exec.Cmd {
	if *cpus != "" {
		words = slices.Concat([]string{"taskset", "-c", *cpus}, words)
	}
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Dir, cmd.Env = dir, os.Environ()
	for _, setting := range b.env {
		name, value, _ := strings.Cut(setting, "=")
		cmd.Env = append(cmd.Env, name+"="+strings.ReplaceAll(value, "DIR", dir))
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Pdeathsig: syscall.SIGKILL}
	return cmd
}

func (b broker) answers() error {
	c, err := b.dial()
	if err != nil {
		return err
	}
	return c.close()
}

// patience is how long a broker may take to start, or go without progress.
const patience = time.Minute

func retry(try func() error) error {
	for deadline := time.Now().Add(patience); ; time.Sleep(100 * time.Millisecond) {
		if err := try(); err == nil {
			return nil
		} else if time.Now().After(deadline) {
			return errors.Join(fmt.Errorf("gave up after %v", patience), err)
		}
	}
}
