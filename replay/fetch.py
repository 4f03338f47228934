"""Downloads a known data set. The file appears only once it has been read in full and found right."""

import http.client
import os
import sys
import tempfile
import urllib.request
from pathlib import Path

from replay.catalogue import KnownSet, recognise
from replay.errors import DataError
from replay.files import MAX_FILE_BYTES

TIMEOUT_SECONDS = 60
_CHUNK_BYTES = 2**16


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "sparsefleet")


def cache_path(known: KnownSet) -> Path:
    return cache_folder() / known.archive_name


def cached(known: KnownSet) -> Path:
    """The set's archive in the user's cache, downloaded first if it is not there."""
    path = cache_path(known)
    if not path.exists():
        download(known, path, known.url)
        print(credit_and_terms(known), file=sys.stderr)
    return path


def credit_and_terms(known: KnownSet) -> str:
    return f"Credit: {known.credit}\nTerms: {known.terms}"


def validate(known: KnownSet, path: Path) -> str:
    """The description of the copy at `path`; DataError if it is not that set."""
    found, files = recognise(path)
    if found.title != known.title:
        raise DataError(f"holds {found.title}, not {known.title}")
    records = known.read(files, known.task).records
    if records < known.least_records:
        raise DataError(f"holds only {records:,} of the {known.records:,} records of {known.title}")
    return known.describe(records)


def download(known: KnownSet, path: Path, url: str) -> str:
    """Saves the set as `path` and returns its description."""
    if not url.lower().startswith(("http://", "https://")):
        raise DataError(f"{url} is not an http or https address; a local copy needs no fetch, only `--data`")
    path.parent.mkdir(parents=True, exist_ok=True)
    print(f"Downloading {known.title} from {url} to {path}", file=sys.stderr)
    with tempfile.TemporaryDirectory(prefix=".download-", dir=path.parent) as scratch:
        unchecked = Path(scratch, "download")
        try:
            _save(url, unchecked)
            description = validate(known, unchecked)
        except (DataError, OSError, ValueError, http.client.HTTPException) as error:
            raise DataError(f"cannot get {known.title} from {url}: {str(error).strip()}") from None
        unchecked.replace(path)
    return description


def _save(url: str, path: Path) -> None:
    with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as reply, path.open("wb") as file:
        promised = int(reply.headers.get("Content-Length", 0))
        while chunk := reply.read(_CHUNK_BYTES):
            if file.tell() == 0 and chunk.lstrip().startswith(b"<"):
                raise DataError("the reply is a web page, not the data")
            file.write(chunk)
            if max(promised, file.tell()) > MAX_FILE_BYTES:
                raise DataError(f"the reply is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
        if file.tell() < promised:
            raise DataError(f"the reply is truncated: {file.tell():,} of {promised:,} bytes came")
        file.flush()
        os.fsync(file.fileno())  # or a power cut could leave the final name on an empty file
