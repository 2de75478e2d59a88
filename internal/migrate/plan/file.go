package plan

import (
	"errors"
	"fmt"

	"go.yaml.in/yaml/v3"

	"github.com/dotbus/dotbus/internal/yamlfile"
)

// MaxSize is the largest plan that Load reads.
const MaxSize = 64 << 20

// Load reads and checks the text of a plan. Each line of an error starts with its place in the file.
func Load(file string, text []byte) (*Plan, error) {
	if len(text) > MaxSize {
		return nil, fmt.Errorf("%s: a plan may have at most %d MiB", file, MaxSize>>20)
	}
	p := new(Plan)
	if err := yamlfile.Decode(file, text, p); err != nil {
		return nil, err
	}
	if len(p.Vhosts) == 0 {
		return nil, fmt.Errorf("%s: it plans no vhosts", file)
	}
	faults := p.Check()
	if len(faults) == 0 {
		return p, nil
	}
	var root yaml.Node
	_ = yaml.Unmarshal(text, &root) // it has just been decoded
	var errs []error
	for _, f := range faults {
		at := element(root.Content[0], "vhosts", f.vhost)
		errs = append(errs, fmt.Errorf("%s:%d: %w", file, element(at, f.list, f.index).Line, f))
	}
	return nil, errors.Join(errs...)
}

// element returns an item of a mapping's list, or the mapping itself if an alias hides the item.
func element(mapping *yaml.Node, key string, index int) *yaml.Node {
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		if list := mapping.Content[i+1].Content; mapping.Content[i].Value == key && index < len(list) {
			return list[index]
		}
	}
	return mapping
}

const heading = `# What each part of a RabbitMQ broker becomes in dotbus. Edit streams, queues and users as you like.
# Exchanges and bindings describe RabbitMQ, for the bridge. Notes are for you alone.
`

// Encode returns the text of the file.
func (p *Plan) Encode() ([]byte, error) {
	text, err := yamlfile.Encode(p)
	return append([]byte(heading), text...), err
}
