// Package chart draws panels of horizontal bars as one SVG picture, which
// follows the reader's light or dark colour scheme.
package chart

import (
	"fmt"
	"html"
	"math"
	"strings"
)

// A Chart is a set of panels, laid out in two columns.
type Chart struct {
	Title  string
	Notes  []string // lines under the title
	Panels []Panel
	// Ratios puts all panels on one logarithmic scale, with bars that grow either
	// way from 1. Otherwise each panel has a linear scale of its own, from 0.
	Ratios bool
}

// A Panel is a group of bars with one unit.
type Panel struct {
	Title string
	Bars  []Bar
}

// A Bar is one figure. Under Ratios, its value must be positive.
type Bar struct {
	Label string
	Value float64
	Text  string  // the value, as it is printed
	Goal  float64 // drawn as a tick, unless zero
	Tone  Tone
}

// A Tone is a bar's colour.
type Tone string

// The tones differ in lightness as well as hue.
const (
	Strong Tone = "strong"
	Muted  Tone = "muted"
	Short  Tone = "short"
)

// Sizes, in pixels.
const (
	margin, gutter      = 24, 32
	columnWidth         = 400
	textWidth           = 64 // for a bar's value
	letterWidth         = 7  // enough for the average letter of a label
	rowHeight, barWidth = 22, 14
	width               = 2*margin + 2*columnWidth + gutter
)

// The picture has its own background, so it stays legible on a page whose theme is not the system's.
const style = `<style>
text{font:13px system-ui,sans-serif;fill:#1f2328}.title{font-size:18px;font-weight:600}.panel{font-weight:600}
.note{fill:#59636e}.page{fill:#fff}.axis{stroke:#818b98}.goal{stroke:#1f2328;stroke-width:2}
.strong{fill:#0969da}.muted{fill:#afb8c1}.short{fill:#e09b13}
@media (prefers-color-scheme:dark){
text{fill:#e6edf3}.note{fill:#9198a1}.page{fill:#0d1117}.axis{stroke:#656c76}.goal{stroke:#e6edf3}
.strong{fill:#4493f8}.muted{fill:#57606a}.short{fill:#d29922}}
</style>
`

// SVG returns the picture.
func (c Chart) SVG() string {
	var body canvas
	top := float64(margin + 14)
	body.text(margin, top, "title", c.Title)
	for _, note := range c.Notes {
		top += 20
		body.text(margin, top, "note", note)
	}
	bottoms := [2]float64{top, top}
	for _, p := range c.Panels {
		column := 0
		if bottoms[1] < bottoms[0] {
			column = 1
		}
		bottoms[column] = c.draw(&body, p, float64(margin+column*(columnWidth+gutter)), bottoms[column]+36)
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%.0f" viewBox="0 0 %[1]d %.0[2]f" role="img">
<title>%s</title>
%s<rect class="page" width="100%%" height="100%%" rx="6"/>
%s</svg>
`, width, max(bottoms[0], bottoms[1])+margin, html.EscapeString(c.Title), style, body.String())
}

// draw puts a panel's title on the baseline y, and returns where the panel ends.
func (c Chart) draw(on *canvas, p Panel, x, y float64) float64 {
	on.text(x, y, "panel", p.Title)
	left := x + c.labelWidth()
	share, base := c.scale(p)
	at := func(value float64) float64 { return left + share(value)*(x+columnWidth-textWidth-left) }
	y += 8
	top := y
	for _, b := range p.Bars {
		from, to := min(at(base), at(b.Value)), max(at(base), at(b.Value))
		on.text(x, y+15.5, "label", b.Label)
		fmt.Fprintf(on, `<rect class="%s" x="%.1f" y="%.1f" width="%.1f" height="%d"/>`+"\n",
			b.Tone, from, y+(rowHeight-barWidth)/2, max(to-from, 1.5), barWidth)
		if b.Goal != 0 {
			on.upright(at(b.Goal), y+2, y+rowHeight-2, "goal")
			to = max(to, at(b.Goal))
		}
		on.text(to+7, y+15.5, "value", b.Text)
		y += rowHeight
	}
	on.upright(at(base), top, y, "axis")
	return y
}

func (c Chart) labelWidth() float64 {
	longest := 0
	for _, p := range c.Panels {
		for _, b := range p.Bars {
			longest = max(longest, len(b.Label))
		}
	}
	return float64(longest*letterWidth + 12)
}

// scale returns a value's share of the panel's width, and the value at which bars start.
func (c Chart) scale(own Panel) (share func(float64) float64, base float64) {
	panels, stretch := []Panel{own}, func(v float64) float64 { return v }
	if c.Ratios {
		panels, stretch, base = c.Panels, math.Log, 1
	}
	low, high := base, base+1e-9
	for _, p := range panels {
		for _, b := range p.Bars {
			low, high = min(low, b.Value), max(high, b.Value, b.Goal)
		}
	}
	return func(v float64) float64 { return (stretch(v) - stretch(low)) / (stretch(high) - stretch(low)) }, base
}

type canvas struct{ strings.Builder }

func (c *canvas) text(x, y float64, class, text string) {
	fmt.Fprintf(c, `<text class="%s" x="%.1f" y="%.1f">%s</text>`+"\n", class, x, y, html.EscapeString(text))
}

func (c *canvas) upright(x, from, to float64, class string) {
	fmt.Fprintf(c, `<line class="%s" x1="%.1f" x2="%.1[2]f" y1="%.1f" y2="%.1f"/>`+"\n", class, x, from, to)
}
