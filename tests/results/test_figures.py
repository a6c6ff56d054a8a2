"""What makes figures fit for a paper, and fit to stand beside one another."""

import io
import itertools
import subprocess
import sys

import pandas as pd
import pytest
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.colors import to_hex
from matplotlib.text import Annotation

import coverlab
from coverlab import InputError
from coverlab.reporting.figures import canvas
from coverlab.reporting.figures.style import series
from helpers import LINE, ROOT, rows
from papers import DESIGN, made, words

NINE = {f"m{k}": 0.6 + k / 10 for k in range(9)}


@pytest.fixture(scope="module")
def wide():
    return made(DESIGN, replicates=50)


@pytest.fixture(scope="module")
def nine():
    return made({"n": [10, 20, 40]}, NINE, replicates=50)


def in_legend(figure):
    (legend,) = figure.legends
    return {text.get_text(): handle for text, handle in zip(legend.texts, legend.legend_handles, strict=True)}


def test_a_method_keeps_its_look_in_every_figure(nine):
    whole = in_legend(nine.plot())
    assert len({(line.get_color(), line.get_marker()) for line in whole.values()}) == 9
    colour, marker = whole["m7"].get_color(), whole["m7"].get_marker()
    for kind in ("measure", "lollipop"):
        lines = nine.plot(kind, measure="width", method="m7").axes[0].lines
        assert (lines[0].get_color(), lines[0].get_marker()) == (colour, marker)
    for kind in ("nested_loop", "distribution"):
        line = in_legend(nine.plot(kind, method=["m7", "m8"]))["m7"]
        assert (line.get_color(), line.get_linestyle()) == (colour, whole["m7"].get_linestyle())
    assert (
        to_hex(nine.plot("zip", method="m1").axes[0].collections[0].get_colors().min(0)) == series(1)["color"].lower()
    )


def test_no_two_methods_of_a_nested_loop_look_alike(nine):
    lines = [line for axes in nine.plot("nested_loop").axes[:-1] for line in axes.lines[:-1]]
    assert (
        len(
            {
                (line.get_color(), line._unscaled_dash_pattern[1] and tuple(line._unscaled_dash_pattern[1]))
                for line in lines
            }
        )
        == 9
    )


def test_a_zip_keeps_the_files_order_and_names_its_scenario(tmp_path):
    study = LINE | {"grid": {"a": [1, 2]}}
    coverlab.run(study | {"methods": ["hc3"]}, tmp_path)
    figure = coverlab.run(study, tmp_path).plot("zip", a=2)
    assert [axes.get_title().split()[0] for axes in figure.axes] == ["fisher", "hc3"] and "a = 2" in words(figure)


def test_rows_and_columns_of_panels_are_the_factors(wide):
    figure = wide.plot(rows="rr", columns=["size", "icc"])
    assert figure.axes[0].get_gridspec().get_geometry() == (2, 4)
    for axes, (rr, size, icc) in zip(figure.axes, itertools.product([1, 1.5], [10, 40], [0.01, 0.1]), strict=True):
        wanted = rows(wide, "coverage", method="narrow", rr=rr, size=size, icc=icc)["value"]
        assert list(axes.lines[0].get_ydata()) == wanted.tolist()
        assert axes.get_title() == (f"size = {size}, icc = {icc}" if rr == 1 else "")
    assert [text.get_text() for text in figure.findobj(Annotation)] == ["rr = 1", "rr = 1.5"]
    assert wide.plot().axes[0].get_gridspec().get_geometry() == (2, 4)


def test_a_combination_that_is_left_out_leaves_its_place_blank(wide):
    summary = wide.summary.query("not (size == 10 and icc == 0.1)")
    figure = coverlab.Results(summary, wide.scenarios, wide.manifest).plot(rr=1, rows="size")
    assert [axes.has_data() for axes in figure.axes] == [True, False, True, True]


def test_a_title_does_not_break_at_its_equals_sign(wide):
    for axes in wide.plot(labels={"icc": "the intraclass correlation"}, rows="rr").axes[:4]:
        assert not any(line.startswith("=") or line.endswith("=") for line in axes.get_title().splitlines())


@pytest.mark.parametrize("values", [[8, 12, 20], [10, 15], [25, 100, 400, 1600], list(range(0, 1001, 25))])
def test_ticks_stand_at_the_grids_values_and_do_not_touch(values):
    (axes,) = (figure := made({"g": values}, {"only": 1}, replicates=5).plot("measure")).axes
    figure.draw_without_rendering()
    assert set(axes.get_xticks()) == set(values) or (len(values) > 9 and set(axes.get_xticks()) < set(values))
    boxes = [text.get_window_extent() for text in axes.get_xticklabels()]
    assert len(boxes) > 1 and all(left.x1 < right.x0 for left, right in itertools.pairwise(boxes))


