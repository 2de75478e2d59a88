package config

import (
	"math"
	"net/url"
	"strings"
)

// Reasons shared by several refused keys.
const (
	noLeafNodes = "dotbus has no leaf nodes yet"
	noOperator  = "dotbus has no operator mode (JWT logins) yet; list users under accounts"
	noProxies   = "dotbus does not take connections on a proxy's word"
	noOCSP      = "dotbus does not check or staple OCSP responses"
	noTuning    = "it tunes a part of nats-server that dotbus does not have; remove it"
)

func (d *decoder) topLevel() keys {
	o := d.o
	https := func(set setter) setter {
		return func(v *value) {
			if v.text != "0" {
				set(v)
				o.HTTP.UseServerTLS = true
			}
		}
	}
	http := func(set setter) setter {
		return func(v *value) {
			if v.text != "0" {
				d.placed(named{"http", "plain"}, set)(v)
			}
		}
	}
	return keys{
		{"server_name", d.name(&o.ServerName)},
		{"server_tags", appendTo(&o.ServerTags, d.tag)},
		{"listen", d.listen(&o.Listen)},
		{"host net", d.host(&o.Listen)},
		{"port", d.placed(&o.Listen, d.port(&o.Listen.Port))},
		{"client_advertise", d.placed(&o.ClientAdvertise, d.name(&o.ClientAdvertise))},
		{"tls", d.tls(&o.TLS)},
		{"allow_non_tls", d.flag(&o.AllowNonTLS)},
		{"no_header_support", d.flag(&o.NoHeaderSupport)},

		{"max_payload", d.placed(&o.Limits.MaxPayload, d.positive(&o.Limits.MaxPayload))},
		{"max_control_line", d.positive(&o.Limits.MaxControlLine)},
		{"max_pending", d.placed(&o.Limits.MaxPayload, number(d, &o.Limits.MaxPending, 1, math.MaxInt))},
		{"max_connections max_conn", d.limit(&o.Limits.MaxConnections)},
		{"max_subscriptions max_subs", d.limit(&o.Limits.MaxSubscriptions)},
		{"ping_interval", d.duration(&o.Limits.PingInterval)},
		{"ping_max", d.positive(&o.Limits.PingMax)},
		{"write_deadline", d.duration(&o.Limits.WriteDeadline)},
		{"lame_duck_duration", d.placed(&o.LameDuck, d.duration(&o.LameDuck.Duration))},
		{"lame_duck_grace_period", d.placed(&o.LameDuck, d.duration(&o.LameDuck.GracePeriod))},

		{"debug", d.flag(&o.Log.Debug)},
		{"trace", d.flag(&o.Log.Trace)},
		{"logtime", d.flag(&o.Log.Time)},
		{"logtime_utc", d.flag(&o.Log.UTC)},
		{"log_file logfile", d.optionalPath(&o.Log.File)},
		{"pid_file pidfile", d.optionalPath(&o.PIDFile)},

		{"authorization", d.authorization},
		{"accounts", d.accounts},
		{"system_account system", d.placed(&o.SystemAccount, d.name(&o.SystemAccount))},
		{"no_auth_user", d.placed(&o.NoAuthUser, d.text(&o.NoAuthUser))},
		{"mappings maps", d.mappings(o.Account(GlobalAccount))},
		{"schema", d.schema(o.Account(GlobalAccount))},

		{"jetstream", d.jetStream},
		{"store_dir storedir", d.storeDir},
		{"cluster", d.cluster},
		{"websocket ws", d.webSocket},
		{"http", http(d.http)},
		{"http_port monitor_port", http(d.optionalPort(&o.HTTP.Listen, &o.HTTP.Enabled))},
		{"https", https(d.optionalListen(&o.HTTP.Listen, &o.HTTP.Enabled))},
		{"https_port", https(d.optionalPort(&o.HTTP.Listen, &o.HTTP.Enabled))},
		{"http_base_path", d.basePath},

		{"leafnodes leaf", d.refuse(noLeafNodes)},
		{"default_js_domain", d.refuse(noLeafNodes)},
		{"gateway", d.refuse("dotbus has no gateways between clusters yet")},
		{"mqtt", d.refuse("dotbus does not speak MQTT yet")},
		{"operator operators roots root root_operators root_operator trusted trusted_keys", d.refuse(noOperator)},
		{"resolver account_resolver accounts_resolver", d.refuse(noOperator)},
		{"resolver_preload", d.refuse(noOperator)},
		{"resolver_tls resolver_pinned_accounts default_sentinel", d.refuse(noOperator)},
		{"no_system_account no_system no_sys_acc", d.refuseOn("dotbus always has a system account")},
		{"proxy_protocol", d.refuseOn(noProxies)},
		{"proxies", d.refuse(noProxies)},
		{"ocsp", d.refuseOn(noOCSP)},
		{"ocsp_cache", d.refuseOn(noOCSP)},
		{"syslog", d.refuseOn("dotbus logs to standard error or to log_file")},
		{"remote_syslog", d.refuse("dotbus logs to standard error or to log_file")},
		{"logfile_size_limit log_size_limit", d.refuseOn(noRotation)},
		{"logfile_max_num log_max_num", d.refuseOn(noRotation)},
		{"trace_verbose", d.refuseOn(oneTrace)},
		{"trace_headers", d.refuseOn(oneTrace)},
		{"max_traced_msg_len", d.refuseOn(oneTrace)},
		{"prof_port", d.refuseOn("use the --profile flag, which serves this machine only")},
		{"prof_block_rate", d.refuseOn("dotbus does not profile blocking")},
		{"ports_file_dir", d.refuse("dotbus writes no ports file; the log names each port")},
		{"server_metadata", d.refuse("dotbus labels servers with server_tags only")},
		{"max_sub_tokens max_subscription_tokens", d.refuseOn("max_control_line is the only bound on a subject")},
		{"write_timeout", d.refuse("a client that takes no bytes for write_deadline is always closed")},
		{"no_fast_producer_stall", d.refuseOn("dotbus always holds a publisher back briefly for a slower subscriber")},
		{"disable_sublist_cache no_sublist_cache", d.refuseOn(noTuning)},
		{"max_closed_clients", d.refuse(noTuning)},
		{"connect_error_reports", d.refuse(noTuning)},
		{"reconnect_error_reports", d.refuse(noTuning)},
		{"feature_flags", d.refuse(noTuning)},
	}
}

