// The agent that interprets the conformance scenarios through the Go SDK.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"chidori.invalid/chidori"
)

type object = map[string]any

type operation struct {
	Op, Name, Key, Message, Model, Method, URL, Body, Prompt, Function, Cwd string

	Value, Text, Args, Schema, Command, Stdin any
	Env, Labels                               map[string]string
	Adopt                                     *int
	Keyed, Idempotent, Shout, Pay, Streamed   bool
	Default, Mentions                         *string
	Seconds, Timeout                          float64
	Names, MCP                                []string
	Variants                                  []chidori.Variant
	Do                                        []operation
	Each                                      [][]operation
	Retry                                     *retry
	BeforeAttempt                             int `json:"before_attempt"`
}

type retry struct {
	Attempts     int
	Backoff      float64
	Codes        []int
	OnlyTimeouts bool `json:"only_timeouts"`
}

func (r *retry) policy() *chidori.Retry {
	if r == nil {
		return nil
	}
	policy := &chidori.Retry{Attempts: r.Attempts, Backoff: duration(r.Backoff), Codes: r.Codes}
	if r.OnlyTimeouts {
		policy.On = func(err error) bool { return errors.Is(err, chidori.ErrTimeout) }
	}
	return policy
}

type input struct {
	Program []operation
	Folder  string
}

func main() {
	chidori.Main(func(ctx context.Context, in input) ([]any, error) {
		if in.Folder != "" {
			file, err := os.Open(filepath.Join(in.Folder, "program.json"))
			if err != nil {
				return nil, err
			}
			defer file.Close()
			decoder := json.NewDecoder(file)
			decoder.UseNumber()
			if err := decoder.Decode(&in.Program); err != nil {
				return nil, err
			}
		}
		return interpreter{in.Folder}.results(ctx, in.Program)
	})
}

type interpreter struct{ folder string }

func (in interpreter) results(ctx context.Context, operations []operation) (results []any, err error) {
	var last any
	for _, op := range operations {
		if last, err = in.perform(ctx, op, last); err != nil {
			return nil, err
		}
		results = append(results, last)
	}
	return results, nil
}

func (in interpreter) block(ctx context.Context, operations []operation) (any, error) {
	results, err := in.results(ctx, operations)
	if len(results) == 0 {
		return nil, err
	}
	return results[len(results)-1], nil
}

