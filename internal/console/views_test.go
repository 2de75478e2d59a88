//go:build browser

package console_test

import (
	"fmt"
	"net/url"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/dotbus/dotbus/internal/demo"
	"github.com/dotbus/dotbus/internal/servertest"
)

func TestViewsOfTheDemo(t *testing.T) {
	s := servertest.Start(t, open+"server_name: demo")
	shop, err := demo.Open(s.URL())
	must(t, err)
	t.Cleanup(shop.Close)
	b := openTab(t, s, "")
	step := func(name string, run func()) {
		t.Run(name, func(inner *testing.T) {
			b.t = inner
			run()
		})
	}

	step("overview", func() {
		b.press("nav a", "Overview")
		b.sees(".findings li", "cart.abandoned")
		b.sees(".latest", "/s", " ms")
		b.sees("td", "demo")
		if *shots != "" {
			b.until("document.querySelector('.trace').getAttribute('d').split('L').length > 10")
		}
		b.look("overview")
	})
	step("topology", func() {
		b.press("nav a", "Topology")
		b.sees(".box", "checkout", "stock.check", "ORDERS", "mailers")
		b.sees(`[aria-label="Workers"] .box`, "billing", "shipping", "mailer")
		b.sees(".box.stalled", "accounting")
		b.look("topology")
		b.press(".box.subject", "jobs.email")
		b.sees(".panel", "mailers, pulled by mailer")
		b.look("explain-heard")
		b.press(".box.trouble", "cart.abandoned")
		b.sees(".panel", "unheard", "carts.abandoned")
		b.look("explain")
		b.fill("pattern", "orders.>")
		b.lacks(".box", "stock.check")
		b.sees(".box", "ORDERS")
	})
	step("connections", func() {
		b.press("nav a", "Connections")
		b.sees("td", "checkout", "stock.check")
		b.press("th button", "Published")
		b.until(`location.hash.includes('sort=msgs_from')`)
		b.look("connections")
		b.fill("q", "MAIL")
		b.sees(".heading", "3 open connections")
		b.do(chromedp.Reload())
		b.sees(".heading", "3 open connections")
	})
	step("try", func() {
		b.press("nav a", "Try it")
		b.fill("pattern", "orders.>")
		b.press("button", "Tail")
		b.sees(".line", ".created", ".paid")
		b.fill("subject", "nobody.home")
		b.press("button", "Request")
		b.sees(".notice", "Nobody listens")
		b.fill("subject", "stock.check")
		b.press("button", "Request")
		b.sees("pre", `"in_stock": `)
		b.look("try")
	})
	step("streams", func() {
		b.press("nav a", "Streams")
		b.sees("td", "JOBS", "orders.>")
		b.look("streams")
		b.press("td a", "ORDERS")
		b.sees("td", "no worker")
		b.press(".line", "orders.")
		b.sees("pre", `"items": [`)
		b.look("stream")
		b.press("td a", "accounting")
		b.sees(".notice.warning", "")
		b.look("consumer")
	})
	step("dead letters", func() {
		const letters = `[aria-label="Dead letters"] `
		b.visit("streams/DEAD")
		b.press(letters+".line", "#1")
		b.sees(letters+"pre", "not-a-number")
		b.look("dead")
		b.press(letters+"button", "Retry")
		b.press("dialog button", "Retry")
		b.sees(letters+".line", "#2") // it fails again
		b.lacks(letters+".line", "#1")
	})
}

func TestViewsWhenEmptyOrAway(t *testing.T) {
	s := servertest.Start(t, open)
	b := openTab(t, s, "streams")
	b.sees(".empty", "dotbus stream add")
	b.visit("topology")
	b.sees(".empty", "dotbus demo")
	b.visit("streams/NONE")
	b.sees(".notice", "Stream not found")
	b.visit("no/such/%")
	b.sees(".empty", "no such page")

	b.visit("try?tail=a")
	b.sees(".empty", "Watch messages go by") // a link starts nothing
	b.press("button", "Tail")
	b.sees(".badge", "live")
	must(t, s.Reconfigure(open)) // which disconnects the page
	nc := s.Client()
	servertest.Eventually(t, "the page tails again", func() bool {
		must(t, nc.Publish("a", []byte("back again")))
		back, _ := chromedp.Run(b.ctx, chromedp.Evaluate[bool](script("!!"+holding, ".line", "back again")))
		return back
	})
	must(t, s.Shutdown())
	b.sees(".notice", "The server is away")
}

func TestViewsOfACluster(t *testing.T) {
	c := servertest.StartCluster(t, 3, `http: "127.0.0.1:-1"`)
	c[2].Client(nats.Name("far away"))
	b := openTab(t, c[0], "connections")
	b.sees("td", "far away", "on n3", "on n1")
	b.visit("streams")
	b.sees(".empty", "Streams are off")
	b.visit("")
	b.sees(".heading", "on 3 servers")
	must(t, c[2].Shutdown())
	b.sees(".badge", "1 not answering")
}

