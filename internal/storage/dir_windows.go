package storage

import (
	"errors"
	"os"

	"golang.org/x/sys/windows"
)

// syncDirectory has nothing to call: Windows cannot sync a directory that was
// opened for reading. NTFS logs directory changes in order with file syncs.
func syncDirectory(dir *os.File, err error) error {
	if err != nil {
		return err
	}
	return dir.Close()
}

func freeSpace(path string) (int64, error) {
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return 0, err
	}
	var free uint64
	err = windows.GetDiskFreeSpaceEx(name, &free, nil, nil)
	return int64(free), err
}

func isNoSpace(err error) bool {
	return errors.Is(err, windows.ERROR_DISK_FULL) || errors.Is(err, windows.ERROR_HANDLE_DISK_FULL)
}
