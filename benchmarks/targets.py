"""What plait aims for, checked against the tables of docs/benchmarks.md."""

import re

# By table: the start of a row, a column, and the aim. "+" and "×" compare with another row of the same column.
TARGETS = {
    "Structures": [
        ("Chain", "Ratio", "≥ 30"),
        ("Chain|nn.CRF.*forward", "Through autograd", "≥ 25"),
        ("nn.CRF.*decoding", "Through autograd", "≥ 10"),
        ("CTC", "Through autograd", "≥ 1.5"),
        ("Eisner", "Ratio", "≥ 30"),
        ("Matrix-tree", "Ratio", "≥ 3"),
        ("Matrix-tree", "Through autograd", "≥ 5"),
        ("CKY", "Ratio", "≥ 10"),
        ("Eisner|CKY", "Through autograd", "≥ 12"),
    ],
    "CoNLL-2000 chunks, with POS": [
        ("plait", "F1", "≥ 0 + CRFsuite, 100"),
        ("plait", "Training (s)", "≤ 0.1 × CRFsuite, 100"),
        ("plait", "Words a second", "≥ 10 × CRFsuite, 100"),
    ],
    "Default settings on every": [("", "Lead", "≥ 0")],
    "Slots of short": [("", "Lead", "≥ 1")],
    "An HMM": [("All", "English", "≥ 91"), ("5%", "English", "≥ 86")],
    "Entities in mit-movie": [
        ("plait", "F1", "≥ 86.5"),
        ("plait", "F1", "≥ 0 + spaCy"),
        ("plait", "Training (s)", "≤ 0.1 × spaCy"),
        ("plait /", "Words a second", "≥ 5 × spaCy"),
    ],
    "A few examples": [("", "Lead", "≥ 1")],
    "Rules and several": [
        *(
            (corpus, "Combined", aim)
            for corpus, aim in [("crowd", "≥ 77.5"), (".*bc5", "≥ 82.5"), (".*laptop", "≥ 66")]
        ),
        ("crowd", "Ranks", "≥ 0.85"),
        ("rules-bc5cdr", "Trained", "≥ 78"),
        ("rules-laptop", "Trained", "≥ 64"),
    ],
    "Constraints": [
        ("(cora|addresses) / 50", "Fewer errors (%)", "≥ 15"),
        ("(cora|addresses) / 300", "Fewer errors (%)", "≥ 10"),
        ("addresses|snips", "Time of one text", "≤ 1.5"),
    ],
    "An embedder: intents": [
        *((f"clinc150 / {size} ", "Accuracy", f"≥ {aim}") for size, aim in [(5, 89.5), (10, 91.7)]),
        *((f"banking77 / {size} ", "Accuracy", f"≥ {aim}") for size, aim in [(5, 82.5), (10, 87)]),
        ("clinc150 / 5 ", "Keeps", "≥ 95"),
        ("clinc150 / 5 ", "Rejects", "≥ 75"),
    ],
    "An embedder: slots": [
        *(("mit|snips", *aim) for aim in [("100 sentences", "≥ 8"), ("400 sentences", "≥ 4"), ("All", "≥ 0")]),
        ("wnut17", "All, with it", "≥ 38"),
        ("EWT", "All", "≥ 1.5"),
    ],
    "Queries outside": [("", "Keeps", "≥ 95"), ("", "Worst", "≥ 80")],
    "Calibration": [(r".* / wnut17 /", "Worst", "≤ 5"), (r"(?!.*wnut17)", "Worst", "≤ 3")],
    "UD Hungarian": [
        ("plait, order 2", "UAS", "≥ 81.5"),
        ("plait, order 2", "LAS", "≥ 77.5"),
        ("plait, order 2", "Training (s)", "≤ 0.1 × UDPipe"),
        ("plait, order 2", "Words a second", "≥ 5 × UDPipe"),
    ],
    "The pipeline against UDPipe": [
        *((f"{each} / plait", "Training (s)", f"≤ 0.1 × {each} / UDPipe") for each in ("Szeged", "GSDSimp")),
        *((f"{each} / plait", "Words a second", f"≥ 5 × {each} / UDPipe") for each in ("Szeged", "GSDSimp")),
    ],
    "The pipeline on four": [
        *(("EWT / bp", *each) for each in [("LAS", "≥ 80"), ("UPOS", "≥ 94.5"), ("Lemmas", "≥ 96")]),
        ("EWT / bp", "Sentences", "≥ 82"),
        ("EWT / bp", "Peak (MB)", "≤ 800"),
        *(("Sequoia / bp", *each) for each in [("LAS", "≥ 84"), ("Words", "≥ 99")]),
        *(("Szeged / bp", *each) for each in [("LAS", "≥ 72"), ("UFeats", "≥ 89")]),
        ("GSDSimp / bp", "Words", "≥ 87.5"),
    ],
    "A second thread": [("", "Default training", "≥ 1.5"), ("", "Prediction", "≥ 1.8")],
    "Queries and training": [
        ("One Snips", "Ratio", "≥ 5"),
        ("Snips queries", "Ratio", "≥ 3"),
        ("Training", "Ratio", "≥ 1.7"),
        ("The Snips model", "plait", "≤ 8"),
        ("predict_single, the usual", "Ratio", "≥ 1.5"),
        ("predict_single, 8 words", "Ratio", "≥ 1"),
    ],
    "The server": [("", "Share (%)", "≥ 70"), ("", "Wrong answers", "≤ 0")],
    "The first wait": [
        ("predict en", "First run (s)", "≤ 12"),
        ("predict en", "Later (s)", "≤ 1.5"),
        ("demo", "First run (s)", "≤ 7"),
    ],
}


def tables(page):
    for title, text in re.findall(r"^## (.*)\n(?:[^|#\n].*\n|\n)*((?:\|.*\n)+)", page, re.MULTILINE):
        header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines())
        yield title, header, rows


def figures(header, rows, start, column):
    """The name of each row that matches, and its number in the column."""
    for row in rows:
        if re.match(start, " / ".join(row)):
            name = ", ".join(cell for heading, cell in zip(header[1:], row[1:]) if not heading)
            number = re.match(r"[-+]?[\d.]+", row[header.index(column)].replace(",", ""))
            yield f"{row[0]}, {name}" if name else row[0], float(number[0])


def is_met(figure, aim, header, rows, column):
    sign, bound, relation, other = re.fullmatch(r"([≥≤]) (\S+)(?: ([+×]) (.*))?", aim).groups()
    base = next(figures(header, rows, other, column))[1] if relation else 0.0
    limit = float(bound) * base if relation == "×" else float(bound) + base
    return figure >= limit if sign == "≥" else figure <= limit


def missed(page):
    lines = ["## Missed targets", "", "| Table | Column | Aim | Rows that miss it |", "| --- | --- | --- | --- |"]
    for title, header, rows in tables(page):
        for start, column, aim in (each for name in TARGETS if re.match(name, title) for each in TARGETS[name]):
            found = figures(header, rows, start, column)
            if names := [name for name, figure in found if not is_met(figure, aim, header, rows, column)]:
                anchor = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
                lines.append(f"| [{title}](#{anchor}) | {column} | {aim} | {'; '.join(names)} |")
    return "\n".join(lines) + "\n"
