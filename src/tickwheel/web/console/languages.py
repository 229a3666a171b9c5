"""English, which the sources are written in, and the catalogs in `locales/`."""

import io
from collections.abc import Mapping
from functools import cache
from gettext import GNUTranslations, NullTranslations
from pathlib import Path

from babel.messages.mofile import write_mo
from babel.messages.pofile import read_po

LANGUAGES = {"en": "English", "zh-CN": "简体中文"}
CATALOGS = {"zh-CN": Path(__file__).with_name("locales") / "zh_CN.po"}


def N_(text: str) -> str:
    """Marks a text for the catalog. It is translated where it is shown."""
    return text


def choose_language(chosen: str | None, headers: Mapping[str, str]) -> str:
    """The user's choice, or else the first of the browser's that we have."""
    by_code = {language[:2]: language for language in LANGUAGES}
    wishes = [chosen or "", *headers.get("Accept-Language", "").split(",")]
    return next((by_code[code] for wish in wishes if (code := wish.strip()[:2].lower()) in by_code), "en")


@cache
def translations(language: str) -> NullTranslations:
    if language not in CATALOGS:
        return NullTranslations()
    with CATALOGS[language].open("rb") as source:
        write_mo(compiled := io.BytesIO(), read_po(source))
    compiled.seek(0)
    return GNUTranslations(compiled)