@pytest.mark.parametrize("length", [3, 10, 16, 60])
def test_the_legend_fits_the_figure(nine, length):
    figure = nine.plot(method=list(NINE)[:5], labels={name: name.ljust(length, "n") for name in NINE})
    figure.draw_without_rendering()
    box = figure.legends[0].get_window_extent()
    assert 0 <= box.x0 < box.x1 <= figure.bbox.x1 and box.y0 >= figure.axes[0].bbox.y1


def test_several_measures_have_a_scale_each(nine):
    figure = nine.plot(measure=["coverage", "width"], method=["m0", "m1"])
    assert [axes.get_ylabel() for axes in figure.axes] == ["coverage", "width"]
    assert figure.axes[0].get_ylim()[0] > figure.axes[1].get_ylim()[1]


def test_what_is_left_out_is_said(run):
    methods = [*LINE["methods"], {"name": "bare", "estimate": "mean(y)"}]
    results = run(LINE, methods=methods, truth=0.5, level=[0.9, 0.95], grid={"a": [1, 2]})
    figure = results.plot(measure="coverage")
    assert "having no coverage: bare" in words(figure) and "not shown: 0.9." in words(figure)
    assert "Of 2 scenarios" in words(results.plot("zip")) and "no curve, for bare" in words(
        results.plot("distribution")
    )
    bare = results.plot(measure="coverage", notes=False)
    assert "bare" not in words(bare) and bare.caption == figure.caption and "coverage: bare" in bare.caption


def test_a_test_shares_its_panel_with_the_intervals(run):
    results = run(LINE, methods=["hc3", {"name": "F", "test": "F"}], grid={"a": [1, 2, 3]}, hypothesis=0)
    (axes,) = (figure := results.plot(measure="rejection")).axes
    assert len(axes.containers) == 2 and set(in_legend(figure)) == {"hc3", "F"}


def test_a_distribution_has_every_methods_normal(nine):
    assert set(in_legend(nine.plot("distribution"))) == {"simulated", *NINE}


def test_theory_has_the_methods_colours_in_the_legend_too(run):
    figure = run(LINE, grid={"a": [1, 2, 3]}).plot()
    broad = {line.get_color() for line in figure.axes[0].lines if line.get_linewidth() == 3}
    assert (
        len(broad) == 2
        and {
            line.get_color()
            for line in figure.legends[0].findobj(type(figure.axes[0].lines[0]))
            if line.get_linewidth() == 3
        }
        == broad
    )


def test_candidates_are_named_as_themselves(run):
    results = run(
        {"study": "selection", "n": 30, "replicates": 100, "data": LINE["data"], "risk": True},
        candidates=["y ~ 1", "y ~ x"],
    )
    for figure in (results.plot(measure="optimism"), results.plot(measure="kl_risk")):
        assert "(candidates)" not in words(figure)
    assert "y ~ x" in words(results.plot(measure="optimism")) and "(candidates)" not in results.table("optimism")


@pytest.mark.parametrize("kind", ["pdf", "eps"])
def test_fonts_are_embedded_as_truetype(nine, kind):
    for figure in (nine.plot(), coverlab.plot_densities("normal(0, 1)")):
        figure.savefig(stream := io.BytesIO(), format=kind)
        content = stream.getvalue()
        assert b"/Type3" not in content and b"/FontType 3" not in content
        assert b"/FontFile2" in content or b"/FontType 42" in content


def test_a_file_of_many_pages_keeps_one_type_of_font(nine):
    with PdfPages(stream := io.BytesIO()) as pages:
        pages.savefig(nine.plot())
    assert b"/Type3" in stream.getvalue() and b"\0m\0" not in stream.getvalue()


def test_a_notebook_shows_it_without_pyplot():
    code = (
        f"import sys, coverlab; png, _ = coverlab.load(r'{ROOT}/tests/results/format-1/coverage').plot()._repr_png_();"
        "assert png.startswith(b'\\x89PNG') and 'matplotlib.pyplot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_character_is_taken_from_another_font_or_else_reported(nine):
    """Matplotlib's own STIX fonts have the first, and its usual font does not. No font has the second."""
    figure = nine.plot(labels={"m0": "\N{MATHEMATICAL SCRIPT CAPITAL A}"})
    figure.savefig(io.BytesIO(), format="pdf")
    assert figure.legends[0].texts[0].get_fontfamily()[1] == canvas._family_with("\N{MATHEMATICAL SCRIPT CAPITAL A}")
    with pytest.warns(UserWarning, match="no installed font has"):
        words(nine.plot(labels={"m0": "\U00030edd"}))


def test_a_grid_name_comes_before_an_option():
    frame = pd.DataFrame({"estimate": [1, 2, 3, 5], "rows": [1, 1, 2, 2]})
    results = coverlab.from_records(frame, truth=0, by="rows")
    assert results.plot(measure="bias", rows=2).axes[0].lines[0].get_xdata() == [4]


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"row": "rr"}, "Did you mean 'rows'"),
        ({"rows": "r"}, "unknown row or column"),
        ({"x": "rr", "rows": "rr"}, "once"),
    ],
)
def test_a_bad_choice_is_named(wide, choices, message):
    with pytest.raises(InputError, match=message):
        wide.plot(**choices)
