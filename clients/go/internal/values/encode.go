// This file encodes Go values as the journal's JSON.

package values

import (
	"bytes"
	"encoding"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Encode returns value as JSON, and refuses a value that could not come back the same. An error has the path of the
// offending part, starting with name.
func Encode(value any, name string, nesting int) ([]byte, error) {
	return encodeWith(&encoder{}, value, name, nesting)
}

func encodeWith(e *encoder, value any, name string, nesting int) ([]byte, error) {
	e.leaves = json.NewEncoder(&e.out)
	e.leaves.SetEscapeHTML(false)
	if err := e.value(reflect.ValueOf(value), nesting).named(name); err != nil {
		return nil, err
	}
	return e.out.Bytes(), nil
}

type encoder struct {
	out    bytes.Buffer
	leaves *json.Encoder

	isResult bool // See EncodeResult.
	inAny    bool // A value inside an interface comes back in JSON's types, so a time there gets no zone name.
}

type member struct {
	key   string
	value reflect.Value
}

const tooDeep = "nests too deeply (limits.nesting), or contains itself"

func (e *encoder) value(v reflect.Value, levels int) *refusal {
	for hops := 0; v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface; hops++ {
		if hops > 100 {
			return refuse(tooDeep)
		}
		if v.Kind() == reflect.Interface && !e.inAny {
			e.inAny = true
			defer func() { e.inAny = false }()
		}
		v = v.Elem()
	}
	if !v.IsValid() {
		return e.leaf(nil)
	}
	if v.Type().PkgPath() != "" || v.Kind() == reflect.Struct {
		pointer := reflect.New(v.Type()) // It has the methods of both kinds of receiver.
		pointer.Elem().Set(v)
		switch own := pointer.Interface().(type) {
		case *json.RawMessage:
			return e.leaf(own)
		case *time.Time:
			if e.isResult && !e.inAny && zonedText(*own) != "" {
				return e.leaf(zonedText(*own))
			}
			return e.marshaled(own, levels)
		case *json.Number:
			if _, problem := number(*own); problem != nil {
				return problem
			}
			return e.leaf(own)
		case json.Marshaler, encoding.TextMarshaler:
			return e.marshaled(own, levels)
		case json.Unmarshaler:
			// Its own method will read this. That expects plain JSON, and may fill in unexported fields.
			defer func(was bool) { e.isResult = was }(e.isResult)
			e.isResult = false
		}
	}
	switch kind := v.Kind(); {
	case kind == reflect.Bool, kind == reflect.String, v.CanInt(), v.CanUint():
		return e.leaf(v.Interface())
	case v.CanFloat():
		return e.float(v)
	case isBytes(v.Type()):
		fmt.Fprintf(&e.out, `{"$bytes":"%s"}`, base64.StdEncoding.EncodeToString(v.Bytes()))
		return nil
	case levels <= 0:
		return refuse(tooDeep)
	case kind == reflect.Slice, kind == reflect.Array:
		return e.list(v, levels-1)
	case kind == reflect.Map:
		return e.mapping(v, levels-1)
	case kind == reflect.Struct:
		return e.structure(v, levels-1)
	}
	return refuse("is a %s, which cannot be recorded; use JSON's types, or a struct", v.Type())
}

func (e *encoder) leaf(value any) *refusal {
	if err := e.leaves.Encode(value); err != nil {
		return refuse("cannot be recorded: %v", err)
	}
	e.out.Truncate(e.out.Len() - len("\n"))
	return nil
}

func (e *encoder) marshaled(value any, levels int) *refusal {
	data, err := json.Marshal(value)
	if err != nil {
		return refuse("cannot be recorded: %v", err)
	}
	tree, problem := parse(data)
	if problem != nil {
		return problem
	}
	return e.value(reflect.ValueOf(tree), levels)
}

func (e *encoder) float(v reflect.Value) *refusal {
	if f := v.Float(); math.IsNaN(f) || math.IsInf(f, 0) {
		return refuse("is %v, which JSON cannot hold; use nil or a string", f)
	}
	start := e.out.Len()
	problem := e.leaf(v.Interface())
	if !bytes.ContainsAny(e.out.Bytes()[start:], ".e") { // or it would come back as an integer
		e.out.WriteString(".0")
	}
	return problem
}

func (e *encoder) list(v reflect.Value, levels int) *refusal {
	e.out.WriteByte('[')
	for i := range v.Len() {
		if i > 0 {
			e.out.WriteByte(',')
		}
		if problem := e.value(v.Index(i), levels); problem != nil {
			return problem.under(fmt.Sprintf("[%d]", i))
		}
	}
	e.out.WriteByte(']')
	return nil
}

func (e *encoder) mapping(v reflect.Value, levels int) *refusal {
	members := make([]member, 0, v.Len())
	for key, item := range v.Seq2() {
		var name string
		switch text, isText := key.Interface().(encoding.TextMarshaler); {
		case key.Kind() == reflect.String:
			name = key.String()
		case isText:
			data, err := text.MarshalText()
			if err != nil {
				return refuse("has a key that cannot be recorded: %v", err)
			}
			name = string(data)
		case key.CanInt():
			name = strconv.FormatInt(key.Int(), 10)
		case key.CanUint():
			name = strconv.FormatUint(key.Uint(), 10)
		default:
			return refuse("has a key of type %s, and JSON's keys are strings", key.Type())
		}
		members = append(members, member{name, item})
	}
	slices.SortFunc(members, func(a, b member) int { return strings.Compare(a.key, b.key) })
	return e.object(members, levels)
}

func (e *encoder) structure(v reflect.Value, levels int) *refusal {
	fields := fieldsOf(v.Type())
	if len(fields) == 0 && !v.IsZero() {
		return refuse("is a %s, which has no exported field to record", v.Type())
	}
	if e.isResult {
		if name := lostField(v); name != "" {
			return refuse("has the unexported field %s, which would be lost; export it, or tag it `json:\"-\"`", name)
		}
	}
	var members []member
	for _, f := range fields {
		item, err := v.FieldByIndexErr(f.index)
		if err != nil || f.omitZero && isZero(item) || f.omitEmpty && isEmpty(item) {
			continue // The error is for an embedded pointer that is nil.
		}
		if f.quoted && reflect.Indirect(item).IsValid() {
			text, err := json.Marshal(item.Interface())
			if err != nil {
				return refuse("cannot be recorded: %v", err).under("." + f.name)
			}
			item = reflect.ValueOf(string(text))
		}
		members = append(members, member{f.name, item})
	}
	return e.object(members, levels)
}

func (e *encoder) object(members []member, levels int) *refusal {
	e.out.WriteByte('{')
	for i, m := range members {
		key := m.key
		if i > 0 {
			e.out.WriteByte(',')
		} else if len(members) == 1 && bytesKey.MatchString(key) {
			key = "$" + key
		}
		e.leaf(key)
		e.out.WriteByte(':')
		if problem := e.value(m.value, levels); problem != nil {
			return problem.under("." + m.key)
		}
	}
	e.out.WriteByte('}')
	return nil
}

func isZero(v reflect.Value) bool {
	own, ok := v.Interface().(interface{ IsZero() bool })
	return v.IsZero() || ok && own.IsZero()
}

func isEmpty(v reflect.Value) bool {
	switch v.Kind() {
	case reflect.Array, reflect.Map, reflect.Slice:
		return v.Len() == 0
	}
	return v.Kind() != reflect.Struct && v.IsZero()
}
