"""Writing is atomic, and an invalid file gets a clear error."""

import io
import json
import pickle
import random
import subprocess
import sys
import tempfile
from contextlib import suppress

import pytest
from saved_models import CONTEXT, FIXTURE_DIRECTORY, build_data, fit_model

from glmform import GLMError, load
from glmform.serialization import files

VALID_TEXT = (FIXTURE_DIRECTORY / "version_1" / "gamma.json").read_text()
INVALID_VALUES = [
    None,
    True,
    -1,
    0,
    2,
    10**400,
    0.5,
    1e308,
    "",
    "x",
    "(",
    [],
    [0],
    [[]],
    ["x"],
    {},
    {"number": "nan"},
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def test_the_json_is_strict(path):
    fit_model("separated").save(str(path))
    json.loads(path.read_text(), parse_constant=pytest.fail)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    path.write_text("old")
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(GLMError, match=r"model\.json.*No space"):
        fit_model("gamma").save(path)
    assert path.read_text() == "old" and list(path.parent.iterdir()) == [path]


def test_replacing_keeps_a_link_and_the_permissions(path):
    path.touch(0o600)
    mode, link = path.stat().st_mode, path.with_name("latest.json")
    link.symlink_to(path)
    fit_model("gamma").save(link)
    assert link.is_symlink() and path.stat().st_mode == mode and load(path).nobs == 150


@pytest.mark.parametrize("action", [load, lambda path: fit_model("gamma").save(path)])
def test_invalid_path_raises(action, tmp_path):
    for path in (tmp_path, tmp_path / "absent" / "model.json", None, 3, "a\0b"):
        with pytest.raises(GLMError, match=r"file|saved"):
            action(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not valid JSON"),
        (VALID_TEXT[:-40].encode(), "not valid JSON"),
        (pickle.dumps({"a": 1}), "not valid JSON"),
        (b"[" * 200_000, "not valid JSON"),
        (VALID_TEXT.replace('{"number":"nan"}', "NaN").encode(), "holds NaN"),
        (b"[1]", "not a model"),
        (b'{"version": 1, "coef": [1]}', "not a model"),
        (b'{"format": "glmform model", "version": 1}', "damaged"),
        (b'{"format": "glmform model", "version": 3}', "newer glmform"),
        (VALID_TEXT.replace('"nobs":150', '"nobs":151').encode(), "has changed"),
    ],
    ids=range(10),
)
def test_invalid_content_raises(content, message, path):
    path.write_bytes(content)
    with pytest.raises(GLMError, match=message):
        load(path)


def test_reformatted_json_keeps_its_checksum(path):
    path.write_text(json.dumps(json.loads(VALID_TEXT), indent=2, ensure_ascii=False), encoding="utf-8-sig")
    assert load(path).nobs == 150


def test_size_limit_applies_to_saving_and_loading(path, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 1000)
    with pytest.raises(GLMError, match="limit"):
        fit_model("gamma").save(path)
    with pytest.raises(GLMError, match="limit"):
        load(FIXTURE_DIRECTORY / "version_1" / "gamma.json")


def test_context_must_be_a_mapping():
    with pytest.raises(GLMError, match="context must be"):
        load(FIXTURE_DIRECTORY / "version_1" / "gamma.json", [len])


def iter_locations(value):
    for key in range(len(value)) if isinstance(value, list) else value:
        yield value, key
        if isinstance(value[key], dict | list):
            # A long list of numbers would otherwise receive most of the mutations.
            yield from list(iter_locations(value[key]))[: 4 if key in ("root", "history") else None]


def corrupt_file(file, rng):
    saved = json.loads(file.read_text())
    del saved["checksum"]
    container, key = rng.choice(list(iter_locations(saved["model"])))
    if rng.random() < 0.2:
        del container[key]
    else:
        container[key] = rng.choice(INVALID_VALUES)
    return json.dumps(saved)


@pytest.mark.filterwarnings("ignore::glmform.GLMWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "file", sorted(FIXTURE_DIRECTORY.glob("version_*/*.json")), ids=lambda file: file.stem
)
def test_corrupt_file_without_checksum_raises_only_glm_error(file, path):
    rng, rows, error_count = random.Random(file.stem), build_data()[:3], 0
    for _ in range(30):
        path.write_text(corrupt_file(file, rng))
        try:
            fit = load(path, CONTEXT)
        except GLMError:
            error_count += 1
            continue
        for query in (
            lambda f: str(f.summary()),
            lambda f: f.predict(rows, se=True),
            lambda f: f.emmeans([]),
        ):
            with suppress(GLMError):
                query(fit)
    assert error_count > 10


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("recoded", '"labels":["C","B","A"]', '"labels":["C","B"]'),
        ("factors", '"labels":["down","up"]', '"labels":["down"]'),
        ("gamma", '"labels":["x","g"]', '"labels":["x","x"]'),
        ("own_link", '"shift":0.25', '"shift":"x"'),
        ("bases", '"degree":2,"recurrences":null', '"degree":1,"recurrences":null'),
        ("trials", '"inputs":[{"column":"x"}]', '"inputs":[{"column":"x"},{"column":"x"}]'),
    ],
)
def test_inconsistent_expression_is_detected_on_loading(name, old, new, path):
    text = (FIXTURE_DIRECTORY / "version_1" / f"{name}.json").read_text()
    path.write_text(text.replace(old, new).replace('"checksum"', '"ignored"'))
    with pytest.raises(GLMError, match="is damaged"):
        load(path, CONTEXT)


@pytest.mark.parametrize(
    "open_file",
    [io.StringIO, io.BytesIO, tempfile.NamedTemporaryFile, lambda: tempfile.SpooledTemporaryFile(mode="w+")],  # noqa: SIM115
)
def test_text_and_binary_file_objects_round_trip_and_stay_open(open_file):
    fit = fit_model("gamma")
    with open_file() as file:
        fit.save(file)
        file.seek(0)
        assert str(load(file).summary()) == str(fit.summary())
        assert not file.closed


def test_unusable_file_object_raises(path):
    with path.open("w") as file, pytest.raises(GLMError, match="cannot be read"):
        load(file)
    with pytest.raises(GLMError, match=r"cannot be saved.*closed"):
        fit_model("gamma").save(file)


def test_schema_error_names_the_entry():
    text = VALID_TEXT.replace('"nobs":150', '"nobs":"x"').replace('"checksum"', '"ignored"')
    with pytest.raises(GLMError, match=r"is damaged.*statistics\.nobs"):
        load(io.StringIO(text))


def test_importing_glmform_does_not_import_the_schema():
    code = "import sys, glmform; sys.exit('glmform.serialization.schema' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
