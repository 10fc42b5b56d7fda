package values

import (
	"encoding/json"
	"math"
	"math/big"
	"reflect"
	"strings"
	"testing"
	"time"
)

type embedded struct{ Depth int }

type record struct {
	embedded
	Blob    []byte `json:"blob"`
	Wide    uint64 `json:"wide,string"`
	Absent  *int   `json:"absent,omitempty"`
	Skipped int    `json:"-"`
	At      time.Time
	ByID    map[int]string
	Loose   any
}

func TestAValueComesBackTheSame(t *testing.T) {
	loose := []any{int64(1<<53 + 1), uint64(math.MaxUint64), 1.0, []byte{0, 255}, map[string]any{"$bytes": "mine"}, "<a>"}
	sent := record{embedded{2}, []byte{255}, 1 << 63, nil, 0, time.Unix(0, 0).UTC(), map[int]string{7: "x"}, loose}
	data, err := Encode(sent, "v", 10)
	want := `{"Depth":2,"blob":{"$bytes":"/w=="},"wide":"9223372036854775808","At":"1970-01-01T00:00:00Z","ByID":{"7":"x"},` +
		`"Loose":[9007199254740993,18446744073709551615,1.0,{"$bytes":"AP8="},{"$$bytes":"mine"},"<a>"]}`
	if err != nil || string(data) != want {
		t.Fatalf("got %s, %v", data, err)
	}
	var back record
	if err := Decode(data, &back, "v"); err != nil || !reflect.DeepEqual(back, sent) {
		t.Fatalf("got %#v, %v", back, err)
	}
}

func TestARefusalHasThePath(t *testing.T) {
	cycle := map[string]any{}
	cycle["a"] = cycle
	for want, value := range map[string]any{
		"v.a[1] is NaN":              map[string]any{"a": []float64{1, math.NaN()}},
		"v[0] is wider than 64 bits": []any{new(big.Int).Lsh(big.NewInt(1), 64)},
		"v.Loose is a chan int":      record{Loose: make(chan int)},
		"has no exported field":      struct{ hidden int }{1},
		"contains itself":            cycle,
	} {
		if _, err := Encode(value, "v", 10); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestNothingIsRoundedToFit(t *testing.T) {
	for data, target := range map[string]any{
		"[9007199254740993]": new([]float64), "[300]": new([]int8), "[1.5]": new([]int), `[{"$bytes":""}]`: new([]string),
	} {
		if err := Decode([]byte(data), target, "v"); err == nil || !strings.HasPrefix(err.Error(), "v[0] is ") {
			t.Errorf("%s gave %v", data, err)
		}
	}
}

func TestAResultKeepsItsTimeZoneAndLosesNoField(t *testing.T) {
	berlin, _ := time.LoadLocation("Europe/Berlin")
	at := time.Date(2026, 3, 28, 9, 0, 0, 0, berlin)
	data, _ := EncodeResult(record{At: at, Loose: at}, "v", 10)
	var back record
	if err := Decode(data, &back, "v"); err != nil || !back.At.AddDate(0, 0, 1).Equal(at.AddDate(0, 0, 1)) {
		t.Errorf("got %v, %v", back.At, err)
	}
	if argument, _ := Encode(at, "v", 10); string(argument) != `"2026-03-28T09:00:00+01:00"` || back.Loose != at.Format(time.RFC3339) {
		t.Errorf("got %s and %v", argument, back.Loose)
	}
	type cart struct{ Total, discount int }
	if _, err := EncodeResult([]cart{{1, 0}, {1, 2}}, "v", 10); err == nil || !strings.HasPrefix(err.Error(), "v[1] has the unexported field discount") {
		t.Errorf("got %v", err)
	}
}

type selfDecoding struct {
	At  time.Time
	raw []byte
}

func (s *selfDecoding) UnmarshalJSON(data []byte) error {
	type plain selfDecoding
	s.raw = data
	return json.Unmarshal(data, (*plain)(s))
}

func TestAResultThatDecodesItselfGetsPlainJSON(t *testing.T) {
	berlin, _ := time.LoadLocation("Europe/Berlin")
	at := time.Date(2026, 3, 28, 9, 0, 0, 0, berlin)
	type result struct {
		Own   selfDecoding
		After time.Time
	}
	for _, raw := range [][]byte{nil, []byte("{}")} {
		var back result
		data, err := EncodeResult(result{selfDecoding{at, raw}, at}, "v", 10)
		if err == nil {
			err = Decode(data, &back, "v")
		}
		if err != nil || !back.Own.At.Equal(at) || back.After.Location().String() != "Europe/Berlin" {
			t.Errorf("got %v, %v", back, err)
		}
	}
}
