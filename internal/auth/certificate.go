package auth

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// attributeNames spells the attributes of a distinguished name, by their OID.
var attributeNames = map[string]string{
	"2.5.4.3": "CN", "2.5.4.5": "SERIALNUMBER", "2.5.4.6": "C", "2.5.4.7": "L", "2.5.4.8": "ST",
	"2.5.4.9": "STREET", "2.5.4.10": "O", "2.5.4.11": "OU", "2.5.4.17": "POSTALCODE",
	"0.9.2342.19200300.100.1.1": "UID", "0.9.2342.19200300.100.1.25": "DC",
	"1.2.840.113549.1.9.1": "EMAILADDRESS",
}

// userOf finds the user that a certificate names: by an e-mail address, a DNS
// name, a URI or its subject, in that order.
func (a *Authenticator) userOf(cert *x509.Certificate) (*member, error) {
	names := slices.Clone(cert.EmailAddresses)
	for _, name := range cert.DNSNames {
		names = append(names, name, strings.ToLower(name))
	}
	for _, uri := range cert.URIs {
		names = append(names, uri.String())
	}
	for _, name := range names {
		if m := a.byName[name]; m != nil {
			return m, nil
		}
	}
	if m := a.bySubject[subjectKey(cert)]; m != nil {
		return m, nil
	}
	return nil, fmt.Errorf("the certificate names no user: it has the subject %q and the names %q", cert.Subject, slices.Compact(names))
}

// subjectKey and nameKey give the same text for the same attributes. Their
// order does not count, since tools print it in opposite directions.
func subjectKey(cert *x509.Certificate) string {
	var attributes []string
	for _, a := range cert.Subject.Names {
		attributes = append(attributes, attributeKey(a.Type.String(), fmt.Sprint(a.Value)))
	}
	slices.Sort(attributes)
	return strings.Join(attributes, ",")
}

// nameKey reads a user's name as a distinguished name, such as
// "CN=worker, O=Acme\, Inc.", and reports whether it is one.
func nameKey(name string) (string, bool) {
	var (
		attributes []string
		text       []byte
	)
	for i := 0; i <= len(name); i++ {
		switch {
		case i == len(name) || name[i] == ',' || name[i] == '+':
			kind, value, ok := strings.Cut(string(text), "=")
			if !ok {
				return "", false
			}
			attributes, text = append(attributes, attributeKey(strings.TrimSpace(kind), strings.TrimSpace(value))), text[:0]
		case name[i] == '\\' && i+1 < len(name):
			i++
			fallthrough
		default:
			text = append(text, name[i])
		}
	}
	slices.Sort(attributes)
	return strings.Join(attributes, ","), true
}

func attributeKey(kind, value string) string {
	if name, ok := attributeNames[kind]; ok {
		kind = name
	}
	return strings.ToUpper(kind) + "=" + strconv.Quote(value)
}
