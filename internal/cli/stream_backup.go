package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"
)

// A backup is a directory as the nats CLI lays it out: a manifest beside the
// archive that the server sent. The manifest is written last, so a backup that
// has one is whole.
const (
	manifestFile   = "backup.json"
	archiveFile    = "stream.arc.s2"
	oldArchiveFile = "stream.tar.s2" // from NATS before 2.15
)

// manifest keeps the server's JSON as it is, so that no setting is lost in passing through us.
type manifest struct {
	Config json.RawMessage `json:"config"`
	State  json.RawMessage `json:"state"`
}

// transferPatience is the least time allowed for one step of a backup or restore,
// which may wait on a busy disk.
const transferPatience = time.Minute

func (a *app) streamBackupCommand() *cobra.Command {
	cmd := a.streamsCommand("backup STREAM DIRECTORY", "Copy a stream and its consumers to a directory, while it stays in use")
	noConsumers := cmd.Flags().Bool("no-consumers", false, "leave the consumers out")

	cmd.RunE = a.withStreams(func(s streams, args []string) error {
		name, dir := args[0], args[1]
		if _, err := s.stream(name); err != nil {
			return err
		}
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
		if entries, err := os.ReadDir(dir); err != nil || len(entries) > 0 {
			return cmp.Or(err, fmt.Errorf("%s is not empty; a backup needs a directory of its own", dir))
		}
		ctx, stop := untilInterrupted(s.ctx)
		defer stop()

		var (
			described *manifest
			received  int64
		)
		err := createDurably(filepath.Join(dir, archiveName(s.ConnectedServerVersion())), func(w io.Writer) (err error) {
			described, received, err = s.snapshot(ctx, name, *noConsumers, w)
			return err
		})
		if err != nil {
			return err
		}
		err = createDurably(filepath.Join(dir, manifestFile), func(w io.Writer) error {
			encoder := json.NewEncoder(w)
			encoder.SetIndent("", "  ")
			return encoder.Encode(described)
		})
		if err == nil {
			remark("Backed up stream %s to %s (%s)", name, dir, byteSize(received))
		}
		return err
	})
	return cmd
}

func archiveName(serverVersion string) string {
	var major, minor int
	if _, err := fmt.Sscanf(strings.TrimPrefix(serverVersion, "v"), "%d.%d", &major, &minor); err == nil && major == 2 && minor < 15 {
		return oldArchiveFile
	}
	return archiveFile
}

// snapshot asks the server for a stream's archive and copies it to w.
func (s streams) snapshot(ctx context.Context, name string, noConsumers bool, w io.Writer) (_ *manifest, received int64, _ error) {
	chunks, err := s.SubscribeSync(s.NewInbox())
	if err != nil {
		return nil, 0, err
	}
	described, err := callAPI[manifest](s, "STREAM.SNAPSHOT."+name, struct {
		DeliverSubject string `json:"deliver_subject"`
		NoConsumers    bool   `json:"no_consumers,omitempty"`
	}{chunks.Subject, noConsumers})
	if err != nil {
		return nil, 0, err
	}
	for {
		step, cancel := context.WithTimeout(ctx, max(s.timeout, transferPatience))
		chunk, err := chunks.NextMsgWithContext(step)
		cancel()
		if err != nil {
			return nil, 0, transferFailed(ctx, err)
		}
		if len(chunk.Data) == 0 {
			if status := chunk.Header.Get("Status"); status != "" && status != "204" {
				return nil, 0, fmt.Errorf("the server gave up the backup: %s %s", status, chunk.Header.Get("Description"))
			}
			return described, received, nil
		}
		if _, err := w.Write(chunk.Data); err != nil {
			return nil, 0, err
		}
		received += int64(len(chunk.Data))
		// The answer lets the server send more.
		if err := chunk.Respond(nil); err != nil && !errors.Is(err, nats.ErrMsgNoReply) {
			return nil, 0, err
		}
	}
}

func transferFailed(ctx context.Context, err error) error {
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, nats.ErrNoResponders) {
		return errors.New("the server stopped answering in the middle of the transfer")
	}
	return cmp.Or(context.Cause(ctx), err)
}

// createDurably writes a new file and syncs it. A failure leaves no file.
func createDurably(path string, write func(io.Writer) error) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err := cmp.Or(write(f), f.Sync(), f.Close()); err != nil {
		_ = os.Remove(path)
		return err
	}
	return nil
}
