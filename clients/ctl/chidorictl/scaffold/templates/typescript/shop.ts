/** Stands in for your own systems: a database of orders, a payment provider and help pages. */

export interface Order {
  item: string;
  cents: number;
}

const ORDERS = new Map<string, Order>([
  ["A1", { item: "kettle", cents: 2400 }],
  ["A2", { item: "sofa", cents: 89000 }],
]);
const HELP = ["A refund reaches your card within five days.", "Delivery takes two days, and is free over $50."];

export function findOrder(order: string): Order {
  const found = ORDERS.get(order);
  if (!found) throw new Error(`there is no order ${order}; try A1 or A2`);
  return found;
}

/** Pass the key to your payment provider, so that a repeated request refunds only once. */
export function refund(order: string, cents: number, idempotencyKey: string): string {
  console.log(`refunded ${cents} cents for ${order}, with key ${idempotencyKey}`);
  return `R-${order}`;
}

export function searchHelp(query: string): string[] {
  const words = query.toLowerCase().match(/\S+/g) ?? [];
  return HELP.filter((page) => words.some((word) => page.toLowerCase().includes(word)));
}
