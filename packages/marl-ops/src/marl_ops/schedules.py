"""Values that move from `start` to `end` over `duration` steps and then stay there."""


def _progress(step: float, duration: float) -> float:
    if step < 0 or duration < 0:
        raise ValueError(f"step={step} and duration={duration} must not be negative.")
    return 1.0 if step >= duration else step / duration


def linear_schedule(step: float, *, start: float, end: float, duration: float) -> float:
    """Return the value at `step` when every step adds the same amount."""
    progress = _progress(step, duration)
    return (1.0 - progress) * start + progress * end


def exponential_schedule(step: float, *, start: float, end: float, duration: float) -> float:
    """Return the value at `step` when every step multiplies by the same factor."""
    if start <= 0 or end <= 0:
        raise ValueError(f"start={start} and end={end} must be positive. Use linear_schedule to reach 0.")
    progress = _progress(step, duration)
    return start ** (1.0 - progress) * end**progress
