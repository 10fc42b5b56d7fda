// The agent of tests/clients/go/test_sdk.py. Its input names what it does.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"chidori.invalid/chidori"
)

type input struct{ Do, URL string }

var errSoldOut = errors.New("sold out")

var agents = map[string]func(context.Context, input) (any, error){
	"errors": failing, "race": race, "ask": ask, "model": model, "web": web, "hold": hold, "panic": panicking,
	"large": large,
}

func main() {
	if len(os.Args) > 1 && os.Args[1] == "library" {
		library(context.Background())
		return
	}
	if len(os.Args) > 1 && os.Args[1] == "together" {
		together(context.Background())
		return
	}
	chidori.Main(func(ctx context.Context, in input) (any, error) { return agents[in.Do](ctx, in) })
}

func failing(ctx context.Context, _ input) (any, error) {
	_, err := chidori.Step(ctx, "buy", func(context.Context) (int, error) {
		_, missing := os.Open("nothing")
		return 0, errors.Join(fmt.Errorf("buy: %w", errSoldOut), missing)
	})
	opening, _ := errors.AsType[*fs.PathError](err)
	stock := map[string]int{"pears": 1}
	_, changed := chidori.Step(ctx, "take", func(context.Context) (int, error) { clear(stock); return 1, nil }, stock)
	hasPaid := false
	pay := chidori.Tool[map[string]any, any]{Name: "pay", Func: func(context.Context, map[string]any) (any, error) {
		hasPaid = true
		return nil, nil
	}}
	_, refused := pay.Call(ctx, map[string]any{"cents": rising{new(int)}})
	timed, cancel := chidori.WithTimeout(ctx, 50*time.Millisecond)
	defer cancel()
	late := chidori.Sleep(timed, time.Hour)
	return []bool{
		errors.Is(err, errSoldOut), errors.Is(err, fs.ErrNotExist), !errors.Is(err, io.EOF),
		opening != nil && opening.Path == "nothing", errors.Is(changed, chidori.ErrInvalidValue),
		errors.Is(refused, chidori.ErrInvalidValue) && !hasPaid,
		errors.Is(late, chidori.ErrTimeout), errors.Is(late, context.DeadlineExceeded),
		errors.Is(chidori.Sleep(context.Background(), 1), chidori.ErrInvalidCall),
	}, nil
}

// rising is higher each time that it is read, as if other code were changing it.
type rising struct{ cents *int }

func (r rising) MarshalJSON() ([]byte, error) {
	*r.cents++
	return fmt.Appendf(nil, "%d", *r.cents), nil
}

func large(ctx context.Context, _ input) (any, error) {
	text, err := chidori.Step(ctx, "large", func(context.Context) (string, error) { return strings.Repeat("x", 2e6), nil })
	return len(text), err
}

func panicking(ctx context.Context, _ input) (any, error) {
	return chidori.Step(ctx, "boom", func(context.Context) (int, error) { panic("boom") })
}

func race(ctx context.Context, _ input) (any, error) {
	ended := make(chan string)
	for i := range 8 {
		go func() {
			text, _ := chidori.Step(ctx, "nap", func(ctx context.Context) (string, error) {
				time.Sleep(time.Duration(chidori.Random(ctx).IntN(20)) * time.Millisecond)
				return fmt.Sprint(i), nil
			}, i)
			ended <- text
		}()
	}
	var order []string
	for range 8 {
		order = append(order, <-ended)
	}
	return order, nil
}

func ask(ctx context.Context, _ input) (any, error) {
	var group sync.WaitGroup
	var answer string
	var signal *chidori.Signal[int64]
	var failures [2]error
	group.Go(func() { answer, failures[0] = chidori.Input(ctx, chidori.Question{Prompt: "Go on?"}) })
	group.Go(func() { signal, failures[1] = chidori.WaitSignal[int64](ctx, 0, "n") })
	group.Wait()
	if err := errors.Join(failures[:]...); err != nil {
		return nil, err
	}
	return []any{"pinned", answer, signal.Payload}, nil
}

