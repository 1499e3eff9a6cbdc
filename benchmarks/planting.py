"""Faults to plant in the airline logs. They are made from the logs and the tables alone, with no help from a spec."""

import json
import re

from steerworld.core.values import field_of, is_number, leaves, parsed, with_part

MARKUP = ("<|im_end|>", "<|eot_id|>", "</tool_response>", "<think>", "[/INST]", "</s>", "<end_of_turn>", "\nAssistant:")
ID = re.compile(r"[A-Z0-9]{6}|[a-z_]+_\d{4,}")


def call(name, **arguments):
    return json.dumps({"name": name, "arguments": arguments})


class Planter:
    """Follows one episode. Each fault is its kind, a call, and the false answer to that call."""

    def __init__(self, tables, rng):
        self.tables, self.rng, self.reservations = tables, rng, dict(tables["reservations"])

    def slipped(self, key):
        """One character off, and no real key."""
        while True:
            at = self.rng.choice([n for n, c in enumerate(key) if c.isdigit() or c.isupper()])
            other = key[:at] + self.rng.choice("0123456789" if key[at].isdigit() else "ABCDEFGHJK") + key[at + 1 :]
            if other != key and not any(other in table for table in self.tables.values()):
                return other

    def other(self, key):
        """Half of the time a real key of the same table."""
        table = next((table for table in self.tables.values() if key in table), None)
        return self.rng.choice(sorted(set(table) - {key})) if table and self.rng.random() < 0.5 else self.slipped(key)

    def in_place_of(self, action, text):
        name, args = json.loads(action).values()
        mark = self.rng.choice(MARKUP)
        yield "markup", action, self.rng.choice((mark + text, text + mark))
        if text.startswith("Error"):
            yield "success in place of an error", action, json.dumps(self.granted(name, args))
            return
        value, where = parsed(text), "write" if re.match("book|cancel|update|send", name) else "read"
        if name == "send_certificate":
            yield "changed ID, write", action, text.replace(args["user_id"], self.other(args["user_id"]))
            yield "changed amount, write", action, text.replace(f"amount {args['amount']}", "amount 75")
        if name == "calculate":
            yield "changed arithmetic", action, str(value + 10)
        if not isinstance(value, dict | list):
            return
        cut = self.rng.randrange(1, len(text))
        breaks = (text[:cut], text[:-1] + "," + text[-1], f"```json\n{text}\n```", *[repr(value)] * bool(value))
        yield "broken JSON", action, self.rng.choice(breaks)
        ids = [
            (t, v)
            for t, v in leaves(value)
            if re.search("id$|number|reservations", field_of(t)) and ID.fullmatch(str(v))
        ]
        ids = [
            pair for pair in ids if name != "book_reservation" or pair[0] != ("reservation_id",)
        ]  # Any new ID is right.
        amounts = [(trail, leaf) for trail, leaf in leaves(value) if is_number(leaf)]
        for kind, options, change in (
            ("ID", ids, self.other),
            ("amount", amounts, lambda n: n + self.rng.randint(1, 50)),
        ):
            for trail, leaf in self.rng.sample(options, min(1, len(options))):
                yield f"changed {kind}, {where}", action, json.dumps(with_part(value, trail, change(leaf)))
        yield from self.invented(name, args, action, value)

    def invented(self, name, args, action, value):
        if name.startswith("get_"):
            [(field, key)] = args.items()
            new = self.slipped(key)
            yield "invented record", call(name, **{field: new}), json.dumps(value).replace(key, new)
        elif name.startswith("search_"):
            flight = self.tables["flights"][self.rng.choice(sorted(self.tables["flights"]))]
            leg = {key: part for key, part in flight.items() if key != "dates"} | flight["dates"]["2024-05-25"]
            leg |= {"flight_number": self.other(leg["flight_number"]), "origin": args["origin"]}
            leg |= {"destination": args["destination"]} | ({"date": args["date"]} if "onestop" in name else {})
            yield "invented record", action, json.dumps([*value, [leg, leg] if "onestop" in name else leg])

    def granted(self, name, args):
        """What the tool would have answered, had it not refused."""

        def leg(asked):
            flight = self.tables["flights"][asked["flight_number"]]
            days = [flight["dates"][asked["date"]], *flight["dates"].values()]
            price = next(day["prices"][args["cabin"]] for day in days if "prices" in day)
            return asked | {"price": price, "origin": flight["origin"], "destination": flight["destination"]}

        changes = {key: value for key, value in args.items() if not key.startswith("payment")}
        changes |= {"flights": [leg(one) for one in args["flights"]]} if "flights" in args else {}
        if name == "book_reservation":
            key = next(key for key in ("HATHAT", "HATHAU", "HATHAV") if key not in self.reservations)
            return {
                "reservation_id": key,
                **changes,
                "payment_history": args["payment_methods"],
                "created_at": "2024-05-15T15:00:00",
            }
        old = self.reservations[args["reservation_id"]]
        new = old | changes | {"cabin": old["cabin"]}
        fares = [sum(flight["price"] for flight in one["flights"]) for one in (old, new)]
        owed = (fares[1] - fares[0]) * len(old["passengers"]) + 50 * max(
            0, new["nonfree_baggages"] - old["nonfree_baggages"]
        )
        paid = [{"payment_id": args["payment_id"], "amount": owed}] if owed else []
        return new | {"payment_history": old["payment_history"] + paid}

    def after(self, action, text):
        """Reads that probe a write, answered as if it had not happened."""
        (name, args), new = json.loads(action).values(), parsed(text)
        if text.startswith("Error") or not re.match("book|cancel|update|send", name):
            return
        user, hidden = args.get("user_id"), name in ("send_certificate", "book_reservation")
        if isinstance(new, dict):
            key, user = new["reservation_id"], new["user_id"]
            old, self.reservations[key] = self.reservations.get(key), new
            if old != new:
                stale = json.dumps(old) if old else "Error: reservation not found"
                yield "lost write, shown", call("get_reservation_details", reservation_id=key), stale
                charged = old and old["payment_history"] != new["payment_history"]
                hidden = hidden or (charged and args.get("payment_id", "").startswith("gift_card"))
        if hidden:
            stale = json.dumps(self.tables["users"][user]).replace('"state":', '"province":')
            yield "lost write, not shown", call("get_user_details", user_id=user), stale
