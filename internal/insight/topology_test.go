package insight_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/dotbus/dotbus/internal/insight"
	"github.com/dotbus/dotbus/internal/servertest"
)

var everything insight.TopologyRequest

// openShop spreads a small shop over servers, which may all be one, and returns its publisher.
func openShop(t *testing.T, a, b, c *servertest.Server, replicas int) client {
	t.Helper()
	checkout := connect(t, a, "checkout")
	checkout.api("STREAM.CREATE.ORDERS", fmt.Sprintf(`{"name":"ORDERS","subjects":["orders.*.created"],"num_replicas":%d}`, replicas))
	checkout.addConsumer("ORDERS", "ship", `,"filter_subject":"orders.*.created"`)
	connect(t, b, "billing").listen("orders.> workers")
	connect(t, c, "billing").listen("orders.> workers")
	connect(t, c, "mail").listen("orders.7.created", "orders.8.created", "orders.us.created", "users.*.joined")
	return checkout
}

func TestTopologyOfAShop(t *testing.T) {
	s := servertest.Start(t, "jetstream: true")
	checkout := openShop(t, s, s, s, 1)
	checkout.send("orders.7.created", "orders.1234.created", "orders.7.paid", "order.7.paid", "order.8.paid")
	top := checkout.topology(everything)
	expect(t, picture(top),
		"order.{id}.paid checkout:2/2/0 []",
		"orders.{id}.created checkout:2/0/0 [queue billing on orders.> x2, stream ORDERS on orders.*.created >ship, subscriber mail on orders.{id}.created x2]",
		"orders.{id}.paid checkout:1/0/0 [queue billing on orders.> x2]",
		"idle [subscriber mail on orders.us.created, subscriber mail on users.*.joined]")
	if s := top.Subjects[1]; s.Bytes != 8 || s.ByteRate != 4*s.Rate || s.Example != "orders.7.created" {
		t.Errorf("got %+v", s)
	}
	expectLike(t, picture(checkout.topology(insight.TopologyRequest{Pattern: "*.99.paid"})), "order.{id}.paid", "orders.{id}.paid")
	expectLike(t, picture(checkout.topology(insight.TopologyRequest{Pattern: "$JS.API.STREAM.>"})), "$JS.API.STREAM.CREATE.> checkout")
	if top = checkout.topology(insight.TopologyRequest{Limit: 1}); top.Subjects[0].Unheard == 0 || top.MoreSubjects != 2 || top.MoreIdle != 1 {
		t.Errorf("a limit must keep the unheard subject and count the rest: %+v", top)
	}
}

func TestConsumersLeadToTheirWorkersOnAnyNode(t *testing.T) {
	nodes := servertest.StartCluster(t, 3, "jetstream { domain: hub }")
	c := connect(t, nodes[0], "checkout")
	c.api("STREAM.CREATE.S-1", `{"name":"S-1","subjects":["orders.>"]}`)
	c.addConsumer("S-1", "away", "")
	c.addConsumer("S-1", "pull-1", "")
	c.addConsumer("S-1", "pull-2", "")
	c.addConsumer("S-1", "push", `,"deliver_subject":"_INBOX.pushed"`)
	c.store("orders.new")
	connect(t, nodes[1], "billing").store("$JS.API.CONSUMER.MSG.NEXT.S-1.pull-1")
	connect(t, nodes[2], "shipping").store("$JS.hub.API.CONSUMER.MSG.NEXT.S-1.pull-2")
	connect(t, nodes[1], "audit").listen("_INBOX.pushed")
	connect(t, nodes[2], "mail").listen("_INBOX.pushed")

	const want = "[stream S-1 on orders.> >away >pull-1 pulled by billing >pull-2 pulled by shipping >push pushed to audit pushed to mail]"
	await(t, func() []string { return picture(c.topology(everything)) }, want)
	await(t, func() []string { return []string{receivers(c.explain("orders.new", "").Steps[0].Receivers)} }, want)
}

func TestLongNamesCannotSwellATopology(t *testing.T) {
	c := connect(t, servertest.Start(t, ""), strings.Repeat("n", 3000))
	for i := range 100 {
		c.listen(fmt.Sprint("s.> q", i))
	}
	for i := range 100 {
		c.send(fmt.Sprintf("s.%c.%c", 'a'+i/10, 'a'+i%10))
	}
	// Each subject lists 300 kB of names.
	if top := c.topology(everything); len(top.Subjects) > 60 || len(top.Subjects)+top.MoreSubjects != 100 {
		t.Errorf("%d subjects are listed, and %d are not", len(top.Subjects), top.MoreSubjects)
	}
}