func (in interpreter) perform(ctx context.Context, op operation, last any) (any, error) {
	body := func(ctx context.Context) (any, error) { return in.block(ctx, op.Do) }
	text, _ := build(op.Text, last).(string)
	switch op.Op {
	case "value":
		return build(op.Value, last), nil
	case "describe":
		return describe(last), nil
	case "effect":
		if op.Keyed {
			text += " " + chidori.IdempotencyKey(ctx)
		}
		return nil, in.effect(text)
	case "gate":
		return nil, in.gate(op.Name)
	case "fail":
		if op.BeforeAttempt != 0 && chidori.Attempt(ctx) >= op.BeforeAttempt {
			return nil, nil
		}
		return nil, errors.New(op.Message)
	case "attempt":
		return chidori.Attempt(ctx), nil
	case "try":
		result, err := body(ctx)
		if err != nil {
			return describeError(err, op.Mentions), nil
		}
		return result, nil
	case "all":
		return in.all(ctx, op.Each)
	case "timeout":
		timed, cancel := chidori.WithTimeout(ctx, duration(op.Seconds))
		defer cancel()
		return body(timed)
	case "step":
		args, _ := build(op.Args, last).([]any)
		if op.Retry != nil {
			return chidori.RetryStep(chidori.WithKey(ctx, op.Key), op.Name, *op.Retry.policy(), body, args...)
		}
		return chidori.Step(chidori.WithKey(ctx, op.Key), op.Name, body, args...)
	case "tool":
		tool := chidori.Tool[object, any]{
			Name: op.Name, Idempotent: op.Idempotent, Retry: op.Retry.policy(),
			Func: func(ctx context.Context, _ object) (any, error) { return body(ctx) },
		}
		return tool.Call(ctx, object{"value": build(op.Value, last)})
	case "prompt":
		options := chidori.PromptOptions{Model: op.Model}
		if op.Shout {
			options.Tools = []chidori.Toolset{shout}
		}
		if op.Pay {
			options.Tools = append(options.Tools, in.pay())
		}
		options.Tools = append(options.Tools, chidori.MCP(op.MCP))
		if options.Schema = op.Schema; op.Schema != nil {
			return chidori.Prompt[any](ctx, text, options)
		}
		return chidori.Prompt[string](ctx, text, options)
	case "respond":
		return in.respond(ctx, op, text)
	case "stream":
		var texts []any
		collect := func(delta chidori.Delta) { texts = append(texts, delta.Text) }
		_, err := chidori.Prompt[string](ctx, text, chidori.PromptOptions{Model: op.Model, OnDelta: collect})
		return texts, err
	case "http":
		return fetch(ctx, op)
	case "exec":
		return execute(ctx, op, last)
	case "input":
		return chidori.Input(ctx, chidori.Question{Prompt: op.Prompt, Default: op.Default, Timeout: duration(op.Timeout)})
	case "sleep":
		return nil, chidori.Sleep(ctx, duration(op.Seconds))
	case "wait_signal":
		return describeSignal(chidori.WaitSignal[any](ctx, 0, op.Names...))
	case "reply":
		signal, err := chidori.WaitSignal[any](ctx, 0, op.Name)
		if err != nil {
			return nil, err
		}
		return signal.Reply(ctx, signal.Payload)
	case "wait_run":
		outcome, err := chidori.WaitRun[any](ctx, op.Name, 0)
		return object{"status": outcome.Status, "output": outcome.Output}, err
	case "poll_signal":
		return describeSignal(chidori.PollSignal[any](ctx, op.Names...))
	case "branch":
		outcomes, err := chidori.Branch[any](ctx, 1, op.Variants...)
		if err == nil && op.Adopt != nil {
			err = chidori.Adopt(ctx, outcomes[*op.Adopt])
		}
		var brief []any
		for _, each := range outcomes {
			brief = append(brief, object{"label": each.Label, "status": each.Status, "output": each.Output})
		}
		return brief, err
	case "label":
		return nil, chidori.Label(ctx, op.Labels)
	case "add":
		amount, err := strconv.Atoi(fmt.Sprint(op.Value))
		if err != nil {
			return nil, err
		}
		return chidori.UpdateMemory(ctx, "", op.Key, func(count int) (int, error) { return count + amount, nil })
	case "call":
		if op.Function == "continue_with" {
			return nil, chidori.ContinueWith(ctx, build(op.Args, last).(object)["input"])
		}
		if op.Function == "patched" {
			return chidori.Patched(ctx, build(op.Args, last).(object)["name"].(string))
		}
		return chidori.Call[any](ctx, op.Function, build(op.Args, last))
	}
	return nil, fmt.Errorf("there is no operation %q", op.Op)
}

func (in interpreter) all(ctx context.Context, blocks [][]operation) (any, error) {
	results, failures := make([]any, len(blocks)), make([]error, len(blocks))
	var group sync.WaitGroup
	for i, block := range blocks {
		group.Go(func() { results[i], failures[i] = in.block(ctx, block) })
	}
	group.Wait()
	return results, cmp.Or(failures...)
}

