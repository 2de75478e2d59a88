//go:build peer

package peer

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

// Each line is the fields of one config. Both servers must fill in the same defaults, or refuse with the same code.
const (
	streamSettings = `"description":"d"
"subjects":["a","a"]
"subjects":["a.*","a.b"]
"subjects":["a..b"]
"subjects":[">"]
"subjects":["$JS.API.>"]
"max_msgs":-5
"max_bytes":0
"max_age":-1
"max_age":1000
"max_age":1000000000
"max_age":1000000000,"duplicate_window":2000000000
"duplicate_window":-1
"num_replicas":-1
"num_replicas":3
"num_replicas":9
"retention":"forever"
"storage":"tape"
"compression":"s2"
"compression":"zip"
"discard_new_per_subject":true
"discard":"new","discard_new_per_subject":true
"discard":"new","discard_new_per_subject":true,"max_msgs_per_subject":2
"sealed":true
"no_ack":true
"deny_purge":true,"allow_rollup_hdrs":true
"mirror_direct":true
"first_seq":7
"metadata":{"a":"b","_nats.x":"y"}
"republish":{"dest":"out.>"}
"republish":{"src":"S","dest":"S"}
"subject_transform":{"src":"S","dest":"x.{{wildcard(1)}}"}
"subject_transform":{"src":"a..","dest":"x"}
"consumer_limits":{"max_ack_pending":5,"inactive_threshold":1000000000}
"subject_delete_marker_ttl":1000000000
"subject_delete_marker_ttl":5
"allow_msg_counter":true
"allow_msg_counter":true,"allow_msg_ttl":true
"allow_atomic":true
"allow_batched":true
"allow_msg_schedules":true
"persist_mode":"async"
"persist_mode":"async","storage":"memory"
"placement":{"preferred":"n1"}
"mirror":{"name":"O"},"subjects":["a"]
"mirror":{"name":"O"},"sources":[{"name":"P"}]
"sources":[{"name":"O"},{"name":"O"}]
"pedantic":true,"max_age":1000000000
"colour":"red"
"name":"T"`

	consumerSettings = `"description":"d"
"ack_policy":"explicit"
"ack_policy":"all","max_ack_pending":-1
"max_ack_pending":5
"ack_wait":-1
"ack_policy":"explicit","max_deliver":-4
"ack_policy":"explicit","backoff":[1000000000,2000000000]
"ack_policy":"explicit","backoff":[1000000000,2000000000],"max_deliver":1
"ack_policy":"explicit","backoff":[-1]
"deliver_policy":"by_start_sequence"
"deliver_policy":"by_start_sequence","opt_start_seq":9
"deliver_policy":"by_start_time"
"deliver_policy":"by_start_time","opt_start_time":"2020-01-01T00:00:00Z"
"deliver_policy":"last_per_subject"
"opt_start_seq":3
"filter_subject":"a..b"
"filter_subject":"S","filter_subjects":["T"]
"filter_subjects":["S",""]
"filter_subjects":["a.*","a.b"]
"filter_subjects":["S"]
"sample_freq":"50%"
"sample_freq":"half"
"max_waiting":-1
"max_batch":-1
"max_expires":5
"max_bytes":100
"idle_heartbeat":1000000000
"flow_control":true
"rate_limit_bps":100
"deliver_group":"g"
"deliver_subject":"out"
"deliver_subject":"out.*"
"deliver_subject":"S"
"deliver_subject":"out","max_waiting":5
"deliver_subject":"out","idle_heartbeat":5
"deliver_subject":"out","flow_control":true
"deliver_subject":"out","flow_control":true,"idle_heartbeat":1000000000
"deliver_subject":"out","deliver_group":"g","ack_policy":"explicit"
"deliver_subject":"out","priority_groups":["g"],"priority_policy":"overflow"
"priority_groups":["g"]
"priority_policy":"overflow"
"priority_groups":["g"],"priority_policy":"pinned_client","ack_policy":"explicit"
"priority_groups":["g"],"priority_policy":"prioritized","ack_policy":"explicit"
"priority_groups":["a b"],"priority_policy":"overflow","ack_policy":"explicit"
"pause_until":"2100-01-01T00:00:00Z"
"inactive_threshold":60000000000
"num_replicas":-1
"mem_storage":true
"name":"D"
"colour":"red"`
)

func TestSettingsGetTheSameDefaultsAndRefusals(t *testing.T) {
	t.Parallel()
	ours, theirs := startDotbus(t), startPeer(t)
	each := func(lines, base string, request func(*game, object)) {
		for fields := range strings.SplitSeq(lines, "\n") {
			t.Run(fields, func(t *testing.T) {
				var config object
				g := newGame(t, 0, ours, theirs)
				g.ours.must(json.Unmarshal(fmt.Appendf(nil, "{%s,%s}", base, fields), &config))
				request(g, config)
			})
		}
	}
	each(streamSettings, `"name":"S"`, func(g *game, config object) { g.call("STREAM.CREATE.S", config) })
	each(consumerSettings, `"durable_name":"C"`, func(g *game, config object) {
		g.call("STREAM.CREATE.S", object{"name": "S", "storage": "memory"})
		g.call("CONSUMER.CREATE.S.C", object{"stream_name": "S", "config": config})
	})
}
