// This file has Transport, which makes HTTP requests recorded calls.

package chidori

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"
)

// Transport is an [http.RoundTripper] whose requests the daemon sends and records. Each request is a call of the run
// that its context belongs to, so make it with [http.NewRequestWithContext]. The zero value is ready for use:
//
//	client := &http.Client{Transport: chidori.Transport{}}
//
// If a crash interrupts a request that is not a GET, HEAD or OPTIONS, the run pauses until a person says whether it
// happened, unless Idempotent is set.
type Transport struct {
	Idempotent      bool          // an interrupted request is sent again, whatever its method
	Stream          bool          // the body can be read as it arrives; closing it early cancels the request
	FollowRedirects bool          // the daemon follows redirects within one call; otherwise http.Client does
	Timeout         time.Duration // how long a request may take; by default a minute
	Retry           *Retry        // sends a request again after a passing failure; if it may have had its effect, only if Idempotent
}

type httpResult struct {
	Status  int
	Headers [][2]string
	Body    []byte
}

// mime/multipart picks a random boundary, with which the call would never match its record. fixedBoundary replaces it.
var randomBoundary = regexp.MustCompile(`^multipart/.*boundary=([0-9a-f]{60})$`)

const fixedBoundary = "chidori-5c1e0b7d9a3f4e62b8d4"

// RoundTrip implements [http.RoundTripper].
func (t Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	args, err := t.arguments(request)
	if err != nil {
		return nil, err
	}
	c, err := issue(request.Context(), "http", args, withRetry(t.Retry), func(c *call) {
		c.message.Idempotent, c.needsDeltas = t.Idempotent, t.Stream
	})
	if err != nil {
		return nil, err
	}
	response := &http.Response{Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Header: http.Header{}, Request: request}
	var result httpResult
	if head := c.next(); head != nil {
		result, err = decoded[httpResult]([]byte(head.Text), nil, "http: head")
		response.Body, response.ContentLength = &streamedBody{call: c}, -1
	} else {
		result, err = decoded[httpResult](c.result, c.err, "http: result")
		response.Body, response.ContentLength = io.NopCloser(bytes.NewReader(result.Body)), int64(len(result.Body))
	}
	if err != nil {
		c.abandon(err)
		return nil, err
	}
	response.StatusCode, response.Status = result.Status, fmt.Sprintf("%d %s", result.Status, http.StatusText(result.Status))
	for _, pair := range result.Headers {
		response.Header.Add(pair[0], pair[1])
	}
	return response, nil
}

func (t Transport) arguments(request *http.Request) (args object, err error) {
	var body []byte
	if request.Body != nil {
		defer request.Body.Close()
		if body, err = io.ReadAll(request.Body); err != nil {
			return nil, err
		}
	}
	headers := map[string]string{}
	for name, values := range request.Header {
		headers[strings.ToLower(name)] = strings.Join(values, ", ")
	}
	if request.Host != "" && request.Host != request.URL.Host {
		headers["host"] = request.Host
	}
	if found := randomBoundary.FindStringSubmatch(headers["content-type"]); found != nil {
		headers["content-type"] = strings.Replace(found[0], found[1], fixedBoundary, 1)
		body = bytes.ReplaceAll(body, []byte(found[1]), []byte(fixedBoundary))
	}
	args = object{
		"method": cmp.Or(request.Method, http.MethodGet), "url": request.URL.String(), "headers": headers,
		"body": body, "follow_redirects": t.FollowRedirects, "stream": t.Stream,
	}
	if utf8.Valid(body) { // Recorded as text, it can be read in a trace or a diff.
		args["body"] = string(body)
	}
	if t.Timeout != 0 {
		args["timeout_s"] = t.Timeout.Seconds()
	}
	return args, nil
}

// A streamedBody reads a response's body from the deltas of its call. If the daemon restarts and sends the request
// again, the part that arrived already is checked and skipped.
type streamedBody struct {
	call     *call
	known    []byte // the body so far
	read     int    // how much of it the caller has read
	repeated int    // how much of it this attempt has sent
	err      error
}

func (b *streamedBody) Read(into []byte) (int, error) {
	for b.read == len(b.known) {
		if b.err != nil {
			return 0, b.err
		}
		b.err = b.fetch()
	}
	count := copy(into, b.known[b.read:])
	b.read += count
	return count, nil
}

func (b *streamedBody) Close() error {
	b.call.abandon(context.Canceled)
	return nil
}

func (b *streamedBody) fetch() error {
	switch delta := b.call.next(); {
	case delta == nil:
		result, err := decoded[httpResult](b.call.result, b.call.err, "http: result")
		if err != nil {
			return err
		}
		if !bytes.HasPrefix(result.Body, b.known) {
			return b.differs()
		}
		b.known = result.Body
		return io.EOF
	case delta.Kind == "reset": // The daemon has restarted. What comes now must begin with what was read.
		b.repeated = 0
	case delta.Kind == "text":
		return b.add([]byte(delta.Text))
	case delta.Kind == "bytes":
		piece, err := base64.StdEncoding.DecodeString(delta.Text)
		if err != nil {
			return err
		}
		return b.add(piece)
	}
	return nil
}

func (b *streamedBody) add(piece []byte) error {
	overlap := b.known[b.repeated:min(len(b.known), b.repeated+len(piece))]
	if !bytes.HasPrefix(piece, overlap) {
		return b.differs()
	}
	b.known, b.repeated = append(b.known, piece[len(overlap):]...), b.repeated+len(piece)
	return nil
}

func (b *streamedBody) differs() error {
	// Wait for the end rather than cancel. A replay sees no restart, so it would not repeat the cancel.
	_, _ = b.call.wait()
	return newError(ErrHTTP, "the daemon restarted, and the response differs")
}
