"""The page in headless Chromium."""

import json
import re

import pytest
from paho.mqtt import publish
from playwright.sync_api import expect

from benchmarks.dashboard_api import fabricate
from coordinator.monitoring.status import LiveFolder, Seen, Status
from coordinator.web.site import Site
from sparsefleet import Dashboard, report
from sparsefleet.cli import main
from tests.support.brokers import embedded_broker, free_port, wait_for
from tests.support.commands import sets
from tests.support.runs import small_run
from tests.web.browsing import PHONE, Visit, dashboard_of
from tests.web.conftest import MARKUP, serving


def test_a_live_run_is_watched_paused_resumed_and_stopped(sparsefleet, browser):
    sparsefleet("data", "split", "synthetic", "--devices", 2, "--out", "shards")
    port, recipe = free_port(), ["--recipe", "fedavg", *sets(width=8, epochs=1, rounds=100_000)]
    where = ["--task", "shards/task.toml", "--wait-for", 2, "--port", port, "--out", "run"]
    coordinator = sparsefleet.start("coordinator", *where, *recipe, "--http", "127.0.0.1:0")
    visit = Visit(browser, dashboard_of(coordinator))
    page, button = visit.page, lambda name: visit.page.get_by_role("button", name=name)
    rounds = page.locator(".tile b").first

    def rounds_done():
        return int(rounds.inner_text().split()[0].replace(",", ""))

    visit.wait_for_state("waiting for devices")
    expect(page.locator(".fleet a")).to_have_text(["s01", "s02"])
    expect(rounds).to_have_text("0 / 100,000")
    broker = ["--broker", f"mqtt://127.0.0.1:{port}", "--data", "shards"]
    devices = [sparsefleet.start("device", *broker, "--id", name, "--state", name) for name in ("s01", "s02")]
    expect(page.locator(".plot .scatterlayer .js-line").first).to_be_attached()

    button("Pause").click()
    visit.wait_for_state("paused")
    paused_at = rounds_done()
    devices[1].kill()
    expect(page.locator(".notes").first).to_contain_text("s02 is offline")
    expect(visit.open("Devices").locator("tbody tr")).to_contain_text(["s02offline", "s01ready"])
    visit.open("Overview")
    assert rounds_done() == paused_at > 0
    assert f"paused after round {paused_at}\n" in coordinator.output

    button("Resume").click()
    wait_for(lambda: rounds_done() > paused_at, "more rounds")
    page.once("dialog", lambda dialog: dialog.accept())
    button("Stop").click()
    assert "continue it with --resume" in coordinator.finish()
    visit.wait_for_state("stopped")
    expect(page.locator("#banners")).to_contain_text("The coordinator has left")
    visit.assert_clean()


@pytest.mark.long
def test_the_page_keeps_the_results_when_the_run_has_left(sparsefleet, browser):
    run = ["--data", "synthetic", "--devices", 3, "--recipe", "fedavg", *sets(width=8, rounds=150)]
    simulation = sparsefleet.start("simulate", *run, "--out", "run", "--http", "127.0.0.1:0")
    visit = Visit(browser, dashboard_of(simulation))
    expect(visit.page.locator("#banners")).to_contain_text("The coordinator has left", timeout=300_000)
    simulation.finish()
    visit.wait_for_state("finished")
    expect(visit.open("Results").locator(".matrix")).to_be_visible()
    visit.assert_clean()
    assert {path.name for path in (sparsefleet.folder / "run").iterdir()} == {
        "devices",
        "report.json",
        "run.db",
    }


@pytest.mark.long
@pytest.mark.parametrize("source", ["server", "file"])
def test_every_view_keeps_text_as_text_and_fits_a_phone(hostile, browser, source):
    with serving(hostile) as client:
        visit = Visit(browser, client.url if source == "server" else report(hostile)[0].as_uri(), PHONE)
        for title, view in visit.every_view():
            assert visit.fits_its_width(), title
            assert not visit.page.locator("body img, svg a, h1 b").count(), title
            if title in ("Overview", "Devices", "Results", "Setup"):
                expect(view).to_contain_text(MARKUP)
        expect(visit.open("Model").locator(".legendtext", has_text="<img src=x")).to_be_attached()
        visit.assert_clean()


