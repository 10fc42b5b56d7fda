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

// The kinds of error that a call can have, for [errors.Is].
var (
	ErrInvalidCall   error = kind("chidori.InvalidCall")   // malformed or past a limit; nothing was recorded
	ErrInvalidValue  error = kind("chidori.InvalidValue")  // the journal cannot hold it, or it does not fit its type
	ErrProvider      error = kind("chidori.ProviderError") // a model could not be asked
	ErrReply         error = kind("chidori.ReplyError")    // a model refused, was cut off, or gave a reply that does not fit
	ErrHTTP          error = kind("chidori.HttpError")     // a request got no whole response
	ErrTimeout       error = kind("chidori.Timeout")       // a recorded deadline passed
	ErrDenied        error = kind("chidori.Denied")        // policy or a person did not allow it
	ErrRejected      error = kind("chidori.Rejected")      // an operator failed a call that was in doubt
	ErrStranded      error = kind("chidori.Stranded")      // nothing can end this wait any more
	ErrTemplate      error = kind("chidori.TemplateError") // a template is malformed, or lacks a variable
	ErrTool          error = kind("chidori.ToolError")     // an MCP tool or its server failed
	ErrRangeExceeded error = kind("chidori.RangeExceeded") // a branch made more calls than its range holds
)

// The reasons why a run does not start or go on in this process, for [errors.Is].
var (
	ErrConflict  error = kind("chidori.Conflict")  // the run id is taken by a run with other input
	ErrLeaseHeld error = kind("chidori.LeaseHeld") // another process is running the run

	// ErrStopped matches each of those below. Handling it does not help: every later call fails with it too.
	ErrStopped      error = kind("chidori.RunStopped")
	ErrLeaseLost    error = kind("chidori.LeaseLost")         // the lease lapsed or was taken over
	ErrRunCancelled error = kind("chidori.RunCancelled")      // someone cancelled the run
	ErrDiverged     error = kind("chidori.Diverged")          // the agent's calls differ from the journal
	ErrUnavailable  error = kind("chidori.DaemonUnavailable") // the daemon cannot be reached or started
	errParked       error = kind("chidori.Parked")
)

type kind string

func (k kind) Error() string { return string(k) }

var (
	stops = []error{ErrLeaseLost, ErrRunCancelled, ErrDiverged, ErrUnavailable, errParked}

	standardErrors = map[string]error{
		"chidori.Timeout":      context.DeadlineExceeded,
		"chidori.Cancelled":    context.Canceled,
		"chidori.FileNotFound": fs.ErrNotExist,
	}

	kindsByReason = map[pb.Reason]error{
		pb.Reason_REASON_INVALID:    ErrInvalidCall,
		pb.Reason_REASON_CONFLICT:   ErrConflict,
		pb.Reason_REASON_LEASE_HELD: ErrLeaseHeld,
		pb.Reason_REASON_LEASE_LOST: ErrLeaseLost,
		pb.Reason_REASON_CANCELLED:  ErrRunCancelled,
		pb.Reason_REASON_DIVERGED:   ErrDiverged,
		pb.Reason_REASON_PARKED:     errParked,
	}
)

// Error is an error as the journal keeps it. Live code gets one too, never the error that a step or tool
// returned, so that live and replay cannot differ. [errors.Is] still matches the sentinels that the original
// wrapped, by their type and text, and [errors.As] fills in the original's types.
// A step or tool may return an *Error to choose its Type and Data.
type Error struct {
	Type    string // the original's type in its own language, or one of the daemon's, such as "chidori.Denied"
	Message string
	Data    any    // optional; for a provider's error, a map with the HTTP "status"
	Seq     uint64 // of the call that failed or diverged; 0 if there is none

	traceback, site string
	sentinels       []string
	node            *causes.Node // the original, if Go recorded it
}

func (e *Error) Error() string { return e.Message }

// Is serves [errors.Is].
func (e *Error) Is(target error) bool {
	if target == ErrStopped && slices.Contains(stops, error(kind(e.Type))) {
		return true
	}
	return target == kind(e.Type) || target == standardErrors[e.Type] || slices.Contains(e.sentinels, identity(target))
}

func newError(of error, format string, args ...any) *Error {
	return &Error{Type: of.Error(), Message: fmt.Sprintf(format, args...)}
}

func closedError(closed *pb.Closed) *Error {
	of := kindsByReason[closed.Reason]
	if !slices.Contains(stops, of) {
		of = ErrStopped
	}
	return &Error{Type: of.Error(), Message: closed.Message, Seq: closed.Divergence.GetSeq()}
}

const (
	maxDataBytes = 1_000_000 // The daemon drops data that is over 1 MiB.
	maxTextBytes = 1 << 18
	maxSentinels = 32
)

// An operating system's error is not these, but says that it matches them.
var matchedSentinels = []error{fs.ErrNotExist, fs.ErrExist, fs.ErrPermission, context.DeadlineExceeded, context.Canceled}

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
		failure.Data = encodeOwnData(err, recorded.sentinels)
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

func fromFailure(failure *pb.Failure, seq uint64) *Error {
	err := &Error{Type: failure.Type, Message: failure.Message, Seq: seq, traceback: failure.Traceback, site: failure.Site}
	var own ownData
	if json.Unmarshal(failure.Data, &own) == nil && own.Sentinels != nil {
		err.sentinels, err.node = own.Sentinels, own.Tree
	} else {
		_ = values.Decode(failure.Data, &err.Data, "") // It is optional.
	}
	return err
}

// causeSeq is the first of the failed calls that led to err, or 0.
func causeSeq(err error) (seq uint64) {
	walk(err, func(each error) {
		if recorded, ok := each.(*Error); ok && recorded.Seq != 0 && (seq == 0 || recorded.Seq < seq) {
			seq = recorded.Seq
		}
	})
	return seq
}

func validText(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), maxTextBytes)], "\uFFFD")
}