func (in interpreter) effect(line string) error {
	file, err := os.OpenFile(filepath.Join(in.folder, "effects"), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(file, line)
	return errors.Join(err, file.Close())
}

func (in interpreter) gate(name string) (err error) {
	for tries := 0; err == nil; tries++ {
		if _, err := os.Stat(filepath.Join(in.folder, "open-"+name)); err == nil {
			return nil
		}
		if tries == 0 {
			err = os.WriteFile(filepath.Join(in.folder, "at-"+name), []byte(strconv.Itoa(os.Getpid())), 0o600)
		}
		time.Sleep(10 * time.Millisecond)
	}
	return err
}

var shout = chidori.Tool[struct{ Text string }, string]{
	Name:        "shout",
	Description: "Shout it.",
	Schema: json.RawMessage(`{"additionalProperties": false, "properties": {"text": {"title": "Text", "type": "string"}},
		"required": ["text"], "title": "shout", "type": "object"}`),
	Func: func(_ context.Context, args struct{ Text string }) (string, error) {
		return strings.ToUpper(args.Text), nil
	},
}

func (in interpreter) pay() chidori.Toolset {
	return chidori.Tool[struct{ Cents int }, string]{
		Name:        "pay",
		Description: "Pay.",
		Schema: json.RawMessage(`{"additionalProperties": false, "properties": {"cents": {"title": "Cents", "type": "integer"}},
			"required": ["cents"], "title": "pay", "type": "object"}`),
		Func: func(_ context.Context, args struct{ Cents int }) (string, error) {
			return "paid", in.effect(fmt.Sprintf("paid %d", args.Cents))
		},
	}
}

func (in interpreter) respond(ctx context.Context, op operation, text string) (any, error) {
	options := chidori.PromptOptions{Model: op.Model, Tools: []chidori.Toolset{in.pay()}}
	if op.Streamed {
		options.OnDelta = func(chidori.Delta) {}
	}
	response, err := chidori.Respond(ctx, []chidori.Message{{Role: "user", Content: text}}, options)
	if err != nil {
		return nil, err
	}
	calls := []any{}
	for _, call := range response.ToolCalls() {
		calls = append(calls, object{"id": call.ID, "input": call.Input})
	}
	return object{"text": response.Text(), "calls": calls, "cost_usd": response.CostUSD}, nil
}

func fetch(ctx context.Context, op operation) (any, error) {
	request, err := http.NewRequestWithContext(ctx, op.Method, op.URL, strings.NewReader(op.Body))
	if err != nil {
		return nil, err
	}
	response, err := chidori.Transport{FollowRedirects: true, Retry: op.Retry.policy()}.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return object{"status": response.StatusCode, "body": string(body)}, err
}

func execute(ctx context.Context, op operation, last any) (any, error) {
	options := chidori.ExecOptions{Dir: op.Cwd, Env: op.Env, Timeout: duration(op.Timeout), Retry: op.Retry.policy()}
	switch stdin := build(op.Stdin, last).(type) {
	case string:
		options.Stdin = []byte(stdin)
	case []byte:
		options.Stdin = stdin
	}
	if line, ok := op.Command.(string); ok {
		return chidori.Shell(ctx, line, options)
	}
	argv := []string{}
	for _, word := range op.Command.([]any) {
		argv = append(argv, word.(string))
	}
	return chidori.Exec(ctx, argv, options)
}

func duration(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }

func describeSignal(signal *chidori.Signal[any], err error) (any, error) {
	if signal == nil {
		return nil, err
	}
	return object{"name": signal.Name, "payload": signal.Payload}, nil
}

var kinds = map[string]error{
	"InvalidValue": chidori.ErrInvalidValue, "InvalidCall": chidori.ErrInvalidCall, "Timeout": chidori.ErrTimeout,
	"FileNotFound": fs.ErrNotExist, "TemplateError": chidori.ErrTemplate, "ProviderError": chidori.ErrProvider,
	"ReplyError": chidori.ErrReply, "Rejected": chidori.ErrRejected, "Denied": chidori.ErrDenied, "NotFound": chidori.ErrNotFound,
	"RunCancelled": chidori.ErrRunCancelled,
}

func describeError(err error, mentions *string) object {
	kind := "other"
	for name, sentinel := range kinds {
		if errors.Is(err, sentinel) {
			kind = name
		}
	}
	if mentions != nil {
		return object{"error": kind, "mentions": strings.Contains(err.Error(), *mentions)}
	}
	return object{"error": kind, "message": err.Error()}
}
