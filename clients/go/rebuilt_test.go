package chidori

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	pb "chidori.invalid/chidori/chidoriv1"
)

// rebuilt is an error after it has left a step, and then the step around that one.
func rebuilt(err error) *Error {
	return fromFailure(toFailure(fmt.Errorf("outer: %w", fromFailure(toFailure(err), 2))), 1)
}

type declined struct {
	Code    uint64
	At      time.Time
	Details map[string]any
	Zero    *int
	reason  string
	Done    chan int
}

func (d *declined) Error() string { return "declined: " + d.reason }

func TestAsFillsInTheOriginalsType(t *testing.T) {
	details := map[string]any{"retry": false, "list": []any{"", 1.0, int64(2)}}
	want := declined{1<<63 + 1, time.Unix(5, 0).UTC(), details, new(0), "no funds", nil}
	sent := want
	sent.Done = make(chan int)
	err := rebuilt(errors.Join(io.EOF, &sent))
	if got, ok := errors.AsType[*declined](err); !ok || !reflect.DeepEqual(*got, want) {
		t.Fatalf("got %#v", got)
	}
	if _, ok := errors.AsType[*fs.PathError](err); ok || !errors.Is(err, io.EOF) || errors.Is(err, fs.ErrNotExist) {
		t.Error("it does not match what the original matched")
	}
	if got := err.Unrecorded(); !slices.Equal(got, []string{"chidori.declined.Done"}) {
		t.Errorf("got %v", got)
	}
}

func TestTheStandardLibrarysErrorsKeepTheirFields(t *testing.T) {
	_, original := os.Open("/absent")
	if got, ok := errors.AsType[*fs.PathError](rebuilt(original)); !ok || got.Path != "/absent" || got.Err != syscall.ENOENT {
		t.Errorf("got %#v", got)
	}
	_, original = strconv.Atoi("x")
	if got, ok := errors.AsType[*strconv.NumError](rebuilt(original)); !ok || got.Err != strconv.ErrSyntax {
		t.Errorf("got %#v", got)
	}
	_, original = exec.Command("sh", "-c", "echo no >&2; exit 3").Output()
	if got, ok := errors.AsType[*exec.ExitError](rebuilt(original)); !ok || got.ExitCode() != 3 || string(got.Stderr) != "no\n" {
		t.Errorf("got %#v", got)
	}
	original = &url.Error{Op: "Get", URL: "http://a.test", Err: context.DeadlineExceeded}
	if got, ok := errors.AsType[net.Error](rebuilt(original)); !ok || !got.Timeout() {
		t.Errorf("got %#v", got)
	}
}

type apiError struct{ Response *http.Response }

func (apiError) Error() string { return "refused" }

func TestARequestOrResponseKeepsNoCredentials(t *testing.T) {
	const key = "sk-4f9c2b7e1d"
	request, _ := http.NewRequest("POST", "http://u:"+key+"@a.test/?api_key="+key+"&q=1", strings.NewReader(key))
	request.Header = http.Header{"Authorization": {key}, "X-Api-Key": {key}, "Cookie": {key}}
	request.PostForm = url.Values{"pin": {key}}
	header := http.Header{"Set-Cookie": {key}, "Retry-After": {"3"}}
	original := apiError{&http.Response{StatusCode: 429, Header: header, Request: request, Body: http.NoBody}}
	if data := string(toFailure(original).Data); strings.Contains(data, key) {
		t.Fatal(data)
	}
	got, _ := errors.AsType[apiError](rebuilt(original))
	if r := got.Response; r.StatusCode != 429 || r.Header.Get("Retry-After") != "3" || r.Request.URL.Query().Get("q") != "1" {
		t.Errorf("got %#v", r)
	}
	if _, err := io.ReadAll(got.Response.Body); err == nil {
		t.Error("the missing body reads as empty")
	}
}

func TestWhatTheFirstReleaseRecordedStillMatches(t *testing.T) {
	err := fromFailure(&pb.Failure{Type: "error", Message: "EOF", Data: []byte(`{"go_errors":["*errors.errorString: EOF"]}`)}, 1)
	if again := rebuilt(err); !errors.Is(err, io.EOF) || !errors.Is(again, io.EOF) || err.Data != nil {
		t.Errorf("got %#v", err)
	}
}
