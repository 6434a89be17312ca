"""The library's messages, as the command line gives them."""

import re

from .parser import FLAGS


def for_the_shell(message: str) -> str:
    """Put a message on one line, with flags in place of Python's arguments."""

    def as_flag(match: re.Match[str]) -> str:
        name, value = match[1], (match[2] or "").strip("'\"")
        if value == "False":
            return (
                f"--no-{name.replace('_', '-')}"
                if name in {"check_values", "cmrf", "skcs"}
                else f"no {FLAGS.get(name, name)}"
            )
        return f"{FLAGS[name]} {value}".removesuffix(" True").strip() if name in FLAGS else match[0]

    def as_flags(call: re.Match[str]) -> str:
        if call[1].startswith("["):
            return "--partners " + " ".join(re.findall(r"'([^']*)'", call[1]))
        return re.sub(r"(\w+)=([^,]+),?", as_flag, call[1])

    message = re.sub(r"call `cepip\.tl\.cepip", "add `cepip.tl.cepip", message)
    message = re.sub(r"`cepip\.tl\.cepip\(adata, '[^']*', (.*?)\)`", as_flags, message)
    message = re.sub(r"Run `sc\.pp\.normalize_total.*? first", "Pass --normalize", message)
    message = re.sub(r"`(\w+)(?:=([^`,]*))?`", as_flag, message)
    return re.sub(r"\s*\n\s*", "; ", message.replace(":\n", ": "))
