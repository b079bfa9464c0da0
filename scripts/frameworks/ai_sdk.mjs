// A streaming agent on the Vercel AI SDK with its defaults. It keeps the same ledger as shop.py.
// With `retry`, it throws the errors that the SDK reports, and then starts its whole task once more.
import { randomBytes } from "node:crypto";
import { appendFileSync } from "node:fs";
import { openai } from "@ai-sdk/openai";
import { stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const retries = process.argv.includes("retry");
const note = (...event) => appendFileSync(process.env.LEDGER, `${JSON.stringify(event)}\n`);
process.on("exit", (status) => note("ending", status ? "error" : "ok"));

const tools = {
  get_order: tool({
    description: "Look up an order.",
    inputSchema: z.object({ order: z.string() }),
    execute: async ({ order }) => ({ order, paid: 25 }),
  }),
  refund_order: tool({
    description: "Refund an order.",
    inputSchema: z.object({ order: z.string(), amount: z.number() }),
    execute: async ({ order, amount }) => {
      note("effect", `refund ${order} ${amount}`);
      return { refund: `re_${randomBytes(8).toString("hex")}` };
    },
  }),
};

async function task() {
  const errors = [];
  const result = streamText({
    model: openai("gpt-4.1-mini"),
    prompt: "Order A-1042 arrived broken. Refund it.",
    stopWhen: stepCountIs(6),
    tools,
    ...(retries && { onError: ({ error }) => errors.push(error) }),
  });
  let answer = "";
  for await (const text of result.textStream) answer += text;
  if (errors.length) throw errors[0];
  return answer;
}

const answer = await (retries ? task().catch(task) : task());
console.log(answer);
note("answer", answer);
