"""Uses tool_server from the official Python client: client.py PROGRAM modern|legacy"""

import asyncio
import json
import sys

from mcp import Client, StdioServerParameters


async def main(program: str, era: str) -> None:
    progress: list[float] = []

    async def note(done: float, total: float | None, message: str | None) -> None:
        progress.append(done)

    async with Client(StdioServerParameters(command=program), mode="auto" if era == "modern" else "legacy") as client:
        report = {
            "version": client.protocol_version,
            "tools": [tool.name for tool in (await client.list_tools()).tools],
            "echo": (await client.call_tool("echo", {"text": "é\n"})).content[0].text,
            "convert": int((await client.call_tool("convert", {"value": 212, "from": "fahrenheit"})).structured_content["value"]),
            "refused": (await client.call_tool("wait", {"seconds": -1})).is_error,
            "wait": (await client.call_tool("wait", {"seconds": 0.5}, progress_callback=note)).content[0].text,
            "progress": progress[0],
        }
    print(json.dumps(report))


asyncio.run(main(*sys.argv[1:]))
