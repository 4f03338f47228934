"""Takes dashboard.png from a real run, late in its rounds: python -m docs.images.dashboard [OPTION...].

The options go to `simulate`; without any, it is the default recipe on synthetic data.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from tests.support.commands import Commands
from tests.web.browsing import Visit, chromium, dashboard_of

LATE = "page.refresh(), page.picture?.run.rounds_completed >= 0.8 * page.picture?.run.rounds"

if __name__ == "__main__":
    options = sys.argv[1:] or ["--data", "synthetic"]
    with (
        tempfile.TemporaryDirectory() as folder,
        chromium(shutil.which("chromium")) as browser,
        Commands(Path(folder)) as commands,
    ):
        run = commands.start("simulate", *options, "--out", "demo", "--http", "127.0.0.1:0")
        visit = Visit(browser, dashboard_of(run), {"width": 1280, "height": 600}, bypass_csp=True)
        visit.page.wait_for_function(f"({LATE})", timeout=3_600_000, polling=500)
        visit.page.screenshot(path=Path(__file__).with_suffix(".png"), full_page=True)
