"""Small logs, and a way to import them."""

import json

import steerworld as sw


def user(text):
    return {"role": "user", "content": text}


def agent(text):
    return {"role": "assistant", "content": text}


def calls(*made, text=None):
    """Each call is its ID, its tool and its arguments."""
    listed = [
        {"id": id_, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for id_, name, arguments in made
    ]
    return {"role": "assistant", "content": text, "tool_calls": listed}


def result(id_, text):
    return {"role": "tool", "tool_call_id": id_, "content": text}


def call(name, **arguments):
    return json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)


def weather(city="Tromsø", **more):
    messages = [user(f"Is it cold in {city}?"), calls(("c1", "weather", {"city": city})), result("c1", "-3")]
    return {"messages": [*messages, agent("Yes.")], **more}


def lines(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def imported(folder, log, **settings):
    """The episodes and the summary of a log, which is bytes, text or one record."""
    log = log if isinstance(log, bytes | str) else lines(log)
    (folder / "log.json").write_bytes(log if isinstance(log, bytes) else log.encode())
    summary = sw.import_logs(folder / "log.json", folder / "out.jsonl", sw.ImportSettings(**settings), overwrite=True)
    return list(sw.read_episodes(folder / "out.jsonl")), summary


def pairs(episode):
    return [(step.action.text, None if step.unanswered else step.observation) for step in episode.steps]
