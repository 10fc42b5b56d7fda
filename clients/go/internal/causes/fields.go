// This file writes the fields of an error as JSON by reflection, and reads them back.

package causes

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"chidori.invalid/chidori/internal/values"
)

const (
	maxDepth = 12
	itemSize = 8 // what a number or a bracket counts for
)

var (
	errorType    = reflect.TypeFor[error]()
	timeType     = reflect.TypeFor[time.Time]()
	responseType = reflect.TypeFor[http.Response]()

	errNoBody = errors.New("the response's body was not recorded with the error; read it inside the step or tool")
)

// A writer turns the fields of one error into JSON's types. Unexported fields are kept too, since methods read them.
type writer struct {
	*Recorder
	node    *Node
	wrapped []error
}

// value returns v in JSON's types, or nil if v is zero or cannot be recorded. An unexported pointer is not followed,
// since it often leads to a client and its keys.
func (w writer) value(v reflect.Value, path string, isExported bool, levels int) any {
	if v.IsZero() {
		return nil
	}
	if v.Type() == errorType {
		return w.reference(v.Interface().(error), path)
	}
	if w.BytesLeft -= itemSize; w.BytesLeft < 0 || levels == 0 {
		return w.leaveOut(path)
	}
	switch kind := v.Kind(); {
	case v.Type() == timeType:
		return w.leaf(v.Interface(), path)
	case kind == reflect.Bool:
		return v.Bool()
	case v.CanInt():
		return v.Int()
	case v.CanUint():
		return v.Uint()
	case v.CanFloat():
		return w.leaf(v.Float(), path)
	case kind == reflect.String:
		return w.leaf(cleanText(v.String(), path), path)
	case kind == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		if utf8.Valid(v.Bytes()) { // As text, it can be read in a trace and searched for secrets.
			return w.leaf(string(v.Bytes()), path)
		}
		return w.leaf(v.Bytes(), path)
	case kind == reflect.Interface && v.NumMethod() == 0 && isJSON(v.Elem().Type()):
		return w.value(addressable(v.Elem()), path, isExported, levels-1)
	case kind == reflect.Pointer && isExported:
		if item := w.value(v.Elem(), path, true, levels-1); item != nil {
			return []any{item}
		}
		return []any{}
	case kind == reflect.Slice, kind == reflect.Array:
		items := make([]any, v.Len())
		for i := range items {
			items[i] = w.member(v.Index(i), path+"["+strconv.Itoa(i)+"]", isExported, levels-1)
		}
		return items
	case kind == reflect.Map && v.Type().Key().Kind() == reflect.String:
		members := map[string]any{}
		for key, item := range v.Seq2() {
			if !isCredentialHeader(v.Type(), path, key.String()) {
				members[key.String()] = w.member(addressable(item), path+"."+key.String(), isExported, levels-1)
			}
		}
		return members
	case kind == reflect.Struct:
		return w.structure(v, path, levels-1)
	}
	return w.leaveOut(path)
}

// member is like value, but keeps a zero that is inside an any. Written as nil, it would come back as a nil interface.
func (w writer) member(v reflect.Value, path string, isExported bool, levels int) any {
	if v.Kind() == reflect.Interface && v.NumMethod() == 0 && !v.IsNil() && v.Elem().IsZero() && isJSON(v.Elem().Type()) {
		return w.leaf(v.Interface(), path)
	}
	return w.value(v, path, isExported, levels)
}

func (w writer) structure(v reflect.Value, path string, levels int) any {
	members := map[string]any{}
	for i := range v.NumField() {
		f, item := v.Type().Field(i), field(v, i)
		if mayHoldCredentials(v.Type(), f.Name) && !item.IsZero() {
			w.leaveOut(path + "." + f.Name)
		} else if member := w.member(item, path+"."+f.Name, f.IsExported(), levels); member != nil {
			members[f.Name] = member
		}
	}
	return members
}

// reference returns how a field refers to err: by its index in the node's Wrapped, or by -1, -2 and so on for Held.
func (w writer) reference(err error, path string) any {
	if reflect.ValueOf(err).Comparable() {
		if at := slices.Index(w.wrapped, err); at >= 0 {
			return at
		}
	}
	if w.count >= maxErrors {
		return w.leaveOut(path)
	}
	w.node.Held = append(w.node.Held, w.Describe(err))
	return -len(w.node.Held)
}

