package chidori

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"strings"
	"time"
)

const defaultMaxTurns = 10

// PromptOptions are all optional.
type PromptOptions struct {
	Model       string         `json:"model,omitzero"`
	System      string         `json:"system,omitzero"`
	MaxTokens   int            `json:"max_tokens,omitzero"`
	Temperature *float64       `json:"temperature,omitzero"`
	Cache       bool           `json:"cache,omitzero"`
	Options     map[string]any `json:"options,omitzero"` // passed to the provider as they are
	Timeout     time.Duration  `json:"-"`
	Tools       []Toolset      `json:"-"`
	MaxTurns    int            `json:"-"` // of Prompt's tool loop; by default 10
	Schema      any            `json:"-"` // the reply's JSON Schema; by default Prompt makes it from its type

	// OnDelta streams the reply. It is called on the caller's goroutine, and replay gives the same deltas.
	OnDelta func(Delta) `json:"-"`
}

// A Delta is a piece of a streamed reply. After a "reset", discard the earlier pieces: a new attempt follows.
type Delta struct {
	Kind string // "text", "reasoning", "tool_call" or "reset"
	Text string
}

// A Message is one turn of a conversation.
type Message struct {
	Role    string `json:"role"`    // "user", "assistant" or "system"
	Content any    `json:"content"` // a string, or a []Block
}

// A Block is part of a message, such as a text or an image. docs/protocol.md lists the types and their keys.
type Block = map[string]any

// A ToolCall is a model's wish to use a tool.
type ToolCall struct {
	ID    string
	Name  string
	Input json.RawMessage // an object; a string if the model wrote something else
}

// A Response is one turn of a model.
type Response struct {
	Model      string   `json:"model"`
	Blocks     []Block  `json:"content"`
	StopReason string   `json:"stop_reason"`
	Usage      Usage    `json:"usage"`
	CostUSD    *float64 `json:"cost_usd"` // nil if the price is unknown
}

// Usage has counts that do not overlap: InputTokens leaves out cache reads and writes.
type Usage struct {
	InputTokens         int `json:"input_tokens"`
	OutputTokens        int `json:"output_tokens"`
	CacheCreationTokens int `json:"cache_creation_tokens"`
	CacheReadTokens     int `json:"cache_read_tokens"`
}

// Text joins the text blocks.
func (r *Response) Text() string {
	var joined strings.Builder
	for _, block := range r.Blocks {
		if text, ok := block["text"].(string); ok && block["type"] == "text" {
			joined.WriteString(text)
		}
	}
	return joined.String()
}

// ToolCalls are the tools that the model wants used, in its order.
func (r *Response) ToolCalls() (calls []ToolCall) {
	for _, block := range r.Blocks {
		if block["type"] == "tool_call" {
			id, _ := block["id"].(string)
			name, _ := block["name"].(string)
			input, _ := encode(block["input"], "input", defaultLimits) // It came from the journal.
			calls = append(calls, ToolCall{id, name, input})
		}
	}
	return calls
}

// Message is this turn, to append to the conversation.
func (r *Response) Message() Message { return Message{"assistant", r.Blocks} }

// Respond asks a model for one turn of a conversation. It runs no tool.
func Respond(ctx context.Context, messages []Message, options PromptOptions) (*Response, error) {
	tools, err := options.offerTools(ctx)
	if err != nil {
		return nil, err
	}
	return options.turn(ctx, messages, tools)
}

// Prompt gives the text of a model's reply if T is string, and else the reply parsed as T. With tools, it runs the
// whole loop, with each turn and tool recorded.
func Prompt[T any](ctx context.Context, text string, options PromptOptions) (reply T, err error) {
	parse := func(text string) (T, error) { return any(text).(T), nil }
	if _, isText := any(reply).(string); !isText || options.Schema != nil {
		if options.Schema, parse, err = replyShape[T](options.Schema); err != nil {
			return reply, newError(ErrInvalidCall, "the reply has no usable schema: %v", err)
		}
	}
	response, err := options.converse(ctx, []Message{{"user", text}})
	if err != nil {
		return reply, err
	}
	if reply, err = parse(response.Text()); err != nil {
		return reply, replyError(response, "the reply does not fit the schema: %v", err)
	}
	return reply, nil
}

