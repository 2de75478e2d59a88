package cli

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/dotbus/dotbus/internal/insight"
)

// graph is a topology as boxes and arrows. Nodes are named by number, so that users'
// text appears only in quoted labels.
type graph struct {
	nodes  []graphNode
	edges  []graphEdge
	number map[graphNode]int
	drawn  map[graphEdge]bool
}

type graphNode struct {
	shape   nodeShape
	label   string
	within  int    // the stream of a consumer, whose name alone is not unique
	trouble string // a second line, which also colours the node
}

type graphEdge struct {
	from, to int
	label    string
	idle     bool
}

type nodeShape uint8

const (
	serviceShape nodeShape = iota
	subjectShape
	streamShape
	consumerShape
)

func (g *graph) node(n graphNode) int {
	if _, have := g.number[n]; !have {
		g.number[n], g.nodes = len(g.nodes), append(g.nodes, n)
	}
	return g.number[n]
}

func (g *graph) edge(e graphEdge) {
	if !g.drawn[e] {
		g.drawn[e], g.edges = true, append(g.edges, e)
	}
}

func newGraph(top *insight.Topology) *graph {
	g := &graph{number: map[graphNode]int{}, drawn: map[graphEdge]bool{}}
	for _, s := range top.Subjects {
		label := s.Subject
		if len(s.MappedTo) > 0 {
			label += " → " + strings.Join(s.MappedTo, ", ")
		}
		at := g.node(graphNode{shape: subjectShape, label: label, trouble: trouble(s.Traffic)})
		for _, p := range s.Publishers {
			g.edge(graphEdge{from: g.node(graphNode{label: publisherName(p)}), to: at, label: perSecond(p.Rate)})
		}
		for _, r := range s.Receivers {
			g.addReceiver(at, r, false)
		}
	}
	for _, r := range top.Idle {
		g.addReceiver(g.node(graphNode{shape: subjectShape, label: r.Pattern}), r, true)
	}
	return g
}

func (g *graph) addReceiver(from int, r insight.Receiver, idle bool) {
	n, label := graphNode{label: receiverName(r)}, ""
	switch r.Kind {
	case insight.KindStream:
		n = graphNode{shape: streamShape, label: r.Name}
	case insight.KindQueue:
		n.label, label = serviceName(r.Client), "queue "+r.Queue
	case insight.KindSubscriber, insight.KindAccount, insight.KindServer:
	}
	to := g.node(n)
	g.edge(graphEdge{from, to, label, idle})
	for _, c := range r.Consumers {
		consumer := g.node(graphNode{shape: consumerShape, label: c.Name, within: to})
		g.edge(graphEdge{from: to, to: consumer, label: number(c.Pending) + " pending"})
		for _, w := range c.Workers {
			g.edge(graphEdge{from: consumer, to: g.node(graphNode{label: serviceName(w)}), label: delivery(c)})
		}
	}
	for _, name := range r.CopiedTo {
		g.edge(graphEdge{from: to, to: g.node(graphNode{shape: streamShape, label: name}), label: "copy"})
	}
}

// mermaidText writes as a numbered entity all that Mermaid could take for syntax, HTML or Markdown.
func mermaidText(text string) string {
	var b strings.Builder
	for i, r := range escape(text) {
		if r > unicode.MaxASCII || unicode.IsLetter(r) || unicode.IsDigit(r) || i > 0 && strings.ContainsRune(" .,-/{}", r) {
			b.WriteRune(r)
		} else {
			fmt.Fprintf(&b, "#%d;", r)
		}
	}
	// Mermaid finds a "direction" statement anywhere on a line, in quotes too.
	return strings.ReplaceAll(b.String(), "direction ", "direction#32;")
}

func drawMermaid(o *output, top *insight.Topology) {
	g := newGraph(top)
	shapes := [...]string{serviceShape: `["%s"]`, subjectShape: `(["%s"])`, streamShape: `[("%s")]`, consumerShape: `[["%s"]]`}
	fmt.Fprintln(o, "flowchart LR\n  classDef trouble fill:#fdd,stroke:#c00,color:#600")
	for i, n := range g.nodes {
		label, class := mermaidText(n.label), ""
		if n.trouble != "" {
			label, class = label+"<br>"+mermaidText(n.trouble), ":::trouble"
		}
		fmt.Fprintf(o, "  n%d"+shapes[n.shape]+"%s\n", i, label, class)
	}
	for _, e := range g.edges {
		arrow := "-->"
		if e.idle {
			arrow = "-.->"
		}
		if e.label != "" {
			arrow += `|"` + mermaidText(e.label) + `"|`
		}
		fmt.Fprintf(o, "  n%d %s n%d\n", e.from, arrow, e.to)
	}
}

// Graphviz reads escapes and HTML entities in a quoted label.
var dotEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "&", "&amp;")

func dotText(text string) string { return dotEscapes.Replace(escape(text)) }

func drawDot(o *output, top *insight.Topology) {
	g := newGraph(top)
	shapes := [...]string{serviceShape: "box", subjectShape: "ellipse", streamShape: "cylinder", consumerShape: "component"}
	fmt.Fprintln(o, "digraph topology {\n  rankdir=LR;")
	for i, n := range g.nodes {
		label, colour := dotText(n.label), ""
		if n.trouble != "" {
			label, colour = label+`\n`+dotText(n.trouble), ", color=red, fontcolor=red"
		}
		fmt.Fprintf(o, "  n%d [label=\"%s\", shape=%s%s];\n", i, label, shapes[n.shape], colour)
	}
	for _, e := range g.edges {
		line := ""
		if e.idle {
			line = ", style=dashed"
		}
		fmt.Fprintf(o, "  n%d -> n%d [label=\"%s\"%s];\n", e.from, e.to, dotText(e.label), line)
	}
	fmt.Fprintln(o, "}")
}
