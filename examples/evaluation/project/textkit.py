def initials(name: str) -> str:
    return "".join(word[0].upper() for word in name.split(" "))


def shorten(text: str, width: int) -> str:
    return text if len(text) <= width else text[:width] + "..."


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}s" if count > 1 else f"{count} {noun}"
