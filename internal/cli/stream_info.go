package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"
)

func (a *app) streamInfoCommand() *cobra.Command {
	cmd := a.streamsCommand("info STREAM", "Show a stream's settings and state")
	asJSON := jsonFlag(cmd)
	cmd.RunE = a.withStreams(func(s streams, args []string) error {
		stream, err := s.stream(args[0])
		if err != nil {
			return err
		}
		return a.printStream(stream.CachedInfo(), *asJSON)
	})
	return cmd
}

func (a *app) printStream(info *jetstream.StreamInfo, asJSON bool) error {
	if asJSON {
		return printDocument(a.out, info)
	}
	config, state := info.Config, info.State
	var t table
	t.field("Stream", config.Name)
	t.field("Description", config.Description)
	t.field("Subjects", strings.Join(config.Subjects, " "))
	if info.Mirror != nil {
		t.field("Mirror of", fmt.Sprintf("%s, behind by %s", info.Mirror.Name, number(info.Mirror.Lag)))
	}
	for _, source := range info.Sources {
		t.field("Source", fmt.Sprintf("%s, behind by %s", source.Name, number(source.Lag)))
	}
	t.field("Storage", policyName(config.Storage)+", "+counted(config.Replicas, "replica"))
	t.field("Retention", policyName(config.Retention)+", discard "+policyName(config.Discard))
	t.field("Max messages", limit(config.MaxMsgs, number))
	t.field("Max per subject", limit(config.MaxMsgsPerSubject, number))
	t.field("Max size", limit(config.MaxBytes, byteSize))
	t.field("Max message size", limit(config.MaxMsgSize, byteSize))
	t.field("Max age", limit(config.MaxAge, time.Duration.String))
	t.field("Duplicate window", limit(config.Duplicates, time.Duration.String))
	t.describeMetadata(config.Metadata)
	t.field("Messages", fmt.Sprintf("%s (%s) on %s", number(state.Msgs), byteSize(state.Bytes), counted(state.NumSubjects, "subject")))
	if state.Msgs > 0 {
		t.field("First", fmt.Sprintf("sequence %d at %s", state.FirstSeq, timestamp(state.FirstTime)))
		t.field("Last", fmt.Sprintf("sequence %d at %s", state.LastSeq, timestamp(state.LastTime)))
	}
	t.field("Consumers", number(state.Consumers))
	t.describeCluster(info.Cluster)
	return a.out.table(t)
}
