import contextlib
import shutil

import httpx
import pytest
from msgspec.structs import replace

from coordinator.store import Enrolment, open_store
from coordinator.web.watcher import Watcher
from sparsefleet.dashboard import Dashboard
from sparsefleet.serving import served
from tests.support.runs import small_run
from tests.web.browsing import chromium

MARKUP = '</script><img src=x onerror=alert(1)><a href="//x.invalid">%{y}</a>'
HOSTILE = f'={MARKUP}\n"\\'


@pytest.fixture
def browser(program):
    with chromium(program("chromium")) as running:
        yield running


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """With clusters, masks and candidates. Not to be changed."""
    folder = tmp_path_factory.mktemp("runs") / "finished"
    small_run(folder, "ca-afp-cov", devices=4, settings={"rounds": 5, "mask_interval": 1, "curve_steps": 1})
    return folder


@pytest.fixture
def hostile(finished, tmp_path):
    """The same run, with markup, a formula and a line break wherever a user or a board supplies text."""
    folder = shutil.copytree(finished, tmp_path / "<b>run", ignore=shutil.ignore_patterns("devices"))
    with open_store(folder, write=True) as store:
        setup, devices = store.setup(), store.fact("devices", dict[str, Enrolment])
        task = replace(setup.task, labels=(f"={MARKUP}", *setup.task.labels[1:]))
        store.set_facts(
            setup=replace(setup, task=task, data=HOSTILE, recipe_name=HOSTILE),
            devices={name: replace(own, board=HOSTILE) for name, own in devices.items()},
            flagged=dict.fromkeys(devices, HOSTILE),
        )
        store.write_entries([replace(list(store.entries())[-1], trouble=HOSTILE)])
        update = "UPDATE rounds SET notes = replace(replace(notes, 'anchor', ?1), 'pruning', ?1)"
        store._database.execute(update, (MARKUP.replace('"', "'"),))
        store._database.commit()
    return folder


@contextlib.contextmanager
def serving(folder, dashboard=None):
    """A real server in this process. The client has no token; `client.url` is the printed address."""
    settings = (dashboard or Dashboard("127.0.0.1:0")).serving(folder)
    with settings.site.listen() as listener, served(settings, Watcher(folder), listener):
        port = listener.getsockname()[1]
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client:
            client.url, client.bearer = settings.site.url(port), bearer(settings.site.token)
            yield client


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def client_for(url):
    """With the token of the printed address."""
    base, _, token = url.partition("/?token=")
    return httpx.Client(base_url=base, headers=bearer(token), trust_env=False, timeout=60)


@pytest.fixture(scope="module")
def api(finished):
    with serving(finished) as client:
        yield client
