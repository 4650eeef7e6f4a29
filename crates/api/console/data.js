// Asks brine-api, and keeps asking for as long as the page shows the answer.

import { redraw } from "./dom.js";
import { toQuery } from "./route.js";

/** In milliseconds. */
const USUAL_PAUSE = 5000;
const RETRY_PAUSE = 2000;
const READ_LIMIT = 20000;
const LATE_AFTER = 5000;

/** A request that was not served. Its status is 0 if brine-api gave no answer. */
export class Failure extends Error {
  /** @param {number} status @param {string} kind @param {string} message */
  constructor(status, kind, message) {
    super(message);
    this.status = status;
    this.kind = kind;
  }

  /** Whether asking again can help. A refusal is not repeated, as each goes into the audit log. */
  get isPassing() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }

  /** @param {unknown} error */
  static of(error) {
    return error instanceof Failure ? error : new Failure(0, "lost", "the connection to brine-api is lost");
  }
}

/** @param {string} path @param {RequestInit} options */
async function request(path, options) {
  const response = await fetch(`/console/api/${path}`, {
    ...options,
    headers: { "Content-Type": "application/json", "X-Brine-Console": "1" },
  });
  if (response.ok) return response;
  const { kind = "failed", error = `the server has answered with ${response.status}` } = await response.json().catch(() => ({}));
  if (response.status === 401 && !["session", "login"].includes(path)) resources.get("session")?.refresh();
  throw new Failure(response.status, kind, error);
}

/**
 * Asks once.
 * @template {keyof Reads} R @param {R} route @param {Params} params @returns {Promise<Reads[R]>}
 */
export async function get(route, params, signal = AbortSignal.timeout(READ_LIMIT)) {
  return (await request(route + toQuery(params), { signal })).json();
}

/**
 * Posts, and then reads all that the page shows again.
 * @template {keyof Writes} W @param {W} route @param {object} body @returns {Promise<Writes[W]>}
 */
export async function send(route, body, changes = true) {
  try {
    return await (await request(route, { method: "POST", body: JSON.stringify(body) })).json();
  } catch (error) {
    if (error instanceof Failure || !changes) throw Failure.of(error);
    throw new Failure(
      0,
      "lost",
      "the connection to brine-api was lost, so it is unknown whether this took effect. Look before you try again",
    );
  } finally {
    if (changes) refreshAll();
  }
}

/** An answer that is kept up to date. @template T */
export class Resource {
  /** @type {T | undefined} */
  data;
  /** @type {Failure | undefined} */
  failure;
  /** When `data` came. It is 0 while that is the answer to an earlier search. */
  at = 0;
  /** Between two requests. Infinity asks only once. */
  pause = USUAL_PAUSE;
  isShown = true;
  /** Whether the answer can no longer change. */
  isFinal = false;
  #due = 0;
  /** @type {AbortController | undefined} */
  #running;
  #load;

  /** @param {string} route @param {(resource: Resource<T>, signal: AbortSignal) => Promise<void>} load */
  constructor(route, load) {
    this.route = route;
    this.#load = load;
  }

  get isStale() {
    const isLate = this.at > 0 && !this.isFinal && Date.now() - this.at > this.pause + LATE_AFTER;
    return this.data !== undefined && (this.failure !== undefined || isLate);
  }

  /** @param {T} data */
  receive(data) {
    [this.data, this.failure, this.at] = [data, undefined, Date.now()];
    redraw();
  }

