// A support agent. The daemon records each call, so after a crash the run goes on from where it was.
package main

import (
	"context"
	"errors"
	"fmt"

	"chidori.invalid/chidori"
)

const (
	triagePrompt = "You work in a shop's support team. Refund an order only if it arrived broken, or never arrived."
	replyPrompt  = "Write a short, kind reply to the customer. Search the help pages for any fact that you need."
)

type Ticket struct {
	Order   string `json:"order"`
	Message string `json:"message"`
}

type Decision struct {
	Action string `json:"action"`
	Reason string `json:"reason"`
}

// A schema that is made from the struct could not list the actions.
var decisionSchema = map[string]any{
	"type": "object",
	"properties": map[string]any{
		"action": map[string]any{"type": "string", "enum": []string{"refund", "answer"}},
		"reason": map[string]any{"type": "string"},
	},
	"required":             []string{"action", "reason"},
	"additionalProperties": false,
}

type Outcome struct {
	RefundedCents int    `json:"refunded_cents"`
	Reply         string `json:"reply"`
}

type Refund struct {
	Order string `json:"order"`
	Cents int    `json:"cents"`
}

type Search struct {
	Query string `json:"query"`
}

// A tool is subject to policy.toml. An idempotent one is safe to run again if a crash interrupts it.
var refund = chidori.Tool[Refund, string]{
	Name:        "refund",
	Description: "Refund an order, and return the receipt.",
	Idempotent:  true,
	Func: func(ctx context.Context, args Refund) (string, error) {
		return refundOrder(args.Order, args.Cents, chidori.IdempotencyKey(ctx))
	},
}

var searchHelp = chidori.Tool[Search, []string]{
	Name:        "search_help",
	Description: "Search the shop's help pages.",
	Idempotent:  true,
	Func:        func(_ context.Context, args Search) ([]string, error) { return searchHelpPages(args.Query), nil },
}

func handle(ctx context.Context, ticket Ticket) (outcome Outcome, err error) {
	// A step is work that is safe to repeat, such as a lookup.
	order, err := chidori.Step(ctx, "find order", func(context.Context) (Order, error) {
		return findOrder(ticket.Order)
	}, ticket.Order)
	if err != nil {
		return outcome, err
	}
	facts := fmt.Sprintf("The customer bought a %s, and writes: %s", order.Item, ticket.Message)

	// The model decides whether to refund, and the code decides how much.
	decision, err := chidori.Prompt[Decision](ctx, facts, chidori.PromptOptions{System: triagePrompt, Schema: decisionSchema})
	if err != nil {
		return outcome, err
	}
	if decision.Action == "refund" {
		switch receipt, err := refund.Call(ctx, Refund{ticket.Order, order.Cents}); {
		case err == nil:
			outcome.RefundedCents = order.Cents
			facts += fmt.Sprintf("\nWe have refunded it, with receipt %s.", receipt)
		case errors.Is(err, chidori.ErrDenied):
			facts += "\nWe cannot refund it."
		default:
			return outcome, err
		}
	}

	// Here the model chooses its own calls, until it has an answer.
	options := chidori.PromptOptions{System: replyPrompt, Tools: []chidori.Toolset{searchHelp}}
	outcome.Reply, err = chidori.Prompt[string](ctx, facts, options)
	return outcome, err
}

func main() {
	chidori.Main(handle)
}
