"""The one HTML page. Without pictures it is the dashboard, and with them the report."""

import base64
import hashlib
from collections.abc import Sequence
from importlib import resources

import msgspec

from coordinator.monitoring.views import Picture

# In the order in which they need each other.
_SCRIPTS = ("dom", "charts", "overview", "devices", "model", "bytes", "results", "live", "about", "compare")
_REPORT_FORMAT = 1


def page(pictures: Sequence[Picture] = ()) -> str:
    """Self-contained: its policy lets it run these two scripts, and ask nobody but its own server."""
    static = resources.files("coordinator.web") / "static"
    plotly = (resources.files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8")
    own = "\n".join((static / f"{name}.js").read_text("utf-8") for name in (*_SCRIPTS, "feed", "main"))
    scripts = plotly, f'"use strict";\n{own}'
    policy = (
        f"default-src 'none'; script-src {' '.join(map(_allowed, scripts))}; style-src 'unsafe-inline'; "
        f"img-src data: blob:; connect-src '{'none' if pictures else 'self'}'; "
        "base-uri 'none'; form-action 'none'"
    )
    stored = {"format": _REPORT_FORMAT, "pictures": pictures} if pictures else None
    # With no "<" in it, no text can end its element.
    data = msgspec.json.encode(stored).decode().replace("<", "\\u003c")
    return (
        (static / "index.html")
        .read_text("utf-8")
        .format(
            policy=policy,
            style=(static / "style.css").read_text("utf-8"),
            data=data,
            scripts="\n".join(f"<script>{script}</script>" for script in scripts),
        )
    )


def _allowed(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
