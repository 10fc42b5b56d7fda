// An attached agent that counts signals, and the back end that sends them one at a time.
package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"chidori.invalid/chidori"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	ctx := context.Background()
	client := must(chidori.Connect(ctx, chidori.ClientOptions{}))
	defer client.Close()
	counted, ready := must(os.Create("counted")), make(chan struct{}, 1)
	add := chidori.Tool[map[string]int, int]{Name: "add", Func: func(_ context.Context, args map[string]int) (int, error) {
		_, err := fmt.Fprintln(counted, args["number"])
		return args["number"], err
	}}
	sent := 0
	go func() {
		for range ready {
			time.Sleep(50 * time.Millisecond)
			amount := 1
			if _, err := os.Stat("stop"); err == nil {
				amount = 0
			}
			sent += amount
			must(0, client.Signal(ctx, "counter", "add", amount))
		}
	}()
	total := must(chidori.Run(ctx, client, func(ctx context.Context, _ any) (total int, _ error) {
		for {
			ready <- struct{}{}
			amount := must(chidori.WaitSignal[int](ctx, 0, "add")).Payload
			if amount == 0 {
				return total, nil
			}
			total = must(add.Call(ctx, map[string]int{"number": total + amount}))
		}
	}, nil, chidori.RunOptions{ID: "counter"}))
	fmt.Println(total, sent)
}
