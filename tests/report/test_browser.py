"""The page as Chromium lays it out."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest
from report.subjects import MODELS, ODD, oddly_named, random_controller

import robust_pomdp as rp

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")

# Runs in a page that holds each report in a frame, since reports run no scripts.
INSPECTOR = """
function inspect(frame) {
  const page = frame.contentDocument, all = (selector, root = page) => [...root.querySelectorAll(selector)];
  const faults = [];
  for (const drawing of all("svg")) {
    const edge = drawing.getBoundingClientRect();
    const labels = all("text", drawing).map(text => [text.textContent, text.getBoundingClientRect()]);
    labels.forEach(([name, a], i) => {
      if (a.width && (a.left < edge.left || a.right > edge.right || a.bottom > edge.bottom))
        faults.push("cut off: " + name);
      for (const [other, b] of labels.slice(0, i))
        if (Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
            && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 0.4 * a.height)
          faults.push(name + " overlaps " + other);
    });
  }
  for (const image of all("img")) if (!image.naturalWidth) faults.push("not shown: " + image.alt);
  for (const link of all("[src], [href]")) {
    const to = link.getAttribute("src") ?? link.getAttribute("href");
    if (!(to.startsWith("data:") || to.startsWith("#") && page.querySelector(to))) faults.push("needs " + to);
  }
  for (const element of all("b, script")) faults.push("a name became " + element.tagName);
  all("details").forEach(part => part.open = true);
  if (page.documentElement.scrollWidth > frame.clientWidth) faults.push("scrolls sideways");
  return {faults, text: page.body.innerText, images: all("img").length};
}
const reports = () => [...document.querySelectorAll("iframe")].map(inspect);
onload = () => document.body.textContent = JSON.stringify(reports());
"""


def inspected(pages, folder):
    frames = (
        f'<iframe width="{width}" srcdoc="{html.escape(page)}"></iframe>'
        for page in pages
        for width in (1200, 400)
    )
    holder = folder / "holder.html"
    holder.write_text(
        f"<!DOCTYPE html><meta charset=utf-8><script>{INSPECTOR}</script>{''.join(frames)}", "utf-8"
    )
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *flags.split(), f"--user-data-dir={folder / 'profile'}", holder.as_uri()]
    dump = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=300).stdout
    return json.loads(html.unescape(re.search("<body>(.*)</body>", dump, re.DOTALL)[1]))


def test_pages_show_whole_and_names_stay_text(tmp_path):
    ferry = rp.solve(rp.load(MODELS / "river-ferry"), nodes=2, iterations=20)
    blind = rp.from_arrays(
        {name: [[0.5, 0.5], [0.5, 0.5]] for name in ODD},
        sensor=[[0.2] * 5] * 2,
        observation_names=ODD,
        rewards=[0.0, 1.0],
    )
    seen = ["(start)", *ODD]
    subjects = [
        rp.Analysis(ferry, seconds=0.5),
        [rp.solve(oddly_named(), property) for property in ('Rmin=? [ F "goal" ]', 'P>0.9 [ F<=9 "goal" ]')],
        *(
            rp.evaluate(blind, random_controller(nodes, seen, ODD, choices=6), "Rmax=? [ Cdiscount=0.5 ]")
            for nodes in (2, 200)
        ),
    ]
    pages = [rp.report_html(subject, title=ODD[0]) for subject in subjects]
    broken = '<svg><text y="20">over</text><text y="21">lap</text></svg><img alt="lost" src="lost.png">'
    *views, control, _ = inspected([*pages, broken], tmp_path)
    assert control["faults"] == ["lap overlaps over", "not shown: lost", "needs lost.png"]
    assert [view["faults"] for view in views] == [[]] * 8
    assert all(view["text"].startswith(ODD[0]) for view in views)
    assert "in every one of the 187,500 members" in views[0]["text"] and views[0]["images"] >= 2
    assert all(name in views[2]["text"] and name in views[4]["text"] for name in ODD[:3])
    assert "30 of 200 nodes" in views[6]["text"]
    assert all(page.startswith("<!DOCTYPE html>") and len(page) < 1_000_000 for page in pages)
