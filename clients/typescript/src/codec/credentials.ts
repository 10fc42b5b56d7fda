/** Removes credentials from the requests and responses that errors carry, before the errors are recorded. */

const CREDENTIAL =
  /auth(?!enticate$|or$|ority$)|cookie|secret|passw|credential|signature|session|jwt|token(?!s)|(?<!idempotency[-_])key(?!word)|^sig$/i;

/** Removes a URL's user and password, and blanks the parameters that are named like credentials. */
export function cleanUrl(url: string): string {
  return url
    .replace(/^([^/?#]*\/\/)[^/?#]*@/, "$1")
    .replace(/(?<=[?&#])([^=&#]+)=[^&#]*/g, (whole, name) => (CREDENTIAL.test(name) ? `${name}=REDACTED` : whole));
}

/** Drops the headers that are named like credentials, and cleans those that hold URLs. */
export function cleanHeaders<T>(headers: Iterable<[string, T]>): [string, T | string][] {
  return [...headers]
    .filter(([name]) => !CREDENTIAL.test(name))
    .map(([name, value]) => [name, /^(location|referer)$/i.test(name) ? cleanUrl(String(value)) : value]);
}
