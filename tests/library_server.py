"""A lending library as an MCP server on standard input and output: `library_server.py FOLDER`.

Its data is FOLDER/data.json, and it notes every call in FOLDER/calls. If FOLDER/fault holds `hang`, `die`, `nonsense`
or `shape`, and a number, it does that in place of answering once it has had so many calls.
"""

import json
import shlex
import sys
import time
from pathlib import Path

TITLES = ["Dune", "Emma", "Ulysses", "Beloved", "Middlemarch", "Persuasion"]
START = {
    "books": [{"id": f"B{n + 101}", "title": title, "holder": None} for n, title in enumerate(TITLES)],
    "notes": [],
    "pin": "0000",
}
_ID = {"book_id": {"type": "string"}}
TOOLS = {
    "list_books": {},
    "get_book": _ID,
    "list_notes": {},
    "lend_book": _ID | {"person": {"type": "string"}},
    "return_book": _ID,
    "add_note": {"text": {"type": "string"}},
    "set_pin": {"pin": {"type": "string"}},
}


def answer(data, name, args):
    """The result of a call, and whether it is a refusal."""
    if name.startswith("list_"):
        return data[name.removeprefix("list_")], False
    if name == "add_note":
        data["notes"].append({"id": len(data["notes"]) + 1, "text": args["text"]})
        return data["notes"][-1], False
    if name == "set_pin":
        data["pin"] = args["pin"]
        return "The PIN is set.", False
    book = next((one for one in data["books"] if one["id"] == args["book_id"]), None)
    if book is None:
        return f"No book has the ID {args['book_id']}", True
    if name == "lend_book" and book["holder"]:
        return "That book is out", True
    if name != "get_book":
        book["holder"] = args.get("person")
    return book, False


def library(folder, **options):
    """The ENV of a new library in that folder, and options that allow its writes and reset it."""
    for name in ("start.json", "data.json"):
        (folder / name).write_text(json.dumps(START))
    reset = shlex.join(["cp", str(folder / "start.json"), str(folder / "data.json")])
    env = "mcp:" + shlex.join([sys.executable, "-S", __file__, str(folder)])
    return env, {"allow_writes": True, "reset": reset, "restart": False} | options


def _call(folder, params):
    with (folder / "calls").open("a") as log:
        print(params["name"], file=log)
    fault, after = (folder / "fault").read_text().split() if (folder / "fault").exists() else ("", 0)
    if fault and len((folder / "calls").read_text().split()) > int(after):
        if fault == "die":
            sys.exit("the database is gone")
        if fault == "shape":
            return {"content": 7}
        if fault == "nonsense":
            print("<html>", flush=True)
        return time.sleep(0.6)
    data = json.loads((folder / "data.json").read_text())
    value, failed = answer(data, params["name"], params.get("arguments", {}))
    (folder / "data.json").write_text(json.dumps(data))
    text = value if isinstance(value, str) else json.dumps(value)
    return {"content": [{"type": "text", "text": text}], "isError": failed}


def _tools(cursor):
    tools = [
        {"name": name, "inputSchema": {"type": "object", "properties": takes, "required": list(takes)}}
        | ({"annotations": {"readOnlyHint": True}} if name in ("list_books", "get_book", "list_notes") else {})
        for name, takes in TOOLS.items()
    ]
    return {"tools": tools[4:]} if cursor else {"tools": tools[:4], "nextCursor": "more"}


def main(folder):
    for request in (one for one in map(json.loads, sys.stdin) if "id" in one):
        params = request.get("params") or {}
        if request["method"] == "initialize":
            about = {"serverInfo": {"name": "library", "version": "1"}, "instructions": "Lend a book once."}
            result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}} | about
        else:
            result = _tools(params.get("cursor")) if request["method"] == "tools/list" else _call(folder, params)
        if result is not None:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
