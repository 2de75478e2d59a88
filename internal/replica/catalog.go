package replica

import (
	"hash/fnv"
	"slices"

	"github.com/dotbus/dotbus/internal/catalog"
	"github.com/dotbus/dotbus/internal/storage"
	"github.com/dotbus/dotbus/internal/stream"
)

// Catalog is the metadata group. Its members are the nodes of the cluster.
type Catalog struct {
	group
	state    *catalog.State
	commands []*command // guarded by the batch lock

	// The rest belongs to the loop.
	result    catalog.Result // of the entry applied last
	changed   bool
	evictions []eviction
}

type command struct {
	catalog *Catalog
	entry   []byte
	done    func(catalog.Result, error)
}

func (c *command) Applied(*stream.Effects) {
	result := c.catalog.result
	c.catalog.notify() // so that the proposer finds its change acted on
	c.done(result, nil)
}

func (c *command) Failed(err error) { c.done(catalog.Result{}, err) }

func newCatalog(n *Node) *Catalog {
	c := &Catalog{state: n.opts.Catalog}
	c.node, c.id, c.machine = n, CatalogID, c
	return c
}

// Propose logs an encoded command, which it keeps. done is called once, after
// CatalogChanged, as a Proposal would be; or at once, with ErrNotLeader.
func (c *Catalog) Propose(entry []byte, done func(catalog.Result, error)) {
	c.batchMu.Lock()
	if !c.accepting {
		c.batchMu.Unlock()
		done(catalog.Result{}, ErrNotLeader)
		return
	}
	c.commands = append(c.commands, &command{c, entry, done})
	c.count(int(c.waiting.Load()) + len(entry))
	c.batchMu.Unlock()
	c.Kick()
}

// Lock takes the state's lock.
func (c *Catalog) Lock() *catalog.State {
	c.mu.Lock()
	return c.state
}

func (c *Catalog) seal(submit func([]byte, Proposal)) {
	c.batchMu.Lock()
	commands := c.commands
	c.commands = nil
	c.count(0)
	c.batchMu.Unlock()
	for _, command := range commands {
		submit(command.entry, command)
	}
}

func (c *Catalog) lead(leading bool) {
	if !leading {
		for _, e := range c.evictions {
			e.done(ErrLeadershipLost)
		}
		c.evictions = nil
	}
}

func (c *Catalog) applied() {
	c.evictions = slices.DeleteFunc(c.evictions, func(e eviction) bool {
		if c.rep.members().on(e.node) != nil {
			return false
		}
		e.done(nil)
		return true
	})
}

func (c *Catalog) notify() {
	if changed := c.node.opts.CatalogChanged; c.changed && changed != nil && c.node.phase == running {
		c.changed = false
		changed()
	}
}

func (c *Catalog) apply(entry []byte, _ *stream.Effects) error {
	c.result, c.changed = c.state.Apply(entry), true
	return nil
}

func (c *Catalog) save(all bool, put func(key string, data []byte)) { c.state.Changed(all, put) }

func (c *Catalog) restore(parts []storage.Part) error {
	c.state.Reset()
	c.changed = true
	for _, p := range parts {
		if err := c.state.Restore(p.Key, p.Data); err != nil {
			return err
		}
	}
	return nil
}

func (c *Catalog) digest() uint64 {
	h := fnv.New64a()
	c.save(true, func(_ string, data []byte) { h.Write(data) })
	return h.Sum64()
}

// eviction is a call of RemoveNode that is not yet committed.
type eviction struct {
	node string
	done func(error)
}

// RemoveNode takes a node out of the cluster's membership. It is called on the
// catalog's leader, and leaves the placement of streams alone. If the node is
// running, it stays out until it is restarted.
func (c *Catalog) RemoveNode(name string, done func(error)) {
	c.node.post(func() {
		switch {
		case !c.leading.Load():
			done(ErrNotLeader)
		case c.rep.members().on(name) == nil:
			done(ErrUnknownNode)
		case name == c.node.opts.Name:
			// Its successor does it.
			c.rep.stepDown("", func(err error) {
				if err == nil {
					err = ErrNotLeader
				}
				done(err)
			})
		default:
			c.evictions = append(c.evictions, eviction{name, done})
			c.rep.unsettle()
		}
	})
}

// wantedNodes returns the members and all who have come to join, less those who are to leave.
func (c *Catalog) wantedNodes() []string {
	if c.rep == nil {
		return nil
	}
	members := c.rep.members()
	nodes := members.nodes()
	for _, p := range c.node.mesh.peers {
		if p.up && members.on(p.name) == nil && !slices.Contains(members.Barred, p.run) {
			nodes = append(nodes, p.name)
		}
	}
	return slices.DeleteFunc(nodes, c.evicting)
}

func (c *Catalog) evicting(node string) bool {
	return slices.ContainsFunc(c.evictions, func(e eviction) bool { return e.node == node })
}
