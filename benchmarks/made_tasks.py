"""Makes small AppWorld tasks on empty databases, in the layout of the official ones. Run it with AppWorld's Python:

    PYTHON benchmarks/made_tasks.py ROOT COUNT

A supervisor asks for a note to be written, deleted or read out. What it writes derives from the makers' protected
files, so do not publish it.
"""

import json
import os
import random
import sys
from pathlib import Path

FIRST, LAST = ("Ada", "Bo", "Cy", "Di", "Ed", "Flo", "Gus", "Hal"), ("Reed", "Stone", "Vale", "Wood", "Yew")
WORDS = [
    "apples",
    "bread",
    "candles",
    "dates",
    "eggs",
    "flour",
    "grapes",
    "honey",
    "ink",
    "jam",
    "kale",
    "lemons",
    "mint",
    "nuts",
    "oats",
    "pears",
]
KINDS = ("write", "delete", "read")
WISHES = {
    "write": 'In Simple Note, write a note titled "{title}" that says "{content}".',
    "delete": 'In Simple Note, delete my note titled "{title}".',
    "read": 'What does my note titled "{title}" in Simple Note say?',
}
LOG_IN = """def solution(apis, requester):
    password = apis.supervisor.show_account_passwords()[0]["password"]
    token = apis.simple_note.login(username={email!r}, password=password)["access_token"]
"""
FIND = """    notes = apis.simple_note.search_notes(access_token=token)
    [found] = [note["note_id"] for note in notes if note["title"] == {title!r}]
"""
SOLUTIONS = {
    "write": """    apis.simple_note.create_note(title={title!r}, content={content!r}, access_token=token)
    apis.supervisor.complete_task()
""",
    "delete": FIND
    + """    apis.simple_note.delete_note(note_id=found, access_token=token)
    apis.supervisor.complete_task()
""",
    "read": FIND
    + """    note = apis.simple_note.show_note(note_id=found, access_token=token)
    apis.supervisor.complete_task(answer=note["content"])
""",
}
EVALUATION = """import json


def evaluate(test, public_data, private_data, main_user, models, ground_truth_answer):
    with test("the answer is right"):
        assert json.loads(models.end.supervisor.Task.all()[0].answer) == ground_truth_answer
    with test("the notes are as asked"):
        assert sorted([note.title, note.content] for note in models.end.simple_note.Note.all()) == private_data.notes
"""
NOW = "2023-05-18T12:00:00"


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(value if path.suffix in (".py", ".txt") else json.dumps(value))


def make_base(data):
    from appworld.apps import get_all_apps
    from appworld.collections.api_docs import ApiDocCollection
    from appworld.collections.models import ModelCollection

    for app, docs in ApiDocCollection.build(load_apps=tuple(get_all_apps(skip_admin=True))).items():
        write(
            data / f"api_docs/standard/{app}.json", {name: {**doc, "canary_string": ""} for name, doc in docs.items()}
        )
    (data / "base_dbs").mkdir(parents=True)
    ModelCollection.load(to_db_home_path=str(data / "base_dbs"), load_apps=get_all_apps(), create_db=True)


def fill(models, owner, password, notes, wish):
    models.admin.MainUser.create(**owner, birthday="1990-01-01").save()
    models.supervisor.Supervisor.create(**owner, birthday="1990-01-01").save()
    models.supervisor.AccountPassword.create(supervisor_id=1, account_name="simple_note", password=password).save()
    models.supervisor.Task.create(supervisor_id=1, instruction=wish).save()
    account = {key: owner[key] for key in ("first_name", "last_name", "email")}
    models.simple_note.User.create(**account, password=password, verified=True).save()
    for title, content in notes.items():
        models.simple_note.Note.create(user_id=1, title=title, content=content).save()


def make_task(data, number):
    from appworld import AppWorld
    from appworld.apps import get_all_apps
    from appworld.collections.models import ModelCollection
    from appworld.common.constants import DB_VERSION
    from freezegun import freeze_time

    rng, kind = random.Random(number), KINDS[number % len(KINDS)]
    first, last, task_id = rng.choice(FIRST), rng.choice(LAST), f"{kind}_{number + 1}"
    owner = {"first_name": first, "last_name": last, "email": f"{first}.{last}@example.com".lower()}
    owner["phone_number"] = f"55501{rng.randrange(10**5):05}"
    *titles, fresh = rng.sample(WORDS, 3)
    notes = {title: " and ".join(rng.sample(WORDS, 2)) for title in titles}
    title = fresh if kind == "write" else rng.choice(titles)
    asked = {"email": owner["email"], "title": title, "content": notes.get(title) or " and ".join(rng.sample(WORDS, 2))}
    wish, folder = WISHES[kind].format(**asked), data / "tasks" / task_id
    write(folder / "specs.json", {"instruction": wish, "supervisor": owner, "datetime": NOW, "db_version": DB_VERSION})
    (folder / "dbs").mkdir()
    for app in get_all_apps():
        (folder / "dbs" / f"{app}.jsonl").touch()
    with freeze_time(NOW):
        models = ModelCollection.load(f":memory:making-{task_id}", str(folder / "dbs"), get_all_apps())
        fill(models, owner, f"{rng.choice(WORDS)}{rng.randrange(100, 1000)}", notes, wish)
        models.save(str(folder / "dbs"), format="changes", delete_if_exists=True)
    after = {key: text for key, text in (notes | {title: asked["content"]}).items() if (key, kind) != (title, "delete")}
    solution = (LOG_IN + SOLUTIONS[kind]).format(**asked)
    sizes = dict.fromkeys(("difficulty", "num_apps", "num_apis", "num_solution_code_lines"), 1)
    truth = {
        "metadata.json": sizes | {"mode": "full"},
        "public_data.json": {},
        "private_data.json": {"notes": sorted(map(list, after.items()))},
        "answer.json": asked["content"] if kind == "read" else None,
        "test_data.json": [
            {"requirement": text, "label": "no_op_fail"} for text in ("the answer is right", "the notes are as asked")
        ],
        "evaluation.py": EVALUATION,
        "compiled_solution.py": solution,
    }
    for name, value in truth.items():
        write(folder / "ground_truth" / name, value)
    world = AppWorld(task_id)
    said = world.execute(solution + "solution(apis, requester)")
    assert world.evaluate().success, said
    write(folder / "ground_truth" / "api_calls.json", world.requester.request_tracker.requests)
    world.close()
    AppWorld.close_all()
    return task_id


if __name__ == "__main__":
    root, count = Path(sys.argv[1]).absolute(), int(sys.argv[2])
    os.environ.update(APPWORLD_ROOT=str(root), IPYTHONDIR=str(root / "ipython"))
    make_base(root / "data")
    ids = [make_task(root / "data", number) for number in range(count)]
    held = max(1, count // 4)
    write(root / "data/datasets/train.txt", "\n".join(ids[:-held]))
    write(root / "data/datasets/dev.txt", "\n".join(ids[-held:]))
