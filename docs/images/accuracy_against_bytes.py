"""Draws accuracy_against_bytes.png from the tables of reproduce.md and default.md.

python -m docs.images.accuracy_against_bytes
"""

import shutil
from pathlib import Path

from plotly.subplots import make_subplots

from tests.web.browsing import chromium

DOCS = Path(__file__).parent.parent
PANELS = ("UCI-HAR", "WISDM")
SIZE = {"width": 1100, "height": 470}
LABELLED_LEFT = {"efficientfl", "fedavg", "local", "ca-afp, delta", "ca-afp-channels"}
OURS, OTHERS = "#2563c9", "#5b6472"


def points(page):
    """(data, recipe, accuracy, MB) of every row in the page's tables that has those columns."""
    header, data = [], ""
    for line in (DOCS / page).read_text().splitlines():
        cells = [cell.strip().replace("`", "") for cell in line.split("|")[1:-1]]
        if not cells or not header:
            header = cells
        elif (row := dict(zip(header, cells, strict=True))).keys() >= {"data", "accuracy", "measured MB"}:
            data = row["data"] or data
            if data in PANELS and row["measured MB"]:
                yield data, row["recipe"], float(row["accuracy"]), float(row["measured MB"].replace(",", ""))


if __name__ == "__main__":
    figure = make_subplots(cols=2, subplot_titles=PANELS, horizontal_spacing=0.06)
    for column, panel in enumerate(PANELS, 1):
        rows = [row[1:] for page in ("reproduce.md", "default.md") for row in points(page) if row[0] == panel]
        names, accuracies, megabytes = zip(*sorted(rows, key=lambda row: row[1]), strict=True)
        figure.add_scatter(
            x=megabytes,
            y=accuracies,
            text=names,
            mode="markers+text",
            textposition=["middle left" if name in LABELLED_LEFT else "middle right" for name in names],
            marker={"size": 9, "color": [OURS if name.startswith("default") else OTHERS for name in names]},
            row=1,
            col=column,
        )
    figure.update_xaxes(type="log", range=[-0.4, 4.1], dtick=1, title="measured MB, all devices")
    figure.update_yaxes(title="mean accuracy, %", col=1)
    figure.update_layout(
        template="plotly_white", showlegend=False, margin={"l": 60, "r": 10, "t": 30, "b": 50}
    )
    with chromium(shutil.which("chromium")) as browser:
        page = browser.new_page(viewport=SIZE)
        page.set_content(figure.to_html(config={"staticPlot": True}, default_height="450px"))
        page.screenshot(path=Path(__file__).with_suffix(".png"))
