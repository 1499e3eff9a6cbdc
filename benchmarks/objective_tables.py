"""The results of objectives.py, as Markdown tables and a picture of the learning curves."""

from itertools import product
from statistics import fmean

from steerworld.evaluation.bootstrap import estimate

from anchors import ANCHORS
from objective_worlds import ENVS, METHODS, MODELS, RATES, RECIPE, SEEDS, START_KINDS

CELLS, COLOURS = list(product(ENVS, START_KINDS)), dict(zip(MODELS, ("#1f66c1", "#c25a00"), strict=True))


def share(found):
    if not found:
        return ""
    around = " ({:.1f} to {:.1f})".format(*(100 * end for end in found["interval"])) if found["interval"] else ""
    return f"{100 * found['value']:.1f}{around}"


def plain(found, times=100, digits=1):
    return f"{times * found['value']:.{digits}f}" if found else ""


def table(header, rows):
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines).replace("| --- ", "|---")


def tuning(results):
    rows = ([m, *(f"{results[f'rate-{m}-{rate}']['loss']:.2f}" for rate in RATES)] for m in MODELS)
    return table(["held-out loss at the rate", *RATES], rows)


def methods(results):
    found = [results[f"methods-{env}-{state}"] for env, state in CELLS]
    rows = ([method, *(f"{100 * one[method]:.1f}" for one in found)] for method in METHODS)
    return table(["diffusion's held-out exact match", *map(", ".join, CELLS)], rows)


def fidelity(results):
    def row(env, state, model):
        scores, run = results[f"scores-{env}-{state}-{model}"], results[f"{env}-{state}-{model}-0"]
        raw, curve = scores["raw"], run["curve"]
        return [
            f"{env}, {state}",
            model,
            share(raw["exact_match"]),
            " / ".join(plain(raw["by_novelty"][kind]["exact_match"]) for kind in ("implied", "new")),
            plain(raw["rouge_l"]),
            plain(scores["groundedness"]["share_grounded"]),
            plain(scores["checked"]["exact_match"]),
            f"{100 * (curve[-1]['exact'] - curve[-2]['exact']):+.1f} / {curve[-1]['loss'] - curve[-2]['loss']:+.2f}",
        ]

    header = ["world", "model", "exact", "implied / new", "ROUGE-L", "grounded", "exact, checked"]
    header += ["last fifth: exact / loss"]
    return table(header, (row(*cell, model) for cell, model in product(CELLS, MODELS)))


def speed(results):
    def cell(found, name):
        alone, batched = found["alone"][name], found["in 32s"][name]
        exact = "" if name == "prompt" else f", {100 * batched['exact_match']:.1f}%"
        return f"{alone['per_second']:.0f} / {batched['per_second']:.0f}{exact}"

    runs = [results[f"speed-{env}-{state}"] for env, state in CELLS]
    rows = ([name, *(cell(found, name) for found in runs)] for name in runs[0]["alone"])
    return table(["a second: alone / in 32s, and exact", *map(", ".join, CELLS)], rows)


def diversity(results):
    def row(env, state, model):
        found = results[f"scores-{env}-{state}-{model}"]["diversity"]
        sizes = (plain(found[key], 1, 2) for key in ("self_bleu", "distinct_2", "valid_outcomes"))
        close = plain(results["mauve"][f"{env}-{model}"], 1, 2) if state == "hidden" else ""
        return [f"{env}, {state}", model, plain(found["share_grounded"]), *sizes, close]

    header = ["world", "model", "samples grounded", "Self-BLEU", "Distinct-2", "valid outcomes of 8", "MAUVE"]
    return table(header, (row(*cell, model) for cell, model in product(CELLS, MODELS)))


def _lead(ours, theirs):
    """Its interval is over the probes, each averaged over the seeds."""
    pairs = zip(zip(*ours, strict=True), zip(*theirs, strict=True), strict=True)
    return share(estimate((n, fmean(a) - fmean(b)) for n, (a, b) in enumerate(pairs)))


def _percent(marks):
    return f"{100 * fmean(marks):.0f}" if marks else ""


def anchors(results):
    def runs(name, model, way):
        parts = (results.get(f"anchors-{ANCHORS[name].environment}-{model}-{seed}") for seed in SEEDS)
        return [part[name][way]["holds"] for part in parts if part]

    rows = [
        [f"{model}, {way}", *(", ".join(map(_percent, runs(name, model, way))) for name in ANCHORS)]
        for way, model in product(("pinned", "pasted"), MODELS)
    ]
    rows.append(["diffusion's lead", *(_lead(*(runs(name, one, "pinned") for one in MODELS)) for name in ANCHORS)])
    return table(["agrees, by seed", *ANCHORS], rows)


