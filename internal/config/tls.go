package config

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"
)

// autoHandshakeFallback is the wait that handshake_first: auto stands for.
const autoHandshakeFallback = 50 * time.Millisecond

var (
	tlsVersions = map[string]uint16{"1.2": tls.VersionTLS12, "1.3": tls.VersionTLS13}
	tlsCurves   = map[string]tls.CurveID{
		"x25519mlkem768": tls.X25519MLKEM768, "x25519": tls.X25519,
		"curvep256": tls.CurveP256, "curvep384": tls.CurveP384, "curvep521": tls.CurveP521,
	}
)

func (d *decoder) tls(to **TLS) setter {
	return func(v *value) {
		if v.kind == block && len(v.entries) == 0 {
			d.failf(v, "an empty tls block would only tell clients that a proxy does TLS, which dotbus does not support")
			return
		}
		t := &TLS{}
		*to, d.places[t] = t, v.at
		const noStore = "dotbus reads certificates from files only"
		d.block(v, keys{
			{"cert_file", d.path(&t.CertFile)},
			{"key_file", d.path(&t.KeyFile)},
			{"ca_file", d.path(&t.CAFile)},
			{"verify", d.flag(&t.Verify)},
			{"verify_and_map", d.flag(&t.VerifyAndMap)},
			{"timeout", d.duration(&t.Timeout)},
			{"min_version", oneOf(d, &t.MinVersion, "1.2 or 1.3", tlsVersions)},
			{"cipher_suites", appendTo(&t.CipherSuites, d.cipherSuite)},
			{"curve_preferences", appendTo(&t.Curves, func(to *tls.CurveID) setter {
				return oneOf(d, to, "from X25519MLKEM768, X25519, CurveP256, CurveP384 and CurveP521", tlsCurves)
			})},
			{"handshake_first first immediate", func(v *value) { d.handshakeFirst(t, v) }},
			{"insecure", d.refuseOn("dotbus always checks the certificates of servers it dials; name their authority in ca_file")},
			{"allow_insecure_cipher_suites", d.refuseOn("dotbus offers secure cipher suites only")},
			{"certs certificates", d.refuse("a listener has one certificate, in cert_file and key_file")},
			{"pinned_certs", d.refuse("dotbus checks certificates against ca_file only")},
			{"verify_cert_and_check_known_urls", d.refuseOn("dotbus checks certificates against ca_file only")},
			{"connection_rate_limit", d.refuseOn("dotbus does not limit the rate of handshakes")},
			{"ocsp_peer", d.refuseOn(noOCSP)},
			{"cert_store", d.refuse(noStore)},
			{"cert_match", d.refuse(noStore)},
			{"cert_match_by", d.refuse(noStore)},
			{"cert_match_skip_invalid", d.refuse(noStore)},
			{"ca_certs_match", d.refuse(noStore)},
		})
	}
}

func (d *decoder) cipherSuite(to *uint16) setter {
	return scalar(d, to, "names of secure suites, such as TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", func(name string) (uint16, bool) {
		for _, suite := range tls.CipherSuites() {
			if strings.EqualFold(name, suite.Name) || strings.EqualFold(name+"_SHA256", suite.Name) {
				return suite.ID, true
			}
		}
		return 0, false
	})
}

func (d *decoder) handshakeFirst(t *TLS, v *value) {
	if on, ok := parseBool(v.text); ok {
		t.HandshakeFirst = on
		return
	}
	t.HandshakeFirst, t.HandshakeFallback = true, autoHandshakeFallback
	if word := strings.ToLower(v.text); word != "auto" && word != "auto_fallback" {
		scalar(d, &t.HandshakeFallback, "true, false, auto or a duration", parseDuration)(v)
	}
}

// load fills in t's defaults and builds its Config from the files it names.
func (t *TLS) load() error {
	t.Timeout = cmp.Or(t.Timeout, DefaultHandshakeTimeout)
	t.Verify = t.Verify || t.VerifyAndMap
	if t.CertFile == "" || t.KeyFile == "" {
		return errors.New("tls needs both cert_file and key_file")
	}
	certificate, err := tls.LoadX509KeyPair(t.CertFile, t.KeyFile)
	if err != nil {
		return fmt.Errorf("cannot load the certificate: %w", err)
	}
	t.Config = &tls.Config{
		Certificates:     []tls.Certificate{certificate},
		MinVersion:       cmp.Or(t.MinVersion, tls.VersionTLS12),
		CipherSuites:     t.CipherSuites,
		CurvePreferences: t.Curves,
	}
	if t.Verify {
		t.Config.ClientAuth = tls.RequireAndVerifyClientCert
	}
	if t.CAFile == "" {
		return nil
	}
	pem, err := os.ReadFile(t.CAFile)
	if err != nil {
		return fmt.Errorf("cannot load ca_file: %w", err)
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(pem) {
		return fmt.Errorf("ca_file %q holds no certificate in PEM form", t.CAFile)
	}
	t.Config.ClientCAs, t.Config.RootCAs = pool, pool
	return nil
}

// verifiesPeers reports whether only holders of a certificate from ca_file get through t.
func (t *TLS) verifiesPeers() bool { return t != nil && t.Verify && t.CAFile != "" }
