/** Taking credentials out of the requests and responses that errors carry. */

const CREDENTIAL =
  /auth(?!enticate$|or$|ority$)|cookie|secret|passw|credential|signature|session|jwt|token(?!s)|(?<!idempotency[-_])key(?!word)|^sig$/i;

export function cleanUrl(url: string): string {
  return url
    .replace(/^([^/?#]*\/\/)[^/?#]*@/, "$1")
    .replace(/(?<=[?&#])([^=&#]+)=[^&#]*/g, (whole, name) => (CREDENTIAL.test(name) ? `${name}=REDACTED` : whole));
}

export function cleanHeaders<T>(headers: Iterable<[string, T]>): [string, T | string][] {
  return [...headers]
    .filter(([name]) => !CREDENTIAL.test(name))
    .map(([name, value]) => [name, /^(location|referer)$/i.test(name) ? cleanUrl(String(value)) : value]);
}
