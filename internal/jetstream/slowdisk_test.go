package jetstream_test

import (
	"bytes"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/dotbus/dotbus/internal/servertest"
	"github.com/dotbus/dotbus/internal/storage"
)

// stuckDisk never finishes a read that returns the mark, until it is freed.
type stuckDisk struct {
	storage.FS
	armed atomic.Bool
	stuck atomic.Int32
	freed chan struct{}
}

const mark = "a message that is slow to read"

type stuckFile struct {
	storage.File
	disk *stuckDisk
}

func (d *stuckDisk) Open(name string, mode storage.Mode) (storage.File, error) {
	f, err := d.FS.Open(name, mode)
	if err != nil {
		return nil, err
	}
	return stuckFile{f, d}, nil
}

func (f stuckFile) ReadAt(p []byte, off int64) (int, error) {
	n, err := f.File.ReadAt(p, off)
	if f.disk.armed.Load() && bytes.Contains(p, []byte(mark)) {
		f.disk.stuck.Add(1)
		<-f.disk.freed
	}
	return n, err
}

// startStuck returns a client of a server whose stream S has a first message that cannot be read yet.
func startStuck(t *testing.T) (c *client, disk *stuckDisk, free func()) {
	t.Helper()
	disk = &stuckDisk{FS: storage.NewMemFS(), freed: make(chan struct{})}
	c = connect(t, servertest.StartOn(t, "jetstream: true", disk))
	c.stream(jetstream.StreamConfig{Name: "S"})
	for _, data := range [][]byte{[]byte(mark), make([]byte, 64<<10), nil} {
		_, err := c.js.Publish(c.ctx, "S", data)
		c.must(err)
	}
	c.srv.Restart()
	c = connect(t, c.srv)
	c.expectCode(0, "STREAM.MSG.GET.S", `{"seq":3}`) // loads the segment's index
	disk.armed.Store(true)
	free = func() {
		if disk.armed.Swap(false) {
			close(disk.freed)
		}
	}
	t.Cleanup(free)
	return c, disk, free
}

func TestAConsumerWaitingForTheDiskHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	c, disk, free := startStuck(t)
	lagging, err := c.consumer("S", jetstream.ConsumerConfig{Durable: "lagging"}).Fetch(3, jetstream.FetchMaxWait(servertest.Patience))
	c.must(err)
	servertest.Eventually(t, "the read is stuck", func() bool { return disk.stuck.Load() > 0 })
	current := c.consumer("S", jetstream.ConsumerConfig{Durable: "current", DeliverPolicy: jetstream.DeliverNewPolicy})
	c.publish("S")
	c.must(c.fetch(current, 1)[0].DoubleAck(c.ctx))
	free()
	c.expectSeqs(collect(lagging), 1, 2, 3)
}

func TestTheQueueOfRequestsIsBounded(t *testing.T) {
	t.Parallel()
	const bound = 10_000
	c, _, free := startStuck(t)
	answers := c.listen(c.nc.NewInbox())
	for range bound + 1 {
		c.must(c.nc.PublishRequest("$JS.API.STREAM.MSG.GET.S", answers.Subject, []byte(`{"seq":1}`)))
	}
	if m := c.next(answers); !bytes.Contains(m.Data, []byte(`"err_code":10167`)) {
		t.Fatalf("got %s", m.Data)
	}
	free()
	for range bound {
		c.next(answers)
	}
}
