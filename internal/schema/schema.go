package schema

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/dotbus/dotbus/internal/subject"
	"github.com/dotbus/dotbus/internal/yamlfile"
)

// Schema declares the subjects of one account, and the streams that keep them.
type Schema struct {
	Subjects      []Subject      `yaml:"subjects" json:"subjects"`
	Subscriptions []Subscription `yaml:"subscriptions,omitempty" json:"subscriptions,omitzero"`
	Streams       []Stream       `yaml:"streams,omitempty" json:"streams,omitzero"`
	file          string
}

// Subject is one declared subject.
type Subject struct {
	Name        Text   `yaml:"name" json:"name"`
	Was         Text   `yaml:"was,omitempty" json:"was,omitzero"` // its name before a move
	Description string `yaml:"description,omitempty" json:"description,omitzero"`
	Owner       string `yaml:"owner,omitempty" json:"owner,omitzero"`
	Request     bool   `yaml:"request,omitempty" json:"request,omitzero"` // publishers wait for a subscriber's reply
	Publishers  []Text `yaml:"publishers,omitempty,flow" json:"publishers,omitzero"`
	Subscribers []Text `yaml:"subscribers,omitempty,flow" json:"subscribers,omitzero"`
}

// Subscription is a pattern that services listen to, and that no one subject covers.
type Subscription struct {
	Pattern     Text   `yaml:"pattern" json:"pattern"`
	Subscribers []Text `yaml:"subscribers,flow" json:"subscribers"`
}

// Stream is one declared stream.
type Stream struct {
	Name      Text       `yaml:"name" json:"name"`
	Subjects  []Text     `yaml:"subjects" json:"subjects"`
	Consumers []Consumer `yaml:"consumers,omitempty" json:"consumers,omitzero"`
}

// Consumer is a durable pull consumer, and the service that reads through it.
type Consumer struct {
	Name    Text   `yaml:"name" json:"name"`
	Service Text   `yaml:"service,omitempty" json:"service,omitzero"`
	Filters []Text `yaml:"filters,omitempty" json:"filters,omitzero"`
}

// Text is a string that knows its line.
type Text struct {
	Value string
	Line  int
}

// UnmarshalYAML reads a scalar.
func (t *Text) UnmarshalYAML(node *yaml.Node) error {
	t.Line = node.Line
	return node.Decode(&t.Value)
}

// MarshalText gives YAML and JSON the string alone.
func (t Text) MarshalText() ([]byte, error) { return []byte(t.Value), nil }

// IsZero lets an empty Text be left out.
func (t Text) IsZero() bool { return t.Value == "" }

func values(list []Text) []string {
	out := make([]string, len(list))
	for i, t := range list {
		out[i] = t.Value
	}
	return out
}

// MaxSize is the largest schema that Parse reads.
const MaxSize = 16 << 20

// Decode reads a schema's YAML without judging its subjects, which is for [Lint] to do.
func Decode(file string, text []byte) (*Schema, error) {
	if len(text) > MaxSize {
		return nil, fmt.Errorf("%s: a schema may have at most %d MiB", file, MaxSize>>20)
	}
	s := &Schema{file: file}
	switch err := yamlfile.Decode(file, text, s); {
	case errors.As(err, new(yamlfile.SyntaxError)):
		return nil, fmt.Errorf(`%w (a subject that starts with "{", "*" or ">" needs quotes)`, err)
	case err != nil:
		return nil, err
	case len(s.Subjects) == 0:
		return nil, fmt.Errorf("%s: it declares no subjects", file)
	}
	return s, s.checkNames()
}

// Parse is [Decode] for a schema that is to be acted on, so its subjects must be valid.
func Parse(file string, text []byte) (*Schema, error) {
	s, err := Decode(file, text)
	if err != nil {
		return nil, err
	}
	var (
		d    Design
		errs []error
	)
	d.AddSchema(s)
	others := slices.DeleteFunc(slices.Clone(Rules), func(rule string) bool { return rule == "invalid" })
	for _, sub := range s.Subjects {
		if !sub.Was.IsZero() {
			d.Uses = append(d.Uses, Use{Subject: sub.Was.Value, Place: s.place(sub.Was)})
		}
	}
	for _, f := range Lint(&d, others) {
		errs = append(errs, fmt.Errorf("%s: %q: %s", f.Place, f.Subject, f.Reason))
	}
	if len(errs) > 0 {
		return nil, errors.Join(errs...)
	}
	return s, nil
}

func (s *Schema) place(t Text) Place { return Place{s.file, t.Line} }

