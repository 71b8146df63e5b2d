"""The comparison as an SVG."""

from html import escape

COLOURS = {"Propylon": "#c2410c", "nginx": "#15803d", "HAProxy": "#1d4ed8", "Envoy": "#a21caf", "Traefik": "#6b7280", "Caddy": "#0e7490"}
LEFT, TOP, BAR, UNIT, WIDTH = 180, 56, 11, 170, 780
# A longer bar is cut here, and its label tells its length.
LONGEST = 3.2


def bars(ratios: dict[str, dict[str, float]]) -> str:
    """For each workload, each contender's CPU as a multiple of that of the peer which its target names."""
    height = TOP + BAR * sum(len(contenders) + 1 for contenders in ratios.values())
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LEFT}" y="18">CPU per request, as a multiple of the peer that sets the target (shorter is better)</text>',
    ]
    for index, (name, colour) in enumerate(COLOURS.items()):
        parts.append(f'<text x="{LEFT + 100 * index}" y="40" fill="{colour}">■ {name}</text>')
    top = TOP
    for workload, contenders in ratios.items():
        parts.append(f'<text x="{LEFT - 8}" y="{top + BAR * len(contenders) // 2 + 4}" text-anchor="end">{escape(workload)}</text>')
        for index, (name, ratio) in enumerate(contenders.items()):
            y, length = top + index * BAR, round(min(ratio, LONGEST) * UNIT)
            parts.append(f'<rect x="{LEFT}" y="{y}" width="{length}" height="{BAR - 1}" fill="{COLOURS[name]}"/>')
            parts.append(f'<text x="{LEFT + length + 4}" y="{y + BAR - 2}" font-size="10">{ratio:.2f}</text>')
        top += BAR * (len(contenders) + 1)
    return "\n".join([*parts, "</svg>\n"])
