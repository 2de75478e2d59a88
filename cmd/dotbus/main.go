// Command dotbus runs the broker and talks to it.
package main

import (
	"os"

	"github.com/dotbus/dotbus/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
