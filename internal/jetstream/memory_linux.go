package jetstream

import (
	"bytes"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/dotbus/dotbus/internal/config"
)

// defaultMaxMemory is three quarters of the machine's memory, or of the container's.
func defaultMaxMemory() int64 {
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) != nil {
		return config.Unlimited
	}
	total := int64(info.Totalram) * int64(info.Unit)
	text, _ := os.ReadFile("/sys/fs/cgroup/memory.max") // absent, or "max", where there is no limit
	if limit, err := strconv.ParseInt(string(bytes.TrimSpace(text)), 10, 64); err == nil {
		total = min(total, limit)
	}
	return total / 4 * 3
}
