PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\xff"


def text_of(name, body="Do it well."):
    return f"---\nname: {name}\ndescription: How to do {name}.\n---\n\n{body}\n"


def write(root, name, files=None):
    """A skill with these files, and a sound SKILL.md unless they have their own."""
    for path, content in ({"SKILL.md": text_of(name)} | (files or {})).items():
        file = root / name / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return root / name
