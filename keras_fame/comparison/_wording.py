"""Numbers and users' names, as the verdict and the report print them."""

_LONGEST_NAME, _LISTED_NAMES = 60, 4


def figure(value: float, metric: str, signed: bool = False) -> str:
    """An error or a difference of errors."""
    if metric == "error rate":
        return f"{100 * value:+.1f}" if signed else f"{100 * value:.1f}%"
    return amount(value, 3, "+") if signed else amount(value, 4)


def amount(value: float, digits: int = 3, sign: str = "") -> str:
    is_whole = 10 ** (digits - 1) - 0.05 <= abs(value) < 1e12
    return format(value, sign + (",.0f" if is_whole else f"#.{digits}g"))


def percent(share: float) -> str:
    """Only none is 0%, and only all is 100%."""
    if 0 < share <= 0.005:
        return "under 1%"
    return "over 99%" if 0.995 <= share < 1 - 1e-9 else f"{share:.0%}"


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"


def short(name: str) -> str:
    text = "".join(character if character.isprintable() else " " for character in str(name))
    half = _LONGEST_NAME // 2
    return text if len(text) <= _LONGEST_NAME else f"{text[:half]}…{text[1 - half :]}"


def named(*names: str) -> str:
    """Names in quotes, or the first few of them."""
    parts = [f"“{short(name)}”" for name in names[:_LISTED_NAMES]]
    if len(names) > _LISTED_NAMES:
        parts.append(f"{len(names) - _LISTED_NAMES:,} more")
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
