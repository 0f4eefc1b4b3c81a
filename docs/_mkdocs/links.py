"""An mkdocs hook that lets a page link to any file of the repository.

A link such as `../examples/cluster.py` works as it is in a clone. For the site, the file becomes a
page under `repository/`, and the link goes there. A link to no file is left for mkdocs to report.
"""

import json
import os
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

DOCS = Path(__file__).resolve().parents[1]
LINK = re.compile(r"(?<=\]\()\.\./[^)#]+")


def outside(link: str, page: File) -> Path | None:
    path = ((DOCS / page.src_uri).parent / link).resolve()
    return path if path.is_file() and not path.is_relative_to(DOCS) else None


def address(path: Path) -> str:
    return f"repository/{path.relative_to(DOCS.parent).as_posix().removesuffix('.md')}.md"


def fenced(code: str, language: str) -> str:
    return f"````{language}\n{code.rstrip()}\n````"


def as_markdown(path: Path) -> str:
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".md":
        return text
    source = f"This is `{path.relative_to(DOCS.parent).as_posix()}`."
    if path.suffix != ".ipynb":
        language = "python" if path.suffix == ".py" else "sh"
        return f"# {path.name}\n\n{source}\n\n{fenced(text, language)}"
    cells = [(x["cell_type"], "".join(x["source"])) for x in json.loads(text)["cells"]]
    first, *rest = (fenced(body, "python") if kind == "code" else body for kind, body in cells)
    return "\n\n".join([first, f"{source} Run it to see its figures.", *rest])


def on_files(files: Files, config: Any) -> Files:
    linked = {
        path
        for page in files.documentation_pages()
        for link in LINK.findall(page.content_string)
        if (path := outside(link, page))
    }
    for path in sorted(linked):
        # These pages lie elsewhere than their files, so their own relative links become text.
        content = re.sub(r"\[([^]\n]+)\]\([\w./-]+\.\w+(#[\w-]+)?\)", r"\1", as_markdown(path))
        files.append(File.generated(config, address(path), content=content))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    def moved(link: re.Match[str]) -> str:
        if not (path := outside(link[0], page.file)):
            return link[0]
        return Path(os.path.relpath(address(path), Path(page.file.src_uri).parent)).as_posix()

    return LINK.sub(moved, markdown)
