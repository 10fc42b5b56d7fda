package main

import (
	"encoding/hex"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"time"
)

const maxSafeInteger = 1<<53 - 1

// build makes Go's own values of those that a scenario describes.
func build(value, last any) any {
	described, _ := value.(object)
	text, _ := described["text"].(string)
	switch described["is"] {
	case "last":
		return last
	case "int":
		wide, _ := new(big.Int).SetString(text, 10)
		if wide.IsInt64() {
			return wide.Int64()
		} else if wide.IsUint64() {
			return wide.Uint64()
		}
		return wide
	case "float":
		return must(strconv.ParseFloat(text, 64))
	case "bytes":
		return must(hex.DecodeString(described["hex"].(string)))
	case "cut":
		return text + "\xf0"
	case "time":
		return must(time.Parse(time.RFC3339, text))
	}
	return mapped(value, func(item any) any { return build(item, last) })
}

func describe(value any) any {
	switch value := value.(type) {
	case []byte:
		return object{"is": "bytes", "hex": hex.EncodeToString(value)}
	case uint64:
		return object{"is": "int", "text": fmt.Sprint(value)}
	case int64:
		if value > maxSafeInteger || value < -maxSafeInteger {
			return object{"is": "int", "text": fmt.Sprint(value)}
		}
	case float64:
		if value == 0 && math.Signbit(value) {
			return object{"is": "float", "text": "-0.0"}
		}
	}
	return mapped(value, describe)
}

func mapped(value any, change func(any) any) any {
	switch value := value.(type) {
	case []any:
		items := make([]any, len(value))
		for i, item := range value {
			items[i] = change(item)
		}
		return items
	case object:
		members := object{}
		for key, item := range value {
			members[key] = change(item)
		}
		return members
	}
	return value
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
