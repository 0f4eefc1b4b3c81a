"""The flags of `date` and `sample` that have the form NAME=VALUE."""

import argparse

from phylojax._util.errors import InputError


def priors(options: argparse.Namespace) -> dict[str, str]:
    pairs = named_values(options.prior or [], "--prior")
    if (rate := getattr(options, "clock_rate", None)) is not None:
        pairs.append(("clock_rate", rate))
    if len(by_name := dict(pairs)) < len(pairs):
        raise InputError("A parameter has two priors, or a prior and a value. Give it one.")
    return by_name


def named_values(items: list[str], flag: str) -> list[tuple[str, str]]:
    pairs = [tuple(part.strip() for part in item.partition("=")) for item in items]
    for item, (name, _, value) in zip(items, pairs, strict=True):
        if not name or not value:
            raise InputError(f"{flag} takes a name, '=' and a value, unlike {item!r}.")
    return [(name, value) for name, _, value in pairs]
