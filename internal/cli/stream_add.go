package cli

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"

	"github.com/dotbus/dotbus/internal/jsapi"
)

func (a *app) streamAddCommand() *cobra.Command {
	var (
		config                       jetstream.StreamConfig
		replicas                     = positive(1)
		maxMessages, maxPerSubject   positive
		maxBytes, maxMessageSize     size
		maxAge, deduplicationHorizon span
	)
	cmd := a.streamsCommand("add NAME", "Create a stream", "create")
	cmd.Example = `  dotbus stream add ORDERS --subjects 'orders.>' --max-age 30d
  dotbus stream add JOBS --subjects 'jobs.*' --retention workqueue`
	f := cmd.Flags()
	f.StringSliceVar(&config.Subjects, "subjects", nil, "subject `patterns` to store, separated by commas (default: the stream's name)")
	f.StringVar(&config.Description, "description", "", "what the stream is for")
	choiceFlag(cmd, &config.Storage, "storage", "where messages are kept", "file", "memory")
	choiceFlag(cmd, &config.Retention, "retention", "what keeps a message", "limits", "interest", "workqueue")
	choiceFlag(cmd, &config.Discard, "discard", "which messages give way at a limit", "old", "new")
	f.Var(&replicas, "replicas", "copies in a cluster")
	f.Var(&maxMessages, "max-msgs", "limit on messages")
	f.Var(&maxPerSubject, "max-msgs-per-subject", "limit on messages of one subject")
	f.Var(&maxBytes, "max-bytes", "limit on the stream's size")
	f.Var(&maxMessageSize, "max-msg-size", "limit on one message's size")
	f.Var(&maxAge, "max-age", "limit on a message's age")
	f.Var(&deduplicationHorizon, "dupe-window", "how long a repeated Nats-Msg-Id is dropped (default 2m)")
	f.StringToStringVar(&config.Metadata, "metadata", nil, "`key=value` pairs")
	asJSON := jsonFlag(cmd)

	cmd.RunE = a.withStreams(func(s streams, args []string) error {
		if maxMessageSize > math.MaxInt32 {
			return usagef("--max-msg-size must be under 2GiB")
		}
		config.Name, config.Replicas, config.AllowDirect = args[0], int(replicas), true
		config.MaxMsgs, config.MaxMsgsPerSubject = int64(maxMessages), int64(maxPerSubject)
		config.MaxBytes, config.MaxMsgSize = int64(maxBytes), int32(maxMessageSize)
		config.MaxAge, config.Duplicates = time.Duration(maxAge), time.Duration(deduplicationHorizon)
		stream, err := s.js.CreateStream(s.ctx, config)
		if err != nil {
			return s.explainClash(config, err)
		}
		return a.printStream(stream.CachedInfo(), *asJSON)
	})
	return cmd
}

// explainClash names the stream that is in the way of a new one, which the API's error does not.
func (s streams) explainClash(config jetstream.StreamConfig, err error) error {
	if errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
		return fmt.Errorf("stream %s exists with other settings; 'dotbus stream info %[1]s' shows them, and 'nats stream edit' changes them", config.Name)
	}
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok && int(refusal.ErrorCode) == jsapi.ErrSubjectsOverlap.ErrCode {
		for _, pattern := range config.Subjects {
			if other, lookErr := s.js.StreamNameBySubject(s.ctx, pattern); lookErr == nil {
				return fmt.Errorf("%s overlaps the subjects of stream %s, and a subject can be in only one (error %d)", pattern, other, refusal.ErrorCode)
			}
		}
	}
	return err
}
