//go:build !linux

package jetstream

import "github.com/dotbus/dotbus/internal/config"

func defaultMaxMemory() int64 { return config.Unlimited }
