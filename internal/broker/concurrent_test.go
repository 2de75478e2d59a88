package broker_test

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dotbus/dotbus/internal/servertest"
)

// TestNothingIsLostWhileMembersLeaveAndTheConfigReloads checks what a rolling deployment
// relies on: a member that has unsubscribed and flushed gets nothing more, and what it
// did not get went to another.
func TestNothingIsLostWhileMembersLeaveAndTheConfigReloads(t *testing.T) {
	conf := sharing(`{stream: work}`, `{stream: {account: A, subject: work}}`)
	s := servertest.Start(t, conf)
	steady := s.Login("b")
	steady.Expect("SUB work q 1\r\n")
	var (
		sent, got       atomic.Int64
		done            atomic.Bool
		members, others sync.WaitGroup
	)
	for range 2 {
		publisher := s.Login("a")
		others.Go(func() {
			for !done.Load() {
				publisher.Expect(strings.Repeat(pub("work"), 50))
				sent.Add(50)
			}
		})
	}
	others.Go(func() {
		for !done.Load() {
			got.Add(int64(len(steady.Do(""))))
			if err := s.Reload(); err != nil {
				t.Error(err)
			}
		}
	})
	for range 3 {
		member := s.Login("b")
		members.Go(func() {
			for sid := range 50 {
				got.Add(int64(len(member.Do(fmt.Sprintf("SUB work q %d\r\n", sid)))))
				got.Add(int64(len(member.Do(fmt.Sprintf("UNSUB %d\r\n", sid)))))
				member.Expect("")
			}
		})
	}
	members.Wait()
	done.Store(true)
	others.Wait()
	if got.Add(int64(len(steady.Do("")))); got.Load() != sent.Load() {
		t.Errorf("%d of %d messages arrived", got.Load(), sent.Load())
	}
}

func TestSlowerSubscriberHoldsThePublisherAndLosesNothing(t *testing.T) {
	s := servertest.Start(t, "max_pending: 4MB")
	slow, publisher := s.Login(""), s.Login("")
	slow.Expect("SUB a 1\r\n")
	const messages = 1000 // eight times max_pending
	var sending sync.WaitGroup
	sending.Go(func() { publisher.Expect(strings.Repeat("PUB a 32768\r\n"+large+"\r\n", messages)) })
	defer sending.Wait()
	slow.ReadSlowly(strings.Repeat("MSG a 1 32768\r\n"+large+"\r\n", 4), messages/4, time.Millisecond)
}
