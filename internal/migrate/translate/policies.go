package translate

import (
	"cmp"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/dlclark/regexp2"

	"github.com/dotbus/dotbus/internal/migrate/definitions"
	"github.com/dotbus/dotbus/internal/migrate/plan"
)

// matcher compiles one of RabbitMQ's regular expressions, which are PCRE and unanchored. Those
// that look around, as in ^(?!amq\.), need the slower engine.
func (t *translator) matcher(at definitions.Place, what, pattern string) func(string) bool {
	if re, err := regexp.Compile(pattern); err == nil {
		return re.MatchString
	}
	re, err := regexp2.Compile(pattern, regexp2.RE2)
	if err != nil {
		t.fail(at, "%s: %v", what, err)
		return func(string) bool { return false }
	}
	re.MatchTimeout = 5 * time.Second
	return func(name string) bool {
		if len(t.errs) > 0 {
			return false
		}
		matches, err := re.MatchString(name)
		if err != nil {
			t.fail(at, "%s: %q takes too long to match", what, pattern)
		}
		return matches
	}
}

var (
	// smallerWins are the keys for which an argument does not simply beat a policy.
	smallerWins = []string{"message-ttl", "expires", "max-length", "max-length-bytes", "delivery-limit"}
	queueKeys   = slices.Concat(smallerWins, tuning, []string{
		"overflow", "max-age", "dead-letter-exchange", "dead-letter-routing-key", "consumer-timeout", "ha-mode", "ha-params",
		"federation-upstream", "federation-upstream-set",
	})
	exchangeKeys = []string{"alternate-exchange", "federation-upstream", "federation-upstream-set"}
	// unsupported has the keys that make RabbitMQ pass over a policy altogether, for each kind of queue.
	unsupported = map[string][]string{
		classic: {"max-age", "stream-max-segment-size-bytes", "initial-cluster-size", "delivery-limit", "dead-letter-strategy"},
		quorum:  append([]string{"max-age", "stream-max-segment-size-bytes", "initial-cluster-size"}, classicOnly...),
		stream: append([]string{
			"expires", "message-ttl", "dead-letter-exchange", "dead-letter-routing-key", "max-length", "max-in-memory-length",
			"max-in-memory-bytes", "overflow", "delivery-limit", "dead-letter-strategy", "target-group-size",
		}, classicOnly...),
	}
	classicOnly = []string{"queue-mode", "ha-mode", "ha-params", "ha-sync-mode", "ha-promote-on-shutdown", "ha-promote-on-failure", "queue-master-locator"}
	// appliesTo lists the kinds of queue, or "exchange", that each apply-to stands for.
	appliesTo = map[string][]string{
		"all": {"exchange", classic, quorum, stream}, "exchanges": {"exchange"}, "queues": {classic, quorum, stream},
		"classic_queues": {classic}, "quorum_queues": {quorum}, "streams": {stream},
	}
)

type policy struct {
	definitions.Policy
	notes
	kinds   []string
	matches func(string) bool
	targets []string
	// passedOver has a key that the kind does not support, for each kind of queue that the policy does not apply to.
	passedOver map[string]string
}

func (v *vhost) foldPolicies() {
	var inFile, ordinary, operators []*policy
	for _, def := range v.policies {
		p := &policy{Policy: def, kinds: appliesTo[cmp.Or(strings.ToLower(strings.TrimSpace(def.ApplyTo)), "all")], matches: v.matcher(def.Place, "policy "+def.Name, def.Pattern)}
		if p.kinds == nil {
			v.fail(def.Place, "policy %s: apply-to must be one of %s", def.Name, strings.Join(slices.Sorted(maps.Keys(appliesTo)), ", "))
		}
		p.passedOver = v.passedOver(def.Definition)
		if inFile = append(inFile, p); p.Operator {
			operators = append(operators, p)
		} else {
			ordinary = append(ordinary, p)
		}
	}
	for _, policies := range [][]*policy{ordinary, operators} {
		slices.SortStableFunc(policies, func(a, b *policy) int { return cmp.Compare(b.Rank, a.Rank) })
		for _, x := range v.exchanges.list {
			fold(policies, "exchange", x.Name, exchangeKeys, &x.arguments)
		}
		for _, q := range v.queues.list {
			fold(policies, q.kind, q.name, queueKeys, &q.arguments)
		}
	}
	for _, p := range inFile {
		v.Other = append(v.Other, p.summary())
	}
}

func (v *vhost) passedOver(definition definitions.Table) map[string]string {
	keyOf := map[string]string{}
	if _, set := definition["queue-leader-locator"]; set && v.major == 3 {
		keyOf[classic] = "queue-leader-locator"
	}
	for kind, keys := range unsupported {
		if i := slices.IndexFunc(keys, func(key string) bool { return definition[key] != nil }); i >= 0 {
			keyOf[kind] = keys[i]
		}
	}
	return keyOf
}

// fold gives an item the keys of the first policy that matches it. No other policy counts.
func fold(policies []*policy, kind, name string, keys []string, into *arguments) {
	var winner *policy
	for _, p := range policies {
		if winner != nil && p.Rank < winner.Rank {
			break
		} else if !slices.Contains(p.kinds, kind) || !p.matches(name) {
			continue
		} else if key := p.passedOver[kind]; key != "" {
			p.exact("RabbitMQ applies none of it to a %s queue, which does not support %s.", kind, key)
			continue
		} else if winner != nil {
			into.approximate("Policies %s and %s match with the same priority, so RabbitMQ may apply either. The plan follows the first.", winner.Name, p.Name)
			break
		}
		winner = p
	}
	if winner == nil {
		return
	}
	winner.targets = append(winner.targets, name)
	for _, key := range keys {
		value, set := winner.Definition[key]
		if !set {
			continue
		}
		argument := "x-" + key
		if key == "alternate-exchange" {
			argument = key
		}
		had, given := into.values[argument]
		if !given || slices.Contains(smallerWins, key) && tighter(value, had.value) || key == "overflow" && kind == quorum {
			into.values[argument] = setting{value, winner.Place}
		}
	}
}

// tighter compares limits, of which a negative one is none.
func tighter(a, b any) bool {
	x, errA := asInteger(a)
	y, errB := asInteger(b)
	return errors.Join(errA, errB) == nil && x >= 0 && (x < y || y < 0)
}

func (p *policy) summary() plan.Item {
	if len(p.targets) == 0 {
		p.exact("It decides nothing: it applies to no name, or other policies outrank it.")
	} else {
		p.exact("It is folded into %s.", listed(p.targets))
	}
	var unknown []string
	for _, key := range slices.Sorted(maps.Keys(p.Definition)) {
		if !slices.Contains(queueKeys, key) && !slices.Contains(exchangeKeys, key) {
			unknown = append(unknown, key)
		}
	}
	if len(unknown) > 0 {
		p.untranslatable("Left out, as no policy key that RabbitMQ is known to have: %s. If one is meant as an argument, put it on the queue.", strings.Join(unknown, ", "))
	}
	kind := "policy"
	if p.Operator {
		kind = "operator policy"
	}
	return plan.Item{Kind: kind, Name: p.Name, Notes: p.notes}
}
