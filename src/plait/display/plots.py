"""Measurements as SVG."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from plait.display.drawing import STATE_COLOURS, document, text_at

_WIDTH, _LEFT, _PAD, _MOST_POINTS, _MOST_PANELS = 640, 80, 24, 2_000, 6


class Plot(NamedTuple):
    svg: str

    def to_svg(self) -> str:
        return self.svg


def _colour(label: int) -> str:
    return STATE_COLOURS[1 + label % (len(STATE_COLOURS) - 1)]


def _axis(values: np.ndarray, start: float, end: float) -> tuple[Callable[[np.ndarray], np.ndarray], list[str]]:
    """From values to pixels, and the labels of the two ends."""
    known = values[np.isfinite(values)]
    low, high = (known.min(), known.max()) if known.size else (0.0, 1.0)
    return lambda value: start + (end - start) * (value - low) / (high - low or 1.0), [f"{low:.4g}", f"{high:.4g}"]


def _panel(top: float, height: float, name: str, ends: Sequence[str]) -> list[str]:
    frame = f'<rect x="{_LEFT}" y="{top}" width="{_WIDTH - _LEFT - _PAD}" height="{height}" fill="none" stroke="#ccc"/>'
    labels = (text_at(_LEFT - 6, y, end, 11, 'text-anchor="end"') for y, end in zip((top + height, top + 10), ends))
    return [frame, text_at(_LEFT, top - 6, name, 13, 'text-anchor="start"'), *labels]


def _dots(xs: np.ndarray, ys: np.ndarray, labels: np.ndarray) -> list[str]:
    shown = np.flatnonzero(np.isfinite(xs + ys))[:: len(xs) // _MOST_POINTS + 1]
    return [
        f'<circle cx="{xs[i]:.1f}" cy="{ys[i]:.1f}" r="2" fill="{_colour(labels[i])}" opacity=".6"/>' for i in shown
    ]


def _line(xs: np.ndarray, ys: np.ndarray, style: str) -> str:
    step = len(xs) // _MOST_POINTS + 1
    return f'<polyline points="{" ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs[::step], ys[::step]))}" {style}/>'


def draw_clusters(
    points: np.ndarray, labels: np.ndarray, means: np.ndarray, covariances: np.ndarray, names: Sequence[str]
) -> str:
    """In two dimensions, with an ellipse at two standard deviations."""
    angles, (values, vectors) = np.linspace(0, 2 * np.pi, 61), np.linalg.eigh(covariances)
    rings = means[..., None] + 2 * (vectors * np.sqrt(values.clip(0))[:, None]) @ np.array(
        [np.cos(angles), np.sin(angles)]
    )
    x_of, across = _axis(np.append(points[:, 0], rings[:, 0]), _LEFT, _WIDTH - _PAD)
    y_of, up = _axis(np.append(points[:, 1], rings[:, 1]), 400 + _PAD, _PAD)
    parts = _panel(_PAD, 400, names[1], up) + _dots(x_of(points[:, 0]), y_of(points[:, 1]), labels)
    parts += [_line(x_of(x), y_of(y), f'fill="none" stroke="{_colour(k)}"') for k, (x, y) in enumerate(rings)]
    parts.append(text_at(_WIDTH / 2, 420 + _PAD, f"{names[0]}, from {across[0]} to {across[1]}", 13))
    return document(_WIDTH, 410 + 2 * _PAD, parts)


def draw_series(
    values: np.ndarray, labels: np.ndarray, means: np.ndarray, deviations: np.ndarray, names: Sequence[str]
) -> str:
    """A panel for each of the first columns: its values, and the model's mean within two standard deviations."""
    parts, height, xs = [], 150, _axis(np.arange(len(values)), _LEFT, _WIDTH - _PAD)[0](np.arange(len(values)))
    for at, name in enumerate(names[:_MOST_PANELS]):
        top = _PAD + at * (height + _PAD)
        band = np.append(means[:, at] - 2 * deviations[:, at], (means[:, at] + 2 * deviations[:, at])[::-1])
        y_of, ends = _axis(np.append(values[:, at], band), top + height, top)
        parts += [*_panel(top, height, name, ends), _line(np.append(xs, xs[::-1]), y_of(band), 'fill="#dbe4f3"')]
        parts += [*_dots(xs, y_of(values[:, at]), labels), _line(xs, y_of(means[:, at]), 'fill="none" stroke="#333"')]
    return document(_WIDTH, _PAD + len(names[:_MOST_PANELS]) * (height + _PAD), parts)
