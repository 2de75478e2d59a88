package server

import "runtime/debug"

// Version returns the version of dotbus in this program, whether it is the main
// module or embedded in another.
func Version() string {
	const module = "github.com/dotbus/dotbus"
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(build.Deps, &build.Main) {
			if m.Path == module && m.Version != "" {
				return m.Version
			}
		}
	}
	return "(devel)"
}
