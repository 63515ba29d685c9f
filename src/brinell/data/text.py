"""Text files that people type or save from a spreadsheet."""

from pathlib import Path

from brinell.errors import InputError

_MOST_BYTES = 256 * 2**20


def read_text(file: Path) -> str:
    try:
        if file.stat().st_size > _MOST_BYTES:
            raise InputError(f"{file} is larger than {_MOST_BYTES >> 20} MB: split it.")
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f'{file} is not UTF-8 text: save it as UTF-8 ("CSV UTF-8" in Excel).') from None
    except OSError as error:
        raise InputError(f"Cannot read {file} ({error.strerror}): check the path.") from None
