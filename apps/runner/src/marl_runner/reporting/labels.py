"""The user's own names for a report's tasks and methods."""

from collections.abc import Collection, Mapping, Sequence

from marl_envs.lookup import suggest
from marl_runner.errors import UsageError

LONGEST = 200


def read_labels(labels: Mapping[str, str] | Sequence[str], names: Collection[str]) -> dict[str, str]:
    """Return the label of each of the `names` that has one. A list holds them as NAME=LABEL."""
    labels = [labels] if isinstance(labels, str) else labels
    pairs = labels.items() if isinstance(labels, Mapping) else [_split(text, names) for text in labels]
    found: dict[str, str] = {}
    for name, label in pairs:
        if name not in names:
            known = "; ".join(sorted(names))
            advice = advice if (advice := suggest(str(name), names)).startswith("Did") else ""
            raise UsageError(f"No task or method is called {name!r}. {advice} The names are: {known}.")
        if not (isinstance(label, str) and 0 < len(label.strip()) <= LONGEST):
            raise UsageError(f"The label of {name!r} must be text of 1 to {LONGEST} characters.")
        if found.setdefault(name, label.strip()) != label.strip():
            raise UsageError(f"{name!r} is labelled twice. Keep one.")
    return found


def _split(text: str, names: Collection[str]) -> tuple[str, str]:
    """Both sides may hold an equals sign, as in "qmix lr=0.1=fast", so the longest known name decides."""
    splits = [(text[:at].strip(), text[at + 1 :]) for at, letter in enumerate(text) if letter == "="]
    if not splits:
        raise UsageError(f"--label {text!r} must have the form NAME=LABEL, as in --label qmix=QMIX.")
    return next((pair for pair in reversed(splits) if pair[0] in names), splits[-1])