func TestARareMessageShowsInAFlood(t *testing.T) {
	s := servertest.Start(t, "")
	c := connect(t, s, "c")
	c.listen("rare.heard")
	for i := range 200_000 {
		if c.must(c.Publish("flood.on", nil)); i%100 == 0 {
			c.must(c.Flush()) // many reads, which need not find the route of the one before
		}
		if i%50_000 == 49_999 {
			c.must(c.Publish("rare.heard", nil))
			c.must(c.Publish("rare.unheard", nil))
		}
	}
	c.must(c.Flush())
	expectLike(t, picture(c.topology(everything)), "flood.on c:200000/200000/0", "rare.heard c:4/0/0", "rare.unheard c:4/4/0")
}

func TestNamesFoldWhereThereAreTooMany(t *testing.T) {
	s := servertest.Start(t, "")
	c := connect(t, s, "c")
	letters := strings.NewReplacer("0", "a", "1", "b", "2", "c", "3", "d", "4", "e", "5", "f", "6", "g", "7", "h", "8", "i", "9", "j")
	for i := range 5000 {
		user := "users." + letters.Replace(fmt.Sprint(i))
		c.listen(user + ".mail")
		c.must(c.Publish(user+".mail", nil))
	}
	// A flood is sampled, so the place may take a few rounds to be found crowded.
	servertest.Eventually(t, "the names have folded", func() bool {
		for i := range 5000 {
			c.must(c.Publish("users."+letters.Replace(fmt.Sprint(i))+".mail", nil))
		}
		return like(picture(c.topology(everything)), "users.{any}.mail c:…[subscriber c on users.{any}.mail x5000]")
	})
}

const teams = `
system_account: SYS
accounts {
	SYS { users: [{user: ops, password: secret}] }
	SHOP {
		users: [
			{user: admin, password: secret}
			{user: orders, password: secret, permissions: {
				publish: {allow: ["orders.>", "new.>", "$DOTBUS.>"], deny: "orders.secret"}, subscribe: ["orders.>", "_INBOX.>"]}}
			{user: shy, password: secret, permissions: {subscribe: {deny: "orders.private"}}}
			{user: mute, password: secret, permissions: {publish: "orders.>"}}
		]
		mappings { "old.*": "new.$1" }
		exports: [{stream: "orders.>"}]
		imports: [{service: {account: BANK, subject: "pay.*"}, to: "bank.*"}]
	}
	BANK {
		users: [{user: bank, password: secret}]
		exports: [{service: "pay.*"}]
		imports: [{stream: {account: SHOP, subject: "orders.>"}, prefix: shop}]
	}
}`

func TestTopologyKeepsToAccountAndPermissions(t *testing.T) {
	s := servertest.Start(t, teams)
	admin, orders, bank := login(t, s, "admin"), login(t, s, "orders"), login(t, s, "bank")
	bank.listen("shop.>", "pay.*", "vault.>")
	admin.listen("*.placed", "salaries.>", "new.*")
	bank.send("vault.opened")
	admin.send("salaries.paid", "bank.now")
	orders.send("orders.placed", "salaries.raise", "old.thing")

	all := []string{
		"bank.now admin:1/0/0 [account BANK on bank.*]",
		"old.thing => new.thing orders:1/0/0 [subscriber admin on new.*]",
		"orders.placed orders:1/0/0 [account BANK on orders.>, subscriber admin on *.placed]",
		"salaries.paid admin:1/0/0 [subscriber admin on salaries.>]",
		"salaries.raise orders:1/0/1 [subscriber admin on salaries.>]",
	}
	expect(t, picture(admin.topology(everything)), all...)
	expect(t, picture(login(t, s, "ops").topology(insight.TopologyRequest{Account: "SHOP"})), all...)
	expect(t, picture(orders.topology(everything)),
		"old.thing => new.thing orders:1/0/0 [subscriber admin on new.thing]",
		"orders.placed orders:1/0/0 [account BANK on orders.>, subscriber admin on orders.placed]",
		"salaries.raise orders:1/0/1 []")
	expect(t, picture(bank.topology(everything)),
		"pay.now SHOP:1/0/0 [subscriber bank on pay.*]",
		"shop.orders.placed SHOP:1/0/0 [subscriber bank on shop.>]",
		"vault.opened bank:1/0/0 [subscriber bank on vault.>]")
	for subject, request := range map[string]any{insight.TopologySubject: insight.TopologyRequest{System: true}, insight.DoctorSubject: nil} {
		if answer := string(orders.raw(subject, request)); strings.Contains(answer, "salaries.paid") || strings.Contains(answer, "salaries.\\u003e") || strings.Contains(answer, "vault") {
			t.Errorf("%s tells of other teams: %s", subject, answer)
		}
	}
}

