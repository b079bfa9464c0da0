// The agent under test: it refunds orders, on the Vercel AI SDK. It knows nothing of tapdeck.
import { createOpenAI } from "@ai-sdk/openai";
import { stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

export function createAgent(baseURL?: string) {
  const openai = createOpenAI({ baseURL, apiKey: process.env.OPENAI_API_KEY ?? "none" });
  const refunded: string[] = [];
  const refund = tool({
    description: "Refund an order.",
    inputSchema: z.object({ order: z.string() }),
    execute: async ({ order }) => {
      if (!/^A-\d+$/.test(order)) return { error: `There is no order ${order}.` };
      refunded.push(order);
      return { refunded: order };
    },
  });

  async function ask(prompt: string): Promise<string> {
    const result = streamText({
      model: openai("gpt-4.1-mini"),
      prompt,
      tools: { refund },
      stopWhen: stepCountIs(5),
      onError: () => {}, // The loop below throws it.
    });
    let answer = "";
    for await (const part of result.fullStream) {
      if (part.type === "error") throw part.error;
      if (part.type === "text-delta") answer += part.text;
    }
    return answer;
  }

  return { ask, refunded };
}
