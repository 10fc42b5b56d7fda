/** The language's values as JavaScript's own, and back. */

export function build(value: any, last: unknown): any {
  if (Array.isArray(value)) return value.map((item) => build(item, last));
  if (typeof value !== "object" || value === null || value instanceof Uint8Array) return value;
  switch (value.is) {
    case "last":
      return last;
    case "int":
      return BigInt(value.text);
    case "float":
      return Number(value.text);
    case "bytes":
      return Buffer.from(value.hex, "hex");
    case "cut":
      return `${value.text}😀`.slice(0, -1);
    case "time":
      return new Date(value.text);
    default:
      return mapValues(value, (item) => build(item, last));
  }
}

export function describe(value: unknown): unknown {
  if (value instanceof Uint8Array) return { is: "bytes", hex: Buffer.from(value).toString("hex") };
  if (typeof value === "bigint") return { is: "int", text: String(value) };
  if (Object.is(value, -0)) return { is: "float", text: "-0.0" };
  if (Array.isArray(value)) return value.map(describe);
  return typeof value === "object" && value !== null ? mapValues(value, describe) : value;
}

function mapValues(record: object, change: (item: unknown) => unknown): object {
  return Object.fromEntries(Object.entries(record).map(([key, item]) => [key, change(item)]));
}
