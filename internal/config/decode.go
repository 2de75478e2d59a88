package config

import (
	"slices"
	"strings"
)

// setter stores one value, or reports why it cannot.
type setter func(*value)

// keys is the table of one block. Each name is a key's spellings, separated by spaces.
type keys []struct {
	names string
	set   setter
}

// decoder turns the parsed tree into Options.
type decoder struct {
	*report
	o   *Options
	key string // the key being decoded, for messages

	// places remembers where things were written, for the rules that run once the
	// whole file is read. It is keyed by a pointer to the setting, or a named.
	places map[any]Position

	accountRefs      []*value // account names to check once all are known
	hasAuthorization bool     // the file has a top-level authorization block
}

// named identifies an element of a list in decoder.places.
type named struct{ kind, name string }

// failf reports a fault in v, unless the parser already has.
func (d *decoder) failf(v *value, format string, args ...any) {
	if v.kind != broken {
		d.errorf(v.at, format, args...)
	}
}

// expect reports that v is not what its key takes. It does not show v, which may be a secret.
func (d *decoder) expect(v *value, what string) { d.failf(v, "%q must be %s", d.key, what) }

// block decodes v by its table.
func (d *decoder) block(v *value, table keys) {
	find := func(name string) int {
		name = strings.ToLower(name)
		for i, k := range table {
			for spelling := range strings.FieldsSeq(k.names) {
				if spelling == name {
					return i
				}
			}
		}
		return -1
	}
	canonical := func(name string) string {
		if i := find(name); i >= 0 {
			return table[i].names
		}
		return name
	}
	outer := d.key
	for _, e := range d.entries(v, canonical) {
		d.key = e.name
		if i := find(e.name); i >= 0 {
			table[i].set(e.value)
		} else if !e.variable && len(d.errors) < maxProblems { // a suggestion is too dear to throw away
			d.errorf(e.at, "unknown key %q%s", e.name, suggestion(e.name, table))
		}
	}
	d.key = outer
}

// nested returns the setter of a key that holds a block.
func (d *decoder) nested(table keys) setter { return func(v *value) { d.block(v, table) } }

// names calls set for each entry of a block whose keys are the user's own names.
func (d *decoder) names(v *value, set func(*entry)) {
	for _, e := range d.entries(v, func(name string) string { return name }) {
		if !e.variable {
			set(e)
		}
	}
}

// entries returns the entries of a block. Of those with the same identity only
// the last counts, and the others are warned about.
func (d *decoder) entries(v *value, identity func(name string) string) []*entry {
	if v.kind != block {
		d.expect(v, "a block in { }")
		return nil
	}
	last := make(map[string]*entry, len(v.entries))
	kept := make([]*entry, 0, len(v.entries))
	for _, e := range slices.Backward(v.entries) {
		id := identity(e.name)
		if later := last[id]; later == nil {
			last[id] = e
			kept = append(kept, e)
		} else if !e.variable {
			d.warnf(later.at, "%q is repeated: this replaces the one at %s", later.name, e.at)
		}
	}
	slices.Reverse(kept)
	return kept
}

// each returns a setter that calls set for each item of a list. A lone value is a list of one.
func each(set setter) setter {
	return func(v *value) {
		if v.kind != list {
			set(v)
			return
		}
		for _, item := range v.items {
			set(item)
		}
	}
}

// placed returns set, remembering where the setting was written.
func (d *decoder) placed(setting any, set setter) setter {
	return func(v *value) {
		d.places[setting] = v.at
		set(v)
	}
}

// refuse returns the setter of a key that dotbus does not honour.
func (d *decoder) refuse(reason string) setter {
	return func(v *value) { d.errorf(v.at, "%q is not supported: %s", d.key, reason) }
}

// refuseOn is refuse for a key that may still be set to false or 0, as dotbus behaves that way.
func (d *decoder) refuseOn(reason string) setter {
	return func(v *value) {
		if on, ok := parseBool(v.text); v.text != "0" && (on || !ok) {
			d.refuse(reason)(v)
		}
	}
}

// suggestion names the key of table that name is most likely a slip for.
func suggestion(name string, table keys) string {
	name = strings.ToLower(name)
	best, limit := "", min(len(name)/3, 3)+1
	for _, k := range table {
		for spelling := range strings.FieldsSeq(k.names) {
			if len(name)-len(spelling) >= limit {
				continue
			}
			if n := editDistance(name, spelling); n < limit {
				best, limit = spelling, n
			}
		}
	}
	if best == "" {
		return ""
	}
	return `; did you mean "` + best + `"?`
}

// editDistance counts the insertions, deletions, replacements and swaps of neighbours from a to b.
func editDistance(a, b string) int {
	var twoUp, up []int
	for i := range len(a) + 1 {
		row := make([]int, len(b)+1)
		for j := range row {
			switch {
			case i == 0 || j == 0:
				row[j] = i + j
			case a[i-1] == b[j-1]:
				row[j] = up[j-1]
			default:
				row[j] = 1 + min(up[j], row[j-1], up[j-1])
				if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
					row[j] = min(row[j], twoUp[j-2]+1)
				}
			}
		}
		twoUp, up = up, row
	}
	return up[len(b)]
}
