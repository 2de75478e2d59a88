//go:build rabbitmq

// Package rabbitmq_test runs "dotbus migrate" against a real RabbitMQ.
package rabbitmq_test

import (
	"os"
	"testing"

	"github.com/dotbus/dotbus/internal/cli"
	"github.com/dotbus/dotbus/internal/migrate/rabbittest"
)

// asDotbus is set in the environment of a copy of this binary that is to be the dotbus command.
const asDotbus = "TEST_AS_DOTBUS"

func TestMain(m *testing.M) {
	if os.Getenv(asDotbus) != "" {
		os.Exit(cli.Main(os.Args[1:]))
	}
	os.Exit(rabbittest.Run(m))
}
