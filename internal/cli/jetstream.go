package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"

	"github.com/dotbus/dotbus/internal/jsapi"
)

// streams is a client of the JetStream API.
type streams struct {
	*client
	js jetstream.JetStream
}

// streamAction is the body of a stream or consumer command.
type streamAction func(s streams, args []string) error

// withStreams makes a command's RunE from its body.
func (a *app) withStreams(action streamAction) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		return a.withClient(cmd.Context(), func(c *client) error {
			js, err := jetstream.New(c.Conn, jetstream.WithDefaultTimeout(c.timeout))
			if err != nil {
				return err
			}
			return explainAPI(action(streams{c, js}, args))
		})
	}
}

// explainAPI says in plain words what the client library wraps in codes.
func explainAPI(err error) error {
	if errors.Is(err, nats.ErrNoResponders) {
		return errors.New("streams are off on this server or account; start it with -js, or add 'jetstream' to its config")
	}
	if errors.Is(err, jetstream.ErrInvalidStreamName) || errors.Is(err, jetstream.ErrInvalidConsumerName) {
		return usagef("%s; a name cannot be empty, or hold white space or any of . * > / \\", strings.TrimPrefix(err.Error(), "nats: "))
	}
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok {
		return fmt.Errorf("%s (error %d)", refusal.Description, refusal.ErrorCode)
	}
	return err
}

func (s streams) stream(name string) (jetstream.Stream, error) {
	stream, err := s.js.Stream(s.ctx, name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, fmt.Errorf("there is no stream %q; see 'dotbus stream ls'", name)
	}
	return stream, err
}

// consumerInfo describes a pull or a push consumer. The client library's own
// lookups each refuse the other kind.
func (s streams) consumerInfo(stream, name string) (*jetstream.ConsumerInfo, error) {
	if _, err := s.stream(stream); err != nil {
		return nil, err
	}
	if name == "" || strings.ContainsAny(name, ".*> \t\r\n") {
		return nil, usagef("%q cannot be a consumer's name", name)
	}
	info, err := callAPI[jetstream.ConsumerInfo](s, "CONSUMER.INFO."+stream+"."+name, struct{}{})
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		return nil, fmt.Errorf("stream %s has no consumer %q; see 'dotbus consumer ls %[1]s'", stream, name)
	}
	return info, err
}

// callAPI makes a request for which the client library has no method.
func callAPI[Reply, Request any](s streams, subject string, request Request) (*Reply, error) {
	return callJSON[Reply](s, jetstream.DefaultAPIPrefix+subject, request)
}

// callDotbus makes a request that only dotbus answers.
func callDotbus[Reply, Request any](s streams, subject string, request Request) (*Reply, error) {
	reply, err := callJSON[Reply](s, jsapi.DotbusPrefix+subject, request)
	if errors.Is(err, nats.ErrNoResponders) {
		err = errNotDotbus
	}
	return reply, err
}

var errNotDotbus = errors.New("the server does not answer " + jsapi.DotbusPrefix + " requests; this needs a dotbus server")

func callJSON[Reply, Request any](s streams, subject string, request Request) (*Reply, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	ctx, cancel := s.deadline()
	defer cancel()
	return exchange[Reply](ctx, s, subject, body)
}

// exchange sends body and decodes the answer, which may be an error of the API.
func exchange[Reply any](ctx context.Context, s streams, subject string, body []byte) (*Reply, error) {
	answer, err := s.RequestWithContext(ctx, subject, body)
	if err != nil {
		return nil, err
	}
	reply := new(Reply)
	if len(answer.Data) == 0 {
		return reply, nil
	}
	var status struct{ Error *jetstream.APIError }
	if json.Unmarshal(answer.Data, &status) != nil {
		return nil, fmt.Errorf("the server answered: %.200s", answer.Data)
	}
	if status.Error != nil {
		return nil, status.Error
	}
	return reply, json.Unmarshal(answer.Data, reply)
}

// collect drains one of the client library's listings.
func collect[T any](items <-chan T) []T {
	all := []T{}
	for item := range items {
		all = append(all, item)
	}
	return all
}

// completeNames completes a stream's name, and then a consumer's if the usage line has one.
func (a *app) completeNames(cmd *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	wanted := strings.Fields(cmd.Use)[1:]
	if len(args) >= len(wanted) {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	if wanted[len(args)] == "DIRECTORY" {
		return nil, cobra.ShellCompDirectiveFilterDirs
	}
	// With no server to ask, there is simply nothing to offer.
	_ = a.withStreams(func(s streams, args []string) error {
		switch wanted[len(args)] {
		case "STREAM":
			names = collect(s.js.StreamNames(s.ctx).Name())
		case "CONSUMER":
			stream, err := s.stream(args[0])
			if err != nil {
				return err
			}
			names = collect(stream.ConsumerNames(s.ctx).Name())
		}
		return nil
	})(cmd, args)
	return slices.DeleteFunc(names, func(name string) bool { return escape(name) != name }), cobra.ShellCompDirectiveNoFileComp
}

// streamsCommand starts a stream or consumer command.
func (a *app) streamsCommand(use, short string, aliases ...string) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Aliases: aliases, Args: argsFromUse, ValidArgsFunction: a.completeNames}
}

func jsonFlag(cmd *cobra.Command) *bool { return cmd.Flags().Bool("json", false, "print JSON") }

func forceFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().BoolP("force", "f", false, "do not ask first")
}

// describeCluster adds who leads a stream or consumer, and how its replicas are doing.
func (t *table) describeCluster(cluster *jetstream.ClusterInfo) {
	if cluster == nil || cluster.Name == "" {
		return
	}
	t.field("Leader", cluster.Leader)
	for _, peer := range cluster.Replicas {
		state := "current"
		if peer.Offline {
			state = "offline"
		} else if !peer.Current {
			state = "behind by " + number(peer.Lag)
		}
		t.field("Replica", peer.Name+", "+state)
	}
}

// describeMetadata adds the user's metadata, leaving out the server's own.
func (t *table) describeMetadata(metadata map[string]string) {
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		if !strings.HasPrefix(key, "_nats.") {
			t.field("Metadata", key+"="+metadata[key])
		}
	}
}
