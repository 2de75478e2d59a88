package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/schema"
)

func (a *app) schemaDiffCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diff OLD NEW",
		Short: "Say who a change of schema breaks, and prepare the move",
		Long: `Say who a change of schema breaks, and prepare the move. A subject has moved if the new one
names the old under "was", or if they differ only in a version token.

--write makes mappings.conf and users.conf, under which the old and the new names both work.
--apply widens the server's streams and consumers to the new schema; it narrows, creates
and deletes none.`,
		Args: argsFromUse,
	}
	dir := cmd.Flags().String("write", "", "write mappings.conf and users.conf into this `directory`")
	apply := cmd.Flags().Bool("apply", false, "add the new subjects to the server's streams and consumers")
	sharedInbox, asJSON := sharedInboxFlag(cmd), jsonFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		old, errOld := readSchema(args[0], schema.Parse)
		next, errNext := readSchema(args[1], schema.Parse)
		if err := errors.Join(errOld, errNext); err != nil {
			return err
		}
		m := move{schema.Diff(old, next), schema.Grants(*sharedInbox, old, next), schema.Grants(*sharedInbox, old)}
		if *dir != "" {
			if err := m.write(*dir); err != nil {
				return err
			}
		}
		if *apply {
			if err := a.withStreams(func(s streams, _ []string) error { return s.widen(m.Widenings) })(cmd, nil); err != nil {
				return err
			}
		}
		if *asJSON {
			return printDocument(a.out, m)
		}
		return a.out.table(m.describe())
	}
	return cmd
}

// move is a change of schema, with the permissions that hold while it is under way.
type move struct {
	schema.Change
	Grants []schema.Grant `json:"permissions"`
	before []schema.Grant
}

func (m *move) write(dir string) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(filepath.Join(dir, "mappings.conf"), []byte(m.MappingsConfig()), 0o666),
		os.WriteFile(filepath.Join(dir, "users.conf"), []byte(schema.UsersConfig(m.Grants)), 0o666))
}

func (m *move) describe() (t table) {
	for _, name := range m.Added {
		t.row("added", name)
	}
	for _, name := range m.Removed {
		t.row("removed", name)
	}
	for _, mv := range m.Moves {
		t.row("moved", mv.From+" to "+mv.To)
	}
	for _, b := range m.Breaks {
		if what := b.Who + " " + b.Does + " " + b.Subject; b.Bridged {
			t.row("must move", what+"; the mappings carry it until then")
		} else {
			t.row("BREAKS", what)
		}
	}
	for _, w := range m.Widenings {
		if w.Consumer == "" {
			t.row("stream", w.Stream+" also takes "+strings.Join(w.Add, ", "))
		} else {
			t.row("consumer", w.Stream+"/"+w.Consumer+" also reads "+strings.Join(w.Add, ", "))
		}
	}
	had := map[string]schema.Grant{}
	for _, g := range m.before {
		had[g.Service] = g
	}
	for _, g := range m.Grants {
		gains := func(right string, now, before []string) {
			if gained := slices.DeleteFunc(slices.Clone(now), func(p string) bool { return slices.Contains(before, p) }); len(gained) > 0 {
				t.row("permission", g.Service+" may also "+right+" "+strings.Join(gained, ", "))
			}
		}
		gains("publish", g.Publish, had[g.Service].Publish)
		gains("subscribe to", g.Subscribe, had[g.Service].Subscribe)
	}
	if len(t) == 0 {
		t.row("No change.")
	}
	return t
}

// widen can be repeated. It sends each config back as the server gave it, since the client
// library's types would drop the fields that they do not know.
func (s streams) widen(widenings []schema.Widening) error {
	for _, w := range widenings {
		widen := s.widenConsumer
		if w.Consumer == "" {
			widen = s.widenStream
		}
		if err := widen(w); err != nil {
			return fmt.Errorf("%s: %s", strings.TrimSpace(w.Stream+" "+w.Consumer), explainAPI(err).Error())
		}
	}
	return nil
}

func (s streams) widenStream(w schema.Widening) error {
	info, err := callAPI[jsapi.StreamInfo](s, "STREAM.INFO."+w.Stream, struct{}{})
	if err == nil {
		info.Config.Subjects = w.Widen(info.Config.Subjects)
		_, err = callAPI[jetstream.StreamInfo](s, "STREAM.UPDATE."+w.Stream, info.Config)
	}
	return err
}

func (s streams) widenConsumer(w schema.Widening) error {
	name := w.Stream + "." + w.Consumer
	info, err := callAPI[jsapi.ConsumerInfo](s, "CONSUMER.INFO."+name, struct{}{})
	if err != nil || len(info.Config.Filters()) == 0 { // without a filter it reads everything
		return err
	}
	c := &info.Config
	c.FilterSubjects, c.FilterSubject = w.Widen(c.Filters()), ""
	_, err = callAPI[jetstream.ConsumerInfo](s, "CONSUMER.CREATE."+name, jsapi.ConsumerRequest{Stream: w.Stream, Config: c, Action: jsapi.UpdateOnly})
	return err
}
