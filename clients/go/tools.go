// This file has tools, and runs those that a model asks for.

package chidori

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
)

// A Tool is a function that has a side effect. The policy decides whether it may run, and its result is recorded. A is
// the type of its arguments, a struct or a map, and R is that of its result. Call it with [Tool.Call], or offer it to a
// model in [PromptOptions].
//
// If a crash interrupts a tool, the run pauses until a person says whether it happened. An Idempotent tool runs again
// instead, with the same [IdempotencyKey].
type Tool[A, R any] struct {
	Name        string                              // how models, policy rules and the journal know the tool
	Description string                              // tells a model what the tool does
	Schema      any                                 // the JSON Schema of A; by default made from its fields and their `jsonschema` tags
	Idempotent  bool                                // whether it is safe to repeat
	Retry       *Retry                              // attempts it again if it fails, with the same [IdempotencyKey] and approval
	Func        func(context.Context, A) (R, error) // does the work, and must not change its arguments
}

// Call runs the tool once and records its result or error. Replay returns that without running the tool. The error
// matches [ErrDenied] if the policy or a person does not allow the call.
func (t Tool[A, R]) Call(ctx context.Context, args A) (R, error) {
	result, err := t.record(ctx, args, args)
	return decoded[R](result, err, t.Name+": result")
}

// record makes the call. The journal gets recorded, which in a tool loop is the model's own JSON, and Func gets args.
func (t Tool[A, R]) record(ctx context.Context, recorded any, args A) (json.RawMessage, error) {
	if t.Func == nil {
		return nil, newError(ErrInvalidCall, "the tool %q has no Func", t.Name)
	}
	function := withFunction(t.Name, func(ctx context.Context) (R, error) { return t.Func(ctx, args) }, recorded)
	return perform[json.RawMessage](ctx, t.Name, "tool", struct {
		Name string `json:"name"`
		Args any    `json:"args"`
	}{t.Name, recorded}, function, withRetry(t.Retry), func(c *call) { c.message.Idempotent = t.Idempotent })
}

// A Toolset is one entry of the Tools in [PromptOptions]: a [Tool], or a list of [MCP] tools.
type Toolset interface {
	addTo(*toolOffer) error
}

// A toolOffer is all that a model may use in one conversation.
type toolOffer struct {
	local    []offeredTool
	mcpNames []string
	mcp      []offeredTool // as the daemon lists them for mcpNames
}

// A toolUse says how to serve one tool call: with a tool of the agent's, with an MCP tool, or by telling the model
// of an error.
type toolUse struct {
	Tool    string `json:"tool"`
	MCPTool string `json:"mcp_tool"`
	Error   string `json:"error"`
}

type offeredTool struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	InputSchema any    `json:"input_schema"`

	use func(context.Context, json.RawMessage) (json.RawMessage, error)
}

// badArguments marks arguments from a model that do not fit the tool's schema.
type badArguments struct{ error }

func (t Tool[A, R]) addTo(offer *toolOffer) error {
	shape, err := shapeOf[A](t.Schema)
	if err != nil {
		return newError(ErrInvalidCall, "the tool %q has no usable schema: %v", t.Name, err)
	}
	use := func(ctx context.Context, given json.RawMessage) (json.RawMessage, error) {
		args, err := decoded[A](given, shape.check(given), "args")
		if err != nil {
			return nil, badArguments{err}
		}
		return t.record(ctx, given, args)
	}
	offer.local = append(offer.local, offeredTool{t.Name, t.Description, shape.schema, use})
	return nil
}

// MCP is a [Toolset] of tools that the daemon runs. Each name is that of an MCP server, for all of its tools, or has
// the form "server.tool".
type MCP []string

func (names MCP) addTo(offer *toolOffer) error {
	offer.mcpNames = append(offer.mcpNames, names...)
	return nil
}

// Every SDK tells a model of an error in the same words, so that a run replays under any of them.
var namesForModels = map[string]string{
	"chidori.Timeout":      "TimeoutError",
	"chidori.FileNotFound": "FileNotFoundError",
	"chidori.FileError":    "OSError",
}

// useTool runs one tool call, and returns the result for the model. A tool's error becomes a result too, since the
// model may know what to do about it.
func useTool(ctx context.Context, tools []offeredTool, call ToolCall, use toolUse) (Block, error) {
	failed := func(format string, args ...any) (Block, error) {
		return Block{"type": "tool_result", "id": call.ID, "is_error": true, "content": fmt.Sprintf(format, args...)}, nil
	}
	var result json.RawMessage
	var err error
	if use.MCPTool != "" {
		result, err = Call[json.RawMessage](ctx, "call_tool", object{"name": use.MCPTool, "args": call.Input})
	} else if i := slices.IndexFunc(tools, func(tool offeredTool) bool { return tool.Name == use.Tool }); i >= 0 {
		result, err = tools[i].use(ctx, call.Input)
	} else { // A lax replay may name a tool that the agent no longer has.
		return failed("%s", cmp.Or(use.Error, "there is no tool "+call.Name))
	}
	if _, ok := errors.AsType[badArguments](err); ok {
		return failed("invalid arguments: %v", err)
	}
	if recorded, ok := err.(*Error); ok && recorded.Seq != 0 && !errors.Is(err, ErrStopped) && ctx.Err() == nil {
		name := strings.TrimPrefix(recorded.Type[strings.LastIndex(recorded.Type, ":")+1:], "chidori.")
		return failed("%s: %v", cmp.Or(namesForModels[recorded.Type], name), err)
	}
	content := string(result)
	if err == nil && strings.HasPrefix(content, `"`) {
		err = json.Unmarshal(result, &content)
	}
	return Block{"type": "tool_result", "id": call.ID, "content": content}, err
}

// A shape is a JSON Schema, both as it is shown to a model and as it is compiled for checking.
type shape struct {
	schema   object
	resolved *jsonschema.Resolved
}

func shapeOf[T any](given any) (s shape, err error) {
	if given == nil {
		if given, err = jsonschema.For[T](nil); err != nil {
			return s, err
		}
	}
	data, err := json.Marshal(given)
	if err != nil {
		return s, err
	}
	if string(data) == "true" { // the schema of any
		data = []byte("{}")
	}
	var parsed jsonschema.Schema
	if s.schema, err = decoded[object](data, json.Unmarshal(data, &parsed), "the schema"); err == nil {
		s.resolved, err = parsed.Resolve(nil)
	}
	return s, err
}

// check validates data. It names the first fault in a fixed order, because the text goes into the next prompt, which
// replay compares.
func (s shape) check(data []byte) error {
	var value any
	if err := json.Unmarshal(data, &value); err != nil {
		return err
	}
	if s.resolved.Validate(value) == nil {
		return nil
	}
	members, _ := value.(object)
	root := s.resolved.Schema()
	for _, name := range root.Required {
		if _, ok := members[name]; !ok {
			return fmt.Errorf("%s is required", name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		part := cmp.Or(root.Properties[name], root.AdditionalProperties)
		if part == nil {
			continue
		}
		if resolved, err := part.CloneSchemas().Resolve(nil); err == nil && resolved.Validate(members[name]) != nil {
			return fmt.Errorf("%s is not allowed by the schema", name)
		}
	}
	return errors.New("the value is not allowed by the schema")
}
