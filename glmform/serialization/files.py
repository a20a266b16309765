"""Read and write the file of a saved model: strict JSON in an envelope with a version and a checksum."""

import hashlib
import json
import os
import shutil
import uuid
from io import Reader, Writer
from pathlib import Path
from typing import Any, NoReturn

import msgspec
import numpy as np

from glmform.errors import GLMError
from glmform.serialization.schema import ModelRecord
from glmform.serialization.values import decode_nonfinite, encode_nonfinite, report_corruption

FORMAT = "glmform model"
LATEST_VERSION = 2
MAX_FILE_BYTES = 2**29
_READ_SIZE = 2**20


def write_file(path: str | os.PathLike[str] | Writer[Any], record: ModelRecord) -> None:
    """Write `record` to a file object, or replace the file at `path` atomically."""
    body = _format_canonical_json(msgspec.to_builtins(record, enc_hook=_convert_numpy_scalar))
    version = 1 if record.model_class == "glm" else 2
    envelope = json.dumps({"format": FORMAT, "version": version, "checksum": _compute_checksum(body)})
    text = f'{envelope[:-1]}, "model": {body}}}\n'
    validate_file_size(len(text))
    destination = _resolve_path(path, "write")
    try:
        if isinstance(destination, Path):
            _replace_file(destination, text.encode("ascii"))
        else:
            _write_stream(destination, text)
    except (OSError, ValueError) as error:  # A closed file raises ValueError.
        raise GLMError(
            f"The model cannot be saved to {_format_name(path)}: {_format_cause(error)}."
        ) from error


def read_file(path: str | os.PathLike[str] | Reader[Any]) -> ModelRecord:
    """Read a file or a file object, and validate its envelope and its schema."""
    envelope, name = _parse_json(path), _format_name(path)
    if not isinstance(envelope, dict) or envelope.get("format") != FORMAT:
        raise GLMError(f"{name} is JSON, but not a model that fit.save() wrote.")
    version = envelope.get("version")
    if type(version) is not int or version < 1 or (version <= LATEST_VERSION and "model" not in envelope):
        raise GLMError(f"{name} is damaged: it has no version or no model. Save the model again.")
    if version > LATEST_VERSION:
        raise GLMError(
            f"{name} was saved by a newer glmform, in version {version} of the format. "
            f"This one reads up to version {LATEST_VERSION}: upgrade glmform."
        )
    with report_corruption():
        checksum = _compute_checksum(_format_canonical_json(envelope["model"]))
        if envelope.get("checksum", checksum) == checksum:
            return msgspec.convert(envelope["model"], ModelRecord)
    raise GLMError(
        f"{name} is damaged: it has changed since it was saved. Save the model again or, "
        'if the change was deliberate, delete the "checksum" entry.'
    )


def validate_file_size(byte_count: int) -> None:
    """Raise a `GLMError` if a file of `byte_count` bytes would be too large to load."""
    if byte_count > MAX_FILE_BYTES:
        raise GLMError(
            f"The model would take more than the limit of {MAX_FILE_BYTES >> 20} MiB for a saved model, "
            "since its covariance matrix is so large. Keep the fit with pickle."
        )


def _convert_numpy_scalar(value: np.generic) -> object:
    return value.item()


def _format_canonical_json(value: object) -> str:
    # The checksums of existing files depend on the standard library's number format and key order.
    return json.dumps(encode_nonfinite(value), allow_nan=False, separators=(",", ":"), sort_keys=True)


def _compute_checksum(text: str) -> str:
    return hashlib.sha256(text.encode("ascii")).hexdigest()


def _resolve_path[T](path: str | os.PathLike[str] | T, method: str) -> Path | T:
    """Return a file object, which must have `method`, unchanged; and a file name as a `Path`."""
    if not isinstance(path, str | os.PathLike) and hasattr(path, method):
        return path
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise GLMError(f"path must be a file name such as 'model.json', or a file object, not {path!r:.100}.")
    return Path(os.path.expanduser(path))


def _format_name(path: object) -> str:
    return repr(str(path)) if isinstance(path, str | os.PathLike) else f"<{type(path).__name__}>"


def _format_cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error).rstrip(".")


def _write_stream(stream: Writer[Any], text: str) -> None:
    try:
        stream.write(text)
    except TypeError:  # A binary stream. Wrappers such as tempfile's have no common base class to test.
        stream.write(text.encode("ascii"))


def _replace_file(path: Path, content: bytes) -> None:
    target = Path(os.path.realpath(path))  # Replace the target of a symbolic link, not the link.
    if target.exists() and not target.is_file():
        raise OSError("it is a directory or a device, not a regular file")
    temporary_path = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary_path.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary_path)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def _read_stream(stream: Reader[Any]) -> bytearray:
    content = bytearray()
    while chunk := stream.read(_READ_SIZE):
        content += chunk.encode() if isinstance(chunk, str) else chunk
        if len(content) > MAX_FILE_BYTES:
            raise OSError(f"it is over the limit of {MAX_FILE_BYTES >> 20} MiB for a saved model")
    return content


def _read_content(source: Path | Reader[Any]) -> bytearray:
    if not isinstance(source, Path):
        return _read_stream(source)
    if not source.is_file():
        raise OSError("there is no file at that path")
    with source.open("rb") as file:
        return _read_stream(file)


def _parse_json(path: str | os.PathLike[str] | Reader[Any]) -> object:
    source, name = _resolve_path(path, "read"), _format_name(path)
    try:
        content = _read_content(source)
    except (OSError, ValueError) as error:
        raise GLMError(f"{name} cannot be read: {_format_cause(error)}.") from error
    try:
        return json.loads(content, parse_constant=_reject_constant, object_hook=decode_nonfinite)
    except (ValueError, RecursionError) as error:
        raise GLMError(
            f"{name} is damaged, or is not a model that fit.save() wrote: it is not valid JSON ({error})."
        ) from None


def _reject_constant(token: str) -> NoReturn:
    raise ValueError(f"it holds {token}")
