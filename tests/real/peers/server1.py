"""A small server on version 1 of the official Python SDK."""

from mcp.server.fastmcp import FastMCP

server = FastMCP("python1")


@server.tool()
def echo(text: str) -> str:
    return text


@server.tool()
def careless() -> str:
    print("working...", end="", flush=True)
    return "done"


server.run()