const (
	noRotation = "dotbus does not rotate its log; rotate it from outside, then send the reopen signal"
	oneTrace   = "dotbus has one level of tracing, set by trace"
)

func (d *decoder) tag(to *string) setter {
	return scalar(d, to, "tags without spaces", func(s string) (string, bool) { return strings.ToLower(s), isName(s) })
}

func (d *decoder) storeDir(v *value) {
	dir := &d.o.JetStream.StoreDir
	if first, twice := d.places[dir]; twice {
		d.failf(v, "the store directory is already set at %s", first)
	}
	d.placed(dir, d.path(dir))(v)
}

func (d *decoder) jetStream(v *value) {
	js := &d.o.JetStream
	if v.kind != block {
		scalar(d, &js.Enabled, "enabled, disabled or a block", parseBool)(v)
		return
	}
	js.Enabled = true
	const noEncryption = "dotbus does not encrypt its files yet; use an encrypted volume"
	d.block(v, keys{
		{"enabled enable", d.flag(&js.Enabled)},
		{"store_dir store storedir", d.storeDir},
		{"max_memory_store max_mem_store max_mem", d.quotaBytes(&js.MaxMemory)},
		{"max_file_store max_file", d.quotaBytes(&js.MaxStore)},
		{"domain", scalar(d, &js.Domain, "a name without spaces, dots or wildcards", func(s string) (string, bool) { return s, s == "" || isToken(s) })},
		{"sync_interval sync", func(v *value) {
			if js.SyncInterval = 0; !strings.EqualFold(v.text, "always") {
				d.duration(&js.SyncInterval)(v)
			}
		}},
		{"limits", d.nested(keys{
			{"max_ack_pending", d.limit(&js.MaxAckPending)},
			{"max_request_batch", d.limit(&js.MaxRequestBatch)},
			{"duplicate_window", d.duration(&js.MaxDuplicateWindow)},
			{"max_ha_assets", d.refuseOn("dotbus does not count replicated streams against a limit")},
			{"default_max_consumers", d.refuse("set max_consumers on the account or the stream")},
			{"batch", d.refuse("the limits on atomic batches are fixed")},
		})},
		{"strict", func(v *value) {
			if on, _ := parseBool(v.text); !on {
				d.failf(v, "%q can only be true: dotbus always refuses API fields that it does not know", d.key)
			}
		}},
		{"key ek encryption_key", d.refuse(noEncryption)},
		{"prev_key prev_ek prev_encryption_key", d.refuse(noEncryption)},
		{"cipher", d.refuse(noEncryption)},
		{"tpm", d.refuse(noEncryption)},
		{"unique_tag", d.refuse("dotbus places replicas by a stream's placement tags and by load")},
		{"extension_hint", d.refuse(noLeafNodes)},
		{"max_outstanding_catchup", d.refuse(noTuning)},
		{"max_buffered_size", d.refuse(noTuning)},
		{"max_buffered_msgs", d.refuse(noTuning)},
		{"request_queue_limit", d.refuse(noTuning)},
		{"info_queue_limit", d.refuse(noTuning)},
		{"meta_compact", d.refuse(noTuning)},
		{"meta_compact_size", d.refuse(noTuning)},
		{"meta_compact_sync", d.refuse(noTuning)},
		{"max_concurrent_io", d.refuse(noTuning)},
	})
}

