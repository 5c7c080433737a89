"""Rewrites the tables of settings.md from the settings' own docstrings."""

from pathlib import Path

from volley.config.writing import to_markdown

MARK = "<!-- `make docs` writes everything below. -->\n\n"

page = Path(__file__).with_name("settings.md")
introduction = page.read_text(encoding="utf-8").partition(MARK)[0]
page.write_text(introduction + MARK + to_markdown(), encoding="utf-8")
