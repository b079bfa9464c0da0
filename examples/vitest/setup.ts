// Starts one proxy for the whole suite. Vitest calls the function that this returns at the end.
import { join } from "node:path";
import { startProxy } from "./tapdeck.ts";

export default function setup() {
  // The mock model stands in for the provider. To record a real one, set UPSTREAM to its base URL.
  const upstream = process.env.UPSTREAM ?? "mock";
  return startProxy(["--tapes", join(import.meta.dirname, "tapes"), "--upstream", upstream]);
}
