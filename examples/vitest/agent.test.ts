import { test } from "vitest";
import { createAgent } from "./agent.ts";
import { tape, withSession } from "./tapdeck.ts";

const REQUEST = "Order A-1042 arrived broken. Please refund it.";

test.concurrent("refunds a broken order, as recorded", (t) =>
  withSession(t, { ...tape("refund.tape"), strict: true }, async (session) => {
    const agent = createAgent(session.baseURL);
    t.expect(await agent.ask(REQUEST)).toContain("A-1042");
    t.expect(agent.refunded).toEqual(["A-1042"]);
  }),
);

test.concurrent("refunds nothing if the model makes up an order", (t) => {
  const script = [
    { kind: "answer", tool: "refund", arguments: { order: "Z-0" }, times: 1 },
    { kind: "answer", text: "I could not find that order.", times: 1 },
  ];
  return withSession(t, { faults: script }, async (session) => {
    const agent = createAgent(session.baseURL);
    t.expect(await agent.ask(REQUEST)).toBe("I could not find that order.");
    t.expect(agent.refunded).toEqual([]);
    const [first] = await session.calls();
    t.expect(first.tool_calls).toMatchObject([{ name: "refund", arguments: { order: "Z-0" } }]);
  });
});

test.concurrent("throws if the stream is dropped, and gives no half answer", (t) => {
  const faults = [{ kind: "answer", text: "Your refund is on its way." }, "drop:at=text"];
  return withSession(t, { faults }, async (session) => {
    await t.expect(createAgent(session.baseURL).ask(REQUEST)).rejects.toThrow();
    t.expect((await session.calls()).map((call) => call.outcome)).toEqual(["dropped"]);
    t.expect((await session.diagnosis()).root_cause).toBe("stream_cut");
  });
});

// Not concurrent, so that it runs after the first test has recorded its tape.
test("a miss fails a test, even one that expects an error", async (t) => {
  let satisfied = false;
  const mistakenTest = withSession(t, { replay: "refund.tape" }, async (session) => {
    // The agent does throw, but only because this request is not on the tape.
    await t.expect(createAgent(session.baseURL).ask("Refund every order.")).rejects.toThrow();
    satisfied = true;
  });
  await t.expect(mistakenTest).rejects.toThrow("1 request could not be replayed");
  t.expect(satisfied).toBe(true);
});
