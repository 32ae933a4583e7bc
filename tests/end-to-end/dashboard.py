"""Drives the dashboard in Chromium: `dashboard.py SCENARIO HOSTLER`, with HOSTLER_HOME set."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

CLIENT = tomllib.loads((Path(os.environ["HOSTLER_HOME"]) / "client.toml").read_text())
URL, TOKEN = CLIENT["url"], CLIENT["token"]
QUIET = ["--disable-gpu", "--disable-quic", "--disable-sync", "--disable-component-update"]


def hostler(line):
    return subprocess.check_output([sys.argv[2], *line.split()], text=True)


def sign_in(page, token=TOKEN):
    page.get_by_label("API token").fill(token)
    page.keyboard.press("Enter")


def tile(page, status):
    return page.locator(".tile", has_text=status).locator("b")


def ids(page):
    return page.locator(".identity > a")


def following(page):
    sign_in(page, "wrong")
    expect(page.locator("#refusal")).to_contain_text("wrong")
    sign_in(page)
    expect(page.get_by_text("No machines yet")).to_be_visible()

    hostler("machine add -n 6")
    expect(tile(page, "running")).to_have_text("4")
    expect(page.get_by_role("region", name="Waiting")).to_contain_text("max-machines")
    expect(page.locator(".squares .running")).to_have_count(4)
    expect(page.locator(".plot path.running")).to_be_visible()
    page.locator(".plot .area").press("ArrowRight")
    expect(page.locator(".cursor")).to_contain_text("running4")

    tile(page, "pending").click()
    expect(ids(page)).to_have_text(["4", "5"])
    ids(page).last.click()
    panel = page.get_by_role("dialog", name="Machine 5")
    expect(panel).to_contain_text("max-machines")
    hostler("machine remove 5")
    expect(panel).to_contain_text("It has been removed")
    expect(panel.locator("li").last).to_contain_text("added")
    page.keyboard.press("Escape")

    page.route("**/v1/**", lambda route: route.abort())
    expect(page.locator("#notices")).to_contain_text("out of date")
    expect(ids(page)).to_have_text(["4"])
    page.unroute("**/v1/**")
    expect(page.locator("#link")).to_have_text("Live")

    page.goto(f"{URL}/#/machines?pool=nonesuch")
    expect(page.locator("main")).to_contain_text(re.compile("no pool.*nonesuch"))
    page.get_by_role("button", name="Sign out").click()
    expect(page.locator("main")).to_be_empty()
    page.reload()
    expect(page.get_by_label("API token")).to_be_focused()


def finding(page):
    sign_in(page)
    expect(tile(page, "running")).to_have_text("61")
    page.locator(".zone", has_text="zone-b").click()
    expect(ids(page)).to_have_count(20)
    expect(page.locator("tbody")).not_to_contain_text(re.compile("zone-[ac]"))
    page.keyboard.press("2")
    expect(ids(page)).to_have_count(50)
    page.get_by_role("link", name="Next page").press("Enter")
    expect(ids(page)).to_have_count(11)

    page.keyboard.type("jjjk")
    expect(ids(page).nth(1)).to_be_focused()
    hostler("machine remove 50 --shrink")
    expect(ids(page)).to_have_count(10)
    expect(ids(page).first).to_be_focused()

    page.keyboard.type("/datab")
    expect(ids(page)).to_have_text(["60database"])
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog", name="Machine 60")).to_contain_text("Volumesdata")
    page.keyboard.press("Escape")
    expect(ids(page)).to_be_focused()
    expect(page).not_to_have_url(re.compile("machine=60"))

    page.keyboard.press("t")
    page.reload()
    expect(page.locator("html")).to_have_css("color-scheme", "dark")

    page.set_viewport_size({"width": 360, "height": 740})
    for key, text in enumerate(["Fleet by zone", "Next page", "59 / 59", "10 GiB", "ago"], 1):
        page.keyboard.press(str(key))
        expect(page.locator("main")).to_contain_text(text)
        assert page.locator("html").evaluate("html => html.scrollWidth") <= 360, text


def markup_and_containers(page):
    sign_in(page)
    expect(page.locator(".zone", has_text="<b>zone</b>")).to_be_visible()
    page.keyboard.press("2")
    expect(ids(page)).to_have_text(["0", "0/lxd/0", "0/lxd/1", "1"])
    ids(page).nth(1).click()
    expect(page.get_by_role("dialog")).to_contain_text("waiting for machine 0 to check in")
    page.get_by_role("link", name="machine 0").click()
    expect(page.get_by_role("dialog")).to_contain_text("note=<img src=x>")


def limited(page):
    sign_in(page, json.loads(hostler("token create web-team --pool web --json"))["token"])
    expect(tile(page, "running")).to_have_text("2")
    expect(page.locator(".zone")).to_have_text("all zones2")
    expect(page.locator(".plot")).to_have_count(0)
    hostler("pool scale web 3")
    expect(tile(page, "running")).to_have_text("3")
    page.keyboard.press("4")
    expect(page.locator("main")).to_contain_text("is limited to pools")
    page.keyboard.press("2")
    expect(ids(page)).to_have_count(3)
    hostler("token revoke web-team")
    expect(page.locator("#refusal")).to_contain_text("revoked")


def main():
    # The limit only ends a test that has failed.
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=QUIET, chromium_sandbox=os.geteuid() != 0
        )
        page = browser.new_page(color_scheme="light", locale="en-GB")
        urls, complaints = [], []
        page.on("request", lambda request: urls.append(request.url))
        page.on("pageerror", lambda error: complaints.append(error.stack))
        page.on("console", lambda line: complaints.append(line.text))
        page.goto(URL)
        try:
            globals()[sys.argv[1]](page)
        finally:
            complaints = [one for one in complaints if "Failed to load resource" not in one]
            assert not complaints, complaints
        assert all(url.startswith(URL) and TOKEN not in url for url in urls), urls


main()
