"""Draws times as bars in an SVG file."""

from pathlib import Path

ROW, LABELS, BARS, MARGIN = 22, 210, 420, 70


def draw(path: Path, title: str, seconds: dict[str, float]) -> None:
    """Takes each bar's label. A bar over three times the median is cut off, and faded."""
    longest = min(max(seconds.values()), 3 * sorted(seconds.values())[len(seconds) // 2])
    width, height = LABELS + BARS + MARGIN, ROW * (len(seconds) + 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" '
        'font-size="13">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        f'<text x="10" y="{ROW - 4}" font-weight="bold">{title}</text>',
    ]
    for row, (label, value) in enumerate(seconds.items(), start=1):
        top, length = ROW * row + 10, round(BARS * min(value / longest, 1))
        style = f'fill="{"#1f6feb" if "redeal" in label else "#8c959f"}" opacity="{0.4 if value > longest else 1}"'
        parts.append(f'<text x="{LABELS - 8}" y="{top + 13}" text-anchor="end">{label}</text>')
        parts.append(f'<rect x="{LABELS}" y="{top}" width="{length}" height="{ROW - 5}" {style}/>')
        parts.append(f'<text x="{LABELS + length + 6}" y="{top + 13}">{value:.1f} s</text>')
    path.write_text("\n".join([*parts, "</svg>\n"]))