func (o PromptOptions) converse(ctx context.Context, messages []Message) (*Response, error) {
	maxTurns := cmp.Or(o.MaxTurns, defaultMaxTurns)
	if maxTurns < 1 {
		return nil, newError(ErrInvalidCall, "MaxTurns must be at least 1")
	}
	tools, err := o.offerTools(ctx)
	if err != nil {
		return nil, err
	}
	for turn := 1; ; turn++ {
		response, err := o.turn(ctx, messages, tools)
		if err != nil {
			return nil, err
		}
		calls, stop := response.ToolCalls(), response.StopReason
		switch {
		case (stop == "max_tokens" || stop == "refusal") && (o.Schema != nil || len(calls) > 0):
			return nil, replyError(response, "the reply is incomplete: it stopped for %s", stop)
		case len(calls) == 0 && stop != "pause_turn":
			return response, nil
		case turn == maxTurns: // A tool whose result the model would never see must not run.
			return nil, replyError(response, "the model still wants tools after max_turns=%d", maxTurns)
		}
		messages = append(messages, response.Message())
		// One after another: tools have effects, and the model may have meant their order.
		results := make([]Block, len(calls))
		for i, call := range calls {
			if results[i], err = useTool(ctx, tools, call); err != nil {
				return nil, err
			}
		}
		if len(results) > 0 {
			messages = append(messages, Message{"user", results})
		}
	}
}

// offerTools puts MCP tools last, from one call, as every SDK does.
func (o PromptOptions) offerTools(ctx context.Context) (tools []offeredTool, err error) {
	var sets []Toolset
	var remote MCP
	for _, set := range o.Tools {
		if names, ok := set.(MCP); ok {
			remote = append(remote, names...)
		} else {
			sets = append(sets, set)
		}
	}
	if len(remote) > 0 {
		sets = append(sets, remote)
	}
	for _, set := range sets {
		more, err := set.offer(ctx, tools)
		if err != nil {
			return nil, err
		}
		tools = append(tools, more...)
	}
	return tools, nil
}

func (o PromptOptions) turn(ctx context.Context, messages []Message, tools []offeredTool) (*Response, error) {
	c, err := issue(ctx, "prompt", struct {
		PromptOptions
		Tools    []offeredTool `json:"tools,omitempty"`
		Schema   any           `json:"schema,omitzero"`
		Stream   bool          `json:"stream,omitzero"`
		Timeout  float64       `json:"timeout_s,omitzero"`
		Messages []Message     `json:"messages"`
	}{o, tools, o.Schema, o.OnDelta != nil, o.Timeout.Seconds(), messages})
	if err != nil {
		return nil, err
	}
	for delta := c.next(); delta != nil; delta = c.next() {
		if o.OnDelta != nil {
			o.OnDelta(Delta{delta.Kind, delta.Text})
		}
	}
	return decoded[*Response](c.result, c.err, "prompt: result")
}

// replyShape wraps a schema that has no object at the top, since providers want one there.
func replyShape[T any](given any) (schema object, parse func(string) (T, error), err error) {
	shape, err := shapeOf[T](given)
	if err != nil {
		return nil, nil, err
	}
	direct := func(text string) (T, error) { return decoded[T]([]byte(text), shape.check([]byte(text)), "value") }
	if kind := shape.schema["type"]; kind == "object" || kind == nil && shape.schema["properties"] != nil {
		return shape.schema, direct, nil
	}
	inner := maps.Clone(shape.schema)
	schema = object{"type": "object", "properties": object{"value": inner}, "required": []string{"value"}}
	if definitions, ok := inner["$defs"]; ok {
		schema["$defs"] = definitions
		delete(inner, "$defs")
	}
	return schema, func(text string) (reply T, err error) {
		var wrapper struct{ Value json.RawMessage }
		if err := json.Unmarshal([]byte(text), &wrapper); err != nil {
			return reply, err
		}
		return direct(string(wrapper.Value))
	}, nil
}

func replyError(response *Response, format string, args ...any) error {
	err := newError(ErrReply, format, args...)
	err.Data = object{"text": response.Text()}
	return err
}
