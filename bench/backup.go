package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"time"
)

// archive is a backup of stream S.
type archive struct {
	Config json.RawMessage `json:"config"`
	State  json.RawMessage `json:"state"`

	messages int
	chunks   [][]byte
}

func backup(s *site) (result, error) {
	r, a, err := timeBackup(s)
	if err == nil {
		_, err = timeRestore(s, a) // proves the backup whole
	}
	return r, err
}

func restore(s *site) (result, error) {
	_, a, err := timeBackup(s)
	if err != nil {
		return result{}, err
	}
	return timeRestore(s, a)
}

// timeBackup stores a million messages and backs them up.
func timeBackup(s *site) (result, *archive, error) {
	a := &archive{messages: stored(1_000_000)}
	if _, err := preload(s, "", a.messages, 1000); err != nil {
		return result{}, nil, err
	}
	c, err := s.dial(0, 512<<10)
	if err == nil {
		err = c.sync("SUB " + c.inbox + " 1\r\n")
	}
	if err != nil {
		return result{}, nil, err
	}
	r, err := s.rate(func() (int, error) {
		if err := call(s, "STREAM.SNAPSHOT.S", fmt.Sprintf(`{"deliver_subject":%q}`, c.inbox), a); err != nil {
			return 0, err
		}
		for m := (frame{}); ; {
			if err := c.next(&m); err != nil || len(m.data) == 0 {
				return a.messages, err
			}
			a.chunks = append(a.chunks, slices.Clone(m.data))
			if bytes.HasPrefix(m.reply(), []byte("$JS.")) {
				_, _ = c.Write(appendPub(nil, m.reply(), nil)) // a broken connection fails the next read
			}
		}
	})
	return r, a, err
}

// timeRestore deletes the stream and brings it back from the archive.
func timeRestore(s *site, a *archive) (result, error) {
	if err := call(s, "STREAM.DELETE.S", "", nil); err != nil {
		return result{}, err
	}
	request, err := json.Marshal(a)
	if err != nil {
		return result{}, err
	}
	c, err := s.requester(0)
	if err != nil {
		return result{}, err
	}
	c.patience = 5 * time.Minute
	r, err := s.rate(func() (int, error) {
		var accepted struct {
			Subject string `json:"deliver_subject"`
		}
		err := c.api("STREAM.RESTORE.S", string(request), &accepted)
		for _, chunk := range append(a.chunks, nil) {
			if err == nil {
				err = c.ask(accepted.Subject, "chunk", chunk)
			}
			if err == nil {
				err = c.next(&frame{})
			}
		}
		return a.messages, err
	})
	if err != nil {
		return r, err
	}
	return r, expectStored(s, a.messages, a.messages, "S")
}