func (w writer) leaf(value any, path string) any {
	data, err := values.EncodeResult(value, "", 1)
	if err != nil || len(data) > w.BytesLeft {
		return w.leaveOut(path)
	}
	w.BytesLeft -= len(data)
	return json.RawMessage(data)
}

// leaveOut notes that the field at path is not recorded.
func (w writer) leaveOut(path string) any {
	if len(w.node.Unrecorded) < 100 {
		w.node.Unrecorded = append(w.node.Unrecorded, strings.TrimPrefix(path, "."))
	}
	return nil
}

// isJSON reports whether a value of this type, inside an any, comes back as it does from a step.
func isJSON(t reflect.Type) bool {
	return slices.Contains([]reflect.Type{
		reflect.TypeFor[bool](), reflect.TypeFor[string](), reflect.TypeFor[int](), reflect.TypeFor[int64](),
		reflect.TypeFor[float64](), reflect.TypeFor[[]any](), reflect.TypeFor[map[string]any](),
	}, t)
}

// A reader sets the fields of one error. A field stays zero if its record no longer fits, because its type has changed.
type reader struct {
	node    *Node
	errorOf func(*Node) error
}

func (r reader) fill(v reflect.Value, data json.RawMessage) {
	if len(data) == 0 || string(data) == "null" {
		return
	}
	var items []json.RawMessage
	var members map[string]json.RawMessage
	switch kind := v.Kind(); {
	case v.Type() == errorType:
		r.fillError(v, data)
	case v.Type() == timeType, kind == reflect.Interface && v.NumMethod() == 0:
		_ = values.Decode(data, v.Addr().Interface(), "")
	case kind == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		var content []byte
		_ = values.Decode(data, &content, "")
		v.SetBytes(content)
	case kind == reflect.Pointer && json.Unmarshal(data, &items) == nil:
		v.Set(reflect.New(v.Type().Elem()))
		for _, item := range items {
			r.fill(v.Elem(), item)
		}
	case (kind == reflect.Slice || kind == reflect.Array) && json.Unmarshal(data, &items) == nil:
		if kind == reflect.Slice {
			v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
		}
		for i := range min(len(items), v.Len()) {
			r.fill(v.Index(i), items[i])
		}
	case kind == reflect.Map && v.Type().Key().Kind() == reflect.String && json.Unmarshal(data, &members) == nil:
		v.Set(reflect.MakeMap(v.Type()))
		for name, member := range members {
			item := reflect.New(v.Type().Elem()).Elem()
			r.fill(item, member)
			v.SetMapIndex(reflect.ValueOf(name).Convert(v.Type().Key()), item)
		}
	case kind == reflect.Struct && json.Unmarshal(data, &members) == nil:
		for i := range v.NumField() {
			r.fill(field(v, i), members[v.Type().Field(i).Name])
		}
		if v.Type() == responseType {
			v.Addr().Interface().(*http.Response).Body = io.NopCloser(missingBody{})
		}
	default:
		fillScalar(v, data)
	}
}

func (r reader) fillError(v reflect.Value, data json.RawMessage) {
	at, err := strconv.Atoi(string(data))
	nodes := r.node.Wrapped
	if at < 0 {
		at, nodes = -at-1, r.node.Held
	}
	if err == nil && at < len(nodes) && nodes[at] != nil {
		v.Set(reflect.ValueOf(r.errorOf(nodes[at])))
	}
}

// fillScalar sets a number, string or bool by its kind alone, so that no method of the field's own type runs.
func fillScalar(v reflect.Value, data json.RawMessage) {
	var plain any
	if values.Decode(data, &plain, "") != nil {
		return
	}
	given := reflect.ValueOf(plain)
	if (given.Kind() == reflect.String) == (v.Kind() == reflect.String) && given.CanConvert(v.Type()) {
		v.Set(given.Convert(v.Type()))
	}
}

type missingBody struct{}

func (missingBody) Read([]byte) (int, error) { return 0, errNoBody }

// field returns a field of an addressable struct in a form that can be read and set, even if it is unexported.
func field(v reflect.Value, i int) reflect.Value {
	return reflect.NewAt(v.Field(i).Type(), v.Field(i).Addr().UnsafePointer()).Elem()
}

func addressable(v reflect.Value) reflect.Value {
	copied := reflect.New(v.Type()).Elem()
	copied.Set(v)
	return copied
}
