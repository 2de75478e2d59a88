# Prometheus alert rules, for a scrape job named dotbus. See docs/monitoring.md.
# A stream's series come from its leader, so the rules drop the instance to last through a change of leader.
groups:
  - name: dotbus-servers
    rules:
      - alert: DotbusDown
        expr: up{job="dotbus"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: DotbusUnhealthy
        expr: dotbus_healthy == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has no quorum, has a stream without a leader, or is not catching up."
          description: "`dotbus health` gives the reason, and `dotbus cluster status` the nodes."
      - alert: DotbusStorageLow
        expr: dotbus_stored_bytes / dotbus_stored_bytes_limit > 0.85
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.storage }} storage on {{ $labels.instance }} is {{ $value | humanizePercentage }} full."
          description: Publishes are refused when it is full.
      - alert: DotbusStorageFillingUp
        expr: predict_linear((dotbus_stored_bytes_limit - dotbus_stored_bytes)[1h:1m], 4 * 3600) < 0
        for: 30m
        labels: { severity: critical }
        annotations:
          summary: "At this rate, {{ $labels.storage }} storage on {{ $labels.instance }} is full within four hours."
      - alert: DotbusSlowDisk
        expr: histogram_quantile(0.99, rate(dotbus_sync_duration_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One disk sync in a hundred on {{ $labels.instance }} takes {{ $value | humanizeDuration }}."
          description: Every acknowledgement waits for a sync.
      - alert: DotbusDamagedData
        # A start finds damage before the first scrape, so no increase would show it.
        expr: dotbus_damage_total > 0 unless dotbus_damage_total == dotbus_damage_total offset 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} found damaged data within the last hour. Check its disk."
          description: "Its log names the files, and `dotbus doctor` any messages that were lost."
      - alert: DotbusSubscriberCutOff
        expr: increase(dotbus_slow_consumers_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} closed a subscriber that did not keep up, and its queued messages are gone."
          description: "/connz?state=closed names it."
      - alert: DotbusRefusing
        expr: increase(dotbus_refused_total[5m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps refusing messages or subscriptions: {{ $labels.reason }}."
          description: "`dotbus doctor` names the client and the subject."
      - alert: DotbusLoginsFailing
        expr: rate(dotbus_auth_failures_total[5m]) > 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps refusing logins. Its log says whose."

  - name: dotbus-consumers
    rules:
      - alert: DotbusConsumerMissedMessages
        expr: increase((max without (instance, pod) (dotbus_consumer_missed_total))[10m:30s]) > 0
        labels: { severity: critical }
        annotations:
          summary: "The limits of {{ $labels.stream }} removed messages that {{ $labels.consumer }} had not acknowledged."
          description: "Add workers, raise the limits, or give the stream `discard: new`."
      - alert: DotbusConsumerBehind
        expr: max without (instance, pod) (dotbus_consumer_lag_messages) > 10000
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.consumer }} is {{ $value | humanize }} messages behind on {{ $labels.stream }}."
          description: "`dotbus consumer info` says why."
      - alert: DotbusConsumerGaveUp
        expr: increase((max without (instance, pod) (dotbus_consumer_exhausted_total))[10m:30s]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Messages of {{ $labels.stream }} ran out of deliveries to {{ $labels.consumer }}."
          description: "`dotbus dead ls` lists them."
      - alert: DotbusDeadLettersHeld
        expr: max without (instance, pod) (dotbus_consumer_held_dead_letters) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The dead letters of {{ $labels.consumer }} on {{ $labels.stream }} cannot be stored."
          description: "`dotbus consumer info` says why."
