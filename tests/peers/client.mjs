// Lists and calls with an official TypeScript client, and prints what it got. Usage: client.mjs v1|legacy|auto URL
const [kind, url] = process.argv.slice(2);
const v1 = kind === "v1";

const { Client, StreamableHTTPClientTransport } = v1
  ? {
      ...(await import("@modelcontextprotocol/sdk/client/index.js")),
      ...(await import("@modelcontextprotocol/sdk/client/streamableHttp.js")),
    }
  : await import("@modelcontextprotocol/client");

const errors = [];
const client = new Client({ name: "peer", version: "1" }, v1 ? {} : { versionNegotiation: { mode: kind } });
client.onerror = (error) => errors.push(String(error));
const headers = { Authorization: `Bearer ${process.env.SUBSTRATE_TOKEN}` };
const transport = new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } });
await client.connect(transport);

const call = (name, args, options) => client.callTool({ name, arguments: args }, ...(v1 ? [undefined] : []), options);
const progress = [];
const seen = {
  version: transport.protocolVersion,
  tools: (await client.listTools()).tools.map((tool) => tool.name),
  time: await call("clock__get_current_time", { timezone: "Asia/Tokyo" }),
  balances: await call("billing__balances", {}, { onprogress: (step) => progress.push(step.progress) }),
  refused: await call("billing__write_off", { order: "A-1001" }),
  progress,
  errors,
};
console.log(JSON.stringify(seen));
await client.close();
