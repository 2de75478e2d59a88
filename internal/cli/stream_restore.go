package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"
)

func (a *app) streamRestoreCommand() *cobra.Command {
	var replicas positive
	cmd := a.streamsCommand("restore DIRECTORY", "Create a stream from a backup")
	cmd.Flags().Var(&replicas, "replicas", "copies in a cluster, in place of the backup's number")
	asJSON := jsonFlag(cmd)

	cmd.RunE = a.withStreams(func(s streams, args []string) error {
		name, described, err := readManifest(args[0], int(replicas))
		if err != nil {
			return err
		}
		archive, err := openArchive(args[0])
		if err != nil {
			return err
		}
		defer archive.Close()
		if _, err := s.js.Stream(s.ctx, name); err == nil {
			return fmt.Errorf("stream %s exists already; a restore never overwrites", name)
		} else if !errors.Is(err, jetstream.ErrStreamNotFound) {
			return err
		}
		if err := s.restore(name, described, archive); err != nil {
			return err
		}
		stream, err := s.stream(name)
		if err != nil {
			return err
		}
		return a.printStream(stream.CachedInfo(), *asJSON)
	})
	return cmd
}

// readManifest returns a backup's stream name and description, with replicas put in if it is set.
func readManifest(dir string, replicas int) (name string, described manifest, err error) {
	path := filepath.Join(dir, manifestFile)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", described, fmt.Errorf("%s is not a finished backup: it has no %s", dir, manifestFile)
	} else if err != nil {
		return "", described, err
	}
	if err := json.Unmarshal(bytes.TrimPrefix(text, byteOrderMark), &described); err != nil {
		return "", described, fmt.Errorf("%s: %w", path, err)
	}
	var config map[string]json.RawMessage
	if json.Unmarshal(described.Config, &config) != nil || json.Unmarshal(config["name"], &name) != nil {
		return "", described, fmt.Errorf("%s names no stream", path)
	}
	if replicas > 0 {
		config["num_replicas"] = fmt.Append(nil, replicas)
		described.Config, err = json.Marshal(config)
	}
	return name, described, err
}

func openArchive(dir string) (*os.File, error) {
	archive, err := os.Open(filepath.Join(dir, archiveFile))
	if errors.Is(err, fs.ErrNotExist) {
		if old, oldErr := os.Open(filepath.Join(dir, oldArchiveFile)); oldErr == nil {
			return old, nil
		}
	}
	return archive, err
}

// restore sends the archive in chunks, each answered before the next. An empty one ends it.
func (s streams) restore(name string, described manifest, archive io.Reader) error {
	accepted, err := callAPI[struct {
		DeliverSubject string `json:"deliver_subject"`
	}](s, "STREAM.RESTORE."+name, described)
	if err != nil {
		return err
	}
	chunk := make([]byte, min(512<<10, s.MaxPayload()))
	for {
		n, err := archive.Read(chunk)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		patience := transferPatience
		if n == 0 {
			patience = time.Hour // a server may unpack the archive only now
		}
		step, cancel := context.WithTimeout(s.ctx, max(s.timeout, patience))
		_, err = exchange[struct{}](step, s, accepted.DeliverSubject, chunk[:n])
		cancel()
		if err != nil {
			return transferFailed(s.ctx, err)
		}
		if n == 0 {
			return nil
		}
	}
}