  async poll() {
    if (this.#running || Date.now() < this.#due) return;
    const running = new AbortController();
    this.#running = running;
    const failure = await this.#load(this, running.signal).then(() => undefined, Failure.of);
    if (running.signal.aborted) return;
    // What a refused user saw before must not stay on the screen, nor pass for the answer to this search.
    if (failure && (!failure.isPassing || this.at === 0)) this.data = undefined;
    // A failure without a kind may well be the reader's mistake, so it is not hurried.
    const retry = failure?.kind === "failed" ? 2 * this.pause : RETRY_PAUSE;
    const pause = failure ? (failure.isPassing ? retry : Infinity) : this.isFinal ? Infinity : this.pause;
    [this.failure, this.#running, this.#due] = [failure, undefined, Date.now() + pause];
    redraw();
  }

  stop() {
    this.#running?.abort();
    [this.#running, this.#due] = [undefined, 0];
  }

  refresh() {
    this.stop();
    this.poll();
  }
}

/** @type {Map<string, Resource<any>>} */
const resources = new Map();

/** @template T @param {string} key @param {number} pause @param {() => Resource<T>} make @returns {Resource<T>} */
function show(key, pause, make) {
  const resource = resources.get(key) ?? make();
  resource.pause = resource.isShown && resources.has(key) ? Math.min(pause, resource.pause) : pause;
  resource.isShown = true;
  resources.set(key, resource);
  return resource;
}

/**
 * Call it while drawing. `list` names a list that goes on showing its last answer until that to another search has come.
 * @template {keyof Reads} R
 * @param {R} route @param {Params} [params] @param {{pause?: number, list?: string}} [options]
 * @returns {Resource<Reads[R]>}
 */
export function read(route, params = {}, { pause = USUAL_PAUSE, list = "" } = {}) {
  return show(route + toQuery(params), pause, () => {
    /** @type {Resource<Reads[R]>} */
    const resource = new Resource(list, async (own, signal) =>
      own.receive(await get(route, params, AbortSignal.any([signal, AbortSignal.timeout(READ_LIMIT)]))),
    );
    resource.data = [...resources.values()].find((other) => list && other.route === list)?.data;
    return resource;
  });
}

/** As `read`, for a job, whose state comes line by line. @param {Params} params @returns {Resource<Job>} */
export function follow(params) {
  const path = `job${toQuery(params)}`;
  return show(path, USUAL_PAUSE, () => {
    /** @type {Resource<Job>} */
    const resource = new Resource(`job ${params.jid}`, async (own, signal) => {
      /** @type {Map<number, Content>} Each comes only once. */
      const contents = new Map();
      for await (const line of lines(path, signal)) {
        const state = JSON.parse(line);
        if (state.error) throw new Failure(state.status, state.kind, state.error);
        /** @type {Job} */
        const job = state;
        for (const group of job.groups) {
          if (group.content) contents.set(group.id, group.content);
          group.content = contents.get(group.id) ?? null;
        }
        own.isFinal = job.is_done && job.open.length === 0;
        // A job that is read anew starts from nothing, which must not replace what the page shows already.
        const size = (/** @type {Job} */ { counts }) => counts.succeeded + counts.failed + counts.missing;
        own.receive(job.is_done || !own.data || own.at === 0 || size(job) >= size(own.data) ? job : own.data);
        if (job.is_done) return;
      }
      throw new Error("the answer was cut short");
    });
    resource.data = [...resources.values()].find((other) => other.route === resource.route)?.data;
    return resource;
  });
}

/** Fails if the server is silent for long. @param {string} path @param {AbortSignal} signal */
async function* lines(path, signal) {
  const silence = new AbortController();
  let timer = setTimeout(() => silence.abort(), READ_LIMIT);
  try {
    const response = await request(path, { signal: AbortSignal.any([signal, silence.signal]) });
    const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    for (let piece = await reader?.read(); piece && !piece.done; piece = await reader?.read()) {
      clearTimeout(timer);
      timer = setTimeout(() => silence.abort(), READ_LIMIT);
      const parts = piece.value.split("\n");
      parts[0] = rest + parts[0];
      rest = parts.pop() ?? "";
      yield* parts;
    }
  } finally {
    clearTimeout(timer);
  }
}

/** Draws, asks for what that has read, and drops the rest. @param {() => void} draw */
export function whileDrawing(draw) {
  for (const resource of resources.values()) resource.isShown = false;
  draw();
  for (const [key, resource] of resources) {
    if (!resource.isShown) {
      resource.stop();
      resources.delete(key);
    } else if (!document.hidden || resource.at === 0) resource.poll();
  }
}

export function refreshAll() {
  for (const resource of resources.values()) resource.refresh();
}
