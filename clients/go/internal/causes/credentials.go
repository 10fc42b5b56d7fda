// This file keeps credentials out of the recorded fields of an error.

package causes

import (
	"net/http"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

var (
	credentialName = regexp.MustCompile(`(?i)auth|cookie|secret|passw|credential|signature|session|jwt|token|key|^sig$`)
	harmlessWords  = regexp.MustCompile(`(?i)authenticate$|author$|authority$|tokens|idempotency[-_]key|keyword`)
	userInURL      = regexp.MustCompile(`^([^/?#]*//)[^/?#]*@`)
	parameter      = regexp.MustCompile(`[?&#][^=&#]+=[^&#]*`)

	// Of these types only the listed fields are kept. A request's form or body may hold a password under any name.
	keptFields = map[reflect.Type][]string{
		reflect.TypeFor[http.Request](): {"Method", "URL", "Proto", "Header", "Host", "ContentLength"},
		responseType:                    {"Status", "StatusCode", "Proto", "Header", "ContentLength", "Request"},
		reflect.TypeFor[url.Userinfo](): {},
		reflect.TypeFor[http.Cookie]():  {"Name"},
		reflect.TypeFor[http.Client]():  {},
	}
)

func isCredential(name string) bool {
	return credentialName.MatchString(harmlessWords.ReplaceAllString(name, ""))
}

func mayHoldCredentials(owner reflect.Type, field string) bool {
	kept, isListed := keptFields[owner]
	return isListed && !slices.Contains(kept, field)
}

// isCredentialHeader reports whether the map at path holds headers, and name is one that may be a credential.
func isCredentialHeader(t reflect.Type, path, name string) bool {
	holdsHeaders := t == reflect.TypeFor[http.Header]() || strings.HasSuffix(strings.TrimSuffix(strings.ToLower(path), "s"), "header")
	return holdsHeaders && isCredential(name)
}

// cleanText takes the credentials out of a string, if its path says that it is a URL or a query.
func cleanText(text, path string) string {
	switch path = strings.TrimSuffix(strings.ToLower(path), "[0]"); {
	case strings.HasSuffix(path, ".rawquery"):
		return cleanURL("?" + text)[1:]
	case strings.HasSuffix(path, "url"), strings.HasSuffix(path, ".location"), strings.HasSuffix(path, ".referer"):
		return cleanURL(text)
	}
	return text
}

func cleanURL(text string) string {
	return parameter.ReplaceAllStringFunc(userInURL.ReplaceAllString(text, "$1"), func(pair string) string {
		if name, _, _ := strings.Cut(pair, "="); isCredential(name[1:]) {
			return name + "=REDACTED"
		}
		return pair
	})
}