def pins(results):
    def row(env, state, model):
        found = results[f"pins-{env}-{state}-{model}"]
        true, repairs, holes = found["true"], found["repairs"], found.get("holes")
        return [
            f"{env}, {state}",
            model,
            f"{100 * true['exact']:.1f} / {100 * true['exact_without_the_free_answer']:.1f} of {true['steps']}",
            " / ".join(f"{true.get(f'time_{kind}', 0):.1f}" for kind in ("true", "other")),
            "{repaired} / {one_resample:.1f} / {any_resample} of {mistakes}".format(**repairs),
            f"{100 * holes['filled']:.1f} / {100 * holes['whole']:.1f}" if holes else "",
        ]

    header = ["world", "model", "true ending: exact / template alone", "time: true / other ending"]
    header += ["mended: repair / one sample / any of four", "hole: filled / written whole"]
    return table(header, (row(*cell, model) for cell, model in product(CELLS, MODELS)))


def pretrained(results):
    scores = [results[f"smollm2-scores-{model}"] for model in MODELS]
    names = [name for name in ANCHORS if name in scores[0]]
    marks = [[one["exact"], *(one[name]["holds"] for name in names)] for one in scores]
    rows = [
        [model, *map(_percent, own), "{one_at_a_time:.2f} / {in_batches:.2f}".format(**one)]
        for model, own, one in zip(MODELS, marks, scores, strict=True)
    ]
    rows.append(["diffusion's lead", *(_lead([ours], [theirs]) for ours, theirs in zip(*marks, strict=True)), ""])
    return table(["SmolLM2-135M", "exact", *names, "a second: alone / in 32s"], rows)


def agents(results):
    def row(name):
        run, start = results[name], results["start"]["wins"]
        gain = estimate((n, int(a) - int(b)) for n, (a, b) in enumerate(zip(run["wins"], start, strict=True)))
        own = [run["rejected_episodes"], run["success"]] if "success" in run else []
        return [name, f"{100 * fmean(map(int, run['wins'])):.1f}", share(gain), *(f"{100 * one:.1f}" for one in own)]

    names = ["start", *(name for name in results if name.startswith("grpo-"))]
    return table(["agent", "real success", "gain", "rejected in GRPO", "won in GRPO"], map(row, names))


def transfer(results):
    def row(name):
        raw = results["transfer"][name]["raw"]
        return [name, raw["steps"], share(raw["exact_match"]), plain(raw["rouge_l"])]

    return table(["scored on", "steps", "exact", "ROUGE-L"], map(row, (*ENVS, *results["unseen"])))


def tables(results):
    return "\n\n".join(
        part(results)
        for part in (tuning, methods, fidelity, speed, diversity, anchors, pins, agents, transfer, pretrained)
    )


def _panel(left, top, title, lines, low, high, unit):
    def place(step, value):
        return f"{left + 200 * step / RECIPE.steps:.1f},{top + 140 * (high - value) / (high - low):.1f}"

    yield f'<text x="{left}" y="{top - 10}" font-weight="bold">{title}</text>'
    for value in (low, (low + high) / 2, high):
        y = top + 140 * (high - value) / (high - low)
        yield f'<path d="M{left},{y}h200" stroke="#ddd"/>'
        yield f'<text x="{left - 5}" y="{y + 4}" text-anchor="end">{value:g}{unit}</text>'
    for step in (0, RECIPE.steps // 2, RECIPE.steps):
        yield f'<text x="{left + 200 * step / RECIPE.steps}" y="{top + 156}" text-anchor="middle">{step}</text>'
    for model, points in lines.items():
        path = " ".join(place(*point) for point in points)
        yield f'<polyline points="{path}" fill="none" stroke="{COLOURS[model]}" stroke-width="2"/>'


def curves(results):
    drawn = [
        f'<text x="{50 + 90 * n}" y="20" fill="{one}">● {model}</text>'
        for n, (model, one) in enumerate(COLOURS.items())
    ]
    drawn.append('<text x="330" y="20">on held-out episodes, by optimiser step</text>')
    for column, (env, state) in enumerate(CELLS):
        for row, (key, name, times, grain) in enumerate((("exact", "exact match", 100, 10), ("loss", "loss", 1, 2))):
            runs = {model: results[f"{env}-{state}-{model}-0"]["curve"] for model in MODELS}
            lines = {model: [(one["step"], times * one[key]) for one in curve] for model, curve in runs.items()}
            values = [value for points in lines.values() for _, value in points]
            low = min(values) // grain * grain
            ends = low, max(low + grain, -(-max(values) // grain) * grain)  # Flat curves need an axis too.
            drawn += _panel(50 + 255 * column, 55 + 200 * row, f"{env}, {state}: {name}", lines, *ends, "%" * (not row))
    head = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 1040 425" font-family="sans-serif" font-size="12">'
    return "\n".join([head, '<rect width="1040" height="425" fill="#fff"/>', *drawn, "</svg>\n"])
