// The servers of server.py, on the TypeScript SDK 1, which speaks only the earlier generation.
import { randomBytes, randomUUID } from "node:crypto";
import { appendFileSync } from "node:fs";
import { createServer } from "node:http";
import { setTimeout } from "node:timers/promises";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { z } from "zod";

const [name, ledger, asks] = process.argv.slice(2);
const note = (event) => appendFileSync(ledger, `${event}\n`);
const freshId = () => randomBytes(8).toString("hex");
const result = (text) => ({ content: [{ type: "text", text }] });

async function work(tool, server, { _meta, requestId, sendNotification }) {
  if (asks) {
    const requestedSchema = { type: "object", properties: { agreed: { type: "boolean" } } };
    const question = { message: "Go ahead?", requestedSchema };
    await server.server.elicitInput(question, { relatedRequestId: requestId });
  }
  note(tool);
  for (const progress of _meta?.progressToken === undefined ? [] : [1, 2]) {
    const params = { progressToken: _meta.progressToken, progress, total: 2 };
    await sendNotification({ method: "notifications/progress", params });
    await setTimeout(100);
  }
}

function shop() {
  const server = new McpServer({ name, version: "1" });
  const order = z.string();
  server.registerTool(
    "get_order",
    { description: "Look up an order.", inputSchema: { order }, annotations: { readOnlyHint: true } },
    ({ order }) => {
      note("get_order");
      return result(`Order ${order} arrived broken.`);
    },
  );
  server.registerTool(
    "refund_order",
    { description: "Refund an order.", inputSchema: { order, amount: z.number() } },
    async ({ order, amount }, request) => {
      await work("refund_order", server, request);
      return result(`Refunded ${amount} EUR for ${order} as re_${freshId()}.`);
    },
  );
  return server;
}

function mail() {
  const server = new McpServer({ name, version: "1" });
  server.registerTool(
    "send_mail",
    { description: "Write to the customer.", inputSchema: { text: z.string() } },
    async (_, request) => {
      await work("send_mail", server, request);
      return result(`Sent as msg_${freshId()}.`);
    },
  );
  return server;
}

const sessions = new Map();

async function handle(request, response) {
  note("request");
  const session = request.headers["mcp-session-id"];
  if (session && !sessions.has(session)) return response.writeHead(404).end();
  let transport = sessions.get(session);
  if (!transport) {
    transport = new StreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (id) => sessions.set(id, transport),
    });
    await mail().connect(transport);
  }
  await transport.handleRequest(request, response);
}

if (name === "shop") {
  note("started");
  await shop().connect(new StdioServerTransport());
} else {
  const http = createServer(handle).listen(0, "127.0.0.1", () => console.log(http.address().port));
}
