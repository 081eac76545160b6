// A small server on the official TypeScript SDK. With "modern-only" it refuses `initialize`.
import { McpServer } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { z } from "zod";

const text = (text) => ({ content: [{ type: "text", text }] });

serveStdio(
  () => {
    const server = new McpServer({ name: "typescript", version: "1" });
    server.registerTool("echo", { inputSchema: z.object({ text: z.string() }) }, (input) => text(input.text));
    server.registerTool("grow", {}, () => {
      server.registerTool("grown", {}, () => text("new"));
      return text("grew");
    });
    return server;
  },
  { legacy: process.argv.includes("modern-only") ? "reject" : "serve" },
);
