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

// What the data of a failure holds, unless the step or tool chose its Data.
type ownData struct {
	Sentinels []string     `json:"go_errors"`
	Tree      *causes.Node `json:"$go,omitempty"`
}

// The type in the node of an *Error that has no original, such as the daemon's or one made with a Type and Data.
const ownNodeType = "chidori.Error"

// Fields that hold one of these get the very value, since programs compare them with ==.
var comparedSentinels = []error{
	io.EOF, io.ErrUnexpectedEOF, context.Canceled, context.DeadlineExceeded, fs.ErrNotExist, fs.ErrExist, fs.ErrPermission,
	fs.ErrClosed, strconv.ErrSyntax, strconv.ErrRange,
}

// As serves [errors.As]. If the original had the target's type, the target gets its recorded fields.
func (e *Error) As(target any) bool {
	return e.node != nil && e.node.As(target, e.fieldError)
}

// Unwrap gives the errors that the original wrapped or joined, each as an *Error.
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

// Unrecorded lists the original's fields that could not be recorded, and that [errors.As] leaves zero.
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

// knownNode is the node of an error that is an *Error already, or else nil.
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

// encodeOwnData records as much of err as the daemon's limits allow.
func encodeOwnData(err error, sentinels []string) (data []byte) {
	data, _ = json.Marshal(ownData{Sentinels: sentinels})
	defer func() { _ = recover() }() // A method of an error in a field may panic, which is no reason to lose this one.
	for _, room := range []int{maxTextBytes, 0} {
		recorder := causes.Recorder{Known: knownNode, Room: room}
		if whole, _ := values.Encode(ownData{sentinels, recorder.Describe(err)}, "", 150); whole != nil && len(whole) <= maxDataBytes {
			return whole
		}
	}
	return data
}
