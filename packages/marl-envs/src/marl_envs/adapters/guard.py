"""Report what goes wrong inside an environment's own code."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from marl_envs.errors import EnvCrash, EnvError

PACKAGE_NAMES = {
    "mo_gymnasium": "mo-gymnasium",
    "pygame": "pygame-ce",
    "cv2": "opencv-python",
    "Box2D": "box2d",
}
OLD_GYM = (
    "is written for the old `gym` package, and not for Gymnasium. Port it, or install Shimmy and return "
    "shimmy.GymV26CompatibilityV0(env=your_env), or GymV21CompatibilityV0 if its step() gives four values."
)


def _missing_package(error: ImportError) -> EnvError:
    missing = error.name or getattr(error.__cause__, "name", None)
    if missing is None:
        return EnvError(f"An import failed: {error}")
    root = missing.partition(".")[0]
    if root in sys.modules:
        return EnvError(f"An import failed: {error}. Check the spelling against the installed {root}.")
    package = PACKAGE_NAMES.get(root, root)
    return EnvError(
        f"The module {root!r} is not installed. Check its spelling, or install its package "
        f"(usually `pip install {package}`; in a uv project, `uv add {package}`). "
        "A package of your own is found in the working folder."
    )


@contextmanager
def own_code(activity: str) -> Iterator[None]:
    """Turn an exception into an `EnvCrash` whose text, unlike a traceback, can cross to another process."""
    try:
        yield
    except (EnvError, EnvCrash):
        raise
    except ImportError as error:
        raise _missing_package(error) from error
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)[2:]  # Skip this function and its caller.
        frames = [frame for frame in frames if not frame.filename.startswith("<frozen importlib")]
        details = "".join([*traceback.format_list(frames), *traceback.format_exception_only(error)])
        raise EnvCrash(f"{activity} raised:\n{details.rstrip()}") from error
