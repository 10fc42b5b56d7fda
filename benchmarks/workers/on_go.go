// The worker for chidorid, on the Go SDK with its defaults. It does what agent.py does, but for chats.
//
// It is built from the SDK's folder, and so needs no module of its own.
package main

import (
	"context"
	"crypto/rand"
	"crypto/sha3"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"chidori.invalid/chidori"
)

var (
	hangAt     = os.Getenv("HANG_AT")
	resume     = os.Getenv("RESUME")
	hasRunStep atomic.Bool
)

type message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// monotonic reads the clock that Python's time.monotonic reads.
func monotonic() float64 {
	var now unix.Timespec
	check(unix.ClockGettime(unix.CLOCK_MONOTONIC, &now))
	return float64(now.Nano()) / 1e9
}

func report(event string, index int, seconds float64) {
	fmt.Printf(`{"event": %q, "at": %f, "index": %d, "seconds": %f}`+"\n", event, monotonic(), index, seconds)
}

func text(seed, size int) string {
	return base64.StdEncoding.EncodeToString(sha3.SumSHAKE128([]byte(strconv.Itoa(seed)), size*3/4))
}

func reply(index int) message {
	hangs := strconv.Itoa(index) == hangAt
	if hangs || resume != "" && !hasRunStep.Swap(true) {
		report("step", index, 0)
	}
	if hangs {
		time.Sleep(time.Hour)
	}
	content := make([]byte, 750)
	rand.Read(content)
	return message{"assistant", base64.StdEncoding.EncodeToString(content)}
}

func agent(ctx context.Context, steps int) (any, error) {
	if resume != "" {
		report("replaying", 0, 0)
	}
	for index := range steps {
		step := func(context.Context) (message, error) { return reply(index), nil }
		if _, err := chidori.Step(ctx, "step", step, index, text(index, 200)); err != nil {
			return nil, err
		}
	}
	return nil, nil
}

func main() {
	ctx := context.Background()
	client, err := chidori.Connect(ctx, chidori.ClientOptions{})
	check(err)
	run := func(id string, steps int) {
		_, err := chidori.Run(ctx, client, agent, steps, chidori.RunOptions{ID: id})
		check(err)
	}

	report("ready", 0, 0)
	if resume != "" {
		steps, err := strconv.Atoi(os.Getenv("STEPS"))
		check(err)
		run(resume, steps)
	}
	var job struct {
		Name        string
		Steps, Runs int
	}
	for jobs := json.NewDecoder(os.Stdin); jobs.Decode(&job) == nil; {
		started := monotonic()
		var runs sync.WaitGroup
		for k := range job.Runs {
			runs.Go(func() { run(fmt.Sprintf("%s-%d", job.Name, k), job.Steps) })
		}
		runs.Wait()
		report("done", 0, monotonic()-started)
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