func TestViewsNeedTheLogin(t *testing.T) {
	b := openTab(t, servertest.Start(t, accounts), "streams")
	logIn := func(user, password string) {
		b.fill("user", user)
		b.fill("secret", password)
		b.press("form button", "Log in")
	}
	logIn("ada", "wrong")
	b.sees(".notice", "refused that login")
	b.look("login")
	logIn("ada", "secret")
	b.sees(".empty", "No streams yet")
	b.do(chromedp.Reload())
	b.sees(".who", "ada · SHOP")
	b.until("!JSON.stringify([sessionStorage, localStorage, document.cookie, location]).includes('secret')")
	b.visit("")
	b.sees(".notice", "for your account")
	b.press("button", "Log out")
	b.fill("inbox", "_INTERN")
	logIn("intern", "secret")
	b.sees(".notice", "Your permissions do not allow this")
}

func streamOf(t testing.TB, nc *nats.Conn, config jetstream.StreamConfig) (jetstream.JetStream, jetstream.Stream) {
	t.Helper()
	js, err := jetstream.New(nc, jetstream.WithDefaultTimeout(servertest.Patience))
	must(t, err)
	stream, err := js.CreateStream(t.Context(), config)
	must(t, err)
	return js, stream
}

func TestViewsShowHostileTextAsText(t *testing.T) {
	const (
		markup = `<img src=x onerror="document.title='run'"><script>document.title='run'</script>`
		name   = `<b&amp;"'#?%`
		topic  = `x.<svg/onload=alert(1)`
	)
	s := servertest.Start(t, open)
	nc := s.Client(nats.Name(markup))
	js, stream := streamOf(t, nc, jetstream.StreamConfig{Name: name, Description: markup, Subjects: []string{topic}})
	_, err := stream.CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: name})
	must(t, err)
	for _, payload := range []string{markup, `{"__proto__":"<i>","big":12345678901234567890}`, "\xff\x00", "a\u202eb"} {
		_, err := js.PublishMsg(t.Context(), &nats.Msg{Subject: topic, Header: nats.Header{"__proto__": {markup}}, Data: []byte(payload)})
		must(t, err)
	}
	must(t, nc.Publish(topic+".unheard", nil))
	b := openTab(t, s, "connections")
	shows := func(selector string, texts ...string) {
		t.Helper()
		b.sees(selector, texts...)
		b.until("!document.querySelector('main :is(img, script, b, [onload])') && document.title !== 'run'")
	}
	shows("td", markup)
	b.visit("topology?explain=" + url.QueryEscape(topic))
	shows(".box", markup, topic, name)
	shows(".panel", topic, name)
	b.visit("")
	shows(".findings", topic+".unheard")
	b.visit("streams")
	b.press("td a", name)
	shows(".heading", name, markup)
	for i, want := range []string{markup, `"big": 12345678901234567890`, "ff 00", `a\u202eb`} {
		b.press(".line", fmt.Sprint("#", i+1))
		shows("pre:not(.headers)", want)
	}
	shows(".headers", "__proto__: "+markup)
	b.press("td a", name)
	shows("dt", "Waiting pulls")

	b.visit("try?tail=x.*")
	b.press("button", "Tail")
	b.sees(".badge", "live")
	b.fill("subject", topic)
	b.fill("body", markup)
	b.press("button", "Publish")
	shows(".line", markup)
}

func TestViewsPageThroughMessagesAndAskBeforeDeleting(t *testing.T) {
	s := servertest.Start(t, open)
	js, stream := streamOf(t, s.Client(), jetstream.StreamConfig{Name: "LOG", Subjects: []string{"log.*"}, Storage: jetstream.MemoryStorage})
	for seq := 1; seq <= 400; seq++ {
		subject := "log.common"
		if seq%130 == 1 {
			subject = "log.rare"
		}
		_, err := js.Publish(t.Context(), subject, nil)
		must(t, err)
	}
	b := openTab(t, s, "streams/LOG")
	lists := func(pattern string) {
		t.Helper()
		b.until(`new RegExp(%s).test([...document.querySelectorAll('.line > :first-child')].map((e) => e.textContent).join(''))`, pattern)
	}
	lists(`^#400(#\d+){13}#386$`)
	b.press("button", "Older")
	lists(`^#385(#\d+){13}#371$`)
	b.press("button", "Oldest")
	lists(`^#15(#\d+){13}#1$`)
	b.press("button", "Newest")
	b.fill("subject", "log.rare")
	lists(`^#391#261#131#1$`)

	b.press("button", "Purge")
	b.sees("dialog :focus", "Cancel")
	b.press("dialog button", "Cancel")
	b.lacks("dialog", "")
	if info, err := stream.Info(t.Context()); err != nil || info.State.Msgs != 400 {
		t.Fatalf("after a cancelled purge: %+v, %v", info, err)
	}
	b.press("button", "Purge")
	b.press("dialog button", "Purge")
	b.sees(".empty", "The stream is empty")
	b.press("button", "Delete")
	b.press("dialog button", "Delete")
	b.sees(".empty", "No streams yet")
}