@pytest.mark.long
def test_downloads_and_live_predictions_with_the_token_for_everything(finished, browser, monkeypatch):
    monkeypatch.setattr(Site, "is_local", False)  # so that the test itself stays on loopback
    with embedded_broker() as port:
        dashboard = Dashboard("127.0.0.1:0", predictions=f"mqtt://127.0.0.1:{port}/shared", insecure=True)
        with serving(finished, dashboard) as client:
            visit = Visit(browser, client.url)
            with visit.page.expect_download() as download:
                visit.open("Model").get_by_role("button", name="ONNX int8").first.click()
            assert re.fullmatch(r"cluster-0\.int8\.onnx", download.value.suggested_filename)
            live = visit.open("Live")
            expect(live).to_contain_text(f"--publish mqtt://127.0.0.1:{port}/shared/NAME")
            expect(live).not_to_contain_text("Not listening")
            line = json.dumps(
                {"sample": 9, "label": MARKUP, "confidence": 0.75, "truth": None, "model": "ab"}
            )
            junk = [("shared/junk", payload) for payload in (b"\xff", "[]", line.replace("0.75", "7"))]
            publish.multiple([*junk, ("shared/<b>", line), ("shared/s01", line + "\n")], "127.0.0.1", port)
            expect(live.locator("tbody tr")).to_contain_text([f"s01{MARKUP}75.0%"])
            assert client.get("/api/predictions", headers=client.bearer).json()["total"] == 1
            visit.assert_clean()


@pytest.mark.long
def test_a_thousand_devices_are_paged_and_filtered(browser, tmp_path):
    fabricate(tmp_path / "run", devices=1100, rounds=10)
    live, seen = LiveFolder(tmp_path / "run"), {f"board-{n:04}": Seen("ready") for n in range(1100)}
    with live.held(), serving(tmp_path / "run") as client:
        live.write(Status(stage="training", devices=seen | {"board-1050": Seen("offline")}))
        visit = Visit(browser, client.url)
        expect(visit.page.locator(".fleet.dense a")).to_have_count(1100)
        expect(visit.page.locator(".fleet.dense a.bad")).to_have_attribute("title", "board-1050: offline")
        view = visit.open("Devices")
        expect(view.locator("tbody tr").first).to_contain_text("board-1050")
        view.get_by_role("button", name="Next").click()
        expect(view).to_contain_text("51–100 of 1,100")
        view.get_by_label("Filter").fill("board-1099")
        expect(view.locator("tbody tr")).to_have_count(1)
        visit.assert_clean()
    expect(visit.page.locator("#banners")).to_contain_text("No contact with the server")


@pytest.mark.long
def test_a_report_compares_runs(finished, browser, tmp_path):
    small_run(tmp_path / "dense", "fedavg", devices=4, settings={"rounds": 3})
    assert main(["report", str(finished), str(tmp_path / "dense"), "--out", str(tmp_path / "both.html")]) == 0
    visit = Visit(browser, (tmp_path / "both.html").as_uri())
    view = visit.page.locator(".view:visible")
    expect(view.locator(".legendtext")).to_have_text(["finished", "dense"] * 2)
    expect(view.locator("tr", has_text="strategy")).to_have_text("strategyca-afpfedavg")
    setup = visit.open("Setup")
    visit.page.get_by_label("Run").select_option("dense")
    expect(setup).to_contain_text(re.compile("recipefedavg.*seed42.*onnxruntime"))
    visit.assert_clean()


@pytest.mark.long
def test_a_page_of_another_origin_reads_nothing(api, finished, browser):
    attempt = "([url, options]) => fetch(url, options).then((answer) => answer.text(), () => 'refused')"
    with serving(finished) as other:
        page = browser.new_page()
        page.goto(f"{other.base_url}/healthz")
        assert "finished" in page.evaluate(attempt, [f"{other.base_url}/api/run", {}])
        for options in ({}, {"mode": "no-cors"}, {"method": "POST", "headers": api.bearer}):
            assert page.evaluate(attempt, [f"{api.base_url}/api/run", options]) == "refused"
