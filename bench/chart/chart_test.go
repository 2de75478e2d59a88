package chart

import (
	"encoding/xml"
	"math"
	"slices"
	"testing"
)

type picture struct {
	Texts []string `xml:"text"`
	Rects []struct {
		X     float64 `xml:"x,attr"`
		Width string  `xml:"width,attr"`
	} `xml:"rect"`
}

func parse(t *testing.T, c Chart) (p picture) {
	t.Helper()
	if err := xml.Unmarshal([]byte(c.SVG()), &p); err != nil {
		t.Fatal(err)
	}
	return p
}

func TestTextStaysText(t *testing.T) {
	const label = `<b>&"`
	p := parse(t, Chart{Title: label, Panels: []Panel{{Title: "p", Bars: []Bar{{Label: label, Value: 1, Text: "1"}}}}})
	if want := []string{label, "p", label, "1"}; !slices.Equal(p.Texts, want) {
		t.Errorf("got %q, want %q", p.Texts, want)
	}
}

func TestHalfAndDoubleAreMirrorImages(t *testing.T) {
	p := parse(t, Chart{Ratios: true, Panels: []Panel{{Bars: []Bar{{Value: 0.5}, {Value: 2}}}}})
	half, double := p.Rects[1], p.Rects[2]
	if half.Width != double.Width || half.X >= double.X {
		t.Errorf("half is %v, double is %v", half, double)
	}
}

func TestScales(t *testing.T) {
	small, large := Panel{Bars: []Bar{{Value: 2}, {Value: 4}}}, Panel{Bars: []Bar{{Value: 8, Goal: 16}}}
	for ratios, want := range map[bool]float64{false: 0.5, true: 0.25} {
		share, _ := Chart{Ratios: ratios, Panels: []Panel{small, large}}.scale(small)
		if got := share(2); math.Abs(got-want) > 1e-6 {
			t.Errorf("ratios %v: 2 is at %v, want %v", ratios, got, want)
		}
	}
}