type pair struct {
	A int `json:"a" jsonschema:"the first"`
	B int `json:"b"`
}

func model(ctx context.Context, _ input) (any, error) {
	add := chidori.Tool[pair, int]{Name: "add", Func: func(_ context.Context, p pair) (int, error) { return p.A + p.B, nil }}
	return chidori.Prompt[[]int](ctx, "Add.", chidori.PromptOptions{Model: "openai:m", Tools: []chidori.Toolset{add}})
}

func web(ctx context.Context, in input) (any, error) {
	var bodies [][]byte
	for _, transport := range []chidori.Transport{{}, {Stream: true}} {
		request, _ := http.NewRequestWithContext(ctx, "POST", in.URL, strings.NewReader("\xff\x00"))
		response, err := (&http.Client{Transport: transport}).Do(request)
		if err != nil {
			return nil, err
		}
		body, err := io.ReadAll(response.Body)
		if err = errors.Join(err, response.Body.Close()); err != nil {
			return nil, err
		}
		bodies = append(bodies, body)
	}
	return bodies, nil
}

func hold(ctx context.Context, _ input) (any, error) {
	return chidori.Tool[struct{}, string]{Name: "hold", Func: func(context.Context, struct{}) (string, error) {
		if err := os.WriteFile("at-hold", nil, 0o600); err != nil {
			return "", err
		}
		for {
			if _, err := os.Stat("open-hold"); err == nil {
				return "held", nil
			}
			time.Sleep(10 * time.Millisecond)
		}
	}}.Call(ctx, struct{}{})
}

func library(ctx context.Context) {
	client, err := chidori.Connect(ctx, chidori.ClientOptions{})
	if err != nil {
		panic(err)
	}
	defer client.Close()
	runs, options := 0, chidori.RunOptions{ID: "lib"}
	leaving, leave := context.WithCancel(ctx)
	double := func(ctx context.Context, n int) (int, error) {
		n, _ = chidori.Step(ctx, "double", func(context.Context) (int, error) { runs++; return 2 * n, nil })
		if leaving.Err() == nil {
			leave()
			<-ctx.Done()
		}
		return n, nil
	}
	_, left := chidori.Run(leaving, client, double, 21, options)
	resumed, _ := chidori.Run(ctx, client, double, 21, options)
	replayed, _ := chidori.Replay(ctx, client, double, "lib")
	_, conflict := chidori.Run(ctx, client, double, 1, options)
	_, diverged := chidori.Replay(ctx, client, func(ctx context.Context, _ int) (time.Time, error) { return chidori.Now(ctx) }, "lib")
	fmt.Println(left, resumed, replayed, runs, errors.Is(conflict, chidori.ErrConflict), errors.Is(diverged, chidori.ErrDiverged))
}

// together executes several runs on one client. One of them leaves while the rest wait, and then the daemon is killed.
func together(ctx context.Context) {
	client, err := chidori.Connect(ctx, chidori.ClientOptions{})
	if err != nil {
		panic(err)
	}
	defer client.Close()
	var begun, ended sync.WaitGroup
	proceed, outputs := make(chan struct{}), make([]int, 8)
	square := func(ctx context.Context, n int) (int, error) {
		n, _ = chidori.Step(ctx, "square", func(context.Context) (int, error) { return n * n, nil })
		begun.Done()
		<-proceed
		return chidori.Step(ctx, "add", func(context.Context) (int, error) { return n + 1, nil })
	}
	begun.Add(len(outputs))
	for n := range outputs {
		ended.Go(func() { outputs[n], _ = chidori.Run(ctx, client, square, n, chidori.RunOptions{}) })
	}
	begun.Wait()
	leaving, leave := context.WithCancel(ctx)
	_, left := chidori.Run(leaving, client, func(ctx context.Context, _ int) (int, error) {
		leave()
		<-ctx.Done()
		return 0, nil
	}, 0, chidori.RunOptions{})
	held, _ := chidori.Run(ctx, client, hold, input{}, chidori.RunOptions{})
	close(proceed)
	ended.Wait()
	fmt.Println(left, held, outputs)
}
