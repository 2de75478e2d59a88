package main

import (
	"fmt"
	"strings"
)

// askAmongSubscriptions is the time, in milliseconds, of the first answer to a request
// while 1,000 services hold 100,000 subscriptions and 5,000 subjects have traffic.
func askAmongSubscriptions(s *site, subject, body string, answer any) (result, error) {
	for service := range scaled(1000) {
		var text strings.Builder
		fmt.Fprintf(&text, "CONNECT {\"verbose\":false,\"name\":\"service-%d\"}\r\n", service)
		for i := range 100 {
			fmt.Fprintf(&text, "SUB team%d.part%d.tenant-%d.*.event%d %d\r\n", service/10, service%10, i, i%10, i)
		}
		for i := range 5 {
			fmt.Fprintf(&text, "PUB team%d.part%d.tenant-%d.eu.event%[3]d 0\r\n\r\n", service/10, service%10, i)
		}
		c, err := s.dial(0, 1024)
		if err == nil {
			err = c.sync(text.String())
		}
		if err != nil {
			return result{}, err
		}
	}
	c, err := s.dial(0, 16<<20)
	if err == nil {
		err = c.listenForReplies()
	}
	if err != nil {
		return result{}, err
	}
	return elapsed(func() error {
		if err := c.ask(subject, "insight", []byte(body)); err != nil {
			return err
		}
		return c.answer(subject, answer)
	})
}

func topologyAtScale(s *site) (result, error) {
	var top struct {
		Subjects []struct{ Receivers []struct{} }
		More     int `json:"more_subjects"`
	}
	r, err := askAmongSubscriptions(s, "$DOTBUS.INSIGHT.TOPOLOGY", "{}", &top)
	if n := len(top.Subjects) + top.More; err == nil && (n != 5*scaled(1000) || len(top.Subjects[0].Receivers) != 1) {
		err = fmt.Errorf("%d subjects, want %d with a receiver each", n, 5*scaled(1000))
	}
	return r, err
}

func explainAtScale(s *site) (result, error) {
	var e struct {
		Outcome string
		Near    []struct{} `json:"near_misses"`
	}
	r, err := askAmongSubscriptions(s, "$DOTBUS.INSIGHT.EXPLAIN", `{"subject":"team0.part0.tenant-1.eu.event1"}`, &e)
	if err == nil && (e.Outcome != "delivered" || len(e.Near) == 0) {
		err = fmt.Errorf("the message is %s, with %d near misses", e.Outcome, len(e.Near))
	}
	return r, err
}
