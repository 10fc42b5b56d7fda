// This file has the SDK's errors, and converts errors to the failures that the journal stores, and back.

package chidori

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	pb "chidori.invalid/chidori/chidoriv1"
	"chidori.invalid/chidori/internal/causes"
	"chidori.invalid/chidori/internal/values"
)

// These are the ways in which a call can fail. Test for them with [errors.Is].
var (
	ErrInvalidCall   error = kind("chidori.InvalidCall")   // the call is malformed or exceeds a limit; nothing was recorded
	ErrInvalidValue  error = kind("chidori.InvalidValue")  // a value cannot be recorded exactly, or does not fit its type
	ErrProvider      error = kind("chidori.ProviderError") // a model's provider could not be reached, or answered with an error
	ErrReply         error = kind("chidori.ReplyError")    // a model refused, was cut off, or gave a reply that does not fit
	ErrHTTP          error = kind("chidori.HttpError")     // an HTTP request got no whole response
	ErrTimeout       error = kind("chidori.Timeout")       // a recorded deadline passed
	ErrDenied        error = kind("chidori.Denied")        // the policy or a person did not allow the call
	ErrRejected      error = kind("chidori.Rejected")      // a crash left the call in doubt, and a person chose to fail it
	ErrNotFound      error = kind("chidori.NotFound")      // there is no run with that id
	ErrStranded      error = kind("chidori.Stranded")      // a wait can never end
	ErrTemplate      error = kind("chidori.TemplateError") // a template is malformed, or lacks a variable
	ErrTool          error = kind("chidori.ToolError")     // an MCP tool or its server failed
	ErrRangeExceeded error = kind("chidori.RangeExceeded") // a branch made more calls than its range of seqs holds
	ErrLimitExceeded error = kind("chidori.LimitExceeded") // a command went past one of the run's limits
	ErrFile          error = kind("chidori.FileError")     // the workspace could not be used as asked
)

// These are the reasons why a run cannot start or continue in this process. Test for them with [errors.Is].
var (
	ErrConflict  error = kind("chidori.Conflict")  // the run id is taken by a run with other input
	ErrLeaseHeld error = kind("chidori.LeaseHeld") // another process is running the run

	// ErrStopped matches each of the errors below. Handling it does not help, because the run cannot complete here.
	ErrStopped      error = kind("chidori.RunStopped")
	ErrLeaseLost    error = kind("chidori.LeaseLost")         // the lease expired, or another process took the run over
	ErrRunCancelled error = kind("chidori.RunCancelled")      // someone cancelled the run; later calls may still clean up
	ErrDiverged     error = kind("chidori.Diverged")          // the agent's calls differ from the journal
	ErrUnavailable  error = kind("chidori.DaemonUnavailable") // the daemon cannot be reached or started
	errParked       error = kind("chidori.Parked")
	errRefused      error = kind("chidori.Refused")
)

// A kind is an error's type in the journal, as a sentinel. Its Go name is recorded too, by identity, so it must stay.
type kind string

func (k kind) Error() string { return string(k) }

var (
	stopKinds = []error{ErrLeaseLost, ErrRunCancelled, ErrDiverged, ErrUnavailable, errParked}

	// The standard library's sentinels that these types of the daemon's also match.
	standardErrors = map[string]error{
		"chidori.Timeout":      context.DeadlineExceeded,
		"chidori.Cancelled":    context.Canceled,
		"chidori.FileNotFound": fs.ErrNotExist,
	}

	kindsByReason = map[pb.Reason]error{
		pb.Reason_REASON_INVALID:    ErrInvalidCall,
		pb.Reason_REASON_NOT_FOUND:  ErrNotFound,
		pb.Reason_REASON_CONFLICT:   ErrConflict,
		pb.Reason_REASON_LEASE_HELD: ErrLeaseHeld,
		pb.Reason_REASON_LEASE_LOST: ErrLeaseLost,
		pb.Reason_REASON_CANCELLED:  ErrRunCancelled,
		pb.Reason_REASON_DIVERGED:   ErrDiverged,
		pb.Reason_REASON_PARKED:     errParked,
		pb.Reason_REASON_CONTINUED:  errParked,
	}
)

// An Error is an error as the journal stores it. Every failed call returns one.
//
// Live code also gets an *Error, never the error that a step or tool returned, so that a live run and its replay cannot
// differ. [errors.Is] still matches the sentinels that the original wrapped, by their type and text, and [errors.As]
// fills in the original's types. A step or tool may return an *Error of its own, to choose the Type and Data.
type Error struct {
	Type    string // the original's type in its own language, or one of the daemon's, such as "chidori.Denied"
	Message string
	Data    any    // optional; for a provider's error, a map with the HTTP "status"
	Seq     uint64 // the seq of the call that failed or diverged, or 0

	traceback, site string
	sentinels       []string     // the identity of each error that the original matched
	node            *causes.Node // the original, if Go recorded it
}

