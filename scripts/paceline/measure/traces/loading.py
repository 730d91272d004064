"""Open a trace file, gzipped or not, whole or cut off."""

import contextlib
import gc
import gzip
import json
import math
import re
import zlib
from pathlib import Path
from typing import Any

from paceline.measure.traces.attribution import attribute
from paceline.measure.traces.events import Trace
from paceline.measure.traces.readers import read_document
from paceline.support.errors import PacelineError

# The limit is on the unzipped size. Reading takes about eight times as much memory.
LARGEST_BYTES = 2 << 30
GZIP_MAGIC = b"\x1f\x8b"
GZIP_BEST_RATIO = 1032
CHUNK_BYTES = 1 << 24
# Reading raises these on a file that is damaged, or is not a trace.
NOT_A_TRACE = (ValueError, LookupError, TypeError, AttributeError, RecursionError, zlib.error)
MALFORMED = "an event's `name` is not text, or its `ts` or `dur` is not a number"
EVENTS_START = re.compile(r'\A\s*\[|"traceEvents"\s*:\s*\[')
BETWEEN_EVENTS = re.compile(r"[\s,]*")
NAME = re.compile(r'("name":\s*)"(.*?)"(?=\s*(?:,\s*"[\w ]+"\s*:|\}\s*(?:[,\]}]|\Z)))')
PHASE = re.compile(r'"ph"\s*:')


def load_trace(path: Path) -> Trace:
    # Garbage collection would walk the millions of new objects again and again.
    gc.disable()
    try:
        document, is_whole = _parse(_text(path))
        trace = read_document(document)
        del document
        if not math.isfinite(sum(event.start + event.duration for event in trace.events)):
            raise PacelineError(MALFORMED)
        attribute(trace)
    except (PacelineError, gzip.BadGzipFile, *NOT_A_TRACE) as error:
        causes = {KeyError: f"an event has no {error}", TypeError: MALFORMED}
        cause = causes.get(type(error), error)
        raise PacelineError(f"cannot read {path} as a trace: {cause}") from None
    finally:
        gc.enable()
    if not trace.events:
        raise PacelineError(
            f"{path} holds no operator or kernel of ONNX Runtime, Kineto, Paddle or OpenVINO"
        )
    if not is_whole:
        trace.warnings.append("cut off: the file ends in the middle, so its figures are partial")
    return trace


def _text(path: Path) -> str:
    too_large = PacelineError(f"it is past the limit of {LARGEST_BYTES >> 30} GiB, unzipped")
    size = path.stat().st_size
    if size > LARGEST_BYTES:
        raise too_large
    with path.open("rb") as file:
        if file.read(2) != GZIP_MAGIC:
            return path.read_text(encoding="utf-8-sig", errors="replace")
        # A gzip file's last four bytes give the size, but modulo 4 GiB, and not if it is cut off.
        file.seek(max(0, size - 4))
        if LARGEST_BYTES < int.from_bytes(file.read(), "little") < GZIP_BEST_RATIO * size:
            raise too_large
    content = bytearray()
    with gzip.open(path) as unzipped, contextlib.suppress(EOFError):
        while chunk := unzipped.read1(CHUNK_BYTES):
            content += chunk
            if len(content) > LARGEST_BYTES:
                raise too_large
    return content.decode("utf-8-sig", errors="replace")


def _parse(text: str) -> tuple[Any, bool]:
    """Return (document, True), or (the events so far, False) if the text is cut off."""
    # Parse leniently, because profilers leave line breaks and tabs in names unescaped.
    decoder = json.JSONDecoder(strict=False)
    with contextlib.suppress(ValueError):
        return decoder.decode(text), True
    text = NAME.sub(_escaped, text)
    try:
        return decoder.decode(text), True
    except ValueError:
        if not (start := EVENTS_START.search(text)):
            raise PacelineError("it is not JSON") from None
    events, position = list[Any](), start.end()
    with contextlib.suppress(ValueError):
        while gap := BETWEEN_EVENTS.match(text, position):
            position = gap.end()
            if text.startswith("]", position):
                return events, True
            event, position = decoder.raw_decode(text, position)
            events.append(event)
    # A file that was cut off has no event after the one that cannot be read.
    if len(PHASE.findall(text, position)) > 1:
        line = text.count("\n", 0, position) + 1
        raise PacelineError(f"the event that starts on line {line} is not JSON")
    return events, False


def _escaped(name: re.Match[str]) -> str:
    """Escape the quotation marks and backslashes that torch leaves raw in a name."""
    with contextlib.suppress(ValueError):
        json.loads(f'"{name[2]}"', strict=False)
        return name[0]
    return name[1] + json.dumps(name[2])
