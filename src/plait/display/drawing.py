"""Pictures as SVG, with no script, font or other file."""

import math
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

from plait.display.showing import escaped, printable

_INK = "#1f4e9c"
_LETTER = 8.5
STATE_COLOURS = ("#dbe4f3", _INK, "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#777777")
_MOST_NODES = 1_000


def _width(text: str) -> float:
    spacing = (character for character in printable(text) if unicodedata.category(character) not in ("Cf", "Me", "Mn"))
    return _LETTER * sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in spacing)


def text_at(x: float, y: float, text: str, size: int = 14, style: str = 'text-anchor="middle"') -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" font-size="{size}" {style}>{escaped(text)}</text>'


def document(width: float, height: float, parts: Iterable[str]) -> str:
    size = f'width="{width:.0f}" height="{height:.0f}"'
    view = f'viewBox="0 0 {width:.0f} {height:.0f}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {view} font-family="sans-serif">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


def _centres(widths: Sequence[float], margin: float = 10.0) -> list[float]:
    return [margin + end - width / 2 for end, width in zip(accumulate(widths), widths)]


def draw_arcs(words: Sequence[str], arcs: Sequence[tuple[int, int, str, float]]) -> str:
    """`arcs` are (head, dependent, label, probability), with words counted from 1 and 0 for the root."""
    widths = [max(_width(word) + 16, 64) for word in words]
    centres = [0.0, *_centres(widths)]
    # An arc goes one level above the highest of the shorter arcs that it overlaps.
    skyline, levels = [0] * (len(words) + 1), {}
    for head, word, _, _ in sorted((arc for arc in arcs if arc[0]), key=lambda arc: abs(arc[0] - arc[1])):
        low, high = sorted((head, word))
        levels[head, word] = max(skyline[low:high]) + 1
        skyline[low:high] = [levels[head, word]] * (high - low)
    top = max(skyline) + 1
    floor = 26 * top + 20
    parts = [text_at(x, floor + 20, word) for x, word in zip(centres[1:], words)]
    for head, word, label, probability in arcs:
        end, y = centres[word], floor - 26 * levels.get((head, word), top)
        start = centres[head] + (8 if word > head else -8) if head else end
        path = f"M{start:.1f} {floor}V{y}H{end:.1f}V{floor - 6}" if head else f"M{end:.1f} {y}V{floor - 6}"
        parts += [
            f'<g opacity="{0.15 + 0.85 * probability:.2f}"><title>{head} → {word}: {probability:.3f}</title>',
            f'<path d="{path}" fill="none" stroke="{_INK}" stroke-width="1.5" stroke-linejoin="round"/>',
            f'<path d="M{end:.1f} {floor}l-4 -8h8z" fill="{_INK}"/>',
            text_at((start + end) / 2, y - 4, label, size=11),
            "</g>",
        ]
    return document(sum(widths) + 20, floor + 32, parts)


def draw_grid(
    source: Sequence[str], target: Sequence[str], shades: Sequence[Sequence[float]], links: Iterable[Sequence[int]]
) -> str:
    """A row for each source word and a column for each target word. Cells are shaded, and links are outlined."""
    cell, (left, top) = 22, (max(map(_width, words), default=0) + 18 for words in (source, target))
    parts = [text_at(left - 6, top + cell * i + 16, word, style='text-anchor="end"') for i, word in enumerate(source)]
    for k, word in enumerate(target):
        x = left + cell * k + 16
        parts.append(text_at(x, top - 6, word, style=f'transform="rotate(-90 {x:.1f} {top - 6:.1f})"'))

    def square(i: int, k: int) -> str:
        return f'<rect x="{left + cell * k:.1f}" y="{top + cell * i:.1f}" width="{cell}" height="{cell}"'

    parts += [
        f'{square(i, k)} fill="{_INK}" fill-opacity="{shade:.2f}" stroke="#ddd">'
        f"<title>{i}-{k}: {shade:.3f}</title></rect>"
        for i, row in enumerate(shades)
        for k, shade in enumerate(row)
    ]
    parts += [f'{square(i, k)} fill="none" stroke="black" stroke-width="2"/>' for i, k in links]
    return document(left + cell * len(target) + 10, top + cell * len(source) + 10, parts)


