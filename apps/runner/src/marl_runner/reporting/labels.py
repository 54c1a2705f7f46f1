"""The user's own names for a report's tasks and methods."""

from collections.abc import Callable, Collection, Mapping, Sequence

from marl_envs.lookup import suggest
from marl_runner.errors import UsageError
from marl_runner.reporting.reading import SavedRun
from marl_runner.reporting.variants import Settings, differing, natural_order
from marl_runner.settings.values import as_changes

Named = dict[str, list[SavedRun]]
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


def label_tasks(tasks: Named, labels: Mapping[str, str]) -> Named:
    """One label for two tasks says that they are one. Only an argument or rule that both have can deny it."""
    labelled: Named = {}
    for name, own in tasks.items():
        for other in (same := labelled.setdefault(label := labels.get(name, name), [])):
            rules = other.task.rules, own[0].task.rules
            shared = [key for key in rules[0] if key in rules[1]]
            if changes := as_changes(*({key: each[key] for key in shared} for each in rules)):
                raise UsageError(
                    f"Two tasks would be called {label!r}, but have {changes[0]}. Label them apart."
                )
        same += own
    return labelled


def label_methods(
    methods: Named, labels: Mapping[str, str], settings_of: Callable[[SavedRun], Settings]
) -> Named:
    """Methods on one task can share a label only if they differ just in the weights that they start from."""
    labelled: Named = {}
    for name, own in methods.items():
        same = labelled.setdefault(label := labels.get(name, name), [])
        pair = [{**settings_of(run), "algo.name": run.settings["algo.name"]} for run in (*same[:1], own[0])]
        if same and differing(pair) != ["init_from"]:
            raise UsageError(f"Two methods on one task would be called {label!r}. Label them apart.")
        same += own
    return {label: labelled[label] for label in sorted(labelled, key=natural_order)}


def _split(text: str, names: Collection[str]) -> tuple[str, str]:
    """Both sides may hold an equals sign, as in "qmix lr=0.1=fast", so the longest known name decides."""
    splits = [(text[:at].strip(), text[at + 1 :]) for at, letter in enumerate(text) if letter == "="]
    if not splits:
        raise UsageError(f"--label {text!r} must have the form NAME=LABEL, as in --label qmix=QMIX.")
    return next((pair for pair in reversed(splits) if pair[0] in names), splits[-1])
