// This file stands in for your own systems: a database of orders, a payment provider and help pages.

package main

import (
	"fmt"
	"slices"
	"strings"
)

type Order struct {
	Item  string `json:"item"`
	Cents int    `json:"cents"`
}

var (
	orders    = map[string]Order{"A1": {"kettle", 2400}, "A2": {"sofa", 89000}}
	helpPages = []string{"A refund reaches your card within five days.", "Delivery takes two days, and is free over $50."}
)

func findOrder(order string) (Order, error) {
	found, ok := orders[order]
	if !ok {
		return found, fmt.Errorf("there is no order %s; try A1 or A2", order)
	}
	return found, nil
}

// Pass the key to your payment provider, so that a repeated request refunds only once.
func refundOrder(order string, cents int, idempotencyKey string) (string, error) {
	fmt.Printf("refunded %d cents for %s, with key %s\n", cents, order, idempotencyKey)
	return "R-" + order, nil
}

func searchHelpPages(query string) (found []string) {
	words := strings.Fields(strings.ToLower(query))
	for _, page := range helpPages {
		if slices.ContainsFunc(words, func(word string) bool { return strings.Contains(strings.ToLower(page), word) }) {
			found = append(found, page)
		}
	}
	return found
}
