package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"
)

const (
	defaultHealthURL = "http://127.0.0.1:8222"
	healthInterval   = 100 * time.Millisecond
)

func (a *app) healthCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "health [URL]", Short: "Ask a server's HTTP port whether it is healthy", Args: argsFromUse, ValidArgsFunction: cobra.NoFileCompletions,
		Long: "Ask /healthz on a server's HTTP port (" + defaultHealthURL + "), and fail with its reason unless it is healthy.\n" +
			"A port that has a login tells the reason only with that login, as --user and --password.\n" +
			"The URL may have a base path, and the options of /healthz as its query.",
	}
	wait := cmd.Flags().Duration("wait", 0, "keep asking for this long, until the server is healthy")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := a.dial.readEnvironment(); err != nil {
			return err
		}
		if cmd.Flags().Changed("server") {
			return usagef("health asks the HTTP port, not --server; give its URL, such as %s", defaultHealthURL)
		}
		page, err := healthPage(append(args, defaultHealthURL)[0])
		if err != nil {
			return err
		}
		if cmd.Flags().Changed("user") { // $NATS_USER is the client port's login
			page.User = url.UserPassword(a.dial.user, a.dial.password)
		}
		secure, err := a.dial.tlsConfig()
		if err != nil {
			return err
		}
		web := &http.Client{Timeout: a.dial.timeout, Transport: &http.Transport{TLSClientConfig: secure}}
		for end := time.Now().Add(*wait); ; time.Sleep(healthInterval) {
			if err = askHealth(cmd.Context(), web, page); err == nil {
				a.out.line("healthy")
				return nil
			} else if time.Now().After(end) {
				return err
			}
		}
	}
	return cmd
}

func healthPage(address string) (*url.URL, error) {
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	page, err := url.Parse(address)
	if err != nil || page.Host == "" || page.Scheme != "http" && page.Scheme != "https" {
		return nil, usagef("the URL of the HTTP port should look like %s", defaultHealthURL)
	}
	page.Path = strings.TrimSuffix(strings.TrimSuffix(page.Path, "/"), "/healthz") + "/healthz"
	return page, nil
}

func askHealth(ctx context.Context, web *http.Client, page *url.URL) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, page.String(), nil)
	if err != nil {
		return err
	}
	response, err := web.Do(request)
	if err != nil {
		return fmt.Errorf("no answer from %s: %w", page.Host, errors.Unwrap(err))
	}
	defer response.Body.Close()
	var verdict struct{ Status, Error string }
	if err := json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&verdict); err != nil || verdict.Status == "" {
		return fmt.Errorf("%s is not a broker's health page; it answers %s", page.Host+page.Path, response.Status)
	}
	if verdict.Status != "ok" {
		return fmt.Errorf("not healthy: %s", cmp.Or(verdict.Error, "for the reason, give the HTTP port's login with --user and --password"))
	}
	return nil
}

// tlsConfig gives HTTPS the authorities and the certificate that the flags name.
func (o *dialOptions) tlsConfig() (*tls.Config, error) {
	settings, err := o.natsOptions()
	if err != nil {
		return nil, err
	}
	var loaded nats.Options
	for _, set := range settings {
		if err := set(&loaded); err != nil {
			return nil, err
		}
	}
	secure := &tls.Config{}
	if loaded.RootCAsCB != nil {
		if secure.RootCAs, err = loaded.RootCAsCB(); err != nil {
			return nil, err
		}
	}
	if loaded.TLSCertCB != nil {
		certificate, err := loaded.TLSCertCB()
		if err != nil {
			return nil, err
		}
		secure.Certificates = []tls.Certificate{certificate}
	}
	return secure, nil
}
