// This file asks models: for one turn with Respond, or for a whole tool loop with Prompt.

package chidori

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"
	"time"
)

const defaultMaxTurns = 10

// PromptOptions configure [Prompt] and [Respond]. Every field is optional.
type PromptOptions struct {
	Model       string         `json:"model,omitzero"`       // by default the run's model
	System      string         `json:"system,omitzero"`      // the system prompt
	MaxTokens   int            `json:"max_tokens,omitzero"`  // the most tokens that the reply may have
	Temperature *float64       `json:"temperature,omitzero"` // nil leaves it to the provider
	Cache       bool           `json:"cache,omitzero"`       // asks Anthropic to cache the prompt
	Options     map[string]any `json:"options,omitzero"`     // further fields of the provider's request, passed on unchanged
	Timeout     time.Duration  `json:"-"`                    // how long the provider may take
	Tools       []Toolset      `json:"-"`                    // the tools that the model may use
	MaxTurns    int            `json:"-"`                    // how many turns Prompt's tool loop may take; by default 10
	Schema      any            `json:"-"`                    // the reply's JSON Schema; by default Prompt makes it from its type

	// OnDelta, if set, gets the reply in pieces as they arrive. It is called on the caller's goroutine, and replay
	// gives it the same pieces.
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

// A ToolCall is a model's request to use a tool.
type ToolCall struct {
	ID    string
	Name  string
	Input json.RawMessage // an object; a string if the model wrote something else
}

// A Response is one turn of a model, as [Respond] returns it.
type Response struct {
	Model      string   `json:"model"`
	Blocks     []Block  `json:"content"`
	StopReason string   `json:"stop_reason"` // "end_turn", "tool_use", "stop_sequence", "max_tokens", or the provider's own word
	Usage      Usage    `json:"usage"`
	CostUSD    *float64 `json:"cost_usd"` // nil if the price is unknown
}

// A turnResult is a reply, and what the daemon tells a tool loop to do with it.
type turnResult struct {
	Response
	Next struct {
		Action  string    `json:"action"`  // "answer" or "", "use_tools", "continue" or "fail"
		Key     string    `json:"key"`     // If it is set, the text is an object that holds the answer under it.
		Tools   []toolUse `json:"tools"`   // one for each tool call
		Message string    `json:"message"` // of the error to fail with
	} `json:"next"`
}

// Usage counts the tokens of a turn. The counts do not overlap: InputTokens leaves out cache reads and writes.
type Usage struct {
	InputTokens         int `json:"input_tokens"`
	OutputTokens        int `json:"output_tokens"`
	CacheCreationTokens int `json:"cache_creation_tokens"`
	CacheReadTokens     int `json:"cache_read_tokens"`
}

// Text returns the text blocks, joined.
func (r *Response) Text() string {
	var joined strings.Builder
	for _, block := range r.Blocks {
		if text, ok := block["text"].(string); ok && block["type"] == "text" {
			joined.WriteString(text)
		}
	}
	return joined.String()
}

// ToolCalls returns the tools that the model wants to use, in its order.
func (r *Response) ToolCalls() (calls []ToolCall) {
	for _, block := range r.Blocks {
		if block["type"] == "tool_call" {
			id, _ := block["id"].(string)
			name, _ := block["name"].(string)
			input, _ := encode(block["input"], "input", defaultLimits) // It came from the journal, so it can be encoded.
			calls = append(calls, ToolCall{id, name, input})
		}
	}
	return calls
}

// Message returns this turn as a message, to append to the conversation.
func (r *Response) Message() Message { return Message{"assistant", r.Blocks} }

// Respond asks a model for one turn of a conversation. Any tool calls are returned in the response, and are not run.
func Respond(ctx context.Context, messages []Message, options PromptOptions) (*Response, error) {
	tools, err := options.offerTools(ctx)
	if err != nil {
		return nil, err
	}
	result, err := options.turn(ctx, messages, tools, nil)
	if err != nil {
		return nil, err
	}
	return &result.Response, nil
}

// Prompt asks a model. If T is string, it returns the text of the reply. Otherwise the model is asked for JSON that
// fits T, and the reply is parsed as T.
//
// With Tools, Prompt runs the whole tool loop, and each turn and each tool is recorded. The error matches [ErrProvider]
// if the model cannot be asked, and [ErrReply] if it refuses, is cut off, gives a reply that does not fit, or still
// wants tools after MaxTurns.
func Prompt[T any](ctx context.Context, text string, options PromptOptions) (reply T, err error) {
	var answer shape
	if _, isText := any(reply).(string); !isText || options.Schema != nil {
		if answer, err = shapeOf[T](options.Schema); err != nil {
			return reply, newError(ErrInvalidCall, "the reply has no usable schema: %v", err)
		}
	}
	options.Schema = nil
	result, err := options.runToolLoop(ctx, []Message{{"user", text}}, answer.schema)
	if err != nil {
		return reply, err
	}
	if answer.schema == nil {
		return any(result.Text()).(T), nil
	}
	if reply, err = parseAnswer[T]([]byte(result.Text()), result.Next.Key, answer); err != nil {
		return reply, replyError(&result.Response, "the reply does not fit the schema: %v", err)
	}
	return reply, nil
}

// runToolLoop asks the model, runs the tools that it wants, and repeats until it answers. The daemon judges each reply,
// and says in Next what to do with it, so that every SDK behaves alike.
func (o PromptOptions) runToolLoop(ctx context.Context, messages []Message, answerSchema object) (*turnResult, error) {
	maxTurns := cmp.Or(o.MaxTurns, defaultMaxTurns)
	if maxTurns < 1 {
		return nil, newError(ErrInvalidCall, "MaxTurns must be at least 1")
	}
	tools, err := o.offerTools(ctx)
	if err != nil {
		return nil, err
	}
	for turn := 1; ; turn++ {
		result, err := o.turn(ctx, messages, tools, answerSchema)
		if err != nil {
			return nil, err
		}
		calls, action := result.ToolCalls(), cmp.Or(result.Next.Action, "answer")
		switch {
		case action == "fail":
			return nil, replyError(&result.Response, "%s", result.Next.Message)
		case action == "answer" && len(calls) > 0:
			return nil, newError(ErrInvalidCall, "the daemon is older than this SDK; run `chidorictl daemon restart`")
		case action == "answer":
			return result, nil
		case action == "use_tools" && len(result.Next.Tools) != len(calls):
			return nil, newError(ErrInvalidValue, "the recorded reply's next does not fit its tool calls")
		case turn == maxTurns: // A tool whose result the model would never see must not run.
			return nil, replyError(&result.Response, "the model still wants tools after max_turns=%d", maxTurns)
		}
		messages = append(messages, result.Message())
		// Tools run one after another. They have side effects, and the model may have meant their order.
		results := make([]Block, len(result.Next.Tools))
		for i, use := range result.Next.Tools {
			if results[i], err = useTool(ctx, tools.local, calls[i], use); err != nil {
				return nil, err
			}
		}
		if len(results) > 0 {
			messages = append(messages, Message{"user", results})
		}
	}
}

// offerTools collects the tools that the model may use. It lists all MCP tools with one call, as every SDK does.
func (o PromptOptions) offerTools(ctx context.Context) (tools toolOffer, err error) {
	for _, set := range o.Tools {
		if err := set.addTo(&tools); err != nil {
			return tools, err
		}
	}
	if len(tools.mcpNames) > 0 {
		tools.mcp, err = Call[[]offeredTool](ctx, "list_tools", object{"names": tools.mcpNames})
	}
	return tools, err
}

func (o PromptOptions) turn(ctx context.Context, messages []Message, tools toolOffer, answerSchema object) (*turnResult, error) {
	c, err := issue(ctx, "prompt", struct {
		PromptOptions
		Tools        []offeredTool `json:"tools,omitempty"`
		MCPTools     []offeredTool `json:"mcp_tools,omitempty"`
		Schema       any           `json:"schema,omitzero"`
		AnswerSchema object        `json:"answer_schema,omitzero"`
		Stream       bool          `json:"stream,omitzero"`
		Timeout      float64       `json:"timeout_s,omitzero"`
		Messages     []Message     `json:"messages"`
	}{o, tools.local, tools.mcp, o.Schema, answerSchema, o.OnDelta != nil, o.Timeout.Seconds(), messages}, func(c *call) {
		c.needsDeltas = o.OnDelta != nil
	})
	if err != nil {
		return nil, err
	}
	for delta := c.next(); delta != nil; delta = c.next() {
		if o.OnDelta != nil {
			o.OnDelta(Delta{delta.Kind, delta.Text})
		}
	}
	return decoded[*turnResult](c.result, c.err, "prompt: result")
}

// parseAnswer reads the text of a reply. With a key, that is an object which holds the answer under it.
func parseAnswer[T any](text []byte, key string, answer shape) (reply T, err error) {
	if key != "" {
		var members map[string]json.RawMessage
		if err := json.Unmarshal(text, &members); err != nil {
			return reply, err
		}
		text = members[key]
	}
	return decoded[T](text, answer.check(text), "value")
}

func replyError(response *Response, format string, args ...any) error {
	err := newError(ErrReply, format, args...)
	err.Data = object{"text": response.Text()}
	return err
}