def draw_tree(words: Sequence[str], nodes: Sequence[tuple[int, int, str, float]]) -> str:
    """`nodes` are (first word, last word, label, probability), each before those inside it."""
    widths = [_width(word) + 12 for word in words]
    for first, last, label, _ in nodes:
        widths[first] = max(widths[first], _width(label) + 12 if first == last else 0)
    # Each word's highest node so far, as x and height. A node hangs over those of its words.
    tops = [(x, 0) for x in _centres(widths)]
    placed = []
    for first, last, label, probability in reversed(nodes):
        children = sorted(set(tops[first : last + 1]))
        top = ((children[0][0] + children[-1][0]) / 2, max(height for _, height in children) + 1)
        tops[first : last + 1] = [top] * (last + 1 - first)
        placed.append((top, children, label, probability))
    floor = 38 * max((height for _, height in tops), default=0) + 22
    parts = [text_at(x, floor, word) for x, word in zip(_centres(widths), words)]
    for (x, height), children, label, probability in placed:
        y = floor - 38 * height
        path = "".join(f"M{x:.1f} {y + 4}L{end:.1f} {floor - 38 * below - 14}" for end, below in children)
        parts += [
            f'<g opacity="{0.15 + 0.85 * probability:.2f}"><title>{probability:.3f}</title>',
            f'<path d="{path}" stroke="{_INK}" stroke-width="1.2"/>',
            text_at(x, y, label, size=12, style=f'text-anchor="middle" fill="{_INK}"'),
            "</g>",
        ]
    return document(sum(widths) + 20, floor + 12, parts)


def draw_factor_graph(
    variables: Mapping[int, tuple[str, Sequence[float]]], factors: Sequence[tuple[str, Sequence[int]]]
) -> str:
    """`variables` are (name, marginals if any) by number, and `factors` are (name, numbers of variables)."""
    import networkx

    if len(variables) + len(factors) > _MOST_NODES:
        raise ValueError(f"{len(variables) + len(factors):,} nodes are too many to draw; the limit is {_MOST_NODES:,}")
    graph = networkx.Graph()
    graph.add_nodes_from([*variables, *range(-len(factors), 0)])
    graph.add_edges_from((~row, variable) for row, (_, scope) in enumerate(factors) for variable in scope)
    # Unconnected nodes are held a little further apart than any connected ones, and not infinitely far.
    paths = dict(networkx.shortest_path_length(graph))
    far = 1 + max((max(lengths.values()) for lengths in paths.values()), default=0)
    distances = {node: {other: paths[node].get(other, far) for other in graph} for node in graph}
    side = 120 + 70 * math.sqrt(len(graph))
    at = networkx.kamada_kawai_layout(graph, distances, scale=side / 2 - 50, center=(side / 2, side / 2))
    parts = [
        f'<path d="M{at[a][0]:.1f} {at[a][1]:.1f}L{at[b][0]:.1f} {at[b][1]:.1f}" stroke="#888"/>'
        for a, b in graph.edges
    ]
    for row, (name, _) in enumerate(factors):
        x, y = at[~row]
        parts.append(
            f'<rect x="{x - 5:.1f}" y="{y - 5:.1f}" width="10" height="10"><title>{escaped(name)}</title></rect>'
        )
    for number, (name, marginals) in variables.items():
        x, y = at[number]
        centre = f'cx="{x:.1f}" cy="{y:.1f}"'
        parts.append(f"<g><title>{escaped(name)} {' '.join(f'{share:.3f}' for share in marginals)}</title>")
        parts.append(f'<circle {centre} r="16" fill="white" stroke="black"/>')
        # A slice of the pie is a dash in the stroke of a circle of half the radius.
        parts += [
            f'<circle {centre} r="7.7" fill="none" stroke="{STATE_COLOURS[state % len(STATE_COLOURS)]}" '
            f'stroke-width="15.4" stroke-dasharray="0 {48.38 * (end - share):.2f} {48.38 * share:.2f} 49"/>'
            for state, (share, end) in enumerate(zip(marginals, accumulate(marginals)))
        ]
        parts += [text_at(x, y - 21, name), "</g>"]
    return document(side, side, parts)
