"""docs/api.md and docs/cli.md cover the public interface."""

import dataclasses
import inspect
import re
from annotationlib import Format
from pathlib import Path

import pytest
import typer

import streamseg
from streamseg.cli.app import app
from streamseg.settings import Settings

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
COMMANDS = typer.main.get_command(app).commands
FUNCTION_NAMES = [name for name in streamseg.__all__ if name.islower()]


def read_sections(page):
    """Return the text under each second-level heading by title. The introduction has the title ""."""
    parts = ["", *re.split(r"^## (.*)$", (DOCS_DIRECTORY / page).read_text(encoding="utf-8"), flags=re.MULTILINE)]
    return dict(zip(parts[::2], parts[1::2], strict=True))


def assert_documented(function, section):
    """Check that `section` has the exact signature, and that it or the introduction describes each parameter."""
    parameters = inspect.signature(function, annotation_format=Format.STRING).parameters.values()
    parameters = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    signature = f"{function.__name__}{inspect.Signature(parameters)}".replace("'", '"')
    assert signature in section
    descriptions = section + read_sections("api.md")[""]
    assert [each.name for each in parameters if f"`{each.name}`" not in descriptions] == []


def test_api_page_has_section_for_each_public_name():
    assert set(streamseg.__all__) <= read_sections("api.md").keys()


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_api_page_documents_function_parameters(name):
    assert_documented(getattr(streamseg, name), read_sections("api.md")[name])


@pytest.mark.parametrize("name", ["Result", "Selection"])
def test_api_page_documents_method_parameters(name):
    for method_name, method in vars(getattr(streamseg, name)).items():
        if inspect.isfunction(method) and not method_name.startswith("_"):
            assert_documented(method, read_sections("api.md")[name])


def test_api_page_documents_segment_options():
    section = read_sections("api.md")["segment"]
    assert [field.name for field in dataclasses.fields(Settings) if f"`{field.name}`" not in section] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_cli_page_lists_exactly_the_command_flags(name):
    names = {flag for parameter in COMMANDS[name].params for flag in (*parameter.opts, *parameter.secondary_opts)}
    expected = {flag for flag in names if flag.startswith("--")}
    assert set(re.findall(r"`(--[\w-]+)", read_sections("cli.md")[name])) == expected
