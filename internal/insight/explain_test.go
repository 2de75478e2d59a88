package insight_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/dotbus/dotbus/internal/insight"
	"github.com/dotbus/dotbus/internal/servertest"
)

func steps(e insight.Explanation) []string {
	lines := []string{string(e.Outcome)}
	for _, s := range e.Steps {
		lines = append(lines, strings.Join(strings.Fields(fmt.Sprint(s.Via, " ", s.Account, " ", s.Subject, " ", s.Refusal, " heard=", s.Heard, " ", receivers(s.Receivers))), " "))
	}
	return lines
}

func nearMisses(e insight.Explanation) (lines []string) {
	for _, n := range e.NearMisses {
		lines = append(lines, strings.TrimSpace(n.Consumer+" "+n.Pattern+" "+n.Reason))
	}
	return lines
}

func TestExplainAcrossAccounts(t *testing.T) {
	s := servertest.Start(t, teams)
	admin, orders, ops := login(t, s, "admin"), login(t, s, "orders"), login(t, s, "ops")
	login(t, s, "bank").listen("shop.>", "pay.*")
	login(t, s, "shy").listen("orders.*")
	admin.listen("new.*", "salaries.>", "Salaries.paid")

	expect(t, steps(admin.explain("orders.placed", "orders")),
		"delivered", "SHOP orders.placed heard=true [subscriber shy on orders.*]", "stream import BANK heard=true []")
	expect(t, steps(ops.explain("orders.placed", "orders"))[2:], "stream import BANK shop.orders.placed heard=true [subscriber bank on shop.>]")
	expect(t, steps(ops.explain("bank.now", "admin")), "delivered", "SHOP bank.now heard=true []", "service import BANK pay.now heard=true [subscriber bank on pay.*]")
	expect(t, steps(orders.explain("old.thing", "")), "delivered", "SHOP old.thing heard=true []", "mapping SHOP new.thing heard=true [subscriber admin on new.thing]")
	expect(t, steps(orders.explain("orders.secret", "")), "denied", `SHOP orders.secret denied by the publish deny rule "orders.secret" heard=false []`)
	expectLike(t, steps(admin.explain("a.*", "")), "denied", "wildcards belong in subscriptions")
	expectLike(t, steps(admin.explain("$SYS.SERVER.x", "")), "denied", "server alone")
	expectLike(t, steps(admin.explain(insight.DoctorSubject, "")), "delivered", "[server ")
	expectLike(t, nearMisses(admin.explain("orders.private", "")), "orders.* matches, but its user's permissions")

	refused := orders.explain("salaries.paid", "")
	expect(t, append(steps(refused), nearMisses(refused)...), "denied", "SHOP salaries.paid no publish allow rule covers it heard=false []")
	if top := admin.topology(everything); len(top.Subjects) > 0 {
		t.Errorf("explaining has published something: %v", picture(top))
	}
}

func TestAQueueGroupCountsOnce(t *testing.T) {
	s := servertest.Start(t, "")
	connect(t, s, "old").listen("jobs.* workers")
	c := connect(t, s, "new")
	c.listen("jobs.> workers", "jobs.one")
	expect(t, []string{c.explain("jobs.one", "").Summary}, "The message would reach 1 queue group, 1 subscriber.")
}

func TestNearMisses(t *testing.T) {
	s := servertest.Start(t, "jetstream: true")
	c := connect(t, s, "c")
	c.listen("orders.*.create", "Orders.us.v2.create", "orders.#", "orders.us.v2.created", "orders.us.v1.create", "orders.v2.us.create", "orders.us.v2.create.>",
		"orders.us.v2.ship", "users.*.*.create", "*.*.*", "orders.us.v2.cre*")
	c.api("STREAM.CREATE.S", `{"name":"S","subjects":["orders.us.>"],"subject_transform":{"src":"orders.us.>","dest":"us.>"}}`)
	c.addConsumer("S", "right", `,"filter_subject":"us.v2.*"`)
	c.addConsumer("S", "short", `,"filter_subject":"us.*"`)
	e := c.explain("orders.us.v2.create", "")
	expect(t, steps(e), "delivered", "$G orders.us.v2.create heard=true [stream S on orders.us.> >right]")
	expect(t, nearMisses(e),
		`Orders.us.v2.create differs only in case: it wants "Orders", this has "orders"`,
		`orders.# takes "#" literally: the wildcards are * and >, each as a whole token`,
		`orders.us.v2.cre* takes "cre*" literally: the wildcards are * and >, each as a whole token`,
		`orders.us.v1.create wants "v1" where this has "v2"`,
		`orders.us.v2.created wants "created" where this has "create"`,
		`orders.v2.us.create wants "us" and "v2" the other way round`,
		`orders.*.create wants 3 tokens, this has 4`,
		`orders.us.v2.create.> wants at least 5 tokens, this has 4`,
		`short us.* wants 2 tokens, this has 3`)
}

// What explain foretells must be what then happens to the message.
func TestExplainAgreesWithDelivery(t *testing.T) {
	for seed := range uint64(8) {
		random := rand.New(rand.NewPCG(seed, 0))
		name := func(tokens ...string) string {
			return tokens[random.IntN(len(tokens))] + "." + tokens[random.IntN(len(tokens))]
		}
		literal, pattern := func() string { return name("a", "b", "c") }, func() string { return name("a", "b", "c", "*") }
		s := servertest.Start(t, fmt.Sprintf(`accounts { A {
			users: [{user: admin, password: secret}
				{user: pub, password: secret, permissions: {publish: {allow: [%q, "a.*", "*.c"], deny: %q}}}
				{user: sub, password: secret, permissions: {subscribe: {deny: %q}}}]
			mappings { "b.*": "$1.a", "*.c": [{dest: "c.$1", copy: true}] } } }`, pattern(), literal(), literal()))
		admin, pub, sub := login(t, s, "admin"), login(t, s, "pub"), login(t, s, "sub")
		subs := map[string]*nats.Subscription{}
		for range 5 {
			if p := pattern(); subs[p] == nil {
				var err error
				subs[p], err = sub.SubscribeSync(p)
				sub.must(err)
			}
		}
		sub.must(sub.Flush())
		for range 20 {
			subject := literal()
			var foretold, got []string
			for _, step := range admin.explain(subject, "pub").Steps {
				for _, r := range step.Receivers {
					foretold = append(foretold, r.Pattern)
				}
			}
			pub.send(subject)
			sub.must(sub.Flush())
			for p, s := range subs {
				for n, _, _ := s.Pending(); n > 0; n-- {
					_, _ = s.NextMsg(servertest.Patience)
					got = append(got, p)
				}
			}
			slices.Sort(foretold)
			if slices.Sort(got); !slices.Equal(slices.Compact(foretold), slices.Compact(got)) {
				t.Errorf("seed %d, %s: foretold %v, delivered %v", seed, subject, foretold, got)
			}
		}
	}
}
