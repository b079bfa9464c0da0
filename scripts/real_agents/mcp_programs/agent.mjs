// An agent on the TypeScript MCP SDK's client. Arguments: the SDK's major version, and the task.
// It reads its servers from mcp.json, and prints their progress and questions, and then its answer.
import { readFileSync } from "node:fs";
import { openai } from "@ai-sdk/openai";
import { generateText, jsonSchema, stepCountIs } from "ai";

const [major, prompt] = process.argv.slice(2);
const modules = {
  1: ["sdk/client/index.js", "sdk/client/stdio.js", "sdk/client/streamableHttp.js", "sdk/types.js"],
  2: ["client", "client/stdio"],
}[major].map((path) => import(`@modelcontextprotocol/${path}`));
const sdk = Object.assign({}, ...(await Promise.all(modules)));

async function connect(server) {
  const client = new sdk.Client(
    { name: "support", version: "1" },
    { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode: "auto" } },
  );
  client.setRequestHandler(major === "1" ? sdk.ElicitRequestSchema : "elicitation/create", (asked) => {
    console.log(`asked: ${asked.params.message}`);
    return { action: "accept", content: { agreed: true } };
  });
  await client.connect(
    server.url
      ? new sdk.StreamableHTTPClientTransport(new URL(process.env.MAIL_URL))
      : new sdk.StdioClientTransport(server),
  );
  return client;
}

async function call(client, name, args) {
  const params = { name, arguments: args };
  const options = { onprogress: ({ progress, total }) => console.log(`${name}: ${progress}/${total}`) };
  const result = await (major === "1"
    ? client.callTool(params, undefined, options)
    : client.callTool(params, options));
  return result.content.map((block) => block.text).join("\n");
}

const clients = [];
const tools = {};
for (const server of Object.values(JSON.parse(readFileSync("mcp.json")).mcpServers)) {
  const client = await connect(server);
  clients.push(client);
  for (const { name, description, inputSchema } of (await client.listTools()).tools) {
    const execute = (args) => call(client, name, args);
    tools[name] = { description, inputSchema: jsonSchema(inputSchema), execute };
  }
}
try {
  const model = openai.chat("gpt-4.1-mini");
  console.log((await generateText({ model, prompt, tools, stopWhen: stepCountIs(6) })).text);
} finally {
  await Promise.all(clients.map((client) => client.close()));
}
