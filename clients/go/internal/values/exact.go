// This file has the stricter rules for the result of a step or tool, which must come back exactly.

package values

import (
	"encoding/json"
	"reflect"
	"strings"
	"sync"
	"time"
)

// EncodeResult is like Encode, for a value that the program will get back. A time keeps the name of its location, as in
// RFC 9557, and a struct that has something in an unexported field is refused.
func EncodeResult(value any, name string, nesting int) ([]byte, error) {
	return encodeWith(&encoder{isResult: true}, value, name, nesting)
}

// lostField returns the name of an unexported field that is set, or "" if the struct has none.
func lostField(v reflect.Value) string {
	if _, isMessage := reflect.PointerTo(v.Type()).MethodByName("ProtoReflect"); isMessage {
		return "" // The unexported fields of a protocol buffer are caches.
	}
	for i := range v.NumField() {
		f, item := v.Type().Field(i), v.Field(i)
		switch inner := reflect.Indirect(item); {
		case f.Tag.Get("json") == "-", item.IsZero(), inner.Type().PkgPath() == "sync":
		case f.Anonymous && inner.Kind() == reflect.Struct:
			if name := lostField(inner); name != "" {
				return name
			}
		case !f.IsExported():
			return f.Name
		}
	}
	return ""
}

var locations sync.Map

func loadLocation(name string) (*time.Location, error) {
	if known, ok := locations.Load(name); ok {
		return known.(*time.Location), nil
	}
	location, err := time.LoadLocation(name)
	if err == nil {
		locations.Store(name, location)
	}
	return location, err
}

// zonedText formats a time with the name of its location. It returns "" if the offset alone describes the zone.
func zonedText(at time.Time) string {
	name := at.Location().String()
	if name == "" || name == "UTC" || name == "Local" {
		return ""
	}
	text, err := at.MarshalText()
	location, loadErr := loadLocation(name)
	if err != nil || loadErr != nil || at.In(location).Format(time.RFC3339) != at.Format(time.RFC3339) {
		return "" // It is a fixed zone with a name of its own.
	}
	return string(text) + "[" + name + "]"
}

func decodeTime(data []byte, at *time.Time, v reflect.Value) *refusal {
	var text string
	if json.Unmarshal(data, &text) != nil || !strings.HasSuffix(text, "]") {
		return unmarshal(data, at, v)
	}
	instant, name, _ := strings.Cut(strings.TrimSuffix(text, "]"), "[")
	location, err := loadLocation(name)
	if err != nil {
		return refuse("is in the time zone %s, which this machine lacks; import time/tzdata", name)
	}
	if at.UnmarshalText([]byte(instant)) != nil {
		return misfit(data, v)
	}
	*at = at.In(location)
	return nil
}
