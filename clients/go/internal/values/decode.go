// This file decodes the journal's JSON into Go values.

package values

import (
	"bytes"
	"encoding"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Decode fills what target points to. In an interface, a float becomes a float64, and an integer becomes an int64, or a
// uint64 if it is too large for that. An error has the path of the offending part, starting with name.
func Decode(data []byte, target any, name string) error {
	if data = bytes.TrimSpace(data); len(data) == 0 {
		data = []byte("null")
	}
	return decode(data, reflect.ValueOf(target).Elem()).named(name)
}

func decode(data []byte, v reflect.Value) *refusal {
	switch own := v.Addr().Interface().(type) {
	case *time.Time:
		return decodeTime(data, own, v)
	case json.Unmarshaler, encoding.TextUnmarshaler:
		return unmarshal(data, own, v)
	case *any:
		tree, problem := parse(data)
		if problem == nil {
			*own, problem = toGoTypes(tree)
		}
		return problem
	}
	switch kind := v.Kind(); {
	case string(data) == "null":
		v.SetZero()
		return nil
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		return decode(data, v.Elem())
	case isBytes(v.Type()):
		return decodeBytes(data, v)
	case kind == reflect.Slice, kind == reflect.Array:
		return decodeList(data, v)
	case kind == reflect.Map:
		return decodeMap(data, v)
	case kind == reflect.Struct:
		return decodeStruct(data, v)
	}
	if problem := unmarshal(data, v.Addr().Interface(), v); problem != nil {
		return problem
	}
	if v.CanFloat() && !bytes.ContainsAny(data, ".eE") && strconv.FormatFloat(v.Float(), 'f', 0, 64) != string(data) {
		return refuse("is %s, which a %s would round; use an integer type", data, v.Type())
	}
	return nil
}

func unmarshal(data []byte, into any, v reflect.Value) *refusal {
	if json.Unmarshal(data, into) != nil {
		return misfit(data, v)
	}
	return nil
}

func misfit(data []byte, v reflect.Value) *refusal {
	return refuse("is %.60s, which does not fit %s", data, v.Type())
}

// decodeBytes accepts text too, since the daemon sends a body or a file as text where it can.
func decodeBytes(data []byte, v reflect.Value) *refusal {
	var content any
	if problem := decode(data, reflect.ValueOf(&content).Elem()); problem != nil {
		return problem
	}
	switch content := content.(type) {
	case []byte:
		v.SetBytes(content)
	case string:
		v.SetBytes([]byte(content))
	default:
		return misfit(data, v)
	}
	return nil
}

func decodeList(data []byte, v reflect.Value) *refusal {
	var items []json.RawMessage
	if problem := unmarshal(data, &items, v); problem != nil {
		return problem
	}
	if v.Kind() == reflect.Slice {
		v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
	} else if v.Len() != len(items) {
		return misfit(data, v)
	}
	for i, item := range items {
		if problem := decode(item, v.Index(i)); problem != nil {
			return problem.under(fmt.Sprintf("[%d]", i))
		}
	}
	return nil
}

func membersOf(data []byte, v reflect.Value) (members map[string]json.RawMessage, problem *refusal) {
	if problem = unmarshal(data, &members, v); problem != nil {
		return nil, problem
	}
	switch key := specialKey(members); key {
	case "":
		return members, nil
	case "$bytes":
		return nil, refuse("is bytes, which do not fit %s", v.Type())
	default:
		return map[string]json.RawMessage{key[1:]: members[key]}, nil
	}
}

func decodeMap(data []byte, v reflect.Value) *refusal {
	members, problem := membersOf(data, v)
	if problem != nil {
		return problem
	}
	v.Set(reflect.MakeMapWithSize(v.Type(), len(members)))
	for _, name := range slices.Sorted(maps.Keys(members)) { // so that the error is the same on replay
		key, item := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		text := []byte(name)
		if _, isText := key.Addr().Interface().(encoding.TextUnmarshaler); isText || key.Kind() == reflect.String {
			text, _ = json.Marshal(name)
		}
		if problem = unmarshal(text, key.Addr().Interface(), key); problem == nil {
			problem = decode(members[name], item)
		}
		if problem != nil {
			return problem.under("." + name)
		}
		v.SetMapIndex(key, item)
	}
	return nil
}

func decodeStruct(data []byte, v reflect.Value) *refusal {
	members, problem := membersOf(data, v)
	if problem != nil {
		return problem
	}
	fields := fieldsOf(v.Type())
	for _, name := range slices.Sorted(maps.Keys(members)) {
		at := slices.IndexFunc(fields, func(f field) bool { return f.name == name })
		if at < 0 {
			at = slices.IndexFunc(fields, func(f field) bool { return strings.EqualFold(f.name, name) })
		}
		if at >= 0 {
			if problem := decodeField(members[name], v, fields[at]); problem != nil {
				return problem.under("." + name)
			}
		}
	}
	return nil
}

func decodeField(data []byte, v reflect.Value, f field) *refusal {
	for _, i := range f.index {
		if v.Kind() == reflect.Pointer && v.IsNil() {
			if !v.CanSet() {
				return refuse("belongs to the embedded %s, which is not exported", v.Type())
			}
			v.Set(reflect.New(v.Type().Elem()))
		}
		v = reflect.Indirect(v).Field(i)
	}
	var text string
	if f.quoted && json.Unmarshal(data, &text) == nil && text != "" {
		data = []byte(text)
	}
	return decode(data, v)
}

// specialKey returns an object's only key if that is "$bytes" or an escaped form of it, and else "".
func specialKey[T any](members map[string]T) string {
	if len(members) == 1 {
		for key := range members {
			return bytesKey.FindString(key)
		}
	}
	return ""
}

func parse(data []byte) (tree any, problem *refusal) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err := decoder.Decode(&tree); err != nil {
		return nil, refuse("is not JSON: %v", err)
	}
	return tree, nil
}

// toGoTypes replaces the numbers and the "$bytes" objects of a parsed tree with Go's own types, in place.
func toGoTypes(tree any) (_ any, problem *refusal) {
	switch node := tree.(type) {
	case json.Number:
		return number(node)
	case []any:
		for i := range node {
			if node[i], problem = toGoTypes(node[i]); problem != nil {
				return nil, problem.under(fmt.Sprintf("[%d]", i))
			}
		}
	case map[string]any:
		key := specialKey(node)
		if text, ok := node[key].(string); ok && key == "$bytes" {
			content, err := base64.StdEncoding.DecodeString(text)
			if err != nil {
				return nil, refuse("holds bytes that are not base64")
			}
			return content, nil
		}
		if len(key) > len("$bytes") {
			node = map[string]any{key[1:]: node[key]}
		}
		for name := range node {
			if node[name], problem = toGoTypes(node[name]); problem != nil {
				return nil, problem.under("." + name)
			}
		}
		return node, nil
	}
	return tree, nil
}

func number(n json.Number) (any, *refusal) {
	if strings.ContainsAny(string(n), ".eE") {
		f, err := n.Float64()
		if err != nil {
			return nil, refuse("is too large for a float64; use a string")
		}
		return f, nil
	}
	if signed, err := n.Int64(); err == nil {
		return signed, nil
	}
	if unsigned, err := strconv.ParseUint(string(n), 10, 64); err == nil {
		return unsigned, nil
	}
	return nil, refuse("is wider than 64 bits; use a string")
}
