"""Users' text as a cell of a CSV file."""

import csv
import io


def cell(text: str) -> str:
    """Quoted where CSV needs it, and never a formula to a spreadsheet."""
    if text.lstrip()[:1] in tuple("=+-@") and not text[1:].isdigit():
        text = f"'{text}"
    line = io.StringIO()
    csv.writer(line).writerow([text])
    return line.getvalue().removesuffix("\r\n")
