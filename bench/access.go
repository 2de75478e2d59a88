package main

import (
	"fmt"
	"time"
)

// crossAccount is pipelined calls to a service that another account exports.
func crossAccount(s *site) (result, error) {
	if err := startEchoService(s, 4); err != nil {
		return result{}, err
	}
	s.user = "caller"
	return echoCalls(4, 256).run(s, 0)
}

// reconnectStorm drops 5,000 clients at once, and times their logging in and subscribing again.
func reconnectStorm(s *site) (result, error) {
	// More at once would overflow the kernel's accept queue, and time its one-second retry.
	const atOnce = 1000
	clients := make([]*conn, scaled(5000))
	var jobs []func(time.Time) error
	for first := range min(atOnce, len(clients)) {
		jobs = append(jobs, func(time.Time) (err error) {
			for i := first; i < len(clients) && err == nil; i += atOnce {
				if clients[i], err = s.dial(0, 1024); err == nil {
					err = clients[i].sync(fmt.Sprintf("SUB device-%d.commands.> 1\r\nSUB fleet.notice 2\r\n", i))
				}
			}
			return err
		})
	}
	if err := together(jobs); err != nil {
		return result{}, err
	}
	r, err := s.rate(func() (int, error) {
		for _, c := range clients {
			c.Close()
		}
		return len(clients), together(jobs)
	})
	if err != nil {
		return r, err
	}
	if _, err := clients[0].Write([]byte("PUB fleet.notice 2\r\nup\r\n")); err != nil {
		return r, err
	}
	for i, c := range clients {
		var m frame
		if err := c.next(&m); err != nil {
			return r, fmt.Errorf("client %d missed the notice: %w", i, err)
		}
	}
	return r, nil
}
