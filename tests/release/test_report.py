"""The pages in a real browser, and the summary through a real Markdown parser."""

import re
from itertools import combinations
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from kit import linux_only, provisor, write
from kit.browser import find_with_text, firefox, select
from kit.compilers import THREE_GPUS, compile_cuda
from kit.packages import LINUX, wheel
from kit.registries import file_server
from provisor.release.report.packages import squarify

pytestmark = linux_only
MARKUP = '"><img src=x onerror=alert(1)><script>alert(2)<script>'
MARKDOWN = "a|b `c` **d** [e](f) <i> &amp; _g_"
MANIFEST = """
    format: 1
    project: {name: demo, version: '1.0'}
    platforms: [linux-x86_64, windows-x86_64]
    wheel: {abi: none}
    release: {previous: last, extra-files: ['*.txt']}
    waivers: {rule: gpu-arch-gap, reason: '</p><b id="waived">meant</b>'}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory, cuda):
    """A release that lacks two files and has a faulty one, with markup wherever a package can hold text."""
    folder = write(tmp_path_factory.mktemp("report"), {"provisor.yaml": MANIFEST, f"dist/{MARKUP}.txt": ""})
    library = compile_cuda(folder / "lib.so", cuda, *THREE_GPUS)
    tag = f"py3-none-{LINUX}"
    wheel(folder / "last", {f"demo/{MARKUP}.py": "old\n"}, version="0.9", tag=tag)
    files = {f"demo/{MARKUP}.py": f"</pre>{MARKUP}\n", f"demo/{MARKUP}.so": library}
    new = wheel(
        folder / "dist", files, tag=tag, metadata=f"Summary: {MARKUP}\n", after={f"demo/{MARKDOWN}{MARKUP}": ""}
    )
    provisor(
        "release", cwd=folder, code=1, env={"GITHUB_STEP_SUMMARY": write(folder, {"job.md": "Earlier\n\n"}) / "job.md"}
    )
    provisor("validate", new, "--html", "validate.html", cwd=folder, code=1)
    provisor("inspect", new, "--html", "inspect.html", cwd=folder)
    provisor("diff", "last", "dist", "--html", "diff.html", cwd=folder, code=1)
    return folder


@pytest.fixture(scope="module")
def browser(request):
    with firefox(getattr(request, "param", "light")) as running:
        yield running


@pytest.fixture
def visit(browser, folder):
    """Fails the test if a page asks for anything, logs anything or opens a dialog."""
    page, events = browser
    events.clear()
    visited = []

    def opened(name, width=1280):
        page.browsing_context.set_viewport(context=page.current_window_handle, viewport={"width": width, "height": 700})
        visited.append(url := f"{server}/{name}")
        page.get(url)
        return page

    with file_server(folder) as server:  # Firefox does not report requests for file: URLs.
        yield opened
    assert events == visited


@pytest.mark.parametrize(
    ("name", "sections"),
    [
        ("dist/report.html", ["Matrix", "Findings", "Size", "GPUs", "Changes since 0.9", "Files"]),
        ("validate.html", ["Findings", "Packages"]),
        ("inspect.html", ["Size", "GPUs", "Binaries", "Files"]),
        ("diff.html", ["Changes"]),
    ],
)
def test_each_page_has_its_parts_shows_markup_as_text_and_fits_a_phone(visit, name, sections):
    page = visit(name, width=380)
    select(page, "details", "item.open = true")
    assert select(page, "h2") == sections
    assert MARKUP in select(page, "main")[0]
    assert select(page, "img, script, #waived") == []
    assert page.execute_script("return document.documentElement.scrollWidth") <= 380


def test_the_release_page_says_what_is_wrong_and_what_changed(visit):
    page = visit("dist/report.html")
    assert select(page, ".verdict")[0] == "Not ready"
    assert select(page, "#matrix td .chip", "item.classList[1]") == ["error", "missing", "missing", "ok"]
    assert "Fix: Make it with provisor build --sdist" in select(page, "#findings")[0]
    titles = select(page, "#gpus td", "item.title")
    assert {"T4: does not run", "A100: runs natively", "RTX 5090: compiled from PTX at first use"} < set(titles)
    (line,) = find_with_text(page, "pre .in", "</pre>")
    assert not line.is_displayed()
    (summary,) = find_with_text(page, "details.file > summary", ".py")
    summary.click()
    assert line.is_displayed()
    assert line.get_property("innerText") == f"+</pre>{MARKUP}"


def test_the_treemap_goes_down_to_architectures_with_areas_as_sizes(visit):
    tiles = select(visit("inspect.html"), ".parts .tile", "[item.title, item.getBoundingClientRect()]")
    assert {title.split()[0] for title, _ in tiles} > {"sm_80", "sm_90a", "sm_100f", "compute_80", "host"}
    sizes = [re.search(r"([\d.]+) (\w+)$", title) for title, _ in tiles]
    sizes = [float(size[1]) * {"B": 1, "kB": 1e3, "MB": 1e6}[size[2]] for size in sizes]
    density = [box["width"] * box["height"] / size for (_, box), size in zip(tiles, sizes, strict=True)]
    assert density == pytest.approx([density[0]] * len(tiles), rel=0.1)


def luminance(colour):
    channels = [int(number) / 255 for number in re.findall(r"\d+", colour)[:3]]
    linear = [value / 12.92 if value <= 0.04045 else ((value + 0.055) / 1.055) ** 2.4 for value in channels]
    return sum(weight * value for weight, value in zip((0.2126, 0.7152, 0.0722), linear, strict=True))


@pytest.mark.parametrize(("browser", "scheme"), [("light", "light"), ("dark", "dark")], indirect=["browser"])
def test_all_text_has_the_contrast_that_wcag_asks(visit, scheme):
    pairs = visit("dist/report.html").execute_script("""
        return [document.body, ...document.querySelectorAll('body *')].map(item => {
            let under = item;
            while (getComputedStyle(under).backgroundColor == 'rgba(0, 0, 0, 0)') under = under.parentElement;
            return [getComputedStyle(item).color, getComputedStyle(under).backgroundColor];
        })""")
    assert (luminance(pairs[0][1]) > 0.5) == (scheme == "light")
    for pair in set(map(tuple, pairs)):
        darker, lighter = sorted(map(luminance, pair))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, pair


def test_the_summary_is_added_to_githubs_page_with_markup_as_text(folder):
    text = (folder / "job.md").read_text(encoding="utf-8")
    assert text.startswith("Earlier\n\n## Release: demo 1.0")
    blocks = MarkdownIt("commonmark").enable("table").parse(text)
    inline = [token for block in blocks for token in block.children or ()]
    assert {token.type for token in inline} == {"text", "strong_open", "strong_close"}
    assert any(f"{MARKDOWN}{MARKUP}" in token.content for token in inline)
    assert sum(block.type == "table_open" for block in blocks) == 3


def test_azure_is_handed_the_summary_and_json_stays_alone(folder, tmp_path):
    done = provisor(
        "diff", "last", "dist", "--json", cwd=folder, code=1, env={"TF_BUILD": "True", "AGENT_TEMPDIRECTORY": tmp_path}
    )
    (path,) = re.findall(r"^##vso\[task.uploadsummary\](.*)", done.stderr, re.M)
    assert "could break users" in Path(path).read_text(encoding="utf-8")
    assert "##vso" not in done.stdout


def test_a_project_may_replace_a_template(tmp_path):
    manifest = "format: 1\nproject: {name: demo, version: '1.0'}\ntemplates: own\n"
    write(tmp_path, {"provisor.yaml": manifest, "own/report.css.j2": "h1 { color: teal }", "dist/.keep": ""})
    provisor("release", cwd=tmp_path, code=1)
    assert "teal" in (tmp_path / "dist/report.html").read_text(encoding="utf-8")
    (tmp_path / "own/report.css.j2").write_text("a {}\n{{ colour }}", encoding="utf-16")
    assert "report.css.j2:2:1: 'colour' is undefined" in provisor("release", cwd=tmp_path, code=2).stderr


@given(st.lists(st.integers(1, 10**10), min_size=1, max_size=30))
def test_rectangles_have_their_share_and_never_overlap(sizes):
    sizes.sort(reverse=True)
    boxes = list(squarify(sizes, 3, 1))
    assert [w * h / 3 for *_, w, h in boxes] == pytest.approx([size / sum(sizes) for size in sizes])
    assert all(x + w < 3.000001 and y + h < 1.000001 for x, y, w, h in boxes)
    for (x, y, w, h), (u, v, s, t) in combinations(boxes, 2):
        assert min(x + w - u, u + s - x, y + h - v, v + t - y) < 1e-9
