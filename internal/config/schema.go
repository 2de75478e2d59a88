package config

import "github.com/dotbus/dotbus/internal/schema"

// Schema holds an account's clients to the subjects that a schema file declares.
type Schema struct {
	Declared *schema.Declared
	Refuse   bool // undeclared publishes are refused, and not only counted
}

// schema decodes a file's name, or a block with that and what to do about undeclared subjects.
func (d *decoder) schema(a *Account) setter {
	return func(v *value) {
		var (
			file string
			s    Schema
		)
		if v.kind == block {
			d.block(v, keys{
				{"file", d.path(&file)},
				{"undeclared", oneOf(d, &s.Refuse, "count or refuse", map[string]bool{"count": false, "refuse": true})},
			})
			if file == "" {
				d.failf(v, "schema needs a file")
			}
		} else {
			d.path(&file)(v)
		}
		if file == "" {
			return
		}
		text, err := readFile(file)
		var parsed *schema.Schema
		if err == nil {
			parsed, err = schema.Parse(file, []byte(text))
		}
		if err != nil {
			d.failf(v, "cannot load the schema: %v", err)
			return
		}
		s.Declared, a.Schema = parsed.Declared(), &s
	}
}

// AddToDesign loads a configuration file, and adds its subjects, mappings and users to d.
func AddToDesign(d *schema.Design, path string) error {
	loader := newDecoder()
	o, err := loader.load(path, nil)
	if err != nil {
		return err
	}
	use := func(at named, patterns ...string) schema.Place {
		place := schema.Place{File: loader.places[at].File, Line: loader.places[at].Line}
		for _, pattern := range patterns {
			if pattern != ">" { // as a rule it says "everything", and subscribes to nothing
				d.Uses = append(d.Uses, schema.Use{Subject: pattern, Role: schema.Subscribe, Place: place})
			}
		}
		return place
	}
	for _, a := range o.Accounts {
		for _, m := range a.Mappings {
			place := use(named{"mapping " + a.Name, m.Source}, m.Source)
			d.Rewrites = append(d.Rewrites, schema.Rewrite{Account: a.Name, Source: m.Source, Place: place})
		}
		for _, e := range a.Exports {
			use(named{"account", a.Name}, e.Subject)
		}
	}
	for _, u := range o.Users {
		place := use(named{"user", loginName(u)}, u.Permissions.Patterns()...)
		d.Users = append(d.Users, schema.User{Name: loginName(u), Permissions: u.Permissions, Place: place})
	}
	return nil
}
