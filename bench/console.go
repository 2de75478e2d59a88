package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"
)

// pageCall is a call that a page of the console makes. It is repeated if every is set.
type pageCall struct {
	Op      string `json:"op"`
	Subject string `json:"subject"`
	every   time.Duration
}

// views are what the scripts in internal/console/web/views ask for.
var views = map[string][]pageCall{
	"overview": {{"ask_all", "$SYS.REQ.SERVER.PING", time.Second}, {"ask", "$DOTBUS.INSIGHT.DOCTOR", 5 * time.Second}},
	"topology": {{"ask", "$DOTBUS.INSIGHT.TOPOLOGY", 2 * time.Second}},
	"tail":     {{"tail", ">", 0}},
}

func (s setup) showing(view string) setup {
	s.view = view
	return s
}

// whileShowing runs a workload with a page open. Unlike a browser, the page does not rest
// longer when answers are slow, so this is the most that a page can cost.
func whileShowing(s *site, run func(*site) (result, error)) (result, error) {
	socket, err := dialWebSocket(httpPort, "/console/socket")
	if err != nil {
		return result{}, err
	}
	defer socket.Close()
	_ = socket.SetDeadline(time.Time{})
	send := func(frame any) { _ = json.NewEncoder(socket).Encode(frame) } // the reader sees a failure too
	send(map[string]string{"user": s.user, "password": s.user})

	failed, done := make(chan error, 1), make(chan struct{})
	defer close(done)
	go func() {
		for frames := json.NewDecoder(socket); ; {
			var frame struct{ Error *struct{ Message string } }
			if err := frames.Decode(&frame); err != nil {
				failed <- err
				return
			} else if frame.Error != nil {
				failed <- errors.New(frame.Error.Message)
				return
			}
		}
	}()
	for _, call := range views[s.view] {
		go func() {
			for tick := time.Tick(call.every); ; {
				send(call)
				select {
				case <-tick:
				case <-done:
					return
				}
			}
		}()
	}
	r, err := run(s)
	select {
	case why := <-failed:
		return r, errors.Join(err, fmt.Errorf("the console: %w", why))
	default:
		return r, err
	}
}
