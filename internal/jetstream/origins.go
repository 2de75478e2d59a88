package jetstream

import (
	"slices"
	"strings"

	"github.com/dotbus/dotbus/internal/catalog"
	"github.com/dotbus/dotbus/internal/jsapi"
)

// checkOrigins judges a new config against the streams that it copies from.
func (r *request) checkOrigins(in *jsapi.StreamRequest) *jsapi.Error {
	config := &in.StreamConfig
	for _, source := range config.Origins() {
		if origin := r.originOf(&source); origin != nil {
			if err := config.ResolveOrigin(origin.Config, in.Pedantic); err != nil {
				return err
			}
		}
		if e := source.External; e != nil && e.DeliverPrefix != "" {
			taken := readCatalog(r.service, func(c *catalog.State) []string { return c.Names(r.account.name, e.DeliverPrefix+".>") })
			if len(taken) > 0 || config.Captures(e.DeliverPrefix+".S.x") {
				return jsapi.ErrExternalDeliverOverlap.Withf("%q overlaps with the subjects of a stream", e.DeliverPrefix)
			}
		}
	}
	// The catalog refuses cycles itself, but knows neither the name of its domain nor the imports.
	return readCatalog(r.service, func(c *catalog.State) *jsapi.Error { return c.CheckCycles(r.account.name, config, r.service.locate) })
}

// locate is the [catalog.Locator] that follows a source's requests through mappings and imports.
func (s *Service) locate(account string, source *jsapi.StreamSource) (in, name string, found bool) {
	if source.InAccount(s.domain) {
		return account, source.Name, true
	}
	from := s.broker.Account(account)
	if from == nil {
		return "", "", false
	}
	for _, hop := range slices.Backward(from.Explain(nil, source.CreateAPI("any"))) {
		for _, prefix := range []string{apiPrefix, "$JS." + s.domain + ".API."} {
			if path, ok := strings.CutPrefix(hop.Subject, prefix); ok {
				_, to := route([]byte(path))
				return hop.Account.Name(), string(to.stream), len(to.stream) > 0
			}
		}
	}
	return "", "", false
}

// originOf returns the stream that a source names, or nil if it is not in this account.
func (r *request) originOf(source *jsapi.StreamSource) *catalog.Stream {
	if !source.InAccount(r.service.domain) {
		return nil
	}
	return readCatalog(r.service, func(c *catalog.State) *catalog.Stream { return c.Stream(r.account.name, source.Name) })
}

// mayConfigure judges the caller's rights to a new config, given the old one or nil.
func (r *request) mayConfigure(config, old *jsapi.StreamConfig) *jsapi.Error {
	if err := r.caller.MayConfigure(config, old); err != nil {
		return err
	}
	return r.caller.MayCopy(config, old, r.service.domain, func(source *jsapi.StreamSource) []string {
		if origin := r.originOf(source); origin != nil {
			return origin.Holds
		}
		return []string{">"}
	})
}
