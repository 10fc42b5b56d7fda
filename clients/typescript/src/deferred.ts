/** A promise with its `resolve` and `reject` functions, like `Promise.withResolvers`, which Node 20 lacks. */
export class Deferred<T> {
  resolve!: (value: T) => void;
  reject!: (reason: unknown) => void;
  readonly promise = new Promise<T>((resolve, reject) => Object.assign(this, { resolve, reject }));
}
