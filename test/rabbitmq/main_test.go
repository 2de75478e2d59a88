//go:build rabbitmq

// Package rabbitmq_test runs "dotbus migrate" against a real RabbitMQ.
package rabbitmq_test

import (
	"os"
	"testing"

	"github.com/dotbus/dotbus/internal/migrate/rabbittest"
)

func TestMain(m *testing.M) { os.Exit(rabbittest.Run(m)) }
