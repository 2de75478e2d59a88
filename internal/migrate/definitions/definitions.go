// Package definitions reads RabbitMQ's definitions: what its management API and rabbitmqctl export,
// and what people write by hand in their place.
//
// No type here has a field for a password, a hash or a URI, so nothing made from them can print one.
package definitions

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// Definitions is one file. An empty Vhost field means that the file is about one vhost.
type Definitions struct {
	File    string
	Version string // free text, or empty
	Vhost   string // that a one-vhost export says it came from

	Vhosts           []Vhost
	Exchanges        []Exchange
	Queues           []Queue
	Bindings         []Binding
	Policies         []Policy // operator policies too
	Parameters       []Parameter
	GlobalParameters []Parameter
	Users            []User
	Permissions      []Permission
	TopicPermissions []Permission
	Unknown          []string // top-level keys that RabbitMQ does not have
}

// Place is where an item stands in the file.
type Place struct {
	Line int `json:"-"`
}

func (p *Place) place(line int) { p.Line = line }

// Vhost is a virtual host.
type Vhost struct {
	Place
	Name      string
	Limits    Table
	QueueType string `json:"default_queue_type"`
	Metadata  Table
}

// Exchange is a declared exchange.
type Exchange struct {
	Place
	Vhost, Name, Type string
	Internal          Bool
	AutoDelete        Bool `json:"auto_delete"`
	Arguments         Table
}

// Queue is a declared queue.
type Queue struct {
	Place
	Vhost, Name, Type string
	Durable           *Bool
	AutoDelete        Bool `json:"auto_delete"`
	Arguments         Table
}

// Binding leads from an exchange to a queue or another exchange.
type Binding struct {
	Place
	Vhost, Source, Destination string
	DestinationType            string `json:"destination_type"`
	Key                        Text   `json:"routing_key"`
	Arguments                  Table
}

// Policy gives settings to the queues or exchanges whose names match its pattern.
type Policy struct {
	Place
	Vhost, Name, Pattern string
	ApplyTo              string `json:"apply-to"`
	Priority             Text
	Definition           Table
	Operator             bool `json:"-"`
	Rank                 int  `json:"-"` // Priority as a number
}

// Parameter is a plugin's or vhost's setting, with the harmless parts of its value.
type Parameter struct {
	Place
	Vhost, Component, Name string
	Limits                 Table  `json:"-"` // of vhost-limits
	From, To               string `json:"-"` // a shovel's queues or exchanges
}

// User is a login.
type User struct {
	Place
	Name   string
	Tags   Tags
	Limits Table
}

// Permission is a user's regular expressions over names in a vhost or, if it is a topic
// permission, over the routing keys of Exchange.
type Permission struct {
	Place
	User, Vhost, Exchange  string
	Configure, Write, Read string
}

// Table is an AMQP table. Its values are strings, int64s, float64s, booleans, nil, and lists and maps of those.
type Table map[string]any

// UnmarshalJSON also reads a list of pairs, which is how Erlang's maps often come out.
func (t *Table) UnmarshalJSON(text []byte) error {
	var value any
	dec := json.NewDecoder(bytes.NewReader(text))
	dec.UseNumber()
	if err := dec.Decode(&value); err != nil {
		return err
	}
	errTable := errors.New("arguments, limits and definitions must be objects")
	switch value := numbered(value).(type) {
	case nil:
	case map[string]any:
		*t = value
	case []any:
		*t = Table{}
		for _, item := range value {
			pair, _ := item.([]any)
			if len(pair) != 2 {
				return errTable
			}
			(*t)[fmt.Sprint(pair[0])] = pair[1]
		}
	default:
		return errTable
	}
	return nil
}

// numbered keeps whole numbers whole, since a headers exchange tells 1 from 1.0.
func numbered(value any) any {
	switch value := value.(type) {
	case json.Number:
		if n, err := value.Int64(); err == nil {
			return n
		}
		f, _ := value.Float64() // infinite if too large
		return f
	case map[string]any:
		for key, item := range value {
			value[key] = numbered(item)
		}
	case []any:
		for i, item := range value {
			value[i] = numbered(item)
		}
	}
	return value
}

// Bool is a boolean that may be in quotes.
type Bool bool

// UnmarshalJSON reads true, false or null.
func (b *Bool) UnmarshalJSON(text []byte) error {
	word := strings.ToLower(strings.Trim(string(text), `"`))
	if word != "true" && word != "false" && word != "null" {
		return errors.New("durable, internal and auto_delete must be true or false")
	}
	*b = word == "true"
	return nil
}

// Text is a string that may lack its quotes if it is a number, as a hash exchange's weights do.
type Text string

// UnmarshalJSON reads a string or a number.
func (t *Text) UnmarshalJSON(text []byte) error {
	var n json.Number
	if json.Unmarshal(text, (*string)(t)) == nil {
		return nil
	} else if json.Unmarshal(text, &n) != nil {
		return errors.New("routing_key and priority must be strings or numbers")
	}
	*t = Text(n)
	return nil
}

// Tags is a list, which RabbitMQ wrote as one string before 3.9.
type Tags []string

// UnmarshalJSON reads either form.
func (t *Tags) UnmarshalJSON(text []byte) error {
	var joined string
	if json.Unmarshal(text, &joined) == nil {
		*t = strings.Fields(strings.ReplaceAll(joined, ",", " "))
	} else if json.Unmarshal(text, (*[]string)(t)) != nil {
		return errors.New("tags must be a string or a list of strings")
	}
	return nil
}
