// This file has Main, and the command line of an agent that is started directly.

package chidori

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"

	pb "chidori.invalid/chidori/chidoriv1"
)

const (
	exitFailed      = 1
	exitUsage       = 2
	exitDiverged    = 3
	exitInterrupted = 130
)

var (
	// Values that are not JSON, but were surely not meant as text: Python's True or None, or a mistyped list or object.
	almostJSON = regexp.MustCompile(`(?s)^\s*((?i:true|false|null)|None|[\[{]\s*['"].*[\]}])\s*$`)
	inputPair  = regexp.MustCompile(`^\w[\w.-]*=`)
)

// Main runs main as a durable agent, and then exits the process. Call it from the program's own func main. The run's
// input is decoded as I, and its output is the O that main returns.
//
// Under "chidorictl run", Main executes the run that the daemon started. Otherwise it starts an attached run, takes -i,
// --id and --model from the command line, and prints the output.
func Main[I, O any](main func(context.Context, I) (O, error)) {
	if token, isLaunched := os.LookupEnv("CHIDORI_RUN_TOKEN"); isLaunched {
		os.Unsetenv("CHIDORI_RUN_TOKEN") // so that a program which the agent starts does not take itself for the agent
		os.Exit(serveLaunched(agentOf(main), token))
	}
	os.Exit(serveAttached(agentOf(main)))
}

func serveLaunched(main agent, token string) int {
	ctx := context.Background()
	client, err := Connect(ctx, ClientOptions{})
	if err != nil {
		return printError(err, exitFailed)
	}
	// The session waits for a daemon that is lost.
	if err := client.greet(ctx); err != nil && !errors.Is(err, ErrUnavailable) {
		return printError(err, exitFailed)
	}
	root, _ := filepath.EvalSymlinks(os.Getenv("CHIDORI_PINNED_ROOT"))
	s := newSession(token, sites(cmp.Or(root, ".")))
	// Exit as if killed. The run continues in another process, so the agent's deferred calls must not run yet.
	s.onStop = func(why error) {
		if s.closeMessage.GetReason() == pb.Reason_REASON_FINISHED || errors.Is(why, errParked) {
			os.Exit(0)
		}
		os.Exit(printError(why, exitFailed))
	}
	client.drive(ctx, s, main)
	return exitFailed
}

func serveAttached(main agent) int {
	input, options, err := parseArguments(os.Args[1:])
	if err != nil {
		return printError(err, exitUsage)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	client, err := Connect(ctx, ClientOptions{})
	if err != nil {
		return printError(err, exitFailed)
	}
	defer client.Close()
	started, err := client.start(ctx, filepath.Base(os.Args[0]), input, options)
	if err != nil {
		return printError(err, exitFailed)
	}
	id := started.Run.Id
	fmt.Fprintln(os.Stderr, "run", id)
	output, err := client.execute(ctx, main, id, started.Token)
	switch {
	case err == nil:
		var indented bytes.Buffer
		_ = json.Indent(&indented, output, "", "  ") // It fails only for an empty output, which is null.
		fmt.Println(cmp.Or(indented.String(), "null"))
		return 0
	case ctx.Err() != nil:
		fmt.Fprintf(os.Stderr, "run %s is interrupted; to go on, start it again with --id %s\n", id, id)
		return exitInterrupted
	case errors.Is(err, ErrDiverged):
		return printError(err, exitDiverged)
	case errors.Is(err, ErrStopped):
		return printError(err, exitFailed)
	}
	fmt.Fprintf(os.Stderr, "run %s failed: %v\nfor more: chidorictl show %s\n", id, err, id)
	return exitFailed
}

func printError(err error, code int) int {
	fmt.Fprintln(os.Stderr, "error:", err)
	return code
}

// parseArguments reads -i, --id and --model, and skips all other words, which are the agent's own.
func parseArguments(words []string) (input any, options RunOptions, err error) {
	var parts []json.RawMessage
	for i := 0; i < len(words); i++ {
		flag, value, hasValue := strings.Cut(words[i], "=")
		if flag != "-i" && flag != "--input" && flag != "--id" && flag != "--model" {
			continue
		}
		if !hasValue {
			if i++; i == len(words) {
				return nil, options, fmt.Errorf("%s needs a value", flag)
			}
			value = words[i]
		}
		switch flag {
		case "--id":
			options.ID = value
		case "--model":
			options.Model = value
		default:
			if i+1 < len(words) && inputPair.MatchString(words[i+1]) {
				return nil, options, fmt.Errorf("'%s' is not part of the input; give each key=value its own -i", words[i+1])
			}
			part, err := parseInput(value)
			if err != nil {
				return nil, options, fmt.Errorf("%w; -i takes JSON, key=value or @file", err)
			}
			parts = append(parts, part)
		}
	}
	if len(parts) == 1 {
		return parts[0], options, nil
	}
	merged := map[string]json.RawMessage{}
	for _, part := range parts {
		var members map[string]json.RawMessage
		if json.Unmarshal(part, &members) != nil {
			return nil, options, errors.New("to be combined, each -i must be key=value or a JSON object")
		}
		maps.Copy(merged, members)
	}
	return merged, options, nil
}

// parseInput reads the value of one -i flag: JSON, key=value or @file.
func parseInput(word string) (data []byte, err error) {
	data = []byte(word)
	key, text, isPair := strings.Cut(word, "=")
	if path, isFile := strings.CutPrefix(word, "@"); isFile {
		if data, err = os.ReadFile(path); err != nil {
			return nil, err
		}
	} else if isPair && key != "" && strings.IndexAny(strings.TrimSpace(word), `{["`) != 0 {
		if err := requirePlainText(key, text); err != nil {
			return nil, err
		}
		return json.Marshal(map[string]any{key: parseValue(text)})
	}
	if !json.Valid(data) {
		return nil, errors.New("the input is not valid JSON")
	}
	return data, nil
}

// requirePlainText refuses a value that would be taken as text, but was probably meant as JSON or as a file.
func requirePlainText(key, text string) error {
	asText := fmt.Sprintf(`or for text: -i '%s="..."'`, key)
	if !json.Valid([]byte(text)) && almostJSON.MatchString(text) {
		return fmt.Errorf("the value of %s is not JSON, and would be text; write true, false, null or JSON with double quotes, %s", key, asText)
	}
	if path, isFile := strings.CutPrefix(text, "@"); isFile {
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			return fmt.Errorf(`the value of %s would be text, not that file; for its content: -i %s="$(cat FILE)", %s`, key, key, asText)
		}
	}
	return nil
}

// parseValue reads text as JSON if possible. A number whose spelling would be lost, such as 1.10, stays text.
func parseValue(text string) any {
	if !json.Valid([]byte(text)) {
		return text
	}
	value, _ := decoded[any]([]byte(text), nil, "")
	if _, isFloat := value.(float64); isFloat {
		if written, _ := encode(value, "", defaultLimits); string(written) != text {
			return text
		}
	}
	return json.RawMessage(text)
}
