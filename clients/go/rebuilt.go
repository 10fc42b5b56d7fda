// This file makes errors.As and errors.Unwrap work on a recorded Error as they did on the original.

package chidori

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"strconv"
	"strings"
	"syscall"

	"chidori.invalid/chidori/internal/causes"
	"chidori.invalid/chidori/internal/values"
)

// goErrorData is the data of a failure that Go recorded, unless the step or tool chose its own Data.
type goErrorData struct {
	Sentinels []string     `json:"go_errors"`
	Tree      *causes.Node `json:"$go,omitempty"`
}

// ownNodeType marks the node of an *Error that has no original, such as one from the daemon.
const ownNodeType = "chidori.Error"

// A field that held one of these errors gets that very value back, since programs compare them with ==.
var comparedSentinels = []error{
	io.EOF, io.ErrUnexpectedEOF, context.Canceled, context.DeadlineExceeded, fs.ErrNotExist, fs.ErrExist, fs.ErrPermission,
	fs.ErrClosed, strconv.ErrSyntax, strconv.ErrRange,
}

// As reports whether the original error had the target's type. If so, it fills the target from the recorded fields.
// [errors.As] calls it.
func (e *Error) As(target any) bool {
	return e.node != nil && e.node.As(target, e.fieldError)
}

// Unwrap returns the errors that the original wrapped or joined, each as an *Error.
func (e *Error) Unwrap() (wrapped []error) {
	if e.node != nil {
		for _, node := range e.node.Wrapped {
			if node != nil {
				wrapped = append(wrapped, e.inner(node))
			}
		}
	}
	return wrapped
}

// Unrecorded returns the paths of the original's fields that could not be recorded. [errors.As] leaves them zero.
func (e *Error) Unrecorded() (fields []string) {
	walk(e, func(each error) {
		if node := each.(*Error).node; node != nil {
			for _, path := range node.Unrecorded {
				fields = append(fields, strings.TrimPrefix(node.Name, "*")+"."+path)
			}
		}
	})
	return fields
}

// inner rebuilds an error that the original wrapped or held.
func (e *Error) inner(node *causes.Node) *Error {
	inner := &Error{Type: shortTypeName(node.Name), Message: node.Message, Seq: e.Seq, node: node}
	if node.Type == ownNodeType {
		inner.Type = node.Name
		_ = values.Decode(node.Fields, &inner.Data, "") // It is optional.
	}
	inner.sentinels = []string{nodeIdentity(node)}
	var errno syscall.Errno
	if node.As(&errno, e.fieldError) {
		inner.sentinels = sentinelsOf(errno)
	}
	return inner
}

// fieldError returns the error to put into a field of a rebuilt error.
func (e *Error) fieldError(node *causes.Node) error {
	var errno syscall.Errno
	if node.As(&errno, e.fieldError) {
		return errno
	}
	for _, sentinel := range comparedSentinels {
		if identity(sentinel) == nodeIdentity(node) {
			return sentinel
		}
	}
	return e.inner(node)
}

func nodeIdentity(node *causes.Node) string {
	return fmt.Sprintf("%s: %.200s", node.Name, node.Message)
}

// knownNode returns the node of an error that is an *Error already, and nil for any other.
func knownNode(err error) *causes.Node {
	recorded, ok := err.(*Error)
	if !ok {
		return nil
	}
	if recorded.node != nil {
		return recorded.node
	}
	data, _ := values.Encode(recorded.Data, "", 50)
	return &causes.Node{Type: ownNodeType, Name: validText(recorded.Type), Message: validText(recorded.Message), Fields: data}
}

// encodeGoErrorData records as much of err as the daemon's limits allow.
func encodeGoErrorData(err error, sentinels []string) (data []byte) {
	data, _ = json.Marshal(goErrorData{Sentinels: sentinels})
	defer func() { _ = recover() }() // A method of an error in a field may panic, which is no reason to lose this one.
	for _, size := range []int{maxTextBytes, 0} {
		recorder := causes.Recorder{Known: knownNode, BytesLeft: size}
		if whole, _ := values.Encode(goErrorData{sentinels, recorder.Describe(err)}, "", 150); whole != nil && len(whole) <= maxDataBytes {
			return whole
		}
	}
	return data
}
