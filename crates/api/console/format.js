// Numbers, times and commands, for people.

const NUMBERS = new Intl.NumberFormat("en");

/** @param {number} value */
export const number = (value) => NUMBERS.format(value);

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} milliseconds */
export function span(milliseconds) {
  const seconds = Math.round(Math.abs(milliseconds) / 1000);
  if (seconds < 90) return `${seconds} s`;
  if (seconds < 90 * 60) return `${Math.round(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Math.round(seconds / 3600)} h`;
  return `${number(Math.round(seconds / 86400))} days`;
}

/** @param {string} time */
export function ago(time) {
  const since = Date.now() - Date.parse(time);
  if (Math.abs(since) < 5000) return "just now";
  return since > 0 ? `${span(since)} ago` : `in ${span(since)}`;
}

/** In UTC, as the logs have it. @param {string} time */
export const exact = (time) => `${time.slice(0, 19).replace("T", " ")} UTC`;

/** @param {string} text */
export const sentence = (text) => `${text.charAt(0).toUpperCase()}${text.slice(1)}${/[.?!]$/.test(text) ? "" : "."}`;

/** A command line, in which each word stays one word. @param {...(string | false | null | undefined)} words */
export function shell(...words) {
  const quote = (/** @type {string} */ word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  return words.flatMap((word) => (word ? [quote(word)] : [])).join(" ");
}

/** A plain word finds every id that holds it. @param {string} text */
export const toGlob = (text) => (/^[\w.-]+$/.test(text.trim()) ? `*${text.trim()}*` : text.trim() || "*");

/** A glob for this id alone. @param {string} id */
export const literally = (id) => id.replace(/[*?[]/g, "[$&]");

/** @param {string} path A cluster's. */
export const bare = (path) => path.replace(/\/$/, "");

/** @param {string} grant Such as `key.list`. */
export const asGrant = (grant) => `'@${grant.replace(".", "': [")}]`;

/** @param {unknown} value */
export const plain = (value) => (typeof value === "string" ? value : JSON.stringify(value));
