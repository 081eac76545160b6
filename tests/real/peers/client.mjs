// Uses tool_server from the official TypeScript client: client.mjs PROGRAM modern|legacy
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [command, era] = process.argv.slice(2);
const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode: era === "modern" ? "auto" : "legacy" } });
await client.connect(new StdioClientTransport({ command }));

const progress = [];
const call = (name, input) => client.callTool({ name, arguments: input }, { onprogress: (step) => progress.push(step.progress) });
console.log(
  JSON.stringify({
    version: client.getNegotiatedProtocolVersion(),
    tools: (await client.listTools()).tools.map((tool) => tool.name),
    echo: (await call("echo", { text: "é\n" })).content[0].text,
    convert: (await call("convert", { value: 212, from: "fahrenheit" })).structuredContent.value,
    refused: (await call("wait", { seconds: -1 })).isError,
    wait: (await call("wait", { seconds: 0.5 })).content[0].text,
    progress: progress[0],
  }),
);
await client.close();
