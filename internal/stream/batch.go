package stream

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"hash/crc32"
	"time"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream/flat"
)

// An entry is applied under the version of the rules that it names, so a change takes
// effect at the same point of the log on every replica, and a build that does not know it
// stops instead of diverging. An entry names the earliest version that will do, so that
// nodes can be upgraded one at a time.
const (
	rulesOne = iota + 1
	// rulesTwo adds long rollups, and restores first passes and retried dead letters.
	rulesTwo

	// Rules is the latest version.
	Rules = rulesTwo
)

// An entry is laid out so that sealing copies only the commands:
//
//	payloads | commands | u32 length of commands
//	commands = u8 rules, i64 time, u64 proposal, then an op and its fields for each command
//
// Fixed-size numbers are little-endian. Fields are varints, or bytes after
// their length. Everything that decides state is among the commands.
const (
	entryHeadSize = 1 + 8 + 8
	entryTailSize = 4
)

// Op is the kind of a command. Its values are part of the log's format.
type Op uint8

// The commands, named after the methods of Batch that add them.
const (
	OpPublish Op = iota + 1
	OpCopy
	OpPurge
	OpDeleteMsg
	OpSetConfig
	OpTick
	OpPutConsumer
	OpDeleteConsumer
	OpDeliver
	OpAck
	OpNak
	OpProgress
	OpTerm
	OpUndeliver
	OpPauseConsumer
	OpResetConsumer
	OpImportConsumer
	OpSkipTo
	OpAtomic
	OpFire
	OpLose
	OpRequeue
	OpDismiss
	OpRevive
	OpPosted
	OpLetter
	OpResubmit
	OpPublishInChain
	OpEndChain
	OpPurgeStep
	OpSetPlaces
	OpImportLetters
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksum is the CRC32C that guards a payload from the publish on.
func Checksum(payload []byte) uint32 { return crc32.Checksum(payload, castagnoli) }

// Batch builds a log entry. Each method adds one command, which gets one
// [Outcome], and copies its arguments. The zero value is empty and ready.
type Batch struct {
	payloads   []byte
	commands   []byte
	n, offered int
	needs      uint8    // the version of the rules, unless the first will do
	rollups    [][]byte // the subjects of messages that may be rollups
}

// Len returns the number of commands, which is also the place of the next one's outcome.
func (b *Batch) Len() int { return b.n }

// Offered returns the number of messages in the commands.
func (b *Batch) Offered() int { return b.offered }

// Size returns the length that the entry would have if it were sealed now.
func (b *Batch) Size() int {
	return len(b.payloads) + entryHeadSize + len(b.commands) + entryTailSize
}

// Reset empties the batch. The next entry is built in buf, which may be nil or
// an earlier entry that nothing reads any more.
func (b *Batch) Reset(buf []byte) {
	*b = Batch{payloads: buf[:0], commands: b.commands[:0]}
}

// Seal returns the entry, which is then the caller's, and empties the batch.
// now is in Unix nanoseconds; proposal comes back in the entry's Effects.
func (b *Batch) Seal(now int64, proposal uint64) []byte {
	entry := append(b.payloads, max(b.needs, rulesOne)) //nolint:gocritic // the entry takes the buffer over
	entry = binary.LittleEndian.AppendUint64(entry, uint64(now))
	entry = binary.LittleEndian.AppendUint64(entry, proposal)
	entry = append(entry, b.commands...)
	entry = binary.LittleEndian.AppendUint32(entry, uint32(entryHeadSize+len(b.commands)))
	b.Reset(nil)
	return entry
}

func (b *Batch) add(op Op, numbers ...uint64) {
	b.n++
	b.commands = flat.AppendNumbers(append(b.commands, byte(op)), numbers...)
}

func (b *Batch) bytes(field []byte) { b.commands = flat.AppendBytes(b.commands, field) }

func (b *Batch) message(subject, header, payload []byte) {
	c := flat.AppendBytes(flat.AppendBytes(b.commands, subject), header)
	c = binary.AppendUvarint(c, uint64(len(payload)))
	b.commands = binary.LittleEndian.AppendUint32(c, Checksum(payload))
	b.payloads = append(b.payloads, payload...)
	b.offered++
	if len(header) > 0 && bytes.Contains(header, []byte("Nats-Rollup")) {
		b.rollups = append(b.rollups, bytes.Clone(subject))
	}
}

// Publish offers a client's message, after any subject transform. Its size and
// its Nats-* headers are judged when it is applied.
func (b *Batch) Publish(subject, header, payload []byte) {
	b.add(OpPublish)
	b.message(subject, header, payload)
}

// SkipTo raises the stream's last sequence to last without storing anything.
func (b *Batch) SkipTo(last uint64) { b.add(OpSkipTo, last) }

// Purge removes messages.
func (b *Batch) Purge(r jsapi.PurgeRequest) {
	b.add(OpPurge, r.Seq, r.Keep)
	b.bytes([]byte(r.Filter))
}

// DeleteMsg removes one message. erase comes back in its Removal.
func (b *Batch) DeleteMsg(seq uint64, erase bool) { b.add(OpDeleteMsg, seq, flag(erase)) }

// Lose removes a message whose bytes are beyond repair, whatever the config
// forbids, and lists it in the stream's info.
func (b *Batch) Lose(seq uint64) { b.add(OpLose, seq) }

// SetConfig gives the stream a resolved config, unless it has that version or a later one.
func (b *Batch) SetConfig(config *jsapi.StreamConfig, version uint64) {
	b.add(OpSetConfig, version)
	b.bytes(mustJSON(config))
}

// Tick does nothing but carry the time: every entry first does what has fallen due.
func (b *Batch) Tick() { b.add(OpTick) }

// PutConsumer creates or updates the consumer config.Name. The config is
// resolved already. quota, if positive, bounds the stream's consumers beside
// its own max_consumers.
func (b *Batch) PutConsumer(config *jsapi.ConsumerConfig, action jsapi.ConsumerAction, quota int) {
	b.add(OpPutConsumer, uint64(action), uint64(max(quota, 0)))
	b.bytes(encodeConsumerConfig(config))
}

// DeleteConsumer removes a consumer.
func (b *Batch) DeleteConsumer(id ConsumerID) { b.add(OpDeleteConsumer, uint64(id)) }

// Demand bounds one Deliver command.
type Demand struct {
	MaxMsgs int
	// MaxBytes, if positive, bounds the sum of each message's subject, header,
	// payload and acknowledgement subject. The last is reckoned as Overhead plus
	// the digits of its five numbers.
	MaxBytes int
	Overhead int
	// Soft lets the last message pass MaxBytes, instead of holding it back.
	Soft bool
	// NotAfter, unless zero, holds back first deliveries of messages stored after it.
	NotAfter int64
	// Shares, if there are any, get the messages in turn, each as far as its Max and its worker's prefetch allow.
	Shares []Share
}

// Deliver hands out a consumer's next messages, redeliveries first.
func (b *Batch) Deliver(id ConsumerID, d Demand) {
	b.add(OpDeliver, uint64(id), uint64(max(d.MaxMsgs, 0)), uint64(max(d.MaxBytes, 0)), uint64(max(d.Overhead, 0)), flag(d.Soft), uint64(d.NotAfter))
	b.commands = appendShares(b.commands, d.Shares)
}

// Ack settles the message at seq and, under the policy "all", those before it.
func (b *Batch) Ack(id ConsumerID, seq uint64) { b.add(OpAck, uint64(id), seq) }

// Nak asks for a message to be delivered again, after delay.
func (b *Batch) Nak(id ConsumerID, seq uint64, delay time.Duration) {
	b.add(OpNak, uint64(id), seq, uint64(max(delay, 0)))
}

// Progress starts a message's ack wait afresh.
func (b *Batch) Progress(id ConsumerID, seq uint64) { b.add(OpProgress, uint64(id), seq) }

// Term settles a message that the client gives up on.
func (b *Batch) Term(id ConsumerID, seq uint64, reason []byte) {
	b.add(OpTerm, uint64(id), seq)
	b.bytes(reason)
}

// Undeliver takes back a delivery that reached no client: the message is due
// again at once, and the attempt does not count toward max_deliver. count is the
// delivery's, so that a later one is left alone; 0 stands for whichever is the latest.
func (b *Batch) Undeliver(id ConsumerID, seq uint64, count uint32) {
	b.add(OpUndeliver, uint64(id), seq, uint64(count))
}

// PauseConsumer stops deliveries until the given time. The zero time resumes them.
func (b *Batch) PauseConsumer(id ConsumerID, until time.Time) {
	b.add(OpPauseConsumer, uint64(id), uint64(unixNano(until)))
}

// ResetConsumer forgets what a consumer has delivered and starts it again at
// seq or, if that is 0, after its ack floor. The outcome's Seq is where it starts.
func (b *Batch) ResetConsumer(id ConsumerID, seq uint64) { b.add(OpResetConsumer, uint64(id), seq) }

func flag(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}

// mustJSON encodes a config. Those come from JSON, so failing to is our own bug.
func mustJSON[T any](v *T) []byte {
	text, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return text
}
