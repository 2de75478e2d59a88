package definitions

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const secret = "hunter2"

const clean = `{
"users": [{"name": "u", "password": "hunter2", "password_hash": "hunter2", "tags": ["a", "b"]}],
"parameters": [{"component": "shovel", "name": "s", "value": {"src-uri": "amqp://u:hunter2@h", "src-queue": "q"}}],
"vhosts": [{"name": "/", "limits": {"max-queues": 99}}],
"queues": [{"name": "q", "auto_delete": true, "arguments": {"x-max-length": 5}}],
"bindings": [{"source": "x", "destination": "q", "destination_type": "queue", "routing_key": "1"}]
}`

func TestQuirksChangeNothing(t *testing.T) {
	want, err := Parse("f", []byte(clean))
	if err != nil || want.Queues[0].Line != 5 || want.Queues[0].Arguments["x-max-length"] != int64(5) || want.Parameters[0].From != "queue q" {
		t.Fatalf("%+v, %v", want, err)
	}
	if strings.Contains(fmt.Sprintf("%+v", want), secret) {
		t.Errorf("a secret was kept: %+v", want)
	}
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for name, text := range map[string]string{
		"CRLF":             strings.ReplaceAll(clean, "\n", "\r\n"),
		"byte-order mark":  "\ufeff" + clean,
		"UTF-16":           wide,
		"trailing commas":  strings.ReplaceAll(clean, "}]", ",},]"),
		"comments":         strings.ReplaceAll(clean, "\n", " /* \" [ */ // {\n") + "// end",
		"tags as a string": strings.Replace(clean, `["a", "b"]`, `"a, b"`, 1),
		"pairs":            strings.Replace(clean, `{"max-queues": 99}`, `[["max-queues", 99]]`, 1),
		"quoted boolean":   strings.Replace(clean, `true`, `"True"`, 1),
		"bare weight":      strings.Replace(clean, `"1"`, `1`, 1),
		"no type":          strings.Replace(clean, `"destination_type": "queue",`, ``, 1),
		"case":             strings.NewReplacer(`"queues"`, `"Queues"`, `"name"`, `"Name"`).Replace(clean),
		"null list":        strings.Replace(clean, `{`, `{"policies": null,`, 1),
	} {
		if got, err := Parse("f", []byte(text)); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %+v, %v", name, got, err)
		}
	}
}

func TestErrorsGiveLineAndCauseAndNoSecret(t *testing.T) {
	for text, want := range map[string]string{
		"":   "f: it is empty",
		"[]": "f:1: these are not RabbitMQ definitions",
		"{\"users\": [\n{\"password\": hunter2}]}":                                "f:2:14: a value lacks its double quotes",
		"{\"users\": [\n{\"password\": \"hunter2\\q\"}]}":                         "f:2:14: a value lacks its double quotes, or has a bad escape",
		"{\"users\": [\n{\"password\": \"a\"hunter2\"}]}":                         "f:2:17: unexpected character after object value",
		"{\"users\": [\n\"u:hunter2\"]}":                                          "f:2: users: each item must be an object",
		"{\"users\": \n{\"u\": \"hunter2\"}}":                                     "f:2: users: it must be a list",
		"{\"queues\": [{\"name\": \"a\"},\n{}]}":                                  "f:2: queues: name is missing",
		"{\"queues\": [\n{\"name\": 7}]}":                                         "f:2: queues: name must be a string",
		"{\"queues\": [\n{\"name\": \"a\", \"arguments\": \"hunter2\"}]}":         "f:2: queues: arguments, limits and definitions must be objects",
		`{"parameters": [{"component": "shovel", "value": "amqp://u:hunter2@"}]}`: "f:1: parameters: ",
		`{"policies": [{"name": "p", "priority": "high"}]}`:                       "f:1: policies: priority must be a number",
		`{"bindings": [{"destination": "q", "destination_type": "topic"}]}`:       `f:1: bindings: destination_type must be "queue" or "exchange"`,
		`{"queues": [{"name": "` + strings.Repeat("n", 256) + `"}]}`:              "f:1: queues: name has more than 255 bytes",
		"/* \" */\n" + strings.Repeat("[", 1<<20):                                 "f:2: lists and objects nest more than 64 deep",
	} {
		if _, err := Parse("f", []byte(text)); err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), secret) {
			t.Errorf("%.80q: got %v, want %s", text, err, want)
		}
	}
}

func TestFetch(t *testing.T) {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch user, password, _ := r.BasicAuth(); {
		case user != "admin" || password != secret:
			w.WriteHeader(http.StatusUnauthorized)
		case r.RequestURI == "/api/definitions", r.RequestURI == "/api/definitions/a%2Fb":
			fmt.Fprint(w, clean)
		default:
			http.Redirect(w, r, "/api/definitions", http.StatusFound)
		}
	}))
	defer api.Close()
	host := strings.TrimPrefix(api.URL, "http://")
	for address, vhost := range map[string]string{
		"http://admin:hunter2@HOST": "", "http://admin@HOST/#/queues": "", "http://admin@HOST/api/": "", "http://admin@HOST/api/definitions/a%2Fb": "a/b",
	} {
		if d, err := Fetch(t.Context(), strings.Replace(address, "HOST", host, 1), secret); err != nil || len(d.Queues) != 1 || d.Vhost != vhost || strings.Contains(d.File, secret) {
			t.Errorf("%s: %+v, %v", address, d, err)
		}
	}
	for address, want := range map[string]string{
		"http://other:hunter2@HOST":       "refused",
		"http://admin:hunter2@HOST/moved": "302",
		"amqp://admin:hunter2@HOST":       "http://",
		"http://admin:hunter2%@HOST":      "%25",
		"http://admin:hunter2/x@HOST":     "%2F",
		"http://127.0.0.1:/hunter2@HOST":  "%2F",
	} {
		if _, err := Fetch(t.Context(), strings.Replace(address, "HOST", host, 1), ""); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), secret) {
			t.Errorf("%s: got %v, want %s", address, err, want)
		}
	}
}
