package config

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
)

func mustParse(t *testing.T, text string) *Options {
	t.Helper()
	o, err := Parse(text, nil)
	if err != nil {
		t.Fatalf("%s\nis refused:\n%v", text, err)
	}
	return o
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want one with %q", err, want)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

// writeFiles writes pairs of name and text into one directory and returns the first path.
func writeFiles(t *testing.T, pairs ...string) string {
	t.Helper()
	dir := t.TempDir()
	for i := 0; i < len(pairs); i += 2 {
		path := filepath.Join(dir, pairs[i])
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(pairs[i+1]), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	return filepath.Join(dir, pairs[0])
}

const tidy = `# a comment
port: 5000
server_tags: [a, b]
authorization {
  users: [
    {user: ann, password: "p w", permissions: {publish: "a.>"}}
  ]
}
`

func TestSpellingsOfOneFile(t *testing.T) {
	want := mustParse(t, tidy)
	for name, text := range map[string]string{
		"CRLF":            strings.ReplaceAll(tidy, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(tidy, "\n", "\r"),
		"byte-order mark": "\ufeff" + tidy,
		"blank lines":     strings.ReplaceAll(tidy, "\n", " \t\n\n"),
		"no-break spaces": strings.ReplaceAll(tidy, ": ", ":\u00a0"),
		"equals":          strings.ReplaceAll(tidy, ":", " ="),
		"no separators":   strings.ReplaceAll(tidy, ":", ""),
		"tight":           strings.NewReplacer(": ", ":", " {", "{").Replace(tidy),
		"brace below":     strings.ReplaceAll(tidy, "authorization {", "authorization // who\n{"),
		"upper case":      strings.NewReplacer("port", "PORT", "users", "Users", "[a, b]", "[A, B]").Replace(tidy),
		"one line":        `port 5000; server_tags ['a', 'b',]; authorization {users {user ann; pass 'p w'; permissions {pub {allow [a.>]}}}}`,
		"JSON": `{"port": 5000, "server_tags": ["a", "b"], "authorization": {"users": [{"user":
			"ann", "password": "p\x20w", "permissions": {"publish": ["a.\u003e"]}}]}}`,
	} {
		equal(t, name, mustParse(t, text), want)
	}
}

func TestStrings(t *testing.T) {
	hash := "$2a$11$" + strings.Repeat("a", 53)
	for text, want := range map[string]string{
		`plain`: "plain", `1234`: "1234", `true`: "true", `a#b//c`: "a#b//c", `'a\t"b'`: `a\t"b`,
		`"a\t\"\\\x41\/"`: "a\t\"\\A/", `"$HOME"`: "$HOME", hash: hash, "(\nx, y\n)": "\nx, y\n",
	} {
		equal(t, text, mustParse(t, "authorization {\ntoken: "+text+"\n}").Token.Reveal(), want)
	}
}

func TestSizesAndDurations(t *testing.T) {
	for text, want := range map[string]int64{
		"0": 0, "-1": Unlimited, "2k": 2000, "2KB": 2048, "3Mi": 3 << 20, "1gib": 1 << 30, "1G": 1e9, `"1G"`: 1 << 30, "7eb": 7 << 60,
	} {
		equal(t, text, mustParse(t, "jetstream { max_file: "+text+" }").JetStream.MaxStore, want)
	}
	for _, text := range []string{"8eb", "1.5G", "-2", "99999999999999999999", "GB", "[1]"} {
		_, err := Parse("jetstream { max_file: "+text+" }", nil)
		wantError(t, err, `config:1:23: "max_file" must be`)
	}
	for text, want := range map[string]time.Duration{
		"2m": 2 * time.Minute, `"2m"`: 2 * time.Minute, "30": 30 * time.Second, "0.5": time.Second / 2, "1h30M": 90 * time.Minute,
	} {
		equal(t, text, mustParse(t, "ping_interval: "+text).Limits.PingInterval, want)
	}
}

func TestVariables(t *testing.T) {
	t.Setenv("NAME", "from-env")
	t.Setenv("TAGS", "[x, $NAME]")
	t.Setenv("SECRET", "a b,#}\\")
	o := mustParse(t, `
		server_tags: $TAGS
		NAME: outer
		server_name: $NAME
		accounts {
			READER = {subscribe: "a.>"}
			A {
				NAME: inner
				users: [{user: $NAME, password: $SECRET, permissions: $READER}]
			}
		}`)
	equal(t, "tags", o.ServerTags, []string{"x", "from-env"})
	equal(t, "name", o.ServerName, "outer")
	equal(t, "user", o.Users[0].Name, "inner")
	equal(t, "password", o.Users[0].Password.Reveal(), "a b,#}\\")
	equal(t, "permissions", o.Users[0].Permissions.Subscribe.Allow, []string{"a.>"})
	equal(t, "a variable among the accounts", o.Account("READER"), nil)
}

func TestIncludes(t *testing.T) {
	o, err := Load(writeFiles(t,
		"main.conf", "accounts { A {\n include 'sub/users.conf'\n} }\ninclude sub/empty.conf",
		"sub/users.conf", "include ./secrets.conf\nusers: [{user: a, password: $PW}]",
		"sub/secrets.conf", "PW: x",
		"sub/empty.conf", "# nothing",
	), nil)
	if err != nil {
		t.Fatal(err)
	}
	equal(t, "password", o.Users[0].Password.Reveal(), "x")

	_, err = Load(writeFiles(t, "a.conf", "include b.conf", "b.conf", "\n  prot: 1"), nil)
	wantError(t, err, `b.conf:2:3: unknown key "prot"; did you mean "port"?`)
	_, err = Load(writeFiles(t, "a.conf", "include b.conf", "b.conf", "include a.conf"), nil)
	wantError(t, err, "includes itself")
	_, err = Load(writeFiles(t, "a.conf", "include b.conf"), nil)
	wantError(t, err, "a.conf:1:9: cannot include")
}

func TestEveryFaultInOneRun(t *testing.T) {
	_, err := Parse(`prot: 4222
server_name: two words
é: $DOTBUS_TEST_UNSET
jetstream { max_mem: lots, cipher: aes }
no_auth_user: nobody
`, nil)
	equal(t, "errors", fmt.Sprint(err), `config:1:1: unknown key "prot"; did you mean "port"?
config:2:18: expected a new line or a comma after the value; put quotes around a value with spaces
config:3:1: unknown key "é"
config:3:4: variable "$DOTBUS_TEST_UNSET" is not set above or in the environment; put quotes around a value that starts with $
config:4:22: "max_mem" must be a whole number, such as 4096 or 64MB
config:4:36: "cipher" is not supported: dotbus does not encrypt its files yet; use an encrypted volume
config:5:15: no_auth_user "nobody" is not a configured user`)
}

func TestRepeatedKey(t *testing.T) {
	o := mustParse(t, "max_conn: 1\nMax_Connections: 2")
	equal(t, "value", o.Limits.MaxConnections, 2)
	equal(t, "warning", fmt.Sprint(o.Warnings), `[config:2:1: "Max_Connections" is repeated: this replaces the one at config:1:1]`)
}

func TestBrokenSyntax(t *testing.T) {
	t.Setenv("LOOP", "$LOOP")
	t.Setenv("BLANK", " ")
	bomb := "v0: [1,1,1,1,1,1,1,1,1,1]\n"
	for i := range 10 {
		bomb += fmt.Sprintf("v%d: [%s]\n", i+1, strings.Repeat(fmt.Sprintf("$v%d,", i), 10))
	}
	for text, want := range map[string]string{
		"cluster {\n port: 1":               `config:1:9: this is never closed: a "}" is missing`,
		"server_tags: [a}":                  `config:1:16: unexpected '}'`,
		`server_name: "a`:                   "config:1:14: this string is never closed",
		"port:\nhost: a":                    "config:1:1: this key has no value",
		"authorization { token: $BLANK }":   `config:1:24: variable "$BLANK" is empty`,
		"P: $BLANK, http { password: $P }":  `config:1:4: variable "$BLANK" is empty`,
		": 1":                               "expected a key",
		"port: ${PORT}":                     "without braces",
		"server_name: “a”":                  "typographic quote",
		`pid_file: "C:\data"`:               "unknown escape",
		`pid_file: C:\temp`:                 "Windows path in single quotes",
		"p\x00o\x00":                        "UTF-16",
		"a: " + strings.Repeat("[", 100000): "nested more than 32 deep",
		"port: $LOOP":                       "nested more than 32 deep",
		bomb:                                "more than 2000000 values",
		strings.Repeat(" ", maxBytes+1):     "larger than 32 MiB",
	} {
		_, err := Parse(text, nil)
		wantError(t, err, want)
	}

	var chain []string
	for i := range maxIncludeDepth + 2 {
		chain = append(chain, fmt.Sprint(i), fmt.Sprint("include ", i+1))
	}
	_, err := Load(writeFiles(t, chain...), nil)
	wantError(t, err, "includes are nested more than 10 deep")
}

func TestErrorsHoldNoSecrets(t *testing.T) {
	t.Setenv("QUOTED", `"hunter2`)
	t.Setenv("DOLLAR", `$hunter2`)
	for _, text := range []string{
		"authorization { user: a, password: my hunter2 }",
		"authorization { user: a, password: my,hunter2 }",
		"authorization { user: a, password: $hunter2 }",
		"authorization { user: a, pasword: $hunter2 }",
		"authorization { user: a, pasword: hunter2 }",
		`authorization { token: "hunter2\q" }`,
		"authorization { token: [hunter2] }",
		"authorization { token: $QUOTED }",
		"authorization { token: $DOLLAR }",
		"authorization { users: [{nkey: hunter2}] }",
		"cluster { port: 1, routes: ['nats://a:hunter2@host:port'] }",
		"cluster { port: 1, routes: ['nats://a:hunter2@example.com'] }",
		"jetstream { key: hunter2 }",
		"jetstream { key: $hunter2 }",
	} {
		if _, err := Parse(text, nil); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(tidy)
	f.Add(everything)
	f.Add("a: (\nx\n)\nb = $a; c: \"\\x41\"")
	f.Fuzz(func(t *testing.T, text string) {
		if lower := strings.ToLower(text); strings.Contains(lower, "include") || strings.Contains(lower, "_file") {
			t.Skip("it would read files")
		}
		_, err := Parse(text, nil)
		if problems, ok := errors.AsType[Error](err); err != nil && (!ok || len(problems) == 0) {
			t.Fatalf("the error lists no problems: %v", err)
		}
		if !strings.Contains(text, "\r") {
			_, windows := Parse(strings.ReplaceAll(text, "\n", "\r\n"), nil)
			equal(t, "with CRLF", fmt.Sprint(windows), fmt.Sprint(err))
		}
	})
}