func (d *decoder) cluster(v *value) {
	c := &d.o.Cluster
	d.places[c] = v.at
	const wholeMesh = "every server in a cluster carries every subject; set permissions on users"
	d.block(v, keys{
		{"name", d.name(&c.Name)},
		{"listen", d.optionalListen(&c.Listen, &c.Enabled)},
		{"host net", d.host(&c.Listen)},
		{"port", d.optionalPort(&c.Listen, &c.Enabled)},
		{"advertise cluster_advertise", d.placed(&c.Advertise, d.name(&c.Advertise))},
		{"no_advertise", d.flag(&c.NoAdvertise)},
		{"routes", each(func(v *value) {
			if route, err := ParseRoute(v.text); err != nil {
				d.failf(v, "%v", err)
			} else {
				c.Routes = append(c.Routes, route)
			}
		})},
		{"tls", d.tls(&c.TLS)},
		{"authorization", d.nested(keys{
			{"user username", credential(d, &c.User)},
			{"password pass", credential(d, &c.Password)},
			{"timeout", d.duration(&c.AuthTimeout)},
			{"permissions default_permissions", d.refuse(wholeMesh)},
			{"users token", d.refuse("servers log in to each other with one user and password")},
		})},
		{"permissions", d.refuse(wholeMesh)},
		{"compression", d.refuseOn("dotbus does not compress the links between servers")},
		{"connect_retries", d.refuse(noTuning)},
		{"connect_backoff", d.refuse(noTuning)},
		{"pool_size", d.refuse(noTuning)},
		{"accounts", d.refuse(noTuning)},
		{"ping_interval", d.refuse(fixedLinkTimes)},
		{"ping_max", d.refuse(fixedLinkTimes)},
		{"write_deadline", d.refuse(fixedLinkTimes)},
		{"write_timeout", d.refuse(fixedLinkTimes)},
	})
}

const fixedLinkTimes = "the timing of links between servers is fixed"

func (d *decoder) webSocket(v *value) {
	ws := &d.o.WebSocket
	d.places[ws] = v.at
	const sameLogins = "WebSocket clients log in as other clients do, in CONNECT"
	var noTLS bool
	d.block(v, keys{
		{"listen", d.optionalListen(&ws.Listen, &ws.Enabled)},
		{"host net", d.host(&ws.Listen)},
		{"port", d.optionalPort(&ws.Listen, &ws.Enabled)},
		{"advertise", d.placed(&ws.Advertise, d.name(&ws.Advertise))},
		{"tls", d.tls(&ws.TLS)},
		{"no_tls", d.flag(&noTLS)},
		{"compression compress", d.flag(&ws.Compression)},
		{"same_origin", d.flag(&ws.SameOrigin)},
		{"allowed_origins allowed_origin allow_origins allow_origin origins origin", appendTo(&ws.AllowedOrigins, d.origin)},
		{"handshake_timeout", d.duration(&ws.HandshakeTimeout)},
		{"no_auth_user", d.placed(&ws.NoAuthUser, d.text(&ws.NoAuthUser))},
		{"authorization authentication", func(v *value) {
			if v.kind != block || len(v.entries) > 0 {
				d.refuse(sameLogins)(v)
			}
		}},
		{"jwt_cookie", d.refuse(noOperator)},
		{"user_cookie", d.refuse(sameLogins)},
		{"pass_cookie", d.refuse(sameLogins)},
		{"token_cookie", d.refuse(sameLogins)},
		{"headers", d.refuse("dotbus adds no headers to the upgrade response")},
		{"ping_interval", d.refuse("the top-level ping_interval covers WebSocket clients too")},
	})
	switch {
	case d.places[&ws.Listen] == Position{}:
		d.failf(v, "websocket needs a port or a listen address")
	case ws.Enabled && ws.TLS == nil && !noTLS:
		d.failf(v, "websocket needs a tls block, or no_tls: true")
	case ws.TLS != nil && noTLS:
		d.warnf(v.at, "websocket has both tls and no_tls; TLS is on")
	}
}

func (d *decoder) origin(to *string) setter {
	return scalar(d, to, "origins such as https://example.com", func(s string) (string, bool) {
		u, err := url.Parse(s)
		if err != nil {
			return "", false
		}
		return u.Scheme + "://" + u.Host, u.Host != "" && (u.Scheme == "http" || u.Scheme == "https")
	})
}

func (d *decoder) http(v *value) {
	h := &d.o.HTTP
	if v.kind != block {
		d.optionalListen(&h.Listen, &h.Enabled)(v)
		return
	}
	h.Enabled = true
	d.places[h] = v.at
	d.block(v, keys{
		{"listen", d.optionalListen(&h.Listen, &h.Enabled)},
		{"host net", d.host(&h.Listen)},
		{"port", d.optionalPort(&h.Listen, &h.Enabled)},
		{"base_path", d.basePath},
		{"user username", credential(d, &h.User)},
		{"password pass", credential(d, &h.Password)},
		{"tls", d.tls(&h.TLS)},
	})
}

func (d *decoder) basePath(v *value) {
	scalar(d, &d.o.HTTP.BasePath, "a URL path such as /dotbus", func(s string) (string, bool) {
		s = strings.TrimSuffix("/"+strings.Trim(s, "/"), "/")
		return s, s == (&url.URL{Path: s}).EscapedPath()
	})(v)
}
