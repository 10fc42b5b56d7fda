// Package causes records an error, its fields and all that it wraps as plain data, and fills errors in from that.
//
// Go cannot find a type by its name. So the caller of errors.As supplies the type, and the record says whether it matches.
package causes

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

const (
	maxErrors       = 1000
	maxMessageBytes = 1 << 14
)

// A Node is the record of one error, with the errors that it wraps or holds.
type Node struct {
	Type    string `json:"type"`              // with its package's path, so that it tells types apart
	Name    string `json:"name"`              // as %T prints it
	Message string `json:"message,omitempty"` // cut short, if it is long

	Fields     json.RawMessage `json:"fields,omitempty"`
	Unrecorded []string        `json:"unrecorded,omitempty"` // the paths of the fields that are left out
	Timeout    *bool           `json:"timeout,omitempty"`    // what its Timeout method returned, if it has one
	Temporary  bool            `json:"temporary,omitempty"`

	Wrapped []*Node `json:"wrapped,omitempty"`
	Held    []*Node `json:"held,omitempty"` // errors in its fields that Unwrap does not give
}

// A Recorder describes the errors of one tree.
type Recorder struct {
	// Known returns the node of an error that has been recorded before, and nil for any other.
	Known func(error) *Node
	// BytesLeft is about how many more bytes of fields may be recorded.
	BytesLeft int

	count int
}

// Describe records err and what it wraps.
func (r *Recorder) Describe(err error) *Node {
	r.count++
	if node := r.Known(err); node != nil {
		return node
	}
	message := err.Error()
	message = strings.ToValidUTF8(message[:min(len(message), maxMessageBytes)], "\uFFFD")
	node := &Node{Type: TypeID(reflect.TypeOf(err)), Name: fmt.Sprintf("%T", err), Message: message}
	if own, ok := err.(interface{ Timeout() bool }); ok {
		node.Timeout = new(own.Timeout())
	}
	if own, ok := err.(interface{ Temporary() bool }); ok {
		node.Temporary = own.Temporary()
	}
	wrapped := Unwrap(err)
	for i, each := range wrapped {
		if r.count >= maxErrors {
			wrapped, node.Unrecorded = wrapped[:i], []string{"Unwrap()"}
			break
		}
		node.Wrapped = append(node.Wrapped, r.Describe(each))
	}
	// These packages' error types are unexported, so no errors.As can ask for their fields.
	if !strings.HasPrefix(node.Name, "*errors.") && !strings.HasPrefix(node.Name, "*fmt.") {
		w := writer{r, node, wrapped}
		node.Fields, _ = json.Marshal(w.value(addressable(reflect.ValueOf(err)), "", true, maxDepth))
	}
	return node
}

// Unwrap returns the errors that err wraps directly.
func Unwrap(err error) (wrapped []error) {
	switch wrapper := err.(type) {
	case interface{ Unwrap() error }:
		wrapped = []error{wrapper.Unwrap()}
	case interface{ Unwrap() []error }:
		wrapped = slices.Clone(wrapper.Unwrap())
	}
	return slices.DeleteFunc(wrapped, func(each error) bool { return each == nil })
}

// TypeID names a type as [Node.Type] does.
func TypeID(t reflect.Type) string {
	if t.Kind() == reflect.Pointer {
		return "*" + TypeID(t.Elem())
	}
	return t.PkgPath() + "." + t.Name()
}

// As sets what target points to, as errors.As would have for the original, and reports whether the node matches.
// errorOf makes the errors that the fields hold.
func (n *Node) As(target any, errorOf func(*Node) error) bool {
	v := reflect.ValueOf(target).Elem()
	if v.Kind() == reflect.Interface {
		standIn := reflect.ValueOf(networkError{n})
		if n.Timeout == nil || !standIn.Type().Implements(v.Type()) {
			return false
		}
		v.Set(standIn)
		return true
	}
	if TypeID(v.Type()) != n.Type {
		return false
	}
	v.SetZero()
	if v.Kind() == reflect.Pointer { // It must not be nil, even if its fields were too large to keep.
		v.Set(reflect.New(v.Type().Elem()))
	}
	reader{n, errorOf}.fill(v, n.Fields)
	return true
}

// A networkError is the result of errors.As for net.Error and similar interfaces, which name no type to fill in.
type networkError struct{ node *Node }

func (e networkError) Error() string   { return e.node.Message }
func (e networkError) Timeout() bool   { return *e.node.Timeout }
func (e networkError) Temporary() bool { return e.node.Temporary }
