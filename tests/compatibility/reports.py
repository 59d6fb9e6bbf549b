"""Whether a report has kept the keys of an earlier one."""

# Their keys are tensors' names, or depend on the schedule.
OPEN_TABLES = ("output_sqnr_db", "cycles_by_bound")


def lacking(old, new, path=""):
    """The keys of `old` that `new` has lost. A list stands for all its items, and may have become empty."""
    if isinstance(old, list) and isinstance(new, list) and new:
        return {key for item in old for key in set.intersection(*(lacking(item, x, path) for x in new))}
    if not isinstance(old, dict) or new is None or path.endswith(OPEN_TABLES):
        return set()
    lost = {f"{path}.{key}" for key in old if key not in new}
    return lost.union(*(lacking(old[key], new[key], f"{path}.{key}") for key in old if key in new))