// The name of a service becomes a user, an inbox and an environment variable.
var plainName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]*$`)

func (s *Schema) checkNames() error {
	var errs []error
	fail := func(at Text, format string, args ...any) {
		errs = append(errs, fmt.Errorf("%s: %s", s.place(at), fmt.Sprintf(format, args...)))
	}
	seen := map[string]Text{}
	once := func(key string, t Text) {
		if first, repeated := seen[key]; repeated {
			fail(t, "%q repeats %q of line %d", t.Value, first.Value, first.Line)
		}
		seen[key] = t
	}
	token := func(what string, t Text) {
		if !subject.ValidLiteral(t.Value) || strings.ContainsAny(t.Value, `.*>/\`) {
			fail(t, "a %s needs a name without white space, dots, wildcards or slashes, not %q", what, t.Value)
		}
	}
	service := func(t Text) {
		if !plainName.MatchString(t.Value) {
			fail(t, "a service needs a name of letters, digits, - and _, not %q", t.Value)
		}
		if key := "service " + PasswordVariable(t.Value); seen[key].Value != t.Value {
			once(key, t)
		}
	}
	for i, sub := range s.Subjects {
		if sub.Name.IsZero() {
			fail(sub.Name, "subject %d has no name", i+1)
			continue
		}
		once("subject "+Pattern(sub.Name.Value), sub.Name)
		for _, t := range slices.Concat(sub.Publishers, sub.Subscribers) {
			service(t)
		}
	}
	for i, sub := range s.Subscriptions {
		if sub.Pattern.IsZero() || len(sub.Subscribers) == 0 {
			fail(sub.Pattern, "subscription %d needs a pattern and subscribers", i+1)
		}
		for _, t := range sub.Subscribers {
			service(t)
		}
	}
	for _, stream := range s.Streams {
		token("stream", stream.Name)
		once("stream "+stream.Name.Value, stream.Name)
		for _, c := range stream.Consumers {
			token("consumer", c.Name)
			once("consumer "+stream.Name.Value+" "+c.Name.Value, c.Name)
			if !c.Service.IsZero() {
				service(c.Service)
			}
		}
	}
	return errors.Join(errs...)
}

// Encode returns the schema as YAML.
func (s *Schema) Encode() ([]byte, error) { return yamlfile.Encode(s) }

// AddSchema adds what s declares.
func (d *Design) AddSchema(s *Schema) {
	for _, sub := range s.Subjects {
		use := Use{Subject: sub.Name.Value, Owner: sub.Owner, Place: s.place(sub.Name)}
		if sub.Request {
			use.Role = Request
		}
		if len(sub.Publishers) == 0 {
			d.Uses = append(d.Uses, use)
		}
		for _, who := range sub.Publishers {
			use.Who = who.Value
			d.Uses = append(d.Uses, use)
		}
		for _, who := range sub.Subscribers {
			use.Role, use.Who = Subscribe, who.Value
			d.Uses = append(d.Uses, use)
		}
	}
	for _, sub := range s.Subscriptions {
		for _, who := range sub.Subscribers {
			d.Uses = append(d.Uses, Use{Subject: sub.Pattern.Value, Role: Subscribe, Who: who.Value, Place: s.place(sub.Pattern)})
		}
	}
	for _, stream := range s.Streams {
		for _, t := range stream.Subjects {
			d.Uses = append(d.Uses, Use{Subject: t.Value, Role: Store, Who: stream.Name.Value, Place: s.place(t)})
		}
		for _, c := range stream.Consumers {
			d.Readers = append(d.Readers, Reader{stream.Name.Value, c.Name.Value, c.Service.Value, values(c.Filters), s.place(c.Name)})
		}
	}
}

// Declared is the set of subjects that a schema allows to be published: those it
// declares, under their former names too, and those of the server and client libraries.
type Declared struct{ index subject.Index[struct{}] }

// Declared compiles the set.
func (s *Schema) Declared() *Declared {
	var all []string
	for _, sub := range s.Subjects {
		if all = append(all, Pattern(sub.Name.Value)); !sub.Was.IsZero() {
			all = append(all, Pattern(sub.Was.Value))
		}
	}
	slices.Sort(all)
	d := new(Declared)
	for _, pattern := range slices.Compact(all) {
		d.index.Insert(pattern, struct{}{})
	}
	return d
}

// Has reports whether subj is in the set. The answer holds for every subject of as many
// tokens that starts with subj[:stem].
func (d *Declared) Has(subj []byte) (has bool, stem int) {
	first, _, _ := bytes.Cut(subj, []byte{'.'})
	least := min(len(first)+1, len(subj))
	// Replies to requests from other accounts, like inboxes, start with an underscore.
	if len(first) > 0 && (first[0] == '$' || first[0] == '_') {
		return true, least
	}
	matches, stem := d.index.MatchStem(nil, subj)
	return len(matches) > 0, max(stem, least)
}
