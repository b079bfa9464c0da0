// A typed client for tapdeck's sessions. Copy this file into your project: it needs only Node.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";

/** A fault rule, as text (`"drop:at=text"`) or as an object (`{ kind: "drop", at: "text" }`). */
export type Rule = string | { kind: string; [key: string]: unknown };

export interface Options {
  /** Record this tape. Its file, under `--tapes`, is saved if the test passes. */
  tape?: string;
  /** Answer from this tape or tape file. */
  replay?: string | string[];
  faults?: Rule | Rule[];
  fault_files?: string | string[];
  match?: "exact" | "auto" | "turns" | "order";
  ignore?: string | string[];
  mask?: string | string[];
  speed?: number;
  on_miss?: "error" | "live";
  fork_at?: number;
  learn?: boolean;
  seed?: number;
  max_repeats?: number;
  max_calls?: number;
  max_cost?: number;
  strict?: boolean;
  offline?: boolean;
}

/** The fields that tests use most. The proxy's `/_tapdeck/api/openapi.json` lists them all. */
export interface Call {
  id: number;
  model: string | null;
  status: number | null;
  outcome: string;
  source: string;
  faults: string[];
  text: string;
  tool_calls: { id: string; name: string; arguments: unknown }[];
}

export interface Diagnosis {
  status: string;
  root_cause: string | null;
  findings: { code: string; summary: string; fatal: boolean }[];
}

export interface Session {
  /** For an OpenAI client. */
  baseURL: string;
  /** The root: add `/anthropic` or `/gemini` for those SDKs. */
  url: string;
  /** The variables that point SDKs at this session, as for a child process. */
  env: Record<string, string>;
  calls(): Promise<Call[]>;
  diagnosis(): Promise<Diagnosis>;
}

/** What vitest or `node:test` gives to a test. With another runner, pass `{}`. */
export interface Context {
  /** Aborted when the test times out or is cancelled. */
  signal?: AbortSignal;
  /** Where vitest notes a failure that throws nothing, as that of `expect.soft`. */
  task?: { result?: { state: string } };
}

interface Opened {
  id: string;
  url: string;
  base_url: string;
  env: Record<string, string>;
}

interface Verdict {
  ok: boolean;
  problems: { kind: string; message: string }[];
  warnings: string[];
}

/**
 * Start `tapdeck serve` with these flags, and return a function that stops it. It sets
 * `TAPDECK_PROXY`, where `withSession` finds the proxy, also in workers that start later.
 */
export async function startProxy(flags: string[]): Promise<() => Promise<void>> {
  const child = spawn("tapdeck", ["serve", "--json", "--quiet", "--port", "0", ...flags]);
  let log = "";
  child.stderr.on("data", (data) => (log = (log + data).slice(-4000)));
  const closed = once(child, "close"); // It rejects if there is no `tapdeck` on PATH.
  const [line] = await Promise.race([
    once(createInterface(child.stdout), "line"),
    closed.then(() => Promise.reject(new Error(`tapdeck did not start:\n${log}`))),
  ]);
  const { url, token } = JSON.parse(line);
  process.env.TAPDECK_PROXY = url;
  if (token) process.env.TAPDECK_TOKEN = token;
  return async () => {
    child.kill();
    await closed;
  };
}

/** Replay this tape file, or record it if `TAPDECK_RECORD=1`. */
export function tape(file: string): Options {
  return process.env.TAPDECK_RECORD === "1" ? { tape: file } : { replay: file };
}

/** The end of the last test that failed. The retry of one that timed out needs its tape back. */
let ending: Promise<Verdict | undefined> | undefined;

/**
 * Run a test in a session of its own. It throws if the test does, and also if a request was not on
 * the tape, a fault never fired or no call arrived, whatever the test made of that. A runner cannot
 * stop a test that has timed out, so `context` is what keeps such a test from saving its tape.
 */
export async function withSession<T>(
  { signal, task }: Context,
  options: Options,
  test: (session: Session) => Promise<T>,
): Promise<T> {
  await ending;
  const opened = await control<Opened>("POST", "sessions", options);
  const path = `sessions/${opened.id}`;
  let result: T;
  try {
    signal?.throwIfAborted();
    const aborted = new Promise<never>((_, reject) => {
      signal?.addEventListener("abort", () => reject(signal.reason), { once: true });
    });
    aborted.catch(() => {}); // `node:test` also aborts once a test is over.
    const running = test({
      baseURL: opened.base_url,
      url: opened.url,
      env: opened.env,
      calls: () => control("GET", `${path}/calls?full=true`),
      diagnosis: () => control("GET", `${path}/diagnosis`),
    });
    result = await Promise.race([running, aborted]);
  } catch (error) {
    // A problem such as a miss is often the cause of the test's own error, so show both.
    ending = control<Verdict>("DELETE", `${path}?passed=false`).catch(() => undefined);
    const verdict = await ending;
    if (!verdict || verdict.ok) throw error;
    throw new Error(`${error}\n${explain(verdict)}`, { cause: error });
  }
  const passed = task?.result?.state !== "fail";
  const verdict = await control<Verdict>("DELETE", `${path}?passed=${passed}`);
  if (!verdict.ok) throw new Error(explain(verdict));
  for (const warning of verdict.warnings) console.warn(`tapdeck: ${warning}`);
  return result;
}

function explain(verdict: Verdict): string {
  return verdict.problems.map((problem) => `tapdeck: ${problem.message}`).join("\n");
}

async function control<T>(method: string, path: string, body?: Options): Promise<T> {
  const { TAPDECK_PROXY: proxy, TAPDECK_TOKEN: token } = process.env;
  if (!proxy) throw new Error("Call startProxy first, or set TAPDECK_PROXY to a proxy's URL.");
  const response = await fetch(new URL(`/_tapdeck/api/${path}`, proxy), {
    method,
    headers: {
      "Content-Type": "application/json",
      ...(token && { Authorization: `Bearer ${token}` }),
    },
    body: body && JSON.stringify(body),
  });
  if (!response.ok) throw new Error(`tapdeck: ${await response.text()}`);
  return (await response.json()) as T;
}
