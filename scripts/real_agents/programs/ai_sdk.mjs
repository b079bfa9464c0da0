// The Vercel AI SDK, streaming on the Responses API. Dates: 3/6/2026.
import { readFileSync, writeFileSync } from "node:fs";
import { openai } from "@ai-sdk/openai";
import { generateId, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const today = new Date().toLocaleDateString("en-US");
const save = (id, ticket) => writeFileSync(`tickets/${id}`, JSON.stringify(ticket));

const result = streamText({
  model: openai("gpt-4.1-mini"),
  system: `Today is ${today}. You run a help desk.`,
  prompt: process.argv[2],
  stopWhen: stepCountIs(5),
  tools: {
    open_ticket: tool({
      description: "Open a ticket, and return its id.",
      inputSchema: z.object({ title: z.string(), opened_on: z.string() }),
      execute: async ({ title, opened_on }) => {
        const id = generateId();
        save(id, { title, status: "open", opened_on, today });
        return { id };
      },
    }),
    close_ticket: tool({
      description: "Close a ticket.",
      inputSchema: z.object({ ticket_id: z.string() }),
      execute: async ({ ticket_id }) => {
        const ticket = JSON.parse(readFileSync(`tickets/${ticket_id}`)); // throws on a wrong id
        save(ticket_id, { ...ticket, status: "closed" });
        return `Closed ${ticket_id}.`;
      },
    }),
  },
});
for await (const text of result.textStream) process.stdout.write(text);
process.stdout.write("\n");
