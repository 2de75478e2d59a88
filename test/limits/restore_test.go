//go:build linux && !race

package limits

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/s2"
)

// entry is one entry of an archive, which claims to have so many bytes.
func entry(name string, seq uint64, size int, payload string) string {
	var head []byte
	for _, number := range []uint64{uint64(len(name)), 0, seq, 0, uint64(size)} {
		head = binary.AppendUvarint(head, number)
	}
	return string(head) + name + payload
}

func described(name, text string) string { return entry(name, 0, len(text), text) }

func TestArchives(t *testing.T) {
	state := func(consumers int) string {
		return described("state.json", fmt.Sprintf(`{"consumer_count":%d}`, consumers))
	}
	consumer := func(i int, more string) string {
		return described(fmt.Sprint("consumers/C", i), fmt.Sprintf(`{"config":{"durable_name":"C%d","ack_policy":"explicit"%s},"state":{}}`, i, more))
	}
	for name, c := range map[string]struct {
		start  string
		count  int
		then   func(i int) string
		capMiB int
		want   string
	}{
		"huge claim":    {start: entry("state.json", 0, 1<<62, ""), capMiB: 100, want: "larger than the limit"},
		"huge message":  {start: state(0) + entry("S.a", 1, 2*mib, filler(2*mib)), capMiB: 100, want: "raise max_payload"},
		"last sequence": {start: described("state.json", `{"last_seq":18446744073709551615}`), capMiB: 100, want: "sequence is too high"},
		"wide gap":      {start: state(0) + entry("S.a", 1, 0, "") + entry("S.a", 1<<61, 0, ""), capMiB: 100, want: `"messages":2,`},
		"deep state":    {start: described("state.json", strings.Repeat("[", 10*mib)), capMiB: 150, want: "damaged"},
		"many deletions": {
			start: described("state.json", `{"deleted":[`+strings.Repeat("0,", 8*mib)+`0]}`), capMiB: 200, want: `"messages":0,`,
		},
		"many filters": {
			start: state(1) + consumer(0, `,"filter_subjects":[`+strings.Repeat(`"",`, 12*mib)+`""]`), capMiB: 300, want: "holds too much",
		},
		"endless consumers": {
			start: state(1 << 40), count: 5000, capMiB: 600, want: "more than 192 MiB",
			then: func(i int) string { return consumer(i, `,"metadata":{"a":"`+filler(120*kib)+`"}`) },
		},
		"past the quota": {
			start: state(0), count: 1000, capMiB: 400, want: "insufficient|resource",
			then: func(i int) string { return entry("S.a", uint64(i+1), mib, filler(mib)) },
		},
	} {
		t.Run(name, func(t *testing.T) {
			var packed bytes.Buffer
			w := s2.NewWriter(&packed)
			_, _ = w.Write([]byte("NATSARC1" + c.start))
			for i := range c.count {
				_, _ = w.Write([]byte(c.then(i)))
			}
			_, _ = w.Write([]byte(entry("", 0, 0, "")))
			must(t, w.Close())

			s := serve(t, c.capMiB, "jetstream { store_dir: data, max_file_store: 100MB, max_memory_store: 1GB }")
			reply, err := s.Request("$JS.API.STREAM.RESTORE.S", []byte(`{"config":{"name":"S","subjects":["S.>"]}}`), patience)
			must(t, err)
			to := submatch(`"deliver_subject":"(.*?)"`, reply.Data)
			for _, chunk := range append(slices.Collect(slices.Chunk(packed.Bytes(), 64*kib)), nil) {
				reply, err = s.Request(to, chunk, patience)
				if must(t, err); len(reply.Data) > 0 {
					break
				}
			}
			match(t, c.want, said(reply))
			s.expect(`"created"|stream not found`, message("$JS.API.STREAM.INFO.S", `{"deleted_details":true}`))
		})
	}
}