func TestBadRequestsAreRefused(t *testing.T) {
	s := servertest.Start(t, teams)
	for _, c := range []struct {
		user, subject string
		request       any
		code          int
	}{
		{"admin", insight.TopologySubject, insight.TopologyRequest{Account: "BANK"}, http.StatusForbidden},
		{"ops", insight.DoctorSubject, insight.DoctorRequest{Account: "NONE"}, http.StatusNotFound},
		{"admin", insight.TopologySubject, insight.TopologyRequest{Pattern: "a..b"}, http.StatusBadRequest},
		{"admin", insight.TopologySubject, insight.TopologyRequest{Limit: -1}, http.StatusBadRequest},
		{"admin", insight.TopologySubject, map[string]int{"depth": 1}, http.StatusBadRequest},
		{"admin", insight.TopologySubject, strings.Repeat("x", 1<<15), http.StatusRequestEntityTooLarge},
		{"admin", insight.DoctorSubject, insight.DoctorRequest{Off: []string{"nothing"}}, http.StatusBadRequest},
		{"admin", insight.ExplainSubject, insight.ExplainRequest{}, http.StatusBadRequest},
		{"admin", insight.ExplainSubject, insight.ExplainRequest{Subject: "a b"}, http.StatusBadRequest},
		{"admin", insight.ExplainSubject, insight.ExplainRequest{Subject: "a", User: "bank"}, http.StatusNotFound},
		{"orders", insight.ExplainSubject, insight.ExplainRequest{Subject: "a", User: "admin"}, http.StatusForbidden},
	} {
		if code := login(t, s, c.user).refusal(c.subject, c.request); code != c.code {
			t.Errorf("%s asks %.80v: got %d, want %d", c.user, c.request, code, c.code)
		}
	}
}

func TestAReloadedAccountIsServed(t *testing.T) {
	s := servertest.Start(t, teams)
	if err := s.Reconfigure(strings.Replace(teams, "accounts {", "accounts { NEW { users: [{user: new, password: secret}] }\n", 1)); err != nil {
		t.Fatal(err)
	}
	c := login(t, s, "new")
	c.send("hello.there")
	expect(t, picture(c.topology(everything)), "hello.there new:1/1/0 []")
}

func TestThreeNodesAnswerAsOne(t *testing.T) {
	nodes := servertest.StartCluster(t, 3, "jetstream: true")
	checkout := openShop(t, nodes[0], nodes[1], nodes[2], 3)
	other, asker := connect(t, nodes[1], "checkout"), connect(t, nodes[2], "asker")
	for _, s := range nodes {
		servertest.Eventually(t, "interest has spread", func() bool {
			a := s.Broker().Account("$G")
			return a.HasInterest([]byte("users.a.joined"))
		})
	}
	checkout.store("orders.7.created")
	other.store("orders.8.created")
	other.send("order.8.created")
	const gets = "[queue billing on orders.> x2, stream ORDERS on orders.*.created >ship, subscriber mail on orders."
	for _, c := range []client{checkout, other, asker} {
		// A node that is slow to answer is left out, so each question may have to be asked again.
		await(t, func() []string {
			top := c.topology(insight.TopologyRequest{Pattern: "*.1.created"})
			return append(top.Nodes, picture(top)...)
		}, "n1", "n2", "n3", "order.{id}.created checkout:1/1/0 []", "orders.{id}.created checkout:2/0/0 "+gets+"{id}.created x2]")
		await(t, func() []string { return []string{receivers(c.explain("orders.7.created", "").Steps[0].Receivers)} }, gets+"7.created]")
		c.awaitFindings([]string{"unheard", "node-missing", "no-leader"}, `warning unheard Nobody heard 1 message to order.{id}.created…wants "orders" where this has "order"`)
	}

	checkout.must(nodes[2].Shutdown())
	checkout.awaitFindings([]string{"node-missing", "replica"}, `error node-missing Node "n3"`, `warning replica …ORDERS on node "n3"`)
	await(t, func() []string { return checkout.topology(everything).Missing }, "n3")
}
