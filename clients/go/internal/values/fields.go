// Package values turns Go values into the journal's JSON, and back.
//
// It follows encoding/json's struct tags and marshalers, but keeps what that package loses: bytes stay
// bytes, and integers stay exact, even inside an interface.
package values

import (
	"cmp"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// Bytes are written as {"$bytes": BASE64}. A user's own object of that shape gets one more "$".
var bytesKey = regexp.MustCompile(`^\$+bytes$`)

// A refusal says why a value cannot be encoded or decoded. Each enclosing level appends its part to path, which is
// therefore innermost first.
type refusal struct {
	problem string
	path    []string
}

func refuse(format string, args ...any) *refusal {
	return &refusal{problem: fmt.Sprintf(format, args...)}
}

func (r *refusal) under(part string) *refusal {
	r.path = append(r.path, part)
	return r
}

func (r *refusal) named(name string) error {
	if r == nil {
		return nil
	}
	slices.Reverse(r.path)
	return fmt.Errorf("%.200s %s", name+strings.Join(r.path, ""), r.problem)
}

// A field is a struct's field as encoding/json sees it.
type field struct {
	name                        string
	index                       []int
	omitEmpty, omitZero, quoted bool
}

var fieldsByType sync.Map

func fieldsOf(t reflect.Type) []field {
	if known, ok := fieldsByType.Load(t); ok {
		return known.([]field)
	}
	all := declaredFields(t, nil, nil)
	// Of several with one name, the least deeply embedded wins.
	slices.SortStableFunc(all, func(a, b field) int { return len(a.index) - len(b.index) })
	var fields []field
	for _, f := range all {
		if !slices.ContainsFunc(fields, func(other field) bool { return other.name == f.name }) {
			fields = append(fields, f)
		}
	}
	slices.SortFunc(fields, func(a, b field) int { return slices.Compare(a.index, b.index) })
	fieldsByType.Store(t, fields)
	return fields
}

func declaredFields(t reflect.Type, index []int, outer []reflect.Type) (fields []field) {
	if slices.Contains(outer, t) {
		return nil
	}
	for i := range t.NumField() {
		f, at := t.Field(i), append(slices.Clone(index), i)
		tag, inner := strings.Split(f.Tag.Get("json"), ","), f.Type
		if inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		has := func(option string) bool { return slices.Contains(tag[1:], option) }
		switch {
		case f.Tag.Get("json") == "-":
		case f.Anonymous && tag[0] == "" && inner.Kind() == reflect.Struct:
			fields = append(fields, declaredFields(inner, at, append(outer, t))...)
		case f.IsExported():
			isScalar := inner.Kind() <= reflect.Float64 || inner.Kind() == reflect.String
			fields = append(fields, field{cmp.Or(tag[0], f.Name), at, has("omitempty"), has("omitzero"), has("string") && isScalar})
		}
	}
	return fields
}

func isBytes(t reflect.Type) bool {
	return t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8
}
