//go:build browser

package console_test

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/dotbus/dotbus/internal/servertest"
)

var shots = flag.String("shots", "", "save screenshots of each view in this `directory`")

// chromium is the one browser that all tests open their tabs in.
var chromium context.Context

func TestMain(m *testing.M) {
	flag.Parse()
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.DisableGPU, chromedp.WSURLReadTimeout(2*time.Minute),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0)) // Chromium does not start as root otherwise
	allocator, stop := chromedp.NewExecAllocator(context.Background(), options...)
	defer stop()
	browser, closeBrowser := chromedp.NewContext(allocator)
	defer closeBrowser()
	if err := chromedp.Do(browser); err != nil {
		panic(fmt.Errorf("these tests need chromium on the PATH: %w", err))
	}
	chromium = browser
	m.Run()
}

// tab is a browser tab. An exception or a breach of the content policy in it fails the test.
type tab struct {
	t   testing.TB
	ctx context.Context //nolint:containedctx // chromedp's handle
	url string
}

func openTab(t testing.TB, s *servertest.Server, view string) *tab {
	t.Helper()
	ctx, closeTab := chromedp.NewContext(chromium)
	b := &tab{t, ctx, s.ConsoleURL()}
	b.do(chromedp.EmulateViewport(1280, 800))
	messages := chromedp.Console(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		for m, err := range messages {
			if err == nil && m.Source != "network" && (m.IsException() || m.Type == "error") {
				t.Errorf("the page reported: %v", m)
			}
		}
	})
	t.Cleanup(func() { closeTab(); watching.Wait() })
	b.do(chromedp.Navigate(b.url + "#/" + view))
	return b
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	must(b.t, chromedp.Do(b.ctx, steps...))
}

// script fills in a script's %s with JSON.
func script(format string, args ...any) string {
	for i, arg := range args {
		args[i], _ = json.Marshal(arg)
	}
	return fmt.Sprintf(format, args...)
}

// until runs a script again and again, until it gives a true value.
func (b *tab) until(format string, args ...any) {
	b.t.Helper()
	condition := script(format, args...)
	for deadline := time.Now().Add(2 * servertest.Patience); ; time.Sleep(25 * time.Millisecond) {
		done, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool]("Boolean("+condition+")"))
		if done {
			return
		}
		if time.Now().After(deadline) {
			text, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string]("document.body.innerText"))
			b.t.Fatalf("gave up waiting for %s (%v); the page says:\n%s", condition, err, text)
		}
	}
}

const holding = `[...document.querySelectorAll(%s)].find((e) => e.textContent.includes(%s) && !e.disabled)`

func (b *tab) sees(selector string, texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		b.until(holding, selector, text)
	}
}

func (b *tab) lacks(selector, text string) {
	b.t.Helper()
	b.until("!"+holding, selector, text)
}

// press moves the focus to a control and presses Enter, so every test is one of the keyboard too.
func (b *tab) press(selector, text string) {
	b.t.Helper()
	b.until("((e) => (e?.focus(), e === document.activeElement))("+holding+")", selector, text)
	b.do(chromedp.KeyEvent("\r"))
}

func (b *tab) fill(name, text string) {
	b.t.Helper()
	b.until(`((e) => e && (e.value = %s, e.dispatchEvent(new InputEvent('input'))))(document.getElementsByName(%s)[0])`, text, name)
}

func (b *tab) visit(view string) {
	b.t.Helper()
	b.until("location.hash = %s", "#/"+view)
}

// look checks that the view fits a phone, and saves pictures of it if they were asked for.
func (b *tab) look(name string) {
	b.t.Helper()
	b.do(chromedp.EmulateViewport(390, 800))
	b.until("innerWidth === 390 && [document.documentElement, ...document.querySelectorAll('.scroll')].every((e) => e.scrollWidth <= e.clientWidth)")
	b.shoot(name+"-phone", "light")
	b.do(chromedp.EmulateViewport(1280, 800))
	b.until("innerWidth === 1280 && !document.querySelector('.stack')")
	b.shoot(name+"-dark", "dark")
	b.shoot(name+"-light", "light")
}

func (b *tab) shoot(name, scheme string) {
	b.t.Helper()
	if *shots == "" {
		return
	}
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	})
	must(b.t, err)
	picture, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
	must(b.t, err)
	must(b.t, os.WriteFile(filepath.Join(*shots, name+".png"), picture, 0o600))
}
