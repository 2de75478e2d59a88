package cli_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/text"

	"github.com/dotbus/dotbus/internal/cli"
)

// TestProse checks what the manual mentions outside its blocks: commands, their flags, and links.
func TestProse(t *testing.T) {
	for _, page := range manualPages(t) {
		eachNode(t, page, func(n ast.Node, source []byte) {
			switch n := n.(type) {
			case *ast.CodeSpan:
				// The console's connection has a name that looks like a command.
				if command, ok := strings.CutPrefix(wordsOf(n, source), "dotbus "); ok && command != "console" {
					if err := cli.Recognise(strings.Fields(command)); err != nil {
						t.Errorf("%s: dotbus %s: %v", page, command, err)
					}
				}
			case *ast.Link:
				checkLink(t, page, string(n.Destination))
			case *ast.Image:
				checkLink(t, page, string(n.Destination))
			}
		})
	}
}

var notInAnchor = regexp.MustCompile(`[^\pL\pN_ -]`)

func checkLink(t *testing.T, page, link string) {
	if strings.Contains(link, "://") {
		return
	}
	file, anchor, _ := strings.Cut(link, "#")
	target := page
	if file != "" {
		target = filepath.Join(filepath.Dir(page), file)
	}
	if _, err := os.Stat(target); err != nil {
		t.Errorf("%s: %v", page, err)
	} else if anchor != "" {
		var anchors []string
		eachNode(t, target, func(n ast.Node, source []byte) {
			if n.Kind() == ast.KindHeading {
				anchors = append(anchors, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(wordsOf(n, source)), ""), " ", "-"))
			}
		})
		if !slices.Contains(anchors, anchor) {
			t.Errorf("%s: no heading answers to %s", page, link)
		}
	}
}

func eachNode(t *testing.T, page string, visit func(ast.Node, []byte)) {
	source, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	_ = ast.Walk(goldmark.DefaultParser().Parse(text.NewReader(source)), func(n ast.Node, entering bool) (ast.WalkStatus, error) {
		if entering {
			visit(n, source)
		}
		return ast.WalkContinue, nil
	})
}

func wordsOf(n ast.Node, source []byte) (words string) {
	if leaf, ok := n.(*ast.Text); ok {
		return string(leaf.Value(source))
	}
	for child := n.FirstChild(); child != nil; child = child.NextSibling() {
		words += wordsOf(child, source)
	}
	return words
}
