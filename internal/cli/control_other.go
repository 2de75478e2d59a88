//go:build !linux

package cli

import (
	"net"
	"os"
	"path/filepath"
	"strconv"
)

// controlDirectory holds a socket for each of this user's servers, and is closed to other users.
func controlDirectory() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "dotbus", "control")
	return dir, os.MkdirAll(dir, 0o700)
}

func listenControl() (net.Listener, error) {
	dir, err := controlDirectory()
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, strconv.Itoa(os.Getpid()))
	_ = os.Remove(path) // left by a crashed process with our id
	return net.Listen("unix", path)
}

func dialControl(pid int) (net.Conn, error) {
	dir, err := controlDirectory()
	if err != nil {
		return nil, err
	}
	return net.Dial("unix", filepath.Join(dir, strconv.Itoa(pid)))
}

// checkCaller leaves the matter to the directory's permissions.
func checkCaller(net.Conn) error { return nil }

func runningServers() (pids []int, err error) {
	dir, err := controlDirectory()
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		pid, _ := strconv.Atoi(entry.Name())
		if conn, err := dialControl(pid); err == nil {
			conn.Close()
			pids = append(pids, pid)
		}
	}
	return pids, err
}
