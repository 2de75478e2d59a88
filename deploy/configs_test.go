package deploy_test

import (
	"errors"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/dotbus/dotbus/internal/cli"
	"github.com/dotbus/dotbus/internal/config"
)

// A deployment is a shipped config, with what its manager gives the server.
type deployment struct {
	name, config string
	env          map[string]string
	killedAfter  time.Duration // from the start of lame duck mode; 0 if it is stopped outright
}

func TestShippedConfigs(t *testing.T) {
	secrets := makeEnv(t)
	deployments := slices.Concat([]deployment{
		debian(t),
		{name: "docker", config: "docker/dotbus.conf", env: map[string]string{"DOTBUS_APP_PASSWORD": "secret"}},
		kubernetes(t, secrets),
	}, compose(t, secrets))

	shipped, err := filepath.Glob("*/*.conf")
	check(t, err)
	for _, file := range shipped {
		if !slices.ContainsFunc(deployments, func(d deployment) bool { return d.config == filepath.ToSlash(file) }) {
			t.Errorf("nothing checks %s", file)
		}
	}
	for _, d := range deployments {
		t.Run(d.name, d.check)
	}
}

func (d deployment) check(t *testing.T) {
	for name, value := range d.env {
		t.Setenv(name, value)
	}
	if status := cli.Main([]string{"serve", "-t", "-c", d.config}); status != 0 {
		t.Fatalf("serve -t exits %d", status)
	}
	options, err := config.Load(d.config, nil)
	check(t, err)
	if len(options.Warnings) > 0 {
		t.Errorf("warnings: %v", options.Warnings)
	}
	if d.killedAfter > 0 && d.killedAfter <= options.LameDuck.Duration {
		t.Errorf("it is killed after %v, and lame duck mode takes %v", d.killedAfter, options.LameDuck.Duration)
	}
	if !config.IsLoopback(options.Listen.Host) && !options.HasLogins() || !config.IsLoopback(options.HTTP.Listen.Host) && options.HTTP.User == "" {
		t.Error("a port is open to the network without a login")
	}
	for name, value := range d.env {
		if strings.HasPrefix(name, "DOTBUS_") {
			t.Setenv(name, "")
			if _, err := config.Load(d.config, nil); err == nil {
				t.Errorf("it starts without %s", name)
			}
			t.Setenv(name, value)
		}
	}
}

// makeEnv runs a copy of make-env, and returns the passwords.
func makeEnv(t *testing.T) map[string]string {
	if _, err := exec.LookPath("sh"); err != nil {
		t.Skip("make-env needs sh")
	}
	script := filepath.Join(t.TempDir(), "make-env")
	check(t, os.WriteFile(script, []byte(read(t, "cluster/make-env")), 0o600))
	check(t, exec.Command("sh", script).Run())
	if exec.Command("sh", script).Run() == nil {
		t.Error("make-env replaced the passwords of a cluster")
	}
	secrets := map[string]string{}
	for line := range strings.FieldsSeq(read(t, filepath.Join(filepath.Dir(script), ".env"))) {
		name, value, _ := strings.Cut(line, "=")
		if len(value) < 32 || slices.Contains(slices.Collect(maps.Values(secrets)), value) {
			t.Errorf("%s is short or repeated", name)
		}
		secrets[name] = value
	}
	return secrets
}

func debian(t *testing.T) deployment {
	timeout, err := time.ParseDuration(regexp.MustCompile(`TimeoutStopSec=(\d+)`).FindStringSubmatch(read(t, "debian/dotbus.service"))[1] + "s")
	check(t, err)
	return deployment{name: "debian", config: "debian/dotbus.conf", killedAfter: timeout}
}

func compose(t *testing.T, secrets map[string]string) (nodes []deployment) {
	var file struct {
		Services map[string]struct {
			Environment map[string]string
			Grace       time.Duration `yaml:"stop_grace_period"`
		}
	}
	check(t, yaml.Unmarshal([]byte(read(t, "cluster/compose.yaml")), &file))
	for name, service := range file.Services {
		for variable, value := range service.Environment {
			service.Environment[variable] = os.Expand(value, func(reference string) string {
				secret, _, _ := strings.Cut(reference, ":?")
				return secrets[secret]
			})
		}
		nodes = append(nodes, deployment{"compose-" + name, "cluster/dotbus.conf", service.Environment, service.Grace})
	}
	if len(nodes) != 3 {
		t.Errorf("compose.yaml has %d nodes", len(nodes))
	}
	return nodes
}

func kubernetes(t *testing.T, secrets map[string]string) deployment {
	type pod struct {
		Grace      int `yaml:"terminationGracePeriodSeconds"`
		Containers []struct {
			Env []struct{ Name, Value string }
		}
	}
	var object struct {
		Kind string
		Spec struct{ Template struct{ Spec pod } }
	}
	for objects := yaml.NewDecoder(strings.NewReader(read(t, "cluster/kubernetes.yaml"))); object.Kind != "StatefulSet"; {
		if err := objects.Decode(&object); errors.Is(err, io.EOF) {
			t.Fatal("there is no StatefulSet")
		} else {
			check(t, err)
		}
	}
	spec, env := object.Spec.Template.Spec, maps.Clone(secrets)
	for _, variable := range spec.Containers[0].Env {
		env[variable.Name] = os.Expand(strings.NewReplacer("(", "{", ")", "}").Replace(variable.Value), func(name string) string { return env[name] })
		if variable.Value == "" { // from the pod's name
			env[variable.Name] = "dotbus-0"
		}
	}
	return deployment{"kubernetes", "cluster/dotbus.conf", env, time.Duration(spec.Grace) * time.Second}
}

func read(t *testing.T, file string) string {
	text, err := os.ReadFile(file)
	check(t, err)
	return string(text)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
