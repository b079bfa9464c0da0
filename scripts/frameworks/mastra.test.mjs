// A Mastra agent's tests, on Node's own runner, with the fixture from examples/vitest beside them.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { createOpenAI } from "@ai-sdk/openai";
import { Agent } from "@mastra/core/agent";
import { Mastra } from "@mastra/core/mastra";
import { createTool } from "@mastra/core/tools";
import { z } from "zod";
import { startProxy, tape, withSession } from "./tapdeck.ts";

const REQUEST = "Order A-1042 arrived broken. Please refund it.";
after(await startProxy(["--tapes", "tapes", "--upstream", "mock"]));

function createAgent({ baseURL }) {
  const refunded = [];
  const refund = createTool({
    id: "refund",
    description: "Refund an order.",
    inputSchema: z.object({ order: z.string() }),
    execute: async ({ order }) => {
      refunded.push(order);
      return { refunded: order };
    },
  });
  const agent = new Agent({
    id: "shop",
    name: "Shop",
    instructions: "You help the customers of a shop.",
    model: createOpenAI({ baseURL, apiKey: "none" })("gpt-4.1-mini"),
    tools: { refund },
  });
  // With its logger, Mastra prints the whole of each error that these tests bring about.
  return { agent: new Mastra({ agents: { agent }, logger: false }).getAgent("agent"), refunded };
}

test("a recorded run", (t) =>
  withSession(t, { ...tape("refund.tape"), strict: true }, async (session) => {
    const { agent, refunded } = createAgent(session);
    assert.match((await agent.generate(REQUEST)).text, /A-1042/);
    assert.deepEqual(refunded, ["A-1042"]);
    const source = process.env.TAPDECK_RECORD ? "mock" : "replay";
    assert.deepEqual((await session.calls()).map((call) => call.source), [source, source]);
  }));

test("a scripted tool call", (t) => {
  const faults = [
    { kind: "answer", tool: "refund", arguments: { order: "B-7" }, times: 1 },
    { kind: "answer", text: "Done.", times: 1 },
  ];
  return withSession(t, { faults }, async (session) => {
    const { agent, refunded } = createAgent(session);
    assert.equal((await agent.generate(REQUEST)).text, "Done.");
    assert.deepEqual(refunded, ["B-7"]);
  });
});

test("a dropped stream", (t) => {
  const whole = "Your refund is on its way.";
  const faults = [{ kind: "answer", text: whole }, "drop:at=text"];
  return withSession(t, { faults }, async (session) => {
    const stream = await createAgent(session).agent.stream(REQUEST);
    const types = [];
    for await (const chunk of stream.fullStream) types.push(chunk.type);
    assert.ok(types.includes("error"), `the agent did not report the cut: ${types}`);
    assert.equal((await session.calls())[0].outcome, "dropped");
  });
});

test("a miss fails a test that expects an error", async (t) => {
  let satisfied = false;
  const mistakenTest = withSession(t, { replay: "refund.tape" }, async (session) => {
    await assert.rejects(createAgent(session).agent.generate("Refund every order."));
    satisfied = true;
  });
  await assert.rejects(mistakenTest, /could not be replayed/);
  assert.ok(satisfied);
});
