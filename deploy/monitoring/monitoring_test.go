package monitoring_test

import (
	"bufio"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"go.yaml.in/yaml/v3"

	"github.com/dotbus/dotbus/internal/servertest"
)

var (
	// notMetric is all of a query that may hold a word: labels, ranges, functions and operators.
	notMetric = regexp.MustCompile(`\{[^}]*\}|\[[^\]]*\]|\b(by|without) \([^)]*\)|, \w+\)$|\w+\s*\(|\b(or|and|unless|offset)\b`)
	word      = regexp.MustCompile(`\b[a-zA-Z_]\w*`)
	labelled  = regexp.MustCompile(`(\w+)[=!]~?"`)
	selector  = regexp.MustCompile(`(\w+)\{([^}]*)\}`)
)

func TestQueriesNameExportedMetrics(t *testing.T) {
	exported := scrape(t)
	for _, file := range []string{"alerts.yml", "dashboard.json"} {
		found := queries(t, file)
		if len(found) < 10 {
			t.Errorf("found only %d queries in %s", len(found), file)
		}
		for _, query := range found {
			bare := notMetric.ReplaceAllString(strings.NewReplacer(" by (", "() by (", " without (", "() without (").Replace(query), " ")
			names := word.FindAllString(bare, -1)
			if len(names) == 0 {
				t.Errorf("%s: found no metric in %s", file, query)
			}
			for _, name := range names {
				if exported[name] == nil {
					t.Errorf("%s: the server exports no %s, in %s", file, name, query)
				}
			}
			for _, s := range selector.FindAllStringSubmatch(query, -1) {
				for _, label := range labels(s[2]) {
					if !slices.Contains(exported[s[1]], label) {
						t.Errorf("%s: %s has no label %s", file, s[1], label)
					}
				}
			}
		}
	}
}

// queries returns the PromQL in a rule file or a dashboard.
func queries(t *testing.T, file string) (found []string) {
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	var document struct {
		Groups     []struct{ Rules []struct{ Expr string } }
		Panels     []struct{ Targets []struct{ Expr string } }
		Templating struct {
			List []struct{ Type, Query string }
		}
	}
	if err := yaml.Unmarshal(text, &document); err != nil {
		t.Fatal(err)
	}
	for _, group := range document.Groups {
		for _, rule := range group.Rules {
			found = append(found, rule.Expr)
		}
	}
	for _, panel := range document.Panels {
		for _, target := range panel.Targets {
			found = append(found, target.Expr)
		}
	}
	for _, variable := range document.Templating.List {
		if variable.Type == "query" {
			found = append(found, variable.Query)
		}
	}
	return found
}

// scrape returns each metric of a server with a stream and a consumer, with its labels, as Prometheus would hold them.
func scrape(t *testing.T) map[string][]string {
	server := servertest.Start(t, "jetstream: true, http_port: -1")
	js, err := jetstream.New(server.Client(), jetstream.WithDefaultTimeout(servertest.Patience))
	if err != nil {
		t.Fatal(err)
	}
	if _, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "S"}); err != nil {
		t.Fatal(err)
	}
	if _, err := js.CreateConsumer(t.Context(), "S", jetstream.ConsumerConfig{Durable: "c"}); err != nil {
		t.Fatal(err)
	}
	page, err := http.Get(strings.TrimSuffix(server.ConsoleURL(), "console/") + "metrics")
	if err != nil {
		t.Fatal(err)
	}
	defer page.Body.Close()
	ofTarget := []string{"job", "instance"}
	exported := map[string][]string{"up": ofTarget}
	for lines := bufio.NewScanner(page.Body); lines.Scan(); {
		if line := lines.Text(); !strings.HasPrefix(line, "#") {
			exported[word.FindString(line)] = append(labels(line), ofTarget...)
		}
	}
	return exported
}

func labels(text string) (names []string) {
	for _, label := range labelled.FindAllStringSubmatch(text, -1) {
		names = append(names, label[1])
	}
	return names
}