// Error returns the recorded message.
func (e *Error) Error() string { return e.Message }

// Is reports whether target is the error's kind, or a sentinel that the original wrapped. [errors.Is] calls it.
func (e *Error) Is(target error) bool {
	if target == ErrStopped && slices.Contains(stopKinds, error(kind(e.Type))) {
		return true
	}
	return target == kind(e.Type) || target == standardErrors[e.Type] || slices.Contains(e.sentinels, identity(target))
}

func newError(of error, format string, args ...any) *Error {
	return &Error{Type: of.Error(), Message: fmt.Sprintf(format, args...)}
}

func closedError(closed *pb.Closed) *Error {
	of := kindsByReason[closed.Reason]
	if !slices.Contains(stopKinds, of) {
		of = ErrStopped
	}
	return &Error{Type: of.Error(), Message: closed.Message, Seq: closed.Divergence.GetSeq()}
}

const (
	maxDataBytes = 1_000_000 // The daemon drops data that is over 1 MiB.
	maxTextBytes = 1 << 18
	maxSentinels = 32
)

// An error of the operating system can match these without wrapping them, so each is tested for separately.
var matchedSentinels = []error{fs.ErrNotExist, fs.ErrExist, fs.ErrPermission, context.DeadlineExceeded, context.Canceled}

// identity describes a sentinel by its type and text, which unlike its address are the same in another process.
func identity(err error) string { return fmt.Sprintf("%T: %.200s", err, err.Error()) }

// walk visits err and all that it wraps.
func walk(err error, visit func(error)) {
	if err == nil {
		return
	}
	visit(err)
	for _, each := range causes.Unwrap(err) {
		walk(each, visit)
	}
}

// toFailure describes err for the journal.
func toFailure(err error) *pb.Failure {
	recorded, ok := err.(*Error)
	if !ok {
		recorded = &Error{Type: typeName(err), Message: err.Error(), sentinels: sentinelsOf(err)}
	}
	failure := &pb.Failure{
		Type:      validText(recorded.Type),
		Message:   validText(recorded.Message),
		Traceback: validText(recorded.traceback),
		Site:      validText(recorded.site),
	}
	if recorded.Data == nil && len(recorded.sentinels) > 0 {
		failure.Data = encodeGoErrorData(err, recorded.sentinels)
	} else if data, _ := values.Encode(recorded.Data, "", 50); recorded.Data != nil && len(data) <= maxTextBytes {
		failure.Data = data // Data that cannot be kept is no reason to lose the error.
	}
	return failure
}

func typeName(err error) string {
	if of, ok := err.(kind); ok {
		return string(of)
	}
	return shortTypeName(fmt.Sprintf("%T", err))
}

func shortTypeName(printed string) string {
	name := strings.TrimPrefix(printed, "*")
	if strings.HasPrefix(name, "errors.") || strings.HasPrefix(name, "fmt.") {
		return "error"
	}
	return name
}

func sentinelsOf(err error) (found []string) {
	for _, sentinel := range matchedSentinels {
		if errors.Is(err, sentinel) {
			found = append(found, identity(sentinel))
		}
	}
	walk(err, func(each error) {
		if recorded, ok := each.(*Error); ok {
			found = append(append(found, identity(kind(recorded.Type))), recorded.sentinels...)
		} else {
			found = append(found, identity(each))
		}
	})
	return found[:min(len(found), maxSentinels)]
}

// fromFailure rebuilds the error of the call at seq.
func fromFailure(failure *pb.Failure, seq uint64) *Error {
	err := &Error{Type: failure.Type, Message: failure.Message, Seq: seq, traceback: failure.Traceback, site: failure.Site}
	var own goErrorData
	if json.Unmarshal(failure.Data, &own) == nil && own.Sentinels != nil {
		err.sentinels, err.node = own.Sentinels, own.Tree
	} else {
		_ = values.Decode(failure.Data, &err.Data, "") // It is optional.
	}
	return err
}

// causeSeq returns the lowest seq among the failed calls that led to err, or 0. --retry-failed starts there.
func causeSeq(err error) (seq uint64) {
	walk(err, func(each error) {
		if recorded, ok := each.(*Error); ok && recorded.Seq != 0 && (seq == 0 || recorded.Seq < seq) {
			seq = recorded.Seq
		}
	})
	return seq
}

// validText shortens text and repairs its UTF-8, as a protobuf string requires.
func validText(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), maxTextBytes)], "\uFFFD")
}
