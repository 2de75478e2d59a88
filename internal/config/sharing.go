package config

import (
	"slices"

	"github.com/dotbus/dotbus/internal/subject"
)

const noCrossAccountTrace = "a trace stops at the edge of its account"

// streamOrService returns the two keys of which an export or import has exactly
// one, and a function that reports whether that held.
func (d *decoder) streamOrService(v *value, service *bool, set setter) (keys, func() bool) {
	given := 0
	table := keys{
		{"stream", func(v *value) { given++; set(v) }},
		{"service", func(v *value) { given++; *service = true; set(v) }},
	}
	return table, func() bool {
		if given != 1 && v.kind == block {
			d.failf(v, "give exactly one of stream and service")
		}
		return given == 1
	}
}

func (d *decoder) export(e *Export) setter {
	return func(v *value) {
		table, check := d.streamOrService(v, &e.Service, d.pattern(&e.Subject))
		forService := func(set setter) setter { return d.placed(e, set) }
		d.block(v, append(table, keys{
			{"accounts", func(v *value) {
				e.Accounts = []string{} // an empty list lets no one in
				appendTo(&e.Accounts, d.accountName)(v)
			}},
			{"response_type response", forService(oneOf(d, &e.ManyResponses, "singleton, stream or chunked", map[string]bool{
				"singleton": false, "single": false, "stream": true, "chunked": true, "chunk": true,
			}))},
			{"response_threshold threshold response_max_time response_time", forService(d.duration(&e.ResponseThreshold))},
			{"latency", d.refuse("dotbus does not sample the latency of services")},
			{"account_token_position", d.refuse("export one subject to each account instead")},
			{"allow_trace", d.refuseOn(noCrossAccountTrace)},
		}...))
		if at, given := d.places[e]; check() && given && !e.Service {
			d.errorf(at, "only a service has responses")
		}
		if e.Service && e.ResponseThreshold == 0 {
			e.ResponseThreshold = defaultResponseThreshold
		}
	}
}

// accountName decodes a reference to an account, which may be defined further down.
func (d *decoder) accountName(to *string) setter {
	return func(v *value) {
		if d.name(to)(v); *to != "" {
			d.accountRefs = append(d.accountRefs, v)
		}
	}
}

func (d *decoder) importInto(a *Account, v *value) {
	var (
		im         Import
		prefix, to string
	)
	before := len(d.errors)
	table, check := d.streamOrService(v, &im.Service, d.nested(keys{
		{"account", d.accountName(&im.Account)},
		{"subject", d.pattern(&im.Subject)},
	}))
	d.block(v, append(table, keys{
		{"prefix", d.pattern(&prefix)},
		{"to", d.text(&to)},
		{"share", d.refuseOn("dotbus does not tell a service about the connection that called it")},
		{"allow_trace", d.refuseOn(noCrossAccountTrace)},
	}...))
	switch {
	case !check() || len(d.errors) > before:
	case im.Account == "" || im.Subject == "":
		d.failf(v, "an import needs an account and a subject")
	case im.Account == a.Name:
		d.failf(v, "account %q imports from itself; use a mapping", a.Name)
	case prefix != "" && (im.Service || to != "" || subject.HasWildcard(prefix)):
		d.failf(v, "a prefix has no wildcards, and is for a stream that has no \"to\"")
	default:
		if prefix != "" {
			to = prefix + "." + im.Subject
		}
		if err := im.rename(to); err != nil {
			d.failf(v, "cannot import %q as %q: %v", im.Subject, to, err)
			return
		}
		d.places[importAt{a, len(a.Imports)}] = v.at
		a.Imports = append(a.Imports, im)
	}
}

// importAt identifies an import in decoder.places.
type importAt struct {
	account *Account
	index   int
}

// rename sets Local and Transform for an import that its account knows as to.
func (im *Import) rename(to string) (err error) {
	im.Local = im.Subject
	switch {
	case to == "" || to == im.Subject:
		return nil
	case im.Service && subject.ValidLiteral(im.Subject): // many local subjects may call one service
		im.Local = to
		im.Transform, err = subject.NewTransform(to, im.Subject)
		return err
	}
	if im.Transform, err = subject.NewImportTransform(im.Subject, to); err != nil {
		return err
	}
	im.Local = im.Transform.Pattern()
	if im.Service {
		im.Transform, err = im.Transform.Reverse()
	}
	return err
}

// linkImports checks each import against its export, and copies the export's terms.
func (d *decoder) linkImports(accounts map[string]*Account) {
	for _, ref := range d.accountRefs {
		if accounts[ref.text] == nil {
			d.failf(ref, "there is no account %q", ref.text)
		}
	}
	exports := map[*Account]*subject.Index[int]{} // places in Exports
	for _, a := range d.o.Accounts {
		exports[a] = new(subject.Index[int])
		for i, e := range a.Exports {
			if subject.ValidPattern(e.Subject) { // or else it is already reported
				exports[a].Insert(e.Subject, i)
			}
		}
	}
	for _, a := range d.o.Accounts {
		seen := map[Import]bool{}
		for i := range a.Imports {
			im, at := &a.Imports[i], d.places[importAt{a, i}]
			id := Import{Service: im.Service, Account: im.Account, Subject: im.Subject, Local: im.Local}
			if seen[id] {
				d.errorf(at, "account %q imports %q twice", a.Name, im.Subject)
			}
			seen[id] = true
			exporter := accounts[im.Account]
			if exporter == nil {
				continue
			}
			if e := exporter.exportFor(a.Name, im, exports[exporter]); e != nil {
				im.ManyResponses, im.ResponseThreshold = e.ManyResponses, e.ResponseThreshold
			} else {
				kind := map[bool]string{false: "stream", true: "service"}[im.Service]
				d.errorf(at, "account %q does not export the %s %q to %q", im.Account, kind, im.Subject, a.Name)
			}
		}
	}
}

// exportFor returns the narrowest export that covers im, if it is open to the
// importer. A broad public export thus cannot undo a narrow private one.
func (a *Account) exportFor(importer string, im *Import, exports *subject.Index[int]) *Export {
	open := func(e *Export) bool { return e.Accounts == nil || slices.Contains(e.Accounts, importer) }
	var best *Export
	// A pattern that contains the import also matches it when it is read as a subject.
	for _, i := range slices.Sorted(slices.Values(exports.MatchString(nil, im.Subject))) {
		e := &a.Exports[i]
		if e.Service != im.Service || !subject.Contains(e.Subject, im.Subject) {
			continue
		}
		if best == nil || subject.Contains(best.Subject, e.Subject) && (best.Subject != e.Subject || open(e)) {
			best = e
		}
	}
	if best == nil || !open(best) {
		return nil
	}
	return best
}
