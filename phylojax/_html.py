"""HTML for notebooks. All text is escaped."""

from collections.abc import Sequence
from html import escape


def html_table(title: str, rows: Sequence[Sequence[str]], *, headings: bool = False) -> str:
    lines = []
    for number, row in enumerate(rows):
        tags = ["th" if (number if headings else k) == 0 else "td" for k in range(len(row))]
        styles = [f"text-align:{'right' if headings and k else 'left'}" for k in range(len(row))]
        cells = (
            f'<{tag} style="{style}">{escape(cell)}</{tag}>'
            for tag, style, cell in zip(tags, styles, row, strict=True)
        )
        lines.append(f"<tr>{''.join(cells)}</tr>")
    return f"<div><b>{escape(title)}</b><table>{''.join(lines)}</table></div>"
